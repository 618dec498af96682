//! Circus Train's own command line and file, run against the tables that it left.

use std::path::Path;

use serde_json::{Value, json};

use super::legacy::{EVENT, configuration, replicate};
use crate::support::{Outcome, Running, World};

const NO_GRACE: &str = "--housekeeping.expired-path-duration=PT0S";

fn circus_train(world: &World, config: &Path, more: &[&str]) -> Outcome {
    Running::start(
        world.command().arg(format!("--config={}", config.display())).arg("--json").args(more),
    )
    .wait()
}

fn partitioned_by(key: &str, filter: &str) -> String {
    format!(
        "  copier-options:\n    circustrain-bigquery-partition-by: {key}\n    circustrain-bigquery-partition-filter: \"{filter}\"\n"
    )
}

fn old_files(world: &World, table: &str) -> Vec<String> {
    let files =
        world.s3.data_files(&format!("{table}/")).into_iter().filter(|key| key.contains(EVENT));
    let mut names: Vec<_> = files.map(|key| key.rsplit('/').next().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
pub fn a_timestamp_key_keeps_its_spelling_and_only_replaced_folders_go() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (Id INT64 NOT NULL, Stamp TIMESTAMP, d DATE, tm TIME, dt DATETIME, seen TIMESTAMP, n NUMERIC, r ARRAY<STRUCT<Day DATE>>);
         INSERT t VALUES
           (1, '2018-01-01', '2018-01-01', '12:00:00', '2018-01-01T01:02:03', '1970-01-01 00:00:01', 1.5, [STRUCT(DATE '2018-01-05')]),
           (2, '2018-01-02', NULL, NULL, NULL, NULL, NULL, [])",
    );
    replicate(
        &world,
        "t",
        Some(("Stamp", &[("1.5147648E9", "Id = 1"), ("1.5148512E9", "Id = 2")])),
    );
    let types = world.trino("SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = current_schema AND table_name = 't'");
    let first = world.trino("SELECT * FROM t WHERE id = 1");

    // The first day has expired, the second has changed and a third is new.
    world.sql(
        "DELETE t WHERE Id = 1; UPDATE t SET n = 2 WHERE Id = 2;
         INSERT t VALUES (3, '2018-01-03 00:00:00.5', '2018-01-01', '12:00:00', '2018-01-01T01:02:03', '1970-01-01 00:00:01', 1.5, [STRUCT(DATE '2018-01-05')])",
    );
    let config = configuration(
        &world,
        "t",
        &partitioned_by("Stamp", "Stamp BETWEEN '2017-01-01' AND CURRENT_TIMESTAMP()"),
    );
    assert_eq!(circus_train(&world, &config, &[NO_GRACE]).succeeds()["partitions_copied"], 2);

    assert_eq!(
        world.trino("SELECT id, stamp, n FROM t ORDER BY id"),
        json!([
            [1, "1.5147648E9", "1.500000000"],
            [2, "1.5148512E9", "2.000000000"],
            [3, "1.5149376005E9", "1.500000000"]
        ])
    );
    assert_eq!(world.trino("SELECT column_name, data_type FROM information_schema.columns WHERE table_schema = current_schema AND table_name = 't'"), types);
    assert_eq!(world.trino("SELECT * FROM t WHERE id = 1"), first);
    let same = json!(["2018-01-01", "12:00:00", "2018-01-01T01:02:03", 1_000_000, "2018-01-05"]);
    assert_eq!(
        world.trino("SELECT d, tm, dt, seen, r[1].day FROM t WHERE id <> 2"),
        json!([same, same])
    );
    assert_eq!(old_files(&world, "t"), ["Stamp=1.5147648E9.avro"]);

    assert_eq!(circus_train(&world, &config, &[]).succeeds()["status"], "unchanged");
    world.bqferry(&["verify", "--deep"], &config).succeeds();
}

#[test]
pub fn a_date_key_stays_a_string_is_exported_free_and_can_gain_a_column() {
    let world = World::new();
    world.sql("CREATE TABLE t (id INT64, day DATE) PARTITION BY day; INSERT t VALUES (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03')");
    replicate(
        &world,
        "t",
        Some((
            "day",
            &[("2024-01-01", "id = 1"), ("2024-01-02", "id = 2"), ("2024-01-03", "id = 3")],
        )),
    );
    world.sql("ALTER TABLE t ADD COLUMN due DATE; DELETE t WHERE id = 3; INSERT t VALUES (4, '2024-01-02', '2025-01-01')");

    let config = configuration(&world, "t", &partitioned_by("day", "day >= '2024-01-02'"));
    assert_eq!(circus_train(&world, &config, &[]).succeeds()["bytes_billed"], 0);
    // As under Circus Train, a partition that the source has lost stays.
    assert_eq!(
        world.trino("SELECT id, due, day, typeof(day) FROM t ORDER BY id"),
        json!([
            [1, null, "2024-01-01", "varchar"],
            [2, null, "2024-01-02", "varchar"],
            [3, null, "2024-01-03", "varchar"],
            [4, "2025-01-01", "2024-01-02", "varchar"]
        ])
    );
    assert_eq!(old_files(&world, "t").len(), 3, "the grace period has not passed");
}

