//! Excluding a column removes its values from every live file.

use bytes::Bytes;
use itertools::Itertools;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;

use super::archives::archive_first_day;
use super::entry::Entry;
use super::fixture::{ALL_FORMATS, DEFAULT_FORMATS, Fixture};
use crate::handover::legacy;
use crate::reshape::support::set_schema;
use crate::support::World;

/// The entropy of one secret, below which no encoding compresses it. A file under this size
/// cannot hold a secret, not even in bytes that its footer does not reference.
const SECRET_BYTES: usize = 8192;

fn generate_secret() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..SECRET_BYTES).map(|_| format!("{:02x}", random.u8(..))).collect()
}

/// Creates `t` with one row on each of three days, and a secret in `ssn`.
fn create_table_with_secret(formats: &'static [&'static str]) -> Fixture {
    let sql = format!(
        "CREATE TABLE t PARTITION BY day AS SELECT id, 'v' || CAST(id AS STRING) AS v,
           DATE_ADD(DATE '2023-12-31', INTERVAL id DAY) AS day, '{}' AS ssn
         FROM UNNEST([1, 2, 3]) AS id",
        generate_secret()
    );
    Fixture::with_formats(formats, &sql)
}

/// The schema in a Parquet footer or an Avro header, as text.
fn read_file_schema(key: &str, content: Vec<u8>) -> String {
    if key.ends_with(".avro") {
        return apache_avro::Reader::new(&content[..]).unwrap().writer_schema().canonical_form();
    }
    let reader = SerializedFileReader::new(Bytes::from(content)).unwrap();
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    columns.iter().map(|column| column.path().string()).join(" ")
}

/// No live file of the replica `t` declares one of `columns`, or is large enough for a secret.
#[track_caller]
fn assert_purged(fixture: &Fixture, columns: &[&str]) {
    let keys = fixture.list_live_files(&["t"]);
    assert_eq!(keys.len(), 3 * fixture.formats.len(), "{keys:?}");
    for key in keys {
        let content = fixture.world.s3.get(&key);
        assert!(content.len() < SECRET_BYTES, "{key} has {} bytes", content.len());
        let schema = read_file_schema(&key, content);
        assert!(!columns.iter().any(|column| schema.contains(column)), "{key} declares {schema}");
    }
}

#[test]
fn nested_fields_are_purged_from_archived_and_unselected_partitions() {
    let fixture = create_table_with_secret(ALL_FORMATS);
    fixture.execute_sql(
        "CREATE OR REPLACE TABLE t PARTITION BY day AS SELECT id, v, day, ssn,
           STRUCT(ssn AS phone, id * 10 AS age) AS person,
           [STRUCT(ssn AS street, 'Leeds' AS city), STRUCT('' AS street, v AS city)] AS homes,
           TIMESTAMP '2024-01-01 01:02:03.456789' AS seen, NUMERIC '1.5' AS amount
         FROM t",
    );
    archive_first_day(&fixture, &["t"], &[Entry::new("t")]);
    for key in fixture.find_data_files("t", "day=") {
        assert!(fixture.world.s3.get(&key).len() > SECRET_BYTES, "{key}");
    }
    let read_typed_values = || {
        let select_values = |format| {
            let table = fixture.get_qualified_name("t", format);
            format!("SELECT '{format}', id, CAST(seen AS varchar), amount FROM {table}")
        };
        let query = fixture.formats.iter().copied().map(select_values).join(" UNION ALL ");
        fixture.world.trino(&format!("{query} ORDER BY 1, 2"))
    };
    let typed_values = read_typed_values();

    // The first day is archived, the second is outside the selection and the third is copied.
    let purged = Entry::new("t").with_exclusions(&["ssn", "person.phone", "homes.street"]);
    fixture
        .run_entries(&[purged.clone().with_filter("day != '2024-01-02'")])
        .assert_fields("t", json!({"partitions_copied": 1, "partitions_rewritten": 2}));
    assert_purged(&fixture, &["ssn", "phone", "street"]);
    fixture.assert_columns(
        &["id", "person.age", "homes[1].city", "homes[2].city"],
        &[("t", "1:10:Leeds:v1 2:20:Leeds:v2 3:30:Leeds:v3")],
    );
    assert_eq!(read_typed_values(), typed_values);

    let entries = [purged];
    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_archived": 1}));
    fixture.assert_converged(&entries).assert_fields("t", json!({"archived_rows": 1}));
    fixture.run_housekeeping(&entries);
    for key in fixture.find_data_files("t", "day=") {
        assert!(fixture.world.s3.get(&key).len() < SECRET_BYTES, "{key} was not collected");
    }
}

