//! One snapshot for a run, whatever goes wrong; and whose table it is.

use itertools::Itertools;
use serde_json::json;

use super::{iceberg_world, metadata, operations, snapshots};
use crate::nightly::fixtures::{copied, daily, hang, on_call, on_object, read, wait_until};
use crate::reshape::support::{by, declared};
use crate::spine::helpers::{extract_fault, long_paths, split_into};
use crate::support::{Service, Variant};

#[test]
fn a_run_is_one_snapshot_and_a_quiet_night_reads_two_files() {
    let world = iceberg_world(&daily("t"));
    let config = world.config("t", json!({"replication-strategy": "PROPAGATE_DELETES"}));
    world.run(&config).succeeds();
    world.sql("UPDATE t SET v = 'x' WHERE id < 3; DELETE t WHERE id = 3");
    assert_eq!(copied(&world, &[], &config), [2]);
    assert_eq!(read(&world, ["t"]), ["1x 2x"]);
    assert_eq!(operations(&world, "t"), json!(["append", "overwrite"]));
    let before =
        format!("SELECT v FROM t FOR VERSION AS OF {} ORDER BY id", snapshots(&world, "t")[0]);
    assert_eq!(world.column(&before), json!(["a", "b", "c"]));

    let requests =
        || Service::S3.requests(&format!("/{}/t/(metadata|_bqferry/.*/slices)/", world.id)).len();
    let (so_far, files) = (requests(), world.s3.list(""));
    assert_eq!(world.run(&config).succeeds()["status"], "unchanged");
    assert_eq!((requests() - so_far, world.s3.list("")), (2, files));
}

#[test]
fn a_commit_that_is_lost_unanswered_or_killed_counts_once() {
    let world = iceberg_world(&daily("t"));
    let config = world.config("t", json!({}));
    let kill_at = |fault: crate::support::Fault| {
        let running = world.start(&["run"], &config);
        fault.wait_until_fired();
        running.signal("KILL");
        assert_eq!(running.wait().code, None);
    };
    // An empty table would pass for a replica of an empty source.
    kill_at(on_object(&world, "PUT", "/snap-", hang()));
    assert!(world.try_trino("SELECT * FROM t").is_err());
    for (call, action, value) in [
        ("create_table", "lose-reply", "w"),
        ("alter_table", "lose-reply", "x"),
        ("alter_table", "drop", "y"),
    ] {
        world.sql(&format!("UPDATE t SET v = '{value}' WHERE TRUE"));
        let fault = on_call(&world, call, json!({"action": action}));
        assert_eq!(copied(&world, &[], &config), [3]);
        assert_eq!(
            (fault.fired(), read(&world, ["t"])),
            (1, [format!("1{value} 2{value} 3{value}")])
        );
    }
    world.sql("UPDATE t SET v = 'z' WHERE TRUE");
    kill_at(on_object(&world, "PUT", "/slices/", hang()));
    assert_eq!(read(&world, ["t"]), ["1y 2y 3y"]);
    assert_eq!(copied(&world, &[], &config), [3]);
    assert_eq!(operations(&world, "t"), json!(["append", "overwrite", "overwrite", "overwrite"]));
}

#[test]
fn shards_create_one_table_and_commit_to_it_at_once() {
    let world = iceberg_world(
        "CREATE TABLE t (id INT64, day DATE) PARTITION BY day;
         INSERT t SELECT n, DATE_ADD(DATE '2024-01-01', INTERVAL n DAY) FROM UNNEST(GENERATE_ARRAY(1, 12)) AS n",
    );
    let config = world.config("t", json!({}));
    for sum in [78, 90] {
        let shards = (0..4)
            .map(|index| world.start(&["run", "--shard", &format!("{index}/4")], &config))
            .collect_vec();
        let copies = shards
            .into_iter()
            .map(|shard| shard.wait().succeeds()["partitions_copied"].as_u64().unwrap());
        assert_eq!(copies.sum::<u64>(), 12);
        assert_eq!(world.trino("SELECT count(*), sum(id) FROM t"), json!([[12, sum]]));
        assert_eq!(copied(&world, &[], &config), [0]);
        world.sql("UPDATE t SET id = id + 1 WHERE TRUE");
    }
}