#[test]
pub fn an_unpartitioned_table_stays_so_and_its_ignored_filter_is_not_applied_unasked() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (id INT64, day DATE) PARTITION BY day; INSERT t VALUES (1, '2024-01-01')",
    );
    replicate(&world, "t", None);
    world.sql("INSERT t VALUES (2, '2024-01-02')");

    let filtered = configuration(
        &world,
        "t",
        "  copier-options: {circustrain-bigquery-partition-filter: id = 2}",
    );
    circus_train(&world, &filtered, &[])
        .fails_with(&["Circus Train ignored the filter", "filter-meaning"]);
    circus_train(&world, &configuration(&world, "t", ""), &[NO_GRACE]).succeeds();
    assert_eq!(
        world.trino("SELECT id, day, typeof(day) FROM t ORDER BY id"),
        json!([[1, "2024-01-01", "varchar"], [2, "2024-01-02", "varchar"]])
    );
    assert_eq!(old_files(&world, "t"), [""; 0]);
}

#[test]
pub fn a_filter_on_another_column_is_refused_until_its_meaning_is_given() {
    // FR has changed and its key cannot rule it out, so it is copied again, or emptied by the row filter.
    let cases: [(&str, Value); 2] = [("partitions", json!([1, 2, 3, 4])), ("rows", json!([2]))];
    for (meaning, expected) in cases {
        let world = World::new();
        world
            .sql("CREATE TABLE t (id INT64, country STRING); INSERT t VALUES (1, 'GB'), (3, 'FR')");
        replicate(&world, "t", Some(("country", &[("GB", "id = 1"), ("FR", "id = 3")])));
        world.sql("INSERT t VALUES (2, 'GB'), (4, 'FR'), (5, 'DE')");

        let config = configuration(&world, "t", &partitioned_by("country", "id = 2"));
        circus_train(&world, &config, &[]).fails_with(&["`id = 2`", "`partitions`", "`rows`"]);
        assert_eq!(world.scanned(), 0);
        circus_train(
            &world,
            &config,
            &[&format!("--table-replications[0].source-table.filter-meaning={meaning}")],
        )
        .succeeds();
        assert_eq!(world.column("SELECT id FROM t ORDER BY id"), expected, "{meaning}");
    }
}

#[test]
pub fn another_source_other_keys_or_another_type_are_refused_and_starting_over_gives_parquet() {
    let world = World::new();
    world.sql("CREATE TABLE t (id INT64, day DATE); INSERT t VALUES (1, '2024-01-01'); CREATE TABLE u AS SELECT * FROM t");
    replicate(&world, "t", Some(("day", &[("2024-01-01", "TRUE")])));
    let config =
        configuration(&world, "t", "  copier-options: {circustrain-bigquery-partition-by: day}");
    circus_train(&world, &config, &["--table-replications[0].source-table.table-name=u"])
        .fails_with(&["is a replica of", ".src.t"]);
    circus_train(
        &world,
        &config,
        &["--table-replications[0].copier-options.circustrain-bigquery-partition-by=id"],
    )
    .fails_with(&["partition keys"]);
    world.sql("CREATE OR REPLACE TABLE t AS SELECT 'x' AS id, DATE '2024-01-02' AS day");
    circus_train(&world, &config, &[]).fails_with(&["column `id` changes", "--start-over"]);
    assert_eq!(world.trino("SELECT * FROM t"), json!([[1, "2024-01-01"]]));

    circus_train(&world, &config, &["--start-over"]).fails_with(&["--allow-data-loss"]);
    circus_train(&world, &config, &["--start-over", "--allow-data-loss", NO_GRACE]).succeeds();
    assert_eq!(
        world.trino("SELECT id, typeof(day), \"$path\" LIKE '%.parquet' FROM t"),
        json!([["x", "date", true]])
    );
    assert_eq!(old_files(&world, "t"), [""; 0]);
}

#[test]
pub fn a_narrow_numeric_keeps_the_scale_of_the_old_files_and_a_comment_by_hand_stays() {
    let world = World::new();
    world.sql("CREATE TABLE t (n NUMERIC(10, 2), k STRING) OPTIONS (description = 'theirs'); INSERT t VALUES (1.5, 'a/b'), (2.5, 'c')");
    replicate(&world, "t", Some(("k", &[("a/b", "k = 'a/b'"), ("c", "k = 'c'")])));
    let config = configuration(&world, "t", &partitioned_by("k", "k = 'a/b'"));
    circus_train(&world, &config, &[NO_GRACE]).succeeds();
    assert_eq!(world.column("SELECT n FROM t ORDER BY k"), json!(["1.500000000", "2.500000000"]));
    assert_eq!(old_files(&world, "t"), ["k=c.avro"]);

    let comment = format!(
        "SELECT comment FROM system.metadata.table_comments WHERE catalog_name = 'hive' AND schema_name = '{}'",
        world.id
    );
    assert_eq!(world.column(&comment), json!(["theirs"]));
    circus_train(&world, &config, &["--transform-options.table-properties.comment=by hand"])
        .succeeds();
    circus_train(&world, &config, &["--force"]).succeeds();
    assert_eq!(world.column(&comment), json!(["by hand"]));
}

#[test]
pub fn foreign_java_code_and_s3_settings_for_another_store_are_refused() {
    let world = World::new();
    let config = configuration(&world, "t", "  copier-options: {s3-kms-key-id: key-1}");
    let more = [
        "--extension-packages=com.acme.masking",
        "--table-replications[0].replica-table.table-location=gs://bucket/t",
    ];
    circus_train(&world, &config, &more)
        .fails_with(&["`com.acme.masking` is Java code", "s3-kms-key-id: applies only to S3"]);
}
