//! A table that Circus Train made, and that bqferry has not yet published to.

use anyhow::{Context, Result, ensure};

use super::layout::AVRO_SCHEMA;
use crate::catalog::HiveTable;
use crate::table::circus_train::{Inheritance, is_event_folder};
use crate::table::digest::digest;
use crate::table::location::Location;
use crate::table::mapping::Format;
use crate::table::name::ReplicaName;
use crate::table::state::ReplicaState;

const PREFIX: &str = "com.hotels.bdp.circustrain.";

fn parameter<'a>(table: &'a HiveTable, name: &str) -> Option<&'a str> {
    table
        .parameters
        .get(&format!("{PREFIX}{name}"))
        .map(|value| value.trim())
        .filter(|value| !value.is_empty())
}

pub fn is_circus_trains(table: &HiveTable) -> bool {
    parameter(table, "replication.event").is_some()
}

pub fn state(name: &ReplicaName, table: &HiveTable) -> Result<ReplicaState> {
    let project =
        parameter(table, "source.metastore.uris").and_then(|uri| uri.strip_prefix("bigquery://"));
    let source = project.zip(parameter(table, "source.table")).filter(|_| table.keys.len() <= 1);
    let (project, source) = source.with_context(|| {
        format!("Circus Train made {name}, but not with its BigQuery plugin, so it is left alone; give the replica another name")
    })?;
    let mut location: Location = table.storage.location.parse()?;
    // An unpartitioned table points at its latest event's folder.
    if let Some((base, _)) =
        location.path.rsplit_once('/').filter(|(_, last)| is_event_folder(last))
    {
        location.path = base.to_owned();
    }
    let avro_schema = table
        .storage
        .serde_parameters
        .get(AVRO_SCHEMA)
        .or(table.parameters.get(AVRO_SCHEMA))
        .cloned();
    ensure!(
        avro_schema.is_some() || table.storage.columns.is_empty(),
        "{name} no longer has the Avro schema that Circus Train gave it, so it is left alone; give the replica another name"
    );
    Ok(ReplicaState {
        // The same for every process that takes it over.
        uuid: digest(&(name, table.created)).parse::<uuid::Uuid>()?.to_string(),
        source: format!("{}.{source}", project.trim_end_matches('/')),
        location,
        format: Format::PlainAvro,
        keys: Vec::new(),
        schema_id: "circus-train".to_owned(),
        withdrawn: Vec::new(),
        history: Default::default(),
        properties: table.parameters.clone(),
        settled: None,
        inheritance: Some(Inheritance {
            key: table.keys.first().map(|key| key.name.clone()),
            avro_schema,
            partition_schemas: Vec::new(),
        }),
        iceberg: None,
        slices: Vec::new(),
    })
}
