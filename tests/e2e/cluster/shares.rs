//! Who does what, and what it costs.

use itertools::Itertools;
use serde_json::{Value, json};

use super::*;
use crate::nightly::fixtures::{
    by_day, copied, daily, filter, flat, folders, later, propagating, read, world_with,
};
use crate::support::{Running, Service};

fn in_turn(world: &World, config: &Path) -> Vec<Outcome> {
    (0..SHARDS).map(|index| world.bqferry(&["run", &flag(index)], config)).collect()
}

#[test]
fn a_share_is_what_plan_shows_and_stays_the_same_as_the_table_grows() {
    let world = world_with(&month("t"));
    let config = world.config("t", json!({}));
    let shares = || {
        let share = |plan: &Outcome| {
            let steps = plan.json["tables"][0]["copy"].as_array().unwrap().iter();
            let day = |step: &Value| step["partition"].as_str().unwrap().replace('-', "");
            steps.map(|step| day(step).replace("day=", "t$")).sorted().collect_vec()
        };
        all_shards(&world, &["plan", "--force"], &config).iter().map(share).collect_vec()
    };
    let mut planned = shares();
    let every_day = (1..=DAYS).map(|day| format!("t$202401{day:02}")).collect_vec();
    assert_eq!(planned.concat().into_iter().sorted().collect_vec(), every_day);

    world.bqferry(&["run", &flag(1)], &config).succeeds();
    assert_eq!(extracted(&world).into_iter().sorted().collect_vec(), planned[1]);

    world.sql("INSERT t VALUES (0, 'v', '2023-12-31')");
    let grown = shares();
    let owner = grown.iter().position(|share| share[0] == "t$20231231").unwrap();
    planned[owner].insert(0, "t$20231231".into());
    assert_eq!(grown, planned);
}

#[test]
fn an_unsharded_run_copies_only_what_the_shards_left() {
    let world = world_with(&month("t"));
    let config = world.config("t", json!({}));
    let done: u64 = [0, 2].map(|index| copied(&world, &[&flag(index)], &config)[0]).iter().sum();
    assert!(0 < done && done < DAYS);
    assert_eq!(copied(&world, &[], &config), [DAYS - done]);
    assert_each_extracted_once(&world, DAYS);

    // The table is settled now, and one shard's night must not vouch for the others'.
    world.sql("UPDATE t SET id = id + 100 WHERE day <= '2024-01-10'");
    let done = copied(&world, &[&flag(0)], &config)[0];
    assert_eq!(copied(&world, &[], &config), [10 - done]);
    assert_eq!(world.trino("SELECT count(*), sum(id) FROM t"), json!([[30, 1465]]));
}

#[test]
fn what_cannot_be_divided_is_scanned_and_copied_by_one_process() {
    let sql = [daily("t"), flat("whole"), "CREATE VIEW v AS SELECT * FROM src.t".into()].concat();
    let [alone, sharded] = [(); 2].map(|()| world_with(&sql));
    let config = |world: &World| {
        let named = |name: &str, mut more: Value| {
            more["replica-table"]["table-name"] = name.into();
            more["replica-table"]["table-location"] = format!("s3://{}/{name}", world.id).into();
            world.entry("t", more)
        };
        let entries = [
            world.entry("whole", json!({})),
            world.entry("v", by_day()),
            named("rekeyed", json!({"replica-table": {"partition-by": ["v"]}})),
            named("overwritten", json!({"replication-mode": "FULL_OVERWRITE"})),
        ];
        world.config_of(&entries, json!({}))
    };
    alone.run(&config(&alone)).succeeds();
    let outcomes = all_shards(&sharded, &["run"], &config(&sharded));
    for (position, partitions) in [1, 3, 3, 3].into_iter().enumerate() {
        let copied = counts(&outcomes, position, "partitions_copied");
        assert_eq!(copied.into_iter().sorted().collect_vec(), [0, 0, partitions], "{position}");
    }
    assert_eq!(sharded.scanned(), alone.scanned());
    assert_eq!(read(&sharded, ["whole", "v", "rekeyed", "overwritten"]), ["1a 2b 3c"; 4]);
}

#[test]
fn a_row_filter_scans_no_more_for_being_shared_and_nothing_on_a_quiet_night() {
    let [alone, sharded] = [(); 2].map(|()| world_with(&month("t")));
    let config = |world: &World| world.config("t", filter("MOD(id, 5) != 0"));
    alone.run(&config(&alone)).succeeds();
    let outcomes = all_shards(&sharded, &["run"], &config(&sharded));
    assert_eq!(totals(&outcomes, "partitions_copied"), [24]);
    let scanned = sharded.scanned();
    assert!(0 < scanned && scanned <= alone.scanned(), "{scanned} and {}", alone.scanned());
    assert_eq!(sharded.trino("SELECT count(*), sum(id) FROM t"), json!([[24, 360]]));

    let outcomes = all_shards(&sharded, &["run"], &config(&sharded));
    assert_eq!((totals(&outcomes, "partitions_copied"), sharded.scanned()), (vec![0], scanned));
}

