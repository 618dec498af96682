//! The files that a stream writes, and where it can write them.

use std::collections::BTreeSet;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use serde_json::json;

use super::{extracting, noise, numbers, on_session, world_with};
use crate::nightly::fixtures::{daily, read};
use crate::reshape::support::{assert_ids, replica, run};
use crate::spine::helpers::{config, fault, peak_mebibytes};
use crate::support::{Service, World};

fn footer(world: &World, table: &str) -> ParquetMetaData {
    let file = world.s3.get(&world.s3.data_files(&format!("{table}/"))[0]);
    ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(file)).unwrap()
}

#[test]
fn both_routes_store_every_column_alike_and_only_one_needs_a_bucket() {
    let world = world_with(
        "CREATE TABLE t (id INT64 NOT NULL, f FLOAT64, b BOOL, Str STRING, y BYTES, d DATE, ts TIMESTAMP,
           dt DATETIME, tm TIME, n NUMERIC, tiny NUMERIC(2, 1), mid NUMERIC(18, 0), big BIGNUMERIC(30, 20),
           a ARRAY<INT64>, s STRUCT<r INT64 NOT NULL, l ARRAY<STRUCT<w TIMESTAMP, m ARRAY<STRING>>>>);
         INSERT t (id, tiny, mid, big) VALUES (170712627001774500, -9.9, 170712627001774500, BIGNUMERIC '-1e-20')",
    );
    let to = json!({"types": {"datetime": "timestamp", "time": "bigint"}});
    let [streamed, mut extracted] =
        ["streamed", "extracted"].map(|name| replica(&world, "t", name, json!({}), to.clone()));
    run(&world, &[streamed]).succeeds();
    assert_eq!(Service::Gcs.requests(&world.id).len(), 0);
    extracted["transfer"] = json!("extract");
    run(&world, &[extracted]).succeeds();

    let [streamed, extracted] = ["streamed", "extracted"].map(|name| footer(&world, name));
    let columns = |footer: &ParquetMetaData| {
        let mut printed = Vec::new();
        parquet::schema::printer::print_schema(&mut printed, footer.file_metadata().schema());
        String::from_utf8(printed).unwrap()
    };
    assert_eq!(columns(&streamed), columns(&extracted));
    assert!(matches!(streamed.row_group(0).column(0).compression(), Compression::ZSTD(_)));
    let cells = "CAST(id AS varchar), tiny, mid, big, a, s";
    let row = json!([
        "170712627001774500",
        "-9.9",
        "170712627001774500",
        "-0.00000000000000000001",
        [],
        null
    ]);
    assert_eq!(
        world.trino(&format!(
            "SELECT {cells} FROM streamed UNION ALL SELECT {cells} FROM extracted"
        )),
        json!([row, row])
    );
}

#[test]
fn a_replica_changes_its_route_without_being_copied_again() {
    let world = world_with(&daily("t"));
    let (streaming, extracting) =
        (world.config("t", json!({})), extracting(&world, "t", json!({})));
    let copied = |config| world.run(config).succeeds()["partitions_copied"].clone();
    assert_eq!([copied(&extracting), copied(&streaming)], [3, 0]);
    world.sql("UPDATE t SET v = 'x' WHERE id = 2");
    assert_eq!([copied(&streaming), copied(&extracting)], [1, 0]);
    assert_eq!(read(&world, ["t"]), ["1a 2x 3c"]);
    world.bqferry(&["verify", "--deep"], &streaming).succeeds();
}

#[test]
fn an_avro_replica_is_refused_until_it_starts_over() {
    let world = world_with(&daily("t"));
    world
        .run(
            &world.config("t", json!({"replica-table": {"format": "avro"}, "transfer": "extract"})),
        )
        .succeeds();
    world.sql("UPDATE t SET v = 'x' WHERE id = 2");
    let config = world.config("t", json!({}));
    for command in ["plan", "run"] {
        world.bqferry(&[command], &config).fails_with(&["files are Avro", "--start-over"]);
    }
    world.bqferry(&["run", "--start-over"], &config).succeeds();
    assert_eq!(read(&world, ["t"]), ["1a 2x 3c"]);
}

