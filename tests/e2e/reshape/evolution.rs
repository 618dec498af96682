//! Schema changes, with partitions from before and after them side by side.

use itertools::Itertools;
use serde_json::{Value, json};

use super::support::{assert_refused, by, config, replica, report, run, spark};
use crate::support::World;

struct Change {
    name: &'static str,
    /// Statements over the table `T`.
    sql: &'static str,
    read: &'static str,
    /// For the old partition, and the new one.
    expected: [&'static str; 2],
}

const BEFORE: &str = "CREATE TABLE T (day DATE, a INT64 NOT NULL, b STRING, s STRUCT<x INT64, y STRING>, l ARRAY<STRUCT<x INT64, y STRING>>) PARTITION BY day;
    INSERT T VALUES ('2024-01-01', 1, 'b1', (1, 'y1'), [(1, 'l1')])";

/// A table that is made again has only the new day, so the old one is archived as it was copied.
#[rustfmt::skip]
const CHANGES: [Change; 8] = [
    Change {
        name: "added", read: "a, b, c", expected: ["1 b1 -", "2 b2 c2"],
        sql: "ALTER TABLE T ADD COLUMN c STRING; INSERT T (day, a, b, c) VALUES ('2024-01-02', 2, 'b2', 'c2')",
    },
    Change {
        name: "relaxed", read: "a, b", expected: ["1 b1", "- b2"],
        sql: "ALTER TABLE T ALTER COLUMN a DROP NOT NULL; INSERT T (day, b) VALUES ('2024-01-02', 'b2')",
    },
    Change {
        name: "dropped", read: "a, b, s.y", expected: ["1 b1 y1", "2 - y2"],
        sql: "ALTER TABLE T DROP COLUMN b; INSERT T (day, a, s) VALUES ('2024-01-02', 2, (2, 'y2'))",
    },
    Change {
        name: "renamed", read: "a, b, c", expected: ["1 - b1", "2 - c2"],
        sql: "ALTER TABLE T RENAME COLUMN b TO c; INSERT T (day, a, c) VALUES ('2024-01-02', 2, 'c2')",
    },
    Change {
        name: "reordered", read: "a, b, s.x, s.y, FIRST.y", expected: ["1 b1 1 y1 l1", "2 b2 2 y2 l2"],
        sql: "CREATE OR REPLACE TABLE T PARTITION BY day AS SELECT [STRUCT('l2' AS y, 2 AS x)] AS l,
              STRUCT('y2' AS y, 2 AS x) AS s, 'b2' AS b, 2 AS a, DATE '2024-01-02' AS day",
    },
    Change {
        name: "fields", read: "s.w, s.x, s.m, s.y, s.z, FIRST.m, FIRST.y", expected: ["- 1 - y1 - - l1", "w2 2 m2 y2 7 m2 l2"],
        sql: "CREATE OR REPLACE TABLE T PARTITION BY day AS SELECT DATE '2024-01-02' AS day, 2 AS a, 'b2' AS b,
              STRUCT('w2' AS w, 2 AS x, 'm2' AS m, 'y2' AS y, 7 AS z) AS s, [STRUCT('m2' AS m, 2 AS x, 'l2' AS y)] AS l",
    },
    Change {
        name: "fewer_fields", read: "s.x, s.y, FIRST.x, FIRST.y", expected: ["1 y1 1 l1", "- y2 - l2"],
        sql: "CREATE OR REPLACE TABLE T PARTITION BY day AS SELECT DATE '2024-01-02' AS day, 2 AS a, 'b2' AS b,
              STRUCT('y2' AS y) AS s, [STRUCT('l2' AS y)] AS l",
    },
    Change {
        name: "added_records", read: "a, r.n, IF(m IS NULL, NULL, cardinality(m))", expected: ["1 - -", "2 5 1"],
        sql: "ALTER TABLE T ADD COLUMN r STRUCT<n INT64>, ADD COLUMN m ARRAY<INT64>;
              INSERT T (day, a, r, m) VALUES ('2024-01-02', 2, STRUCT(5), [6])",
    },
];

/// Each row's cells between spaces, with `-` for NULL; or the error.
fn shown(rows: &Value) -> Vec<String> {
    let cell = |cell: &Value| {
        if cell.is_null() { "-".to_owned() } else { cell.to_string().replace('"', "") }
    };
    let row = |row: &Value| row.as_array().unwrap().iter().map(cell).join(" ");
    rows.as_array().map_or_else(|| vec![rows.to_string()], |rows| rows.iter().map(row).collect())
}

fn over(table: &str, sql: &str) -> String {
    sql.replace(" T ", &format!(" {table} "))
}

#[test]
pub fn old_and_new_partitions_are_read_rightly_by_trino_and_spark_after_every_change() {
    let world = World::new();
    let tables = CHANGES.iter().cartesian_product(["parquet", "avro"]);
    let tables = tables
        .map(|(change, format)| (change, format, format!("{}_{format}", change.name)))
        .collect_vec();
    let entries = tables.iter().map(|(change, format, name)| {
        replica(&world, change.name, name, json!({}), json!({"format": format}))
    });
    let entries = entries.collect_vec();
    world.sql(&CHANGES.iter().map(|change| over(change.name, BEFORE)).join(";"));
    run(&world, &entries).succeeds();
    world.sql(&CHANGES.iter().map(|change| over(change.name, change.sql)).join(";"));
    let outcome = world.bqferry(&["run", "--archive-missing"], &config(&world, &entries));
    outcome.succeeds();

    let select = |(change, _, name): &(&Change, _, String)| {
        format!(
            "SELECT {} FROM {}.{name} ORDER BY day",
            change.read.replace("FIRST", "element_at(l, 1)"),
            world.id
        )
    };
    let statements = tables.iter().map(select).collect_vec();
    let mut differences = Vec::new();
    for (((change, _, name), statement), by_spark) in
        tables.iter().zip(&statements).zip(spark("UTC", &statements))
    {
        assert_eq!(
            report(&outcome, name)["partitions_copied"],
            1 + u8::from(change.name == "renamed"),
            "{name}"
        );
        let by_trino = world.try_trino(statement).unwrap_or_else(Value::from);
        for (reader, rows) in [("Trino", by_trino), ("Spark", by_spark)] {
            if shown(&rows) != change.expected {
                differences.push(format!("{reader} reads {name} as {:?}", shown(&rows)));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
pub fn a_change_that_would_spoil_old_partitions_is_refused_before_any_copy() {
    let cases = [
        // (table, column before, column after, the name in the refusal)
        ("widened", "1", "1.5", "`c`"),
        ("meaning", "JSON '1'", "'1'", "`c`"),
        ("repeated", "1", "[1]", "`c`"),
        ("nested", "STRUCT(1 AS x)", "STRUCT('1' AS x)", "`c.x`"),
    ];
    let world = World::new();
    let create = |name: &str, value: &str, day: u8| {
        world.sql(&format!("CREATE OR REPLACE TABLE {name} PARTITION BY day AS SELECT DATE '2024-01-0{day}' AS day, {value} AS c"));
    };
    let mut entries = cases.map(|(name, ..)| world.entry(name, json!({}))).to_vec();
    entries.push(replica(&world, "widened", "flat", json!({}), json!({"partition-by": "none"})));
    cases.iter().for_each(|(name, before, ..)| create(name, before, 1));
    run(&world, &entries).succeeds();
    cases.iter().for_each(|(name, _, after, _)| create(name, after, 2));
    let extracts = world.jobs("extract").len();
    let outcome = run(&world, &entries);
    for (name, .., column) in cases {
        assert_refused(&outcome, name, &[column, "--start-over"]);
    }
    assert_eq!(world.jobs("extract").len(), extracts + 1, "only the unpartitioned replica");
    assert_eq!(world.trino("SELECT w.c, f.c FROM widened w, flat f"), json!([[1, 1.5]]));

    let widened = config(&world, &entries[..1]);
    world.bqferry(&["run", "--start-over"], &widened).fails_with(&["--allow-data-loss"]);
    world.bqferry(&["run", "--start-over", "--allow-data-loss"], &widened).succeeds();
    assert_eq!(world.trino("SELECT c, day FROM widened"), json!([[1.5, "2024-01-02"]]));
}

#[test]
pub fn generated_partitions_are_not_copied_for_an_added_column_and_do_not_lose_a_dropped_one() {
    let world = World::new();
    world.sql("CREATE TABLE t AS SELECT k, k AS id, 'kept' AS old FROM UNNEST([1, 2]) AS k");
    let entry = |from: Value| config(&world, &[replica(&world, "t", "t", from, by(&["k"]))]);
    world.run(&entry(json!({}))).succeeds();
    world.sql("ALTER TABLE t ADD COLUMN n INT64, ADD COLUMN l ARRAY<INT64>; UPDATE t SET n = 5 WHERE k = 2");
    world.sql("INSERT t (k, id, old, n) VALUES (3, 30, 'lost', 0), (3, 31, 'lost', 1)");
    assert_eq!(world.run(&entry(json!({}))).succeeds()["partitions_copied"], 2);

    // The last update swaps two rows' values, which no sum over single columns would see.
    world.sql(
        "ALTER TABLE t DROP COLUMN old; INSERT t (k, id) VALUES (4, 4);
         UPDATE t SET id = 61 - id WHERE k = 3",
    );
    let report = world.run(&entry(json!({}))).succeeds();
    assert_eq!(
        (&report["partitions_copied"], &report["partitions_skipped"]),
        (&json!(2), &json!(2))
    );
    let expected =
        json!([[1, "kept", null], [2, "kept", 5], [30, null, 1], [31, null, 0], [4, null, null]]);
    assert_eq!(world.trino("SELECT id, old, n FROM t ORDER BY k, id"), expected);

    world.sql("UPDATE t SET id = 4 WHERE k = 4");
    let again =
        world.bqferry(&["run", "--housekeeping.expired-path-duration=0s"], &entry(json!({})));
    assert_eq!(again.succeeds()["status"], "unchanged");
    assert_eq!(world.trino("SELECT id, old, n FROM t ORDER BY k, id"), expected);
    world.bqferry(&["verify", "--deep"], &entry(json!({}))).succeeds();
    world.bqferry(&["run", "--force"], &entry(json!({}))).succeeds();
    assert_eq!(world.column("SELECT count(old) FROM t"), json!([0]));
}