/// The tables `t`, by a date, and `stamped`, by a timestamp.
fn stamped() -> String {
    format!(
        "{} CREATE TABLE stamped PARTITION BY DATE(ts) AS SELECT id, v, TIMESTAMP(day) AS ts FROM t",
        month("t")
    )
}

#[test]
fn no_shard_forgets_the_partitions_that_another_found_empty() {
    let world = world_with(&stamped());
    let config =
        world.config("stamped", filter("ts >= TIMESTAMP '2024-01-01 12:00:00' AND MOD(id, 2) = 0"));
    assert_eq!(totals(&in_turn(&world, &config), "partitions_copied"), [15]);
    let planned = world.bqferry(&["plan"], &config).succeeds();
    let skips = planned["skip"].as_array().unwrap().iter();
    assert_eq!(skips.filter(|skip| skip["reason"] == "no row matches the filter").count(), 14);
}

#[test]
fn empty_partitions_are_remembered_when_the_number_of_shards_changes() {
    let world = world_with(&month("t"));
    let config = world.config("t", filter("MOD(id, 2) = 0"));
    let reads = || Service::S3.requests(&format!("/{}/t/.*/empty/.*json", world.id)).len();
    all_shards(&world, &["run"], &config);
    let (scanned, before) = (world.scanned(), reads());
    all_shards(&world, &["run"], &config);
    assert!((1..=SHARDS).contains(&(reads() - before)), "each reads only its own");
    for shard in ["--shard=0/2", "--shard=1/2", "--shard=0/1"] {
        assert_eq!((copied(&world, &[shard], &config), world.scanned()), (vec![0], scanned));
    }

    world.sql("INSERT t VALUES (31, 'v', '2024-01-31')");
    // Nor does a run over one day forget the other days.
    assert_eq!(copied(&world, &["--from=2024-01-31"], &config), [0]);
    assert!(!world.s3.list("t/").keys().any(|key| key.contains("/empty/")));
    let scanned = world.scanned();
    all_shards(&world, &["run"], &config);
    assert_eq!(world.scanned(), scanned);
}

#[test]
fn a_table_that_is_another_shards_is_not_shown_as_up_to_date() {
    let world = world_with(&flat("t"));
    let config = world.config("t", json!({}));
    let planned = all_shards(&world, &["plan"], &config);
    let is_left = |plan: &Outcome| plan.succeeds()["left_to_another_shard"] == true;
    let left = planned.iter().positions(is_left).collect_vec();
    assert_eq!(left.len(), SHARDS - 1);
    for command in ["plan", "run"] {
        let words = [command, &flag(left[0]), "--config"];
        let shown = Running::start(world.command().args(words).arg(&config)).wait();
        let text = shown.stdout + &shown.stderr;
        assert!(text.contains("left to another shard") && !text.contains("unchanged"), "{text}");
    }
}

#[test]
fn a_new_filter_empties_a_whole_share_only_if_it_matches_in_another() {
    let world = world_with(&month("t"));
    in_turn(&world, &world.config("t", json!({})));
    let read_totals = || world.trino("SELECT count(*), sum(id) FROM t");
    let unmatched = world.config("t", filter("id = 99"));
    for index in 0..SHARDS {
        let outcome = world.bqferry(&["run", &flag(index)], &unmatched);
        outcome.fails_with(&["matches no row", "--allow-data-loss"]);
    }
    assert_eq!(read_totals(), json!([[30, 465]]));

    all_shards(&world, &["run"], &world.config("t", filter("id = 7")));
    assert_eq!(read_totals(), json!([[1, 7]]));
}

#[test]
fn counting_the_rows_behind_a_timestamp_filter_or_a_buffer_is_not_paid_for_by_every_shard() {
    let late = filter("ts >= TIMESTAMP '2024-01-10 12:00:00'");
    for (table, settings, expected) in [("stamped", late, [20, 410]), ("t", json!({}), [31, 565])] {
        let [alone, sharded] = [(); 2].map(|()| world_with(&stamped()));
        for world in [&alone, &sharded] {
            world.stream("t", json!([{"id": 100, "v": "s", "day": "2024-01-15"}]));
        }
        alone.run(&alone.config(table, settings.clone())).succeeds();
        all_shards(&sharded, &["run"], &sharded.config(table, settings));
        let scans = [&alone, &sharded].map(World::scanned);
        assert!(scans[1] < 2 * scans[0], "{table}: {scans:?}");
        let totals = sharded.trino(&format!("SELECT count(*), sum(id) FROM {table}"));
        assert_eq!(totals, json!([expected]), "{table}");
    }
}

