//! The Storage Read API: sessions, and their streams of compressed Arrow.

mod connection;
mod failure;
mod rows;

use std::time::SystemTime;

use anyhow::{Result, bail};
use bytes::Bytes;
use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1 as api;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use self::api::read_session::table_read_options::OutputFormatSerializationOptions;
use self::api::read_session::{Schema, TableModifiers, TableReadOptions};
pub(super) use self::connection::Connections;
pub use self::connection::STREAM_WINDOW;
pub use self::failure::Expired;
use self::failure::{Failure, retry_call};
pub use self::rows::{MAX_MESSAGE, Message};
use super::BigQuery;
use crate::table::name::TableRef;

/// The rows that a session is to give.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// Without a partition decorator, which sessions do not take.
    pub table: TableRef,
    /// A GoogleSQL predicate.
    pub restriction: Option<String>,
    /// `None` is now.
    pub as_of_ms: Option<u64>,
}

pub struct Session {
    /// In Arrow's IPC format.
    pub schema: Bytes,
    /// None if there are no rows.
    pub streams: Vec<String>,
    /// When the table was as the session sees it.
    pub read_ms: u64,
}

impl BigQuery {
    /// A session is free until it is read, so asking twice does no harm.
    pub async fn read_session(&self, wanted: &Wanted, streams: usize) -> Result<Session> {
        let message = self.session_request(wanted, streams.try_into()?);
        let table = message.read_session.as_ref().map_or("", |session| &session.table);
        let once = || async {
            let route = ("read_session.table", table);
            let (mut client, request) =
                self.reads.call(&self.reads.sessions, message.clone(), route).await?;
            let asked = Timestamp::now();
            Ok((asked, self.reads.heard(client.create_read_session(request)).await?))
        };
        let (asked, reply) = retry_call(&self.reads.breaker, once).await?;
        let date = reply.metadata().get("date");
        let date =
            date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        let session = reply.into_inner();
        let Some(Schema::ArrowSchema(schema)) = session.schema else {
            bail!("BigQuery's read session has no Arrow schema; run again")
        };
        Ok(Session {
            schema: schema.serialized_schema,
            streams: session.streams.into_iter().map(|stream| stream.name).collect(),
            read_ms: wanted.as_of_ms.unwrap_or_else(|| read_ms(asked, date)),
        })
    }

    fn session_request(&self, wanted: &Wanted, streams: i32) -> api::CreateReadSessionRequest {
        let TableRef { project_id, dataset_id, table_id } = &wanted.table;
        // Egress costs a hundred times what reading does, and ZSTD is the smaller of the two.
        let arrow = api::ArrowSerializationOptions {
            buffer_compression: api::arrow_serialization_options::CompressionCodec::Zstd.into(),
            ..Default::default()
        };
        let snapshot = |ms| SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(ms);
        api::CreateReadSessionRequest {
            parent: format!("projects/{}", self.billing_project),
            read_session: Some(api::ReadSession {
                table: format!("projects/{project_id}/datasets/{dataset_id}/tables/{table_id}"),
                data_format: api::DataFormat::Arrow.into(),
                table_modifiers: (wanted.as_of_ms)
                    .map(|ms| TableModifiers { snapshot_time: Some(snapshot(ms).into()) }),
                read_options: Some(TableReadOptions {
                    row_restriction: wanted.restriction.clone().unwrap_or_default(),
                    output_format_serialization_options: Some(
                        OutputFormatSerializationOptions::ArrowSerializationOptions(arrow),
                    ),
                    ..Default::default()
                }),
                trace_id: format!("bqferry:{}", self.run_label),
                ..Default::default()
            }),
            max_stream_count: streams,
            preferred_min_stream_count: streams,
        }
    }
}

/// A session does not say when it began. This machine's clock is believed within the second
/// that the reply's `Date` names, since reads by other machines are compared with this one.
fn read_ms(asked: Timestamp, date: Option<Timestamp>) -> u64 {
    let (asked, date) = (asked.as_millisecond(), date.map(Timestamp::as_millisecond));
    date.map_or(asked, |second| asked.clamp(second, second + 999)).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_cannot_date_a_read() {
        let at = |ms| Timestamp::from_millisecond(ms).unwrap();
        let read = |asked| read_ms(at(asked), Some(at(50_000)));
        assert_eq!([read(50_250), read(1_000), read(90_000)], [50_250, 50_000, 50_999]);
    }
}
