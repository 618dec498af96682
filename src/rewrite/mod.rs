//! Rewrites a stored Parquet or Avro file: removes columns, casts values and filters rows.

mod avro;
mod avro_schema;
mod parquet;
mod parquet_column;
pub(crate) mod parquet_rows;
mod parquet_schema;
pub(crate) mod range_reader;
#[cfg(test)]
pub(crate) mod tests;
mod transform;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::range_reader::decode_object;
pub use self::transform::{Cast, Transform, TransformError};
use crate::bigquery::Interrupted;
use crate::files::StoredFile;
use crate::store::{Body, Object, Store};
use crate::table::location::Location;
use crate::table::mapping::Format;

/// The all-NULL INT64 column of a file that has lost all its other columns.
const PLACEHOLDER_COLUMN: &str = "bqferry_slice";
const CHUNK_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 4;

/// Writes `source`, with `transform` applied, to `destination`, which must not exist yet.
///
/// Memory use depends on the size of the file's footer, pages or blocks, not on the file's size.
/// After an error nothing is stored at `destination`. The error contains [`Interrupted`] if `stop`
/// was cancelled, and [`TransformError`] if `transform` cannot be applied to this file.
pub async fn rewrite_file(
    (source_store, object): (Arc<dyn Store>, Object),
    (destination_store, location): (Arc<dyn Store>, &Location),
    format: Format,
    transform: Arc<Transform>,
    stop: &CancellationToken,
) -> Result<StoredFile> {
    let key = object.key.clone();
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_CHUNKS);
    let encode = decode_object(source_store, object, stop, move |file| {
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, ChannelWriter(sender));
        let contents = match format {
            Format::Parquet => parquet::rewrite_parquet(&file, &transform, &mut output)?,
            Format::Avro | Format::PlainAvro => avro::rewrite_avro(&file, &transform, &mut output)?,
        };
        output.flush()?;
        file.check_cancelled()?;
        output.get_ref().send_message(Message::Complete)?;
        Ok(contents)
    });
    let upload = destination_store.write(&location.path, receive_body(receiver));
    match tokio::join!(encode, upload) {
        (Ok(Ok(contents)), Ok(size)) => Ok(contents.stored_at(location.clone(), size)),
        (Err(error), _) if error.is::<Interrupted>() => Err(error),
        (Err(error), _) => Err(error.context(format!("cannot read {key} from its store"))),
        // A failed upload also fails the encoder, whose error is then only a consequence.
        (_, Err(error)) if !error.is::<EncoderFailed>() => {
            Err(error.context(format!("cannot write {location} to its store")))
        }
        (Ok(Err(error)), _) if error.is::<TransformError>() => {
            Err(error.context(format!("cannot rewrite {key}")))
        }
        (Ok(Err(error)), _) | (_, Err(error)) => {
            Err(error).with_context(|| format!("{key} is corrupt"))
        }
    }
}

enum Message {
    Chunk(Bytes),
    /// The output is complete and verified.
    Complete,
}

#[derive(Debug, thiserror::Error)]
#[error("the encoder stopped before the end of the file")]
struct EncoderFailed;

/// The body fails unless it ends with [`Message::Complete`], so no store keeps a partial file.
fn receive_body(mut receiver: mpsc::Receiver<Message>) -> Body<'static> {
    let poll_chunk = move |context: &mut std::task::Context<'_>| {
        receiver.poll_recv(context).map(|message| match message {
            Some(Message::Chunk(chunk)) => Some(Ok(chunk)),
            Some(Message::Complete) => None,
            None => Some(Err(anyhow!(EncoderFailed))),
        })
    };
    stream::poll_fn(poll_chunk).fuse().boxed()
}

struct ChannelWriter(mpsc::Sender<Message>);

impl ChannelWriter {
    fn send_message(&self, message: Message) -> io::Result<()> {
        self.0.blocking_send(message).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES);
        self.send_message(Message::Chunk(Bytes::copy_from_slice(&bytes[..length])))?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
