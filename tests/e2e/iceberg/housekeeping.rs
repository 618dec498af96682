//! Snapshots expire, and only then do their files go.

use serde_json::json;

use super::{iceberg_world, snapshots};
use crate::iceberg_catalogs::lake::python;
use crate::nightly::fixtures::{daily, hang, later, on_object, read};
use crate::support::World;

fn manifests(world: &World) -> usize {
    world.s3.list("t/metadata/").keys().filter(|key| key.ends_with(".avro")).count()
}

#[test]
fn a_snapshot_and_its_files_go_a_grace_period_after_it_was_replaced() {
    let world = iceberg_world(&daily("t"));
    let config = world.config("t", json!({}));
    world.run(&config).succeeds();
    world.sql("UPDATE t SET v = 'x' WHERE id = 1");
    world.run(&config).succeeds();
    let others = ["t/data/theirs.parquet", "t/metadata/theirs.avro"];
    others.iter().for_each(|key| world.s3.put(key, "x"));
    let after = |hours, arguments: &[&str]| {
        let _clock = later(&world, hours);
        let report = world.bqferry(arguments, &config).succeeds();
        (
            report["files_deleted"].as_u64(),
            snapshots(&world, "t").len(),
            world.s3.data_files("t/").len(),
            manifests(&world),
        )
    };
    assert_eq!(after(71, &["housekeep"]), (Some(0), 2, 5, 5));
    // A data file, a manifest and a manifest list.
    assert_eq!(after(73, &["housekeep", "--dry-run"]), (Some(3), 2, 5, 5));
    assert_eq!(after(73, &["run"]), (None, 1, 4, 3));
    assert_eq!(after(999, &["housekeep"]), (Some(0), 1, 4, 3));
    assert_eq!(read(&world, ["t"]), ["1x 2b 3c"]);
    assert_eq!(
        world.s3.list("t/_bqferry/").keys().filter(|key| key.contains("/slices/")).count(),
        1
    );
}

#[test]
fn a_longer_history_keeps_its_files_and_a_killed_runs_go() {
    let world = iceberg_world(&daily("t"));
    let keeping = json!({"table-properties": {"history.expire.min-snapshots-to-keep": "2"}});
    let config = world.config("t", json!({"transform-options": keeping}));
    for value in ["x", "y"] {
        world.run(&config).succeeds();
        world.sql(&format!("UPDATE t SET v = '{value}' WHERE id = 1"));
    }
    let (fault, running) =
        (on_object(&world, "PUT", "/slices/", hang()), world.start(&["run"], &config));
    fault.wait_until_fired();
    drop(running);
    assert_eq!((world.s3.data_files("t/").len(), manifests(&world)), (5, 6));
    let _clock = later(&world, 100);
    // The first pass finds what the killed run left, and the second comes after its grace period.
    for _ in 0..2 {
        world.bqferry(&["housekeep"], &config).succeeds();
    }
    assert_eq!((world.s3.data_files("t/").len(), manifests(&world)), (4, 4));
    let first =
        format!("SELECT v FROM t FOR VERSION AS OF {} ORDER BY id", snapshots(&world, "t")[0]);
    assert_eq!(world.column(&first), json!(["a", "b", "c"]));
}

#[test]
fn tags_branches_and_gc_enabled_keep_snapshots_and_no_change_spoils_them() {
    let world = iceberg_world(&daily("t"));
    let with_gc = |enabled: &str| {
        world.config(
            "t",
            json!({"transform-options": {"table-properties": {"gc.enabled": enabled}}}),
        )
    };
    for value in ["w", "x", "y", "z"] {
        world.sql(&format!("UPDATE t SET v = '{value}' WHERE id = 1"));
        world.run(&with_gc("false")).succeeds();
    }
    let all = snapshots(&world, "t");
    let pin = format!(
        "from sandbox.iceberg import connect; table = connect('hive').load_table('{}.t'); \
         table.manage_snapshots().create_branch({}, 'trial').create_tag({}, 'audit').commit()",
        world.id, all[0], all[1]
    );
    assert!(python(&["-c", &pin]).wait().unwrap().success());
    let after = |command, enabled| {
        let _clock = later(&world, 100);
        world.bqferry(&[command], &with_gc(enabled)).succeeds();
        (snapshots(&world, "t"), world.s3.data_files("t/").len())
    };
    assert_eq!(after("housekeep", "false"), (all.clone(), 6));
    for command in ["run", "housekeep"] {
        assert_eq!(after(command, "true"), (vec![all[0], all[1], all[3]], 5));
    }

    world.sql(
        "DROP TABLE t; CREATE TABLE t (id INT64, v INT64, day DATE) PARTITION BY day; INSERT t VALUES (1, 7, NULL)",
    );
    world
        .bqferry(&["run", "--start-over", "--allow-data-loss"], &with_gc("true"))
        .fails_with(&["audit", "drop it"]);
    let read =
        |id: i64| world.column(&format!("SELECT v FROM t FOR VERSION AS OF {id} ORDER BY id"));
    assert_eq!([all[0], all[1]].map(read), [json!(["w", "b", "c"]), json!(["x", "b", "c"])]);
}