#[test]
fn what_has_vanished_is_dropped_once_and_its_files_are_deleted_later() {
    let world = world_with(&[month("t"), daily("gone")].concat());
    let entries = ["t", "gone"].map(|table| world.entry(table, propagating()));
    let config = world.config_of(&entries, json!({}));
    all_shards(&world, &["run"], &config);
    world.sql("DELETE t WHERE id > 4; DROP TABLE gone");
    let outcomes = in_turn(&world, &config);
    assert_eq!(totals(&outcomes, "partitions_dropped"), [26, 3]);
    // After the drop there is neither source nor replica, which fails any run that names them.
    let dropper = counts(&outcomes, 1, "partitions_dropped").iter().position(|&n| n > 0).unwrap();
    for (index, outcome) in outcomes.iter().enumerate() {
        assert_eq!(outcome.code, Some(if index > dropper { 254 } else { 0 }), "{outcome:?}");
    }
    assert_eq!(world.column("SHOW TABLES"), json!(["t"]));

    assert_eq!(folders(&world, "t").len(), 30);
    let _clock = later(&world, 73);
    let outcomes = all_shards(&world, &["run", "--table=t"], &config);
    assert_eq!(outcomes.iter().filter(|shard| shard.stderr.contains(": deleted ")).count(), 1);
    assert_eq!((folders(&world, "t").len(), read(&world, ["t"])), (4, ["1v 2v 3v 4v".into()]));
}

#[test]
fn date_shards_and_rows_outside_their_partition_are_shared_too() {
    let shard = |day| format!("CREATE TABLE e_2024010{day} AS SELECT {day} AS id, 'e' AS v;");
    let world = world_with(&[(1..=8).map(shard).collect(), daily("t")].concat());
    world.sql("INSERT t VALUES (4, 'd', NULL), (5, 'e', '9999-12-31')");
    let buffered = [(6, "2024-01-01"), (7, "2024-01-02"), (8, "2024-01-09")];
    world.stream("t", buffered.map(|(id, day)| json!({"id": id, "v": "s", "day": day})).into());
    let entries = ["e_YYYYMMDD", "t"].map(|table| world.entry(table, json!({})));
    let outcomes = all_shards(&world, &["run"], &world.config_of(&entries, json!({})));
    assert_eq!(totals(&outcomes, "partitions_copied"), [8, 6]);
    assert_each_extracted_once(&world, 14);
    assert_eq!(read(&world, ["e", "t"]), ["1e 2e 3e 4e 5e 6e 7e 8e", "1a 2b 3c 4d 5e 6s 7s 8s"]);
}

#[test]
fn buffered_rows_reach_their_shard_under_any_kind_of_partitioning() {
    let rows =
        "SELECT n AS id, 'v' AS v, TIMESTAMP_ADD(TIMESTAMP '2024-01-01', INTERVAL n HOUR) AS ts
                FROM UNNEST(GENERATE_ARRAY(1, 6)) AS n";
    let world = world_with(&format!(
        "CREATE TABLE ranged PARTITION BY RANGE_BUCKET(id, GENERATE_ARRAY(0, 9, 2)) AS {rows};
         CREATE TABLE hourly PARTITION BY TIMESTAMP_TRUNC(ts, HOUR) AS {rows};
         CREATE TABLE ingested (id INT64, v STRING, ts TIMESTAMP) PARTITION BY _PARTITIONDATE;
         INSERT ingested (_PARTITIONTIME, id, v, ts)
         SELECT TIMESTAMP_ADD(TIMESTAMP '2024-01-01', INTERVAL id DAY), id, v, ts FROM ranged"
    ));
    let tables = ["ranged", "hourly", "ingested"];
    let buffered = json!([
        {"id": -1, "v": "s", "ts": "2024-01-01 00:59:59.999999"},
        {"id": 3, "v": "s", "ts": "2024-01-01 02:59:59.999999"},
        {"id": 4, "v": "s", "ts": "2024-01-01 03:00:00"},
        {"id": 99, "v": "s", "ts": null},
    ]);
    tables.iter().for_each(|table| world.stream(table, buffered.clone()));
    let config = world.config_of(&tables.map(|table| world.entry(table, json!({}))), json!({}));
    all_shards(&world, &["run"], &config);
    assert_eq!(read(&world, tables), ["-1s 1v 2v 3s 3v 4s 4v 5v 6v 99s"; 3]);
}

#[test]
fn a_bad_shard_is_refused_before_anything_starts() {
    let world = world_with(&daily("t"));
    let config = world.config("t", json!({}));
    for value in ["3/3", "0/0", "-1/3", "1", "1/", "a/b", "0/2/4", "0.5/2", "0/99999999999", ""] {
        let outcome = world.bqferry(&["run", &format!("--shard={value}")], &config);
        outcome.fails_with(&["--shard", "I from 0 to N - 1"]);
    }
    assert!(world.s3.list("").is_empty());
    assert_eq!(copied(&world, &["--shard=0/1"], &config), [3]);
}
