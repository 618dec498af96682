//! A filter chooses whole partitions by their keys, and filters rows by everything else.

use serde_json::json;

use super::support::{
    assert_ids, assert_refused, by, config, declared, filter, replica, report, run,
};
use crate::support::{Running, World, variable};

/// Two rows on each of three days, as `by_day`, `by_time` and the unpartitioned `flat`.
fn three_days() -> World {
    let world = World::new();
    world.sql(
        "CREATE TABLE flat AS SELECT id, DATE(ts) AS day, ts, REPEAT('x', 1000) AS pad FROM (
           SELECT id, TIMESTAMP_ADD(TIMESTAMP '2024-01-01 06:00:00', INTERVAL 12 * (id - 1) HOUR) AS ts
           FROM UNNEST(GENERATE_ARRAY(1, 6)) AS id);
         CREATE TABLE by_day PARTITION BY day AS SELECT * FROM flat;
         CREATE TABLE by_time PARTITION BY DATE(ts) AS SELECT * FROM flat",
    );
    world
}

#[test]
pub fn terms_over_keys_choose_whole_partitions_and_the_rest_filter_rows() {
    let world = three_days();
    let afternoon = "ts >= '2024-01-02 12:00:00'";
    let cases: [(_, _, &[&str], _, &[i64]); 10] = [
        // (replica, source, partition-by, filter, ids)
        ("days", "by_day", &[], "day >= '2024-01-02'", &[3, 4, 5, 6]),
        ("whole", "by_time", &[], afternoon, &[3, 4, 5, 6]),
        ("rows", "by_day", &[], afternoon, &[4, 5, 6]),
        ("mixed", "by_day", &[], "day < '2024-01-03' AND MOD(id, 2) = 0", &[2, 4]),
        ("either", "by_day", &[], "day = '2024-01-03' OR id = 1", &[1, 5, 6]),
        ("keyless", "flat", &[], afternoon, &[4, 5, 6]),
        ("generated", "flat", &["DATE(ts) AS d"], afternoon, &[3, 4, 5, 6]),
        ("named", "flat", &["DATE(ts) AS d"], "d = '2024-01-02' AND flat.id > 3 -- why", &[4]),
        ("narrowed", "by_time", &["DATE(ts) AS d", "id"], afternoon, &[4, 5, 6]),
        ("latest", "by_day", &[], "day = (SELECT MAX(day) FROM src.flat)", &[5, 6]),
    ];
    let entries = cases.map(|(name, source, keys, text, _)| {
        replica(
            &world,
            source,
            name,
            filter(text),
            if keys.is_empty() { json!({}) } else { by(keys) },
        )
    });
    run(&world, &entries).succeeds();
    assert_ids(&world, &cases.map(|(name, .., ids)| (name, ids)));
}

#[test]
pub fn choosing_native_partitions_scans_at_most_their_column_and_keeps_extracts_free() {
    let world = three_days();
    run(&world, &[replica(&world, "by_day", "a", filter("day = '2024-01-02'"), json!({}))])
        .succeeds();
    assert_eq!(world.scanned(), 0);
    run(
        &world,
        &[replica(&world, "by_time", "b", filter("ts > '2024-01-03 12:00:00'"), json!({}))],
    )
    .succeeds();
    assert!(world.scanned() <= 6 * 8, "{}", world.scanned());
    let sources: Vec<_> = world.jobs("extract").iter().map(|job| job["source"].clone()).collect();
    assert_eq!(
        sources,
        ["by_day$20240102", "by_time$20240103"].map(|table| format!("{}.src.{table}", world.id))
    );
}

#[test]
pub fn changed_filter_that_matches_nothing_changes_no_data() {
    let world = three_days();
    let entries = |text: &str| {
        [("by_day", "a", json!({})), ("flat", "b", json!({})), ("flat", "c", by(&["day"]))]
            .map(|(source, name, to)| replica(&world, source, name, filter(text), to))
    };
    run(&world, &entries("id < 0")).succeeds();
    assert_ids(&world, &[("a", &[]), ("b", &[]), ("c", &[])]);
    run(&world, &entries("id <= 3")).succeeds();
    let files = world.s3.data_files("");
    // A term over `day` selects no partition of `a` and `c`, and filters the rows of `b`.
    for (text, rejected) in [("id < 0", &["a", "b", "c"][..]), ("day > '2030-01-01'", &["b"])] {
        let outcome = run(&world, &entries(text));
        for name in ["a", "b", "c"] {
            if rejected.contains(&name) {
                assert_refused(&outcome, name, &["--allow-data-loss"]);
            } else {
                assert!(report(&outcome, name)["error"].is_null(), "{outcome:?}");
            }
        }
        assert_ids(&world, &[("a", &[1, 2, 3]), ("b", &[1, 2, 3]), ("c", &[1, 2, 3])]);
    }
    assert_eq!(world.s3.data_files(""), files);
}