#[test]
fn starting_over_changes_keys_and_types_in_one_commit() {
    let world = iceberg_world(
        "CREATE TABLE t (id INT64, v STRING, ts TIMESTAMP) PARTITION BY DATE(ts); INSERT t VALUES (1, 'a', '2024-01-01')",
    );
    world.run(&world.config("t", json!({}))).succeeds();
    world.sql("DROP TABLE t; CREATE TABLE t (id STRING, v STRING, ts_day INT64); INSERT t VALUES ('one', 'b', 5)");
    let config = world.config("t", json!({"replica-table": by(&["v"])}));
    world.run(&config).fails_with(&["--start-over"]);
    let before = metadata(&world, "t");
    let rejected = world.bqferry(&["run", "--start-over"], &config);
    rejected.fails_with(&["ts_day=2024-01-01", "--allow-data-loss"]);
    world.bqferry(&["run", "--start-over", "--allow-data-loss"], &config).succeeds();
    let after = metadata(&world, "t");
    let versions =
        [&before, &after].map(|table| table["metadata-log"].as_array().map_or(0, Vec::len));
    assert_eq!((versions, &after["table-uuid"]), ([0, 1], &before["table-uuid"]));
    assert_eq!(declared(&world, "t"), ["id varchar", "v varchar", "ts_day bigint"]);
    assert_eq!(world.trino("SELECT * FROM t WHERE v = 'b'"), json!([["one", "b", 5]]));
    // The older one would have read NULL for `id`.
    assert_eq!(snapshots(&world, "t").len(), 1);
    assert_eq!(copied(&world, &[], &config), [0]);

    // With a new column the next spec takes the id of this one.
    let odd = json!(["MOD(ts_day, 2) AS odd"]);
    for keys in [odd, json!(["id"]), json!(["ts_day"]), json!("none")] {
        let config = world.config("t", json!({"replica-table": {"partition-by": keys}}));
        assert_eq!(copied(&world, &["--start-over"], &config), [1]);
        assert_eq!(world.trino("SELECT id, v FROM t WHERE ts_day = 5"), json!([["one", "b"]]));
    }
}

#[test]
fn a_long_backfill_keeps_what_it_has_committed_when_it_is_killed() {
    let world = iceberg_world(
        "CREATE TABLE t (id INT64) PARTITION BY RANGE_BUCKET(id, GENERATE_ARRAY(0, 9000, 1));
         INSERT t SELECT id FROM UNNEST(GENERATE_ARRAY(0, 2000)) AS id",
    );
    let config = world.config("t", json!({}));
    // On a slow machine the request times out, and is made again.
    let mut always = hang();
    always["times"] = json!(null);
    let last = on_object(&world, "PUT", "id_range(=|%3D)0/", always);
    let running = world.start(&["run"], &config);
    let committed = json!([[2000, 1]]);
    wait_until("2,000 partitions are committed", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        world.try_trino("SELECT count(*), min(id) FROM t").is_ok_and(|rows| rows == committed)
    });
    drop((running, last));
    assert_eq!(copied(&world, &[], &config), [1]);
    assert_eq!(operations(&world, "t"), json!(["append", "append"]));
}

#[test]
fn slices_that_take_much_memory_are_committed_without_waiting_for_the_rest() {
    Variant::Iceberg.enter();
    let world = long_paths();
    let _split = split_into(&world, "20240101", 105);
    let _held = extract_fault(&world, "t.20240102", json!({"action": "job-running"}));
    let _running = world.start(&["run"], &world.config("t", json!({})));
    wait_until("a commit begins", || !world.s3.list("t/metadata/").is_empty());
    wait_until("it has ended", || world.try_trino("SHOW COLUMNS FROM t").is_ok());
    assert_eq!(world.column("SELECT day FROM t"), json!(["2024-01-01"]));
}

#[test]
fn a_table_keeps_its_kind_and_anothers_is_left_alone() {
    let world = iceberg_world(&(daily("t") + &daily("hive") + &daily("theirs")));
    let with_format = |table, format| {
        let mut entry = world.entry(table, json!({}));
        entry["replica-table"]["format"] = format;
        world.config_of(&[entry], json!({}))
    };
    world.run(&with_format("t", json!("iceberg"))).succeeds();
    world.run(&with_format("hive", json!("parquet"))).succeeds();
    world.trino(&format!(
        "CREATE TABLE theirs WITH (location = 's3://{}/other') AS SELECT 1 AS id, 'z' AS v",
        world.id
    ));
    for (table, format, words) in [
        ("t", json!("parquet"), "write `format: iceberg`"),
        ("hive", json!("iceberg"), "is not an Iceberg table"),
        ("theirs", json!("iceberg"), "bqferry did not make it"),
        ("theirs", json!(null), "bqferry did not make it"),
    ] {
        world.bqferry(&["run", "--start-over"], &with_format(table, format)).fails_with(&[words]);
    }
    world.sql("UPDATE t SET v = 'x' WHERE id = 1");
    assert_eq!(copied(&world, &[], &with_format("t", json!(null))), [1]);
    assert_eq!(read(&world, ["t", "theirs"]), ["1x 2b 3c", "1z"]);
    Variant::Usual.enter();
    assert_eq!(read(&world, ["hive"]), ["1a 2b 3c"]);
}
