//! Circus Train's SNS events.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use aws_sdk_sns::Client;
use aws_sdk_sns::config::retry::RetryConfig;
use aws_sdk_sns::config::{Builder, Region};
use aws_sdk_sns::error::ProvideErrorMetadata;
use serde::Serialize;
use serde_with::{Map, serde_as, skip_serializing_none};

use super::{Ending, TableEvent};
use crate::config::SnsSettings;

const MAX_MESSAGE_BYTES: usize = 256 << 10;
const MAX_ERROR_BYTES: usize = 16 << 10;

#[serde_as]
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    protocol_version: &'static str,
    r#type: &'static str,
    headers: Option<&'a BTreeMap<String, String>>,
    start_time: String,
    end_time: Option<String>,
    event_id: &'a str,
    source_catalog: &'a str,
    replica_catalog: &'a str,
    replica_metastore_uris: &'a str,
    source_table: &'a str,
    replica_table: &'a str,
    replica_table_location: &'a str,
    /// In the order of each partition's values.
    #[serde_as(as = "Option<Map<_, _>>")]
    partition_keys: Option<Vec<(&'a str, String)>>,
    modified_partitions: Option<Vec<Vec<&'a str>>>,
    bytes_replicated: Option<u64>,
    error_message: Option<&'a str>,
    message_truncated: Option<bool>,
}

pub struct Sns {
    settings: SnsSettings,
    run_id: String,
}

impl Sns {
    pub fn new(settings: SnsSettings, run_id: &str) -> Self {
        Self { settings, run_id: run_id.to_owned() }
    }

    pub async fn publish(&self, table: &TableEvent, ending: Option<&Ending>) -> Result<()> {
        let settings = &self.settings;
        let topic = match ending.map(|ending| &ending.error) {
            None => &settings.start_topic,
            Some(None) => &settings.success_topic,
            Some(Some(_)) => &settings.fail_topic,
        };
        let Some(topic) = topic else { return Ok(()) };
        let region = settings.region.as_deref().or(topic.split(':').nth(3)).unwrap_or_default();
        let config = Builder::from(&crate::aws::shared_config(None).await);
        let client = Client::from_conf(
            config
                .region(Region::new(region.to_owned()))
                .retry_config(RetryConfig::standard())
                .build(),
        );
        let request = client.publish().topic_arn(topic).set_subject(settings.subject.clone());
        let sent = request.message(self.message(table, ending)).send().await;
        sent.map(drop).map_err(|error| match error.message() {
            Some(words) => anyhow!(
                "it says: {words}. Check that {topic} exists and that sns:Publish is allowed"
            ),
            None => error.into(),
        })
    }

    fn message(&self, table: &TableEvent, ending: Option<&Ending>) -> String {
        let settings = &self.settings;
        let error = ending.and_then(|ending| ending.error.as_deref());
        let partitioned = ending.filter(|ending| !ending.keys.is_empty());
        let mut message = Message {
            protocol_version: "1.2",
            r#type: ending.map_or("START", |_| error.map_or("SUCCESS", |_| "FAILURE")),
            headers: Some(&settings.headers).filter(|headers| !headers.is_empty()),
            start_time: format!("{:.3}", table.started),
            end_time: ending.map(|ending| format!("{:.3}", table.started + ending.took)),
            event_id: error.map_or(&self.run_id, |_| "event-id-unavailable"),
            source_catalog: &settings.source_catalog,
            replica_catalog: &settings.replica_catalog,
            replica_metastore_uris: &settings.replica_uris,
            source_table: &table.source,
            replica_table: &table.replica,
            replica_table_location: &table.location,
            partition_keys: partitioned.map(|ending| {
                ending
                    .keys
                    .iter()
                    .map(|key| (key.name.as_str(), key.hive_type.to_string()))
                    .collect()
            }),
            modified_partitions: partitioned.map(|ending| {
                ending.modified.iter().map(|key| key.hive_values().collect()).collect()
            }),
            bytes_replicated: ending.map(|ending| ending.bytes_copied),
            error_message: error.map(|error| &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]),
            message_truncated: None,
        };
        let json =
            |message: &Message| serde_json::to_string(message).expect("a message is plain data");
        if json(&message).len() > MAX_MESSAGE_BYTES {
            (message.modified_partitions, message.message_truncated) =
                (Some(Vec::new()), Some(true));
        }
        json(&message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::key::{Key, Rule};
    use crate::table::schema::Kind;
    use crate::table::value::SliceKey;

    fn message(partitions: usize) -> String {
        let table = TableEvent {
            source: "d.t".into(),
            replica: "l.t".into(),
            location: "s3://b/t".into(),
            started: jiff::Timestamp::UNIX_EPOCH,
        };
        let keys = [("z", Kind::Int64), ("a", Kind::Date)]
            .map(|(name, kind)| Key::new(name.into(), Rule::Column { column: name.into() }, kind));
        let modified = vec![SliceKey(vec![Some("1".into()), None]); partitions];
        Sns::new(SnsSettings::default(), "run")
            .message(&table, Some(&Ending { keys: keys.into(), modified, ..Ending::default() }))
    }

    #[test]
    fn keys_are_in_the_order_of_the_values() {
        let expected = r#""partitionKeys":{"z":"bigint","a":"date"},"modifiedPartitions":[["1","__HIVE_DEFAULT_PARTITION__"]],"bytesReplicated":0}"#;
        assert!(message(1).ends_with(expected), "{}", message(1));
    }

    #[test]
    fn a_message_that_sns_would_refuse_loses_its_partitions() {
        assert!(
            message(10_000).ends_with(
                r#""modifiedPartitions":[],"bytesReplicated":0,"messageTruncated":true}"#
            )
        );
    }
}
