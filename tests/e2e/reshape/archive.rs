//! What the replica holds must be neither lost nor doubled when the source moves on.

use serde_json::{Value, json};

use super::support::{assert_ids, assert_refused, by, config, filter, replica, report, run};
use crate::support::{Service, World, expire_partitions_sql};

fn with_strategy(mut entry: Value, strategy: &str) -> Value {
    entry["replication-strategy"] = strategy.into();
    entry
}

#[test]
pub fn no_key_over_expiring_days_loses_them_unasked() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (id INT64, ts TIMESTAMP) PARTITION BY DATE(ts);
         INSERT t VALUES (0, '1900-01-01'), (1, '2024-01-01 20:00:00'), (2, '2024-01-02 01:00:00')",
    );
    let keys = [
        ("month", "TIMESTAMP_TRUNC(ts, MONTH) AS k"),
        ("text", "FORMAT_TIMESTAMP('%Y-%m', ts) AS k"),
        ("tokyo", "DATE(ts, 'Asia/Tokyo') AS k"),
    ];
    let entries = keys.map(|(name, key)| replica(&world, "t", name, json!({}), by(&[key])));
    run(&world, &entries).succeeds();
    world.sql(&expire_partitions_sql("t", "2024-01-01"));
    let outcome = run(&world, &entries);
    outcome.succeeds();
    for (name, _) in keys {
        assert_eq!(report(&outcome, name)["partitions_archived"], 1, "{name}");
    }

    let upserts = entries.map(|entry| with_strategy(entry, "UPSERT"));
    run(&world, &upserts).succeeds();
    world.sql("INSERT t VALUES (3, '2024-01-20')");
    assert_refused(&run(&world, &upserts), "month", &["k=2024-01", "--allow-data-loss"]);
    assert_ids(&world, &[("month", &[0, 1, 2]), ("text", &[0, 1, 2]), ("tokyo", &[0, 1, 2, 3])]);
}

#[test]
pub fn streamed_rows_are_not_doubled_once_they_have_an_ingestion_time() {
    let world = World::new();
    world.sql("CREATE TABLE t (id INT64) PARTITION BY _PARTITIONDATE");
    world.stream("t", json!([{"id": 1}, {"id": 2}]));
    let entry = |name, from| replica(&world, "t", name, from, json!({}));
    run(&world, &[entry("upsert", json!({})), entry("windowed", json!({}))]).succeeds();
    Service::BigQuery.send(
        "POST",
        "/sandbox/flush",
        &json!({"table": format!("{}.src.t", world.id), "to": "partitions"}),
    );
    let later = [
        with_strategy(entry("upsert", json!({})), "UPSERT"),
        entry("windowed", filter("_PARTITIONDATE >= '2020-01-01'")),
    ];
    run(&world, &later).succeeds();
    assert_ids(&world, &[("upsert", &[1, 2]), ("windowed", &[1, 2])]);
}

#[test]
pub fn a_partial_census_neither_archives_nor_drops_what_it_did_not_see() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (id INT64, ts TIMESTAMP);
         INSERT t VALUES (1, '2024-01-01 12:00:00'), (2, '2024-01-02 03:00:00'), (3, '2024-01-03 03:00:00')",
    );
    let entry = |from| replica(&world, "t", "t", from, by(&["DATE(ts) AS day"]));
    run(&world, &[entry(json!({}))]).succeeds();
    let nights = with_strategy(
        entry(filter("EXTRACT(HOUR FROM ts) NOT BETWEEN 9 AND 17")),
        "PROPAGATE_DELETES",
    );
    assert_eq!(run(&world, &[nights]).succeeds()["partitions_dropped"], 0);

    world.sql("UPDATE t SET ts = '2024-01-03' WHERE id = 2");
    let outcome =
        world.bqferry(&["run", "--from", "2024-01-02"], &config(&world, &[entry(json!({}))]));
    assert_refused(&outcome, "t", &["day=2024-01-02", "replication-strategy"]);
    assert_ids(&world, &[("t", &[1, 2, 3])]);
}

#[test]
pub fn a_name_given_to_another_column_does_not_show_the_old_values() {
    let world = World::new();
    world.sql("CREATE TABLE t (day DATE, note STRING, price INT64) PARTITION BY day; INSERT t VALUES ('2024-01-01', 'old', 100)");
    let after = |change: &str| {
        world.sql(change);
        world.run(&world.config("t", json!({}))).succeeds();
    };
    after("SELECT 1");
    after("ALTER TABLE t RENAME COLUMN price TO price_old; ALTER TABLE t ADD COLUMN price INT64");
    assert_eq!(world.trino("SELECT price, price_old FROM t"), json!([[null, 100]]));
    after("ALTER TABLE t DROP COLUMN note");
    after("ALTER TABLE t ADD COLUMN note STRING");
    assert_eq!(world.column("SELECT note FROM t"), json!([null]));
}

#[test]
pub fn shards_can_exclude_a_column_that_ended_and_be_keyed_by_their_month() {
    let world = World::new();
    world.sql("CREATE TABLE e_20240131 AS SELECT 1 AS id, 'a@b' AS email; CREATE TABLE e_20240201 AS SELECT 2 AS id");
    let from =
        json!({"exclude-columns": ["email"], "partition-filter": "shard_day >= '2024-01-15'"});
    let entries =
        [replica(&world, "e_YYYYMMDD", "e", from, by(&["DATE_TRUNC(shard_day, MONTH) AS month"]))];
    run(&world, &entries).succeeds();
    assert_eq!(
        world.trino("SELECT * FROM e ORDER BY id"),
        json!([[1, "2024-01-01"], [2, "2024-02-01"]])
    );

    world.sql("CREATE TABLE e_20240202 AS SELECT 3 AS id, 'c@d' AS mail");
    assert_refused(&run(&world, &entries), "e", &["`email`", "renamed"]);
}

#[test]
pub fn a_window_on_a_view_reaches_the_table_under_it() {
    let world = World::new();
    world.sql(&format!(
        "CREATE TABLE t (id INT64, ts TIMESTAMP) PARTITION BY DATE(ts) OPTIONS (require_partition_filter = TRUE);
         INSERT t VALUES (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-02 18:00:00');
         CREATE VIEW v AS SELECT * FROM `{}`.src.t",
        world.id
    ));
    let entries = [replica(
        &world,
        "v",
        "v",
        filter("ts >= '2024-01-02 12:00:00'"),
        by(&["DATE(ts) AS day"]),
    )];
    let planned = world.bqferry(&["plan"], &config(&world, &entries)).succeeds();
    assert_eq!(planned["route"], "query");
    run(&world, &entries).succeeds();
    assert_ids(&world, &[("v", &[2, 3])]);
}

#[test]
pub fn an_exclusion_under_a_filter_that_matches_nothing_and_a_mistyped_source_change_nothing() {
    let world = World::new();
    world.sql("CREATE TABLE t AS SELECT 1 AS id, 'a@b' AS email");
    run(&world, &[replica(&world, "t", "t", json!({}), json!({}))]).succeeds();
    let from = json!({"exclude-columns": ["email"], "partition-filter": "id > 9"});
    assert_refused(
        &run(&world, &[replica(&world, "t", "t", from, json!({}))]),
        "t",
        &["matches no row", "--allow-data-loss"],
    );
    let typo = with_strategy(replica(&world, "tt", "t", json!({}), json!({})), "PROPAGATE_DELETES");
    world.bqferry(&["run", "--start-over"], &config(&world, &[typo])).fails_with(&["Not found"]);
    assert_ids(&world, &[("t", &[1])]);
}
