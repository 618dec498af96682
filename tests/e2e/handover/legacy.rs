//! Builds a table as Circus Train's BigQuery plugin leaves one.

use std::path::PathBuf;

use bqferry::catalog::{self, HiveColumn, HivePartition, HiveTable, Parameters, Storage};
use bqferry::config::{Inputs, load};
use bqferry::table::name::ReplicaName;
use bqferry::table::value::SliceKey;
use serde_json::json;

use crate::support::{Service, World, http, variable};

pub const EVENT: &str = "20240131t020000.123z-ab12cd34";

/// Circus Train's own file for `src.table`, with `more` lines in its entry.
pub fn configuration(world: &World, table: &str, more: &str) -> PathBuf {
    let (id, metastore) = (&world.id, variable("SANDBOX_METASTORE"));
    world.write(&format!(
        "extension-packages: com.hotels.bdp.circustrain.bigquery
source-catalog:
  name: google
  hive-metastore-uris: bigquery://{id}
replica-catalog:
  name: lake
  hive-metastore-uris: {metastore}
gcp-security:
  credential-provider: /home/hadoop/.gcp/key.json
table-replications:
- source-table:
    database-name: src
    table-name: {table}
  replica-table:
    database-name: {id}
    table-name: {table}
    table-location: s3://{id}/{table}/
{more}"
    ))
}

/// An uncompressed Avro export of `query` without logical types, and its schema.
fn export(world: &World, query: &str) -> (Vec<u8>, String) {
    let (id, name) = (&world.id, format!("t{}", uuid::Uuid::new_v4().simple()));
    world.sql(&format!("CREATE TABLE {name} AS {query}"));
    Service::Gcs.send(
        "POST",
        &format!("/storage/v1/b?project={id}"),
        &json!({"name": name, "location": "US"}),
    );
    let extract = json!({
        "sourceTable": {"projectId": id, "datasetId": "src", "tableId": name},
        "destinationUris": [format!("gs://{name}/export.avro")],
        "destinationFormat": "AVRO",
    });
    world.bigquery("POST", "/jobs", &json!({"jobReference": {"projectId": id, "jobId": name, "location": "US"}, "configuration": {"extract": extract}}));
    let is_done = |_| {
        world.bigquery("GET", &format!("/jobs/{name}?location=US"), &json!(null))["status"]["state"]
            == "DONE"
    };
    assert!((0..10_000).any(is_done));
    let file = http()
        .get(Service::Gcs.url(&format!("/storage/v1/b/{name}/o/export.avro?alt=media")))
        .send()
        .unwrap();
    let file = file.error_for_status().unwrap().bytes().unwrap().to_vec();
    let start = file.windows(2).position(|pair| pair == b"{\"").unwrap();
    let schema: serde_json::Value =
        serde_json::Deserializer::from_slice(&file[start..]).into_iter().next().unwrap().unwrap();
    (file, schema.to_string())
}

fn storage(location: String, schema: String) -> Storage {
    Storage {
        location,
        columns: Vec::new(),
        input_format: "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat".into(),
        output_format: "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat".into(),
        serde: "org.apache.hadoop.hive.serde2.avro.AvroSerDe".into(),
        serde_parameters: Parameters::from([("avro.schema.literal".into(), schema)]),
    }
}

/// Replicates `src.table`. `partitions` are the key's column and each raw value with its predicate.
pub fn replicate(world: &World, table: &str, partitions: Option<(&str, &[(&str, &str)])>) {
    let id = &world.id;
    let event = format!("{}-{EVENT}", if partitions.is_some() { "ctp" } else { "ctt" });
    let own = [
        ("replication.event", event.clone()),
        ("replication.mode", "FULL".into()),
        ("source.table", format!("src.{table}")),
        ("source.metastore.uris", format!("bigquery://{id}")),
        ("source.location", "gs://circus-train-bigquery-tmp-1/".into()),
        ("last.replicated", "2024-01-31T02:00:00.123Z".into()),
    ];
    let mut parameters: Parameters =
        own.map(|(key, value)| (format!("com.hotels.bdp.circustrain.{key}"), value)).into();
    parameters.extend(
        ["DO_NOT_UPDATE_STATS", "STATS_GENERATED", "STATS_GENERATED_VIA_STATS_TASK"]
            .map(|key| (key.into(), "true".into())),
    );

    let (file, schema) = export(
        world,
        &format!(
            "SELECT * {} FROM {table}",
            partitions.map(|(key, _)| format!("EXCEPT ({key})")).unwrap_or_default()
        ),
    );
    let mut hive = HiveTable {
        table_type: "EXTERNAL_TABLE".into(),
        parameters: parameters.clone(),
        ..HiveTable::default()
    };
    hive.parameters.insert("EXTERNAL".into(), "TRUE".into());
    let mut added = Vec::new();
    if let Some((key, values)) = partitions {
        hive.storage = storage(format!("s3://{id}/{table}"), schema);
        hive.keys = vec![HiveColumn {
            name: key.to_lowercase(),
            hive_type: "string".into(),
            comment: None,
        }];
        parameters.extend(["numFiles", "totalSize"].map(|key| (key.into(), "1".into())));
        for (value, predicate) in values {
            let (file, schema) =
                export(world, &format!("SELECT * EXCEPT ({key}) FROM {table} WHERE {predicate}"));
            let folder = format!("{table}/{event}/{}", uuid::Uuid::new_v4());
            world.s3.put(&format!("{folder}/{key}={value}.avro"), file);
            let (key, storage) = (
                SliceKey::single(Some((*value).into())),
                storage(format!("s3://{id}/{folder}"), schema),
            );
            added.push(HivePartition { key, created: 0, storage, parameters: parameters.clone() });
        }
    } else {
        world.s3.put(&format!("{table}/{event}/{}-000000000000.avro", uuid::Uuid::new_v4()), file);
        hive.storage = storage(format!("s3://{id}/{table}/{event}"), schema);
    }

    let files = vec![(String::new(), std::fs::read(configuration(world, table, "")).unwrap())];
    let inputs = Inputs {
        files,
        overrides: Vec::new(),
        profiles: Vec::new(),
        environment: [].into(),
        now: jiff::Timestamp::now(),
    };
    let name = ReplicaName::new(id, table).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let metastore = catalog::connect(&load(&inputs).unwrap().config).unwrap();
        metastore.ensure_database(id).await.unwrap();
        metastore.create_table(&name, &hive).await.unwrap();
        if !added.is_empty() {
            metastore.add_partitions(&name, &added).await.unwrap();
        }
    });
}