#[test]
fn every_stream_is_read_and_a_message_may_be_far_above_grpcs_usual_limit() {
    let world = world_with(&format!(
        "{} CREATE TABLE huge AS SELECT id, REPEAT('x', 10000000) AS v FROM UNNEST(GENERATE_ARRAY(1, 13)) AS id",
        numbers("many", 7)
    ));
    let _many = on_session(&world, "many", json!({"action": "read-shape", "count": 5, "rows": 1}));
    let one_message = json!({"action": "read-shape", "uncompressed": true, "rows": 13});
    let _huge = on_session(&world, "huge", one_message);
    world.run(&config(&world, &["many", "huge"], json!({}))).succeeds();
    assert_ids(&world, &[("many", &[1, 2, 3, 4, 5, 6, 7])]);
    assert_eq!(world.column("SELECT sum(length(v)) FROM huge"), json!([130_000_000]));
    assert_eq!(world.s3.data_files("many/").len(), 1, "small streams share a file");
}

#[test]
fn a_table_too_wide_to_encode_at_once_has_its_values_in_their_columns() {
    let columns: Vec<_> = (0..1100).map(|index| format!("id + {index} AS c{index}")).collect();
    let select = format!("SELECT {} FROM UNNEST([0, 10000]) AS id", columns.join(", "));
    let world = world_with(&format!("CREATE TABLE t AS {select}"));
    world.run(&world.config("t", json!({}))).succeeds();
    let rows = [0, 10_000].map(|id| (id..id + 1100).collect::<Vec<_>>());
    assert_eq!(world.trino("SELECT * FROM t ORDER BY c0"), json!(rows));
}

#[test]
fn a_replica_may_be_on_disk_or_in_cloud_storage_whose_parts_are_sent_again() {
    let world = world_with(&noise("t", 12));
    let id = &world.id;
    Service::Gcs.send("POST", &format!("/storage/v1/b?project={id}"), &json!({"name": id}));
    let parts = format!("PUT /upload/storage/v1/b/{id}/");
    let lost = fault(Service::Gcs, &parts, json!({"action": "lose-reply", "times": 1}));
    let on_disk = format!("file://{}/lake", world.folder.path().display());
    let entries = [("gcs", format!("gs://{id}/t")), ("disk", on_disk)].map(|(name, location)| {
        let to = json!({"table-location": location, "parquet-compression": "snappy"});
        replica(&world, "t", name, json!({}), to)
    });
    let config = world.config_of(&entries, json!({}));
    let outcome = world.bqferry(&["run", "--verbose"], &config);
    outcome.succeeds();
    let log = &outcome.stderr;
    assert!(
        log.contains("no usable reply from Cloud Storage") && !log.contains("upload_id"),
        "{log}"
    );
    let sent = Service::Gcs.requests(&format!("/b/{id}/o.*upload_id"));
    assert_eq!((lost.fired(), sent.len()), (1, 3));
    assert_eq!(world.bqferry(&["verify"], &config).succeeds()["replica_rows"], 168_000);
    assert_eq!(world.column("SELECT count(DISTINCT noise) FROM disk"), json!([168_000]));
}

#[test]
fn large_slices_are_written_side_by_side_in_bounded_memory() {
    let world = world_with(
        "CREATE TABLE t AS SELECT id, CONCAT(CAST(id AS STRING), REPEAT('x', 4000)) AS v
         FROM UNNEST(GENERATE_ARRAY(1, 70000)) AS id",
    );
    let names = ["a", "b", "c", "d"];
    let entries = names.map(|name| replica(&world, "t", name, json!({}), json!({})));
    let config = world.config_of(&entries, json!({}));
    let peak = peak_mebibytes(&world, &config);
    assert!(peak < 488, "{peak} MiB for 1,070 MiB of rows");
    let files = world.s3.data_files("d/");
    let files: BTreeSet<_> = files.iter().filter_map(|key| key.rsplit('/').next()).collect();
    assert_eq!(files, ["part-00000.parquet", "part-00001.parquet"].into());
    assert_eq!(
        world.trino("SELECT count(*), count(DISTINCT id) FROM d"),
        json!([[70_000, 70_000]])
    );
    world.sql("DROP TABLE t");
}