#[test]
pub fn partition_limit_takes_the_first_partitions_in_the_keys_order() {
    let world = three_days();
    let limit = json!({"partition-limit": 1, "partition-filter": "day > '2024-01-01'"});
    run(
        &world,
        &[
            replica(&world, "by_day", "native", limit, json!({})),
            replica(
                &world,
                "flat",
                "generated",
                json!({"partition-limit": 2}),
                by(&["id * 5 AS k"]),
            ),
        ],
    )
    .succeeds();
    assert_ids(&world, &[("native", &[3, 4]), ("generated", &[1, 2])]);
}

#[test]
pub fn a_filter_that_is_not_valid_fails_its_table_with_the_cause() {
    let world = three_days();
    let outcome = run(
        &world,
        &[
            replica(&world, "by_day", "syntax", filter("day >"), json!({})),
            replica(&world, "by_day", "column", filter("nope = 1"), json!({})),
        ],
    );
    assert_refused(&outcome, "syntax", &["partition-filter", "day >"]);
    assert_refused(&outcome, "column", &["partition-filter", "nope"]);
}

#[test]
pub fn a_window_of_time_is_the_same_in_any_zone_of_the_machine() {
    let world = World::new();
    world.sql("CREATE TABLE t (id INT64, ts TIMESTAMP); INSERT t VALUES (1, '2023-05-03 16:10:00+00'), (2, '2023-05-03 20:10:00+00'), (3, '2023-05-04 01:00:00+00')");
    let entries = [
        replica(
            &world,
            "t",
            "rows",
            filter("ts BETWEEN '2023-05-03 20:00:00' AND '2023-05-03 20:30:00'"),
            json!({}),
        ),
        replica(&world, "t", "days", filter("day = '2023-05-04'"), by(&["DATE(ts) AS day"])),
    ];
    let mut command = world.command();
    command.env("TZ", "America/New_York").args(["run", "--config"]).arg(config(&world, &entries));
    Running::start(&mut command).wait().succeeds();
    assert_ids(&world, &[("rows", &[2]), ("days", &[3])]);
}

#[test]
pub fn a_month_of_ingestion_time_can_be_chosen_and_is_kept_as_a_partition() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (id INT64) PARTITION BY TIMESTAMP_TRUNC(_PARTITIONTIME, MONTH);
         INSERT t (_PARTITIONTIME, id) VALUES (TIMESTAMP '2023-05-01', 5), (TIMESTAMP '2023-06-01', 6)",
    );
    let cases = [
        ("a", "_PARTITIONTIME = TIMESTAMP '2023-06-01'"),
        ("b", "_PARTITIONDATE = '2023-06-01'"),
        ("c", "partition_month = '2023-06'"),
    ];
    run(&world, &cases.map(|(name, text)| replica(&world, "t", name, filter(text), json!({}))))
        .succeeds();
    assert_eq!(
        world.trino("TABLE a UNION ALL TABLE b UNION ALL TABLE c"),
        json!(vec![json!([6, "2023-06"]); 3])
    );
    assert_eq!((world.scanned(), world.jobs("extract").len()), (0, 3));
}

#[test]
pub fn the_plugins_three_example_configurations_run() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t AS SELECT id, TIMESTAMP_SUB(TIMESTAMP(CURRENT_DATE()), INTERVAL id DAY) AS date FROM UNNEST([1, 2, 200]) AS id",
    );
    let partition_by = "    copier-options:\n      circustrain-bigquery-partition-by: date\n";
    let filtered = format!(
        "{partition_by}      circustrain-bigquery-partition-filter: date BETWEEN \
         TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL -150 DAY) AND CURRENT_TIMESTAMP()\n"
    );
    let key = world.folder.path().join("key.json");
    std::fs::write(&key, "{}").unwrap();
    let (id, metastore, key) = (&world.id, variable("SANDBOX_METASTORE"), key.display());
    for (name, options, partitions) in
        [("simple", "", 1), ("generated", partition_by, 3), ("filtered", &filtered, 2)]
    {
        let config = world.write(&format!(
            "extension-packages: com.hotels.bdp.circustrain.bigquery
source-catalog:
  name: source
  hive-metastore-uris: bigquery://{id}
replica-catalog:
  name: replica
  hive-metastore-uris: {metastore}
gcp-security:
  credential-provider: {key}
table-replications:
  -
    source-table:
      database-name: src
      table-name: t
    replica-table:
      database-name: {id}
      table-name: {name}
      table-location: s3://{id}/foo/{name}/
{options}"
        ));
        let outcome = world.bqferry(&[], &config);
        outcome.succeeds();
        assert_eq!(report(&outcome, name)["partitions_copied"], partitions);
    }
    assert_ids(
        &world,
        &[("simple", &[1, 2, 200]), ("generated", &[1, 2, 200]), ("filtered", &[1, 2])],
    );
    assert_eq!(declared(&world, "filtered"), ["id bigint", "date varchar"]);
}