#[test]
fn column_dropped_at_the_source_can_be_purged_and_stays_a_valid_exclusion() {
    let fixture = create_table_with_secret(DEFAULT_FORMATS);
    let entries = [Entry::new("t").with_upsert()];
    archive_first_day(&fixture, &["t"], &entries);
    fixture.execute_sql("ALTER TABLE t DROP COLUMN ssn");
    fixture.run_entries(&entries).assert_success();

    let entries = entries.map(|entry| entry.with_exclusions(&["ssn"]));
    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_archived": 1}));
    assert_purged(&fixture, &["ssn"]);

    fixture.execute_sql("INSERT t VALUES (4, 'v4', '2024-01-04')");
    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_copied": 1}));
    fixture.assert_rows(&[("t", "1:v1 2:v2 3:v3 4:v4")]);
    fixture.assert_converged(&entries);
}

#[test]
fn policy_tag_on_a_copied_column_is_reported_and_the_column_can_be_purged() {
    let fixture = create_table_with_secret(DEFAULT_FORMATS);
    let entries = [Entry::new("t").with_upsert()];
    archive_first_day(&fixture, &["t"], &entries);
    let tags = json!({"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]});
    let fields = json!([
        {"name": "id", "type": "INTEGER"}, {"name": "v", "type": "STRING"},
        {"name": "day", "type": "DATE"}, {"name": "ssn", "type": "STRING", "policyTags": tags},
    ]);
    set_schema(&fixture.world, "t", fields);
    fixture.run_entries(&entries).assert_rejected("t", &["`ssn`", "still readable"]);

    let entries = entries.map(|entry| entry.with_exclusions(&["ssn"]));
    fixture
        .run_entries(&entries)
        .assert_fields("t", json!({"partitions_copied": 2, "partitions_rewritten": 1}));
    assert_purged(&fixture, &["ssn"]);
    fixture.assert_converged(&entries).assert_fields("t", json!({"archived_rows": 1}));
}

#[test]
fn purging_a_possibly_renamed_column_from_archives_needs_allow_data_loss() {
    let fixture = create_table_with_secret(DEFAULT_FORMATS);
    archive_first_day(&fixture, &["t"], &[Entry::new("t")]);
    fixture.execute_sql("ALTER TABLE t ADD COLUMN note STRING");

    let entries = [Entry::new("t").with_exclusions(&["ssn"])];
    fixture.run_entries(&entries).assert_rejected("t", &["`ssn`", "--allow-data-loss"]);
    fixture
        .run_command(&["run", "--allow-data-loss"], &entries)
        .assert_fields("t", json!({"partitions_archived": 1, "partitions_dropped": 0}));
    assert_purged(&fixture, &["ssn"]);
    fixture.assert_converged(&entries);
}

#[test]
fn metadata_update_does_not_withdraw_a_possibly_renamed_column() {
    let fixture = create_table_with_secret(DEFAULT_FORMATS);
    archive_first_day(&fixture, &["t"], &[Entry::new("t")]);
    fixture.execute_sql("ALTER TABLE t ADD COLUMN note STRING");

    let entry = Entry::new("t")
        .with_exclusions(&["ssn"])
        .with_setting("replication-mode", "METADATA_UPDATE");
    fixture.run_entries(&[entry]).assert_rejected("t", &["`ssn`", "--allow-data-loss"]);
    fixture
        .assert_columns(&["id", "v", "ssn IS NULL"], &[("t", "1:v1:false 2:v2:false 3:v3:false")]);
}

#[test]
fn column_is_purged_from_avro_files_that_circus_train_wrote() {
    let world = World::new();
    world.sql(&format!(
        "CREATE TABLE t AS SELECT id, CAST(id AS STRING) AS k, NUMERIC '1.5' AS amount, '{}' AS ssn
         FROM UNNEST([1, 2]) AS id",
        generate_secret()
    ));
    legacy::replicate(&world, "t", Some(("k", &[("1", "id = 1"), ("2", "id = 2")])));
    world.sql("DELETE t WHERE id = 1");
    let options = "  copier-options: {circustrain-bigquery-partition-by: k}";
    let config = legacy::configuration(&world, "t", options);
    let text = std::fs::read_to_string(&config).unwrap();
    let source = "    database-name: src\n";
    let config =
        world.write(&text.replace(source, &format!("{source}    exclude-columns: [ssn]\n")));

    assert_eq!(world.run(&config).succeeds()["partitions_rewritten"], 1);
    let rows = world.trino("SELECT id, CAST(amount AS double), k FROM t ORDER BY id");
    assert_eq!(rows, json!([[1, 1.5, "1"], [2, 1.5, "2"]]));
    let paths = world.column(r#"SELECT "$path" FROM t"#);
    for path in paths.as_array().unwrap() {
        let key = path.as_str().unwrap().splitn(4, '/').last().unwrap();
        assert!(world.s3.get(key).len() < SECRET_BYTES, "{key} may hold the secret");
    }
}
