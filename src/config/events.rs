//! Reads who is told about a run: SNS, Graphite and Prometheus.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::keys::Handling::{Ignored, Map, Text};
use super::keys::Key;
use super::section::Section;
use super::{upload, value};

pub const KEYS: &[Key] = &[
    ("source-catalog.name", Text),
    ("replica-catalog.name", Text),
    ("sns-event-listener.region", Text),
    ("sns-event-listener.topic", Text),
    ("sns-event-listener.start-topic", Text),
    ("sns-event-listener.success-topic", Text),
    ("sns-event-listener.fail-topic", Text),
    ("sns-event-listener.subject", Text),
    ("sns-event-listener.headers", Map),
    ("sns-event-listener.queue-size", Ignored("each event is sent as it happens")),
    ("graphite.host", Text),
    ("graphite.prefix", Text),
    ("graphite.namespace", Text),
    ("graphite.config", Text),
    ("prometheus.textfile", Text),
];

#[derive(Clone, Debug, Default)]
pub struct EventSettings {
    pub sns: Option<SnsSettings>,
    pub graphite: GraphiteSettings,
    pub prometheus_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct SnsSettings {
    /// Unset, each topic's own.
    pub region: Option<String>,
    pub start_topic: Option<String>,
    pub success_topic: Option<String>,
    pub fail_topic: Option<String>,
    pub subject: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub source_catalog: String,
    pub replica_catalog: String,
    pub replica_uris: String,
}

/// What is unset here may come from the properties file.
#[derive(Clone, Debug, Default)]
pub struct GraphiteSettings {
    pub host: Option<String>,
    pub prefix: Option<String>,
    pub namespace: Option<String>,
    pub properties_file: Option<PathBuf>,
}

pub fn read(root: &Section) -> EventSettings {
    let graphite = root.child("graphite");
    let file = |text: &str| {
        let path = text.strip_prefix("file://").unwrap_or(text);
        ensure!(!path.contains("://"), "only a local file can be used; give its path");
        Ok(PathBuf::from(path))
    };
    let [host, prefix, namespace] =
        ["host", "prefix", "namespace"].map(|key| graphite.get(key, value::text));
    EventSettings {
        sns: read_sns(root),
        graphite: GraphiteSettings {
            host,
            prefix,
            namespace,
            properties_file: graphite.get("config", file),
        },
        prometheus_file: root.get("prometheus.textfile", file),
    }
}

fn read_sns(root: &Section) -> Option<SnsSettings> {
    let section = root.child("sns-event-listener");
    let default = section.get("topic", topic);
    let [start_topic, success_topic, fail_topic] = ["start-topic", "success-topic", "fail-topic"]
        .map(|key| section.get(key, topic).or(default.clone()));
    let name = |catalog: &str| {
        root.get(&format!("{catalog}-catalog.name"), value::text).unwrap_or(catalog.to_owned())
    };
    let mut settings = SnsSettings {
        region: section.get("region", upload::region),
        start_topic,
        success_topic,
        fail_topic,
        subject: section.get("subject", subject),
        headers: section.map("headers", |_| Ok(())),
        source_catalog: name("source"),
        replica_catalog: name("replica"),
        replica_uris: String::new(),
    };
    settings
        .start_topic
        .as_ref()
        .or(settings.success_topic.as_ref())
        .or(settings.fail_topic.as_ref())?;
    settings.replica_uris =
        root.list("replica-catalog.hive-metastore-uris", value::text).unwrap_or_default().join(",");
    Some(settings)
}

fn topic(text: &str) -> Result<String> {
    ensure!(
        text.starts_with("arn:") && text.split(':').count() == 6,
        "not a topic's ARN; write arn:aws:sns:REGION:ACCOUNT:NAME"
    );
    Ok(text.to_owned())
}

fn subject(text: &str) -> Result<String> {
    ensure!(
        text.chars().count() < 100 && !text.contains(char::is_control),
        "SNS takes a subject of one line and fewer than 100 characters; shorten it"
    );
    Ok(text.to_owned())
}
