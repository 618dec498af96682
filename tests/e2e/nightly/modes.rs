//! Partitions that vanish, and the strategies and modes.

use serde_json::json;

use super::fixtures::*;
use super::hive::Hive;
use crate::support::Service;

#[test]
pub fn a_vanished_partition_is_kept_dropped_or_asked_about() {
    for (source, settings) in [(daily("t"), json!({})), (flat("t"), by_day())] {
        let world =
            world_with(&(source + "INSERT t VALUES (4, 'd', '2024-01-04'), (5, 'e', NULL)"));
        let (config, hive) = (world.config("t", settings), Hive::of(&world, "t"));
        let with = |strategy: &str| {
            let flag = format!("--table-replications[0].replication-strategy={strategy}");
            world.bqferry(&["run", &flag], &config).succeeds()["partitions_dropped"].clone()
        };
        world.run(&config).succeeds();

        // The oldest day is archived on request, and the NULL partition is not.
        world.sql("DELETE t WHERE id IN (1, 5)");
        world.run(&config).fails_with(&["day=2024-01-01", "--archive-missing"]);
        let report = world.bqferry(&["run", "--archive-missing"], &config).succeeds();
        assert_eq!([&report["partitions_dropped"], &report["partitions_archived"]], [1, 1]);
        assert_eq!(hive.days(), [DAYS[0], DAYS[1], DAYS[2], "2024-01-04"]);

        world.sql("DELETE t WHERE id = 3; UPDATE t SET v = 'x' WHERE id = 4");
        world.run(&config).fails_with(&["day=2024-01-03", "UPSERT", "PROPAGATE_DELETES"]);
        assert_eq!(read(&world, ["t"]), ["1a 2b 3c 4d"]);
        assert_eq!((with("UPSERT"), read(&world, ["t"])), (json!(0), ["1a 2b 3c 4x".into()]));
        assert_eq!((with("PROPAGATE_DELETES"), read(&world, ["t"])), (json!(2), ["2b 4x".into()]));
    }
}

#[test]
pub fn propagate_deletes_stays_inside_the_selection() {
    for source in [daily("t"), flat("t")] {
        let world = world_with(&(source + "INSERT t VALUES (4, 'd', '2024-01-04')"));
        let mut settings = propagating();
        settings["replica-table"] = json!({"partition-by": ["day"]});
        let (config, hive) = (world.config("t", settings), Hive::of(&world, "t"));
        world.run(&config).succeeds();
        world.sql("DELETE t WHERE id < 4");
        let filter = "--table-replications[0].source-table.partition-filter=day >= '2024-01-03'";
        copied(&world, &[filter], &config);
        assert_eq!(hive.days(), [DAYS[0], DAYS[1], "2024-01-04"]);
        copied(&world, &["--from", DAYS[1]], &config);
        assert_eq!(hive.days(), [DAYS[0], "2024-01-04"]);

        world.sql("DROP TABLE t");
        world.bqferry(&["run", filter], &config).fails_with(&["Not found"]);
        assert_eq!(read(&world, ["t"]), ["1a 4d"]);
    }
}

#[test]
pub fn propagate_deletes_never_acts_on_an_error_or_a_denied_permission() {
    let world = world_with(&daily("t"));
    let (config, hive) = (world.config("t", propagating()), Hive::of(&world, "t"));
    world.run(&config).succeeds();
    let fails_on = |request: &str, status: u16| {
        let pattern = format!("/projects/{}/{request}", world.id);
        let fault = Service::BigQuery
            .fault(json!({"match": pattern, "action": "error", "status": status, "times": null}));
        world.run(&config).fails_with(&[]);
        assert!(fault.fired() > 0, "{request}");
        assert_eq!(hive.days(), DAYS, "{request} {status}");
    };
    world.sql("DELETE t WHERE id = 2");
    fails_on("datasets/src/tables/t", 403);
    fails_on(r"datasets/src/tables/t\b", 404);
    fails_on("datasets/src", 404);
    fails_on("queries", 403);
    fails_on("queries", 400);

    world.sql("DROP TABLE t");
    fails_on(r"datasets/src/tables\?", 403);
    world.run(&world.config("t", json!({}))).fails_with(&["Not found"]);
    assert_eq!(world.run(&config).succeeds()["partitions_dropped"], 3);
    assert_eq!((hive.table(), folders(&world, "t").len()), (None, 3));
}

#[test]
pub fn full_overwrite_keeps_the_old_table_until_all_new_data_is_verified() {
    let world = world_with(&daily("t"));
    let config = world.config("t", json!({"replication-mode": "FULL_OVERWRITE"}));
    world.run(&config).succeeds();
    let files = world.s3.data_files("t/");
    world.sql(
        "DROP TABLE t; CREATE TABLE t (id STRING, v STRING, day DATE) PARTITION BY day; \
         INSERT t VALUES ('two', 'x', '2024-01-02'), ('four', 'y', '2024-01-04')",
    );
    let denied = json!({"action": "error", "status": 403, "times": null});
    let denied = on_object(&world, "PUT", "2024-01-02/part-", denied);
    world.run(&config).fails_with(&["day=2024-01-02"]);
    assert_eq!((read(&world, ["t"]), world.s3.data_files("t/")), (["1a 2b 3c".into()], files));

    drop(denied);
    assert_eq!(copied(&world, &[], &config), [2]);
    assert_eq!(world.column("SELECT id FROM t ORDER BY day"), json!(["two", "four"]));
    world.sql("DELETE t WHERE id = 'two'");
    assert_eq!(copied(&world, &[], &config), [0]);
    assert_eq!(Hive::of(&world, "t").days(), ["2024-01-04"]);
}

#[test]
pub fn metadata_update_changes_the_definition_and_moves_no_data() {
    let world = world_with(&daily("t"));
    let config = world.config("t", json!({"replication-mode": "METADATA_UPDATE"}));
    world.run(&config).fails_with(&["does not exist", "replication-mode: FULL"]);
    let full = world.config("t", json!({}));
    world.run(&full).succeeds();
    world.sql("ALTER TABLE t ADD COLUMN more INT64; UPDATE t SET more = 7 WHERE id = 1");
    assert_eq!(copied(&world, &[], &config), [0]);
    assert_eq!(world.column("SELECT more FROM t"), json!([null, null, null]));
    assert_eq!(copied(&world, &[], &full), [1]);
    assert_eq!(world.column("SELECT more FROM t ORDER BY id"), json!([7, null, null]));
}

#[test]
pub fn a_definition_that_other_settings_changed_does_not_pass_for_a_quiet_night() {
    let world = world_with(&[daily("t"), flat("whole")].concat());
    let config = |mode: &str, team: &str| {
        let settings = json!({"replication-mode": mode, "transform-options": {"table-properties": {"team": team}}});
        world.config_of(&["t", "whole"].map(|t| world.entry(t, settings.clone())), json!({}))
    };
    let nightly = config("FULL", "a");
    world.run(&nightly).succeeds();
    world.run(&config("METADATA_UPDATE", "b")).succeeds();
    for status in ["replicated", "unchanged"] {
        assert_eq!(each(&world.run(&nightly), "status"), json!([status, status]));
    }
}
