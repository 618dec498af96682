//! One stream of a session, resumed at its row offset whenever it breaks.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tonic::Streaming;

use super::api::read_rows_response::Rows;
use super::api::{ReadRowsRequest, ReadRowsResponse};
use super::{BigQuery, Connections, Failure, retry_call};

pub const MAX_MESSAGE: usize = 128 << 20;

pub struct Message {
    /// Never zero.
    pub rows: usize,
    /// A record batch in Arrow's IPC format.
    pub batch: Bytes,
}

struct Reader {
    connections: Arc<Connections>,
    position: ReadRowsRequest,
    /// Taken out while it is read, so a failed or cancelled attempt drops it.
    open: Mutex<Option<Streaming<ReadRowsResponse>>>,
}

impl BigQuery {
    /// Each row of the stream `name`, once.
    pub fn read_rows(&self, name: String) -> BoxStream<'static, Result<Message>> {
        let position = ReadRowsRequest { read_stream: name, offset: 0 };
        let reader = Reader { connections: self.reads.clone(), position, open: Mutex::default() };
        let next = |mut reader: Reader| async move {
            Ok(reader.next().await?.map(|message| (message, reader)))
        };
        stream::try_unfold(reader, next).boxed()
    }
}

impl Reader {
    /// Retries are counted for each message, so a stream that progresses may break any number of times.
    async fn next(&mut self) -> Result<Option<Message>> {
        let Some(reply) = retry_call(&self.connections.breaker, || self.receive()).await? else {
            return Ok(None);
        };
        let Some(Rows::ArrowRecordBatch(rows)) = reply.rows else {
            bail!("BigQuery sent rows that are not Arrow; run again")
        };
        self.position.offset += reply.row_count;
        let batch = rows.serialized_record_batch;
        Ok(Some(Message { rows: reply.row_count.try_into()?, batch }))
    }

    /// Returns the next response that has rows.
    async fn receive(&self) -> Result<Option<ReadRowsResponse>, Failure> {
        let connections = &self.connections;
        let open = self.open.lock().expect("not poisoned").take();
        let mut open = match open {
            Some(open) => open,
            None => {
                let route = ("read_stream", self.position.read_stream.as_str());
                let (mut client, request) =
                    connections.call(&connections.streams, self.position.clone(), route).await?;
                connections.heard(client.read_rows(request)).await?.into_inner()
            }
        };
        loop {
            let reply = connections.heard(open.message()).await?;
            if reply.as_ref().is_none_or(|reply| reply.row_count != 0) {
                *self.open.lock().expect("not poisoned") = Some(open);
                return Ok(reply);
            }
        }
    }
}
