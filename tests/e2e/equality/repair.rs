//! Lost or resized files, lost metadata under `_bqferry/`, and a changed `table-location`.

use serde_json::json;

use super::archives::archive_first_day;
use super::entry::Entry;
use super::fixture::{ALL_FORMATS, Fixture};
use crate::nightly::fixtures::{daily, flat};
use crate::support::{clear_expiration_sql, expire_partitions_sql};

const FOREIGN_CONTENT: &[u8] = b"not written by bqferry";

/// Writes files that bqferry must never delete under `directory`, and returns their keys.
fn write_foreign_files(fixture: &Fixture, directory: &str) -> Vec<String> {
    let paths = ["readme.txt", "export-1/day=2024-01-02/part-00000.parquet"];
    let get_keys = |format| paths.map(|path| format!("{format}/{directory}/{path}"));
    let keys: Vec<_> = fixture.formats.iter().flat_map(get_keys).collect();
    keys.iter().for_each(|key| fixture.world.s3.put(key, FOREIGN_CONTENT));
    keys
}

#[track_caller]
fn delete_metadata_directories(fixture: &Fixture) {
    let s3 = &fixture.world.s3;
    let keys: Vec<_> = s3.list("").into_keys().filter(|key| key.contains("/_bqferry/")).collect();
    assert!(!keys.is_empty(), "no object under _bqferry/");
    keys.iter().for_each(|key| s3.delete(key));
}

#[test]
fn partitions_with_deleted_files_are_copied_again() {
    let fixture = Fixture::with_formats(ALL_FORMATS, &[daily("t"), flat("unpartitioned")].concat());
    let entries = [
        Entry::new("t"),
        Entry::from_source("unpartitioned", "generated").with_key("day"),
        Entry::new("unpartitioned"),
    ];
    let names = ["t", "generated", "unpartitioned"];
    fixture.run_entries(&entries).assert_success();
    for (name, substring) in names.into_iter().zip(["day=2024-01-02", "day=2024-01-02", "part-"]) {
        fixture
            .find_data_files(name, substring)
            .iter()
            .for_each(|key| fixture.world.s3.delete(key));
    }

    let report = fixture.run_entries(&entries);
    for name in names {
        report.assert_fields(name, json!({"status": "replicated", "partitions_copied": 1}));
    }
    fixture.assert_rows(&names.map(|name| (name, "1:a 2:b 3:c")));
    fixture.assert_converged(&entries);
}

#[test]
fn partitions_with_resized_files_are_copied_again() {
    let fixture = Fixture::new(&daily("t"));
    let (entries, s3) = ([Entry::new("t")], &fixture.world.s3);
    fixture.run_entries(&entries).assert_success();
    for key in fixture.find_data_files("t", "day=2024-01-01") {
        s3.put(&key, &s3.get(&key)[..100]);
    }
    for key in fixture.find_data_files("t", "day=2024-01-03") {
        s3.put(&key, s3.get(&key).repeat(2));
    }

    let plan = fixture.run_command(&["plan"], &entries);
    fixture
        .run_entries(&entries)
        .assert_fields("t", json!({"partitions_copied": 2, "partitions_skipped": 1}));
    plan.assert_fields("t", json!({"partitions_to_copy": 2}));
    fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
    fixture.assert_converged(&entries);
}

#[test]
fn deleted_metadata_directory_is_rebuilt_with_archives_and_foreign_files_intact() {
    let fixture = Fixture::new(&daily("t"));
    let entries = [Entry::new("t")];
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(&expire_partitions_sql("t", "2024-01-01"));
    fixture.run_entries(&entries).assert_success();
    fixture.execute_sql(&clear_expiration_sql("t"));
    let foreign_keys = write_foreign_files(&fixture, "t");
    delete_metadata_directories(&fixture);
    fixture.execute_sql("UPDATE t SET v = 'x' WHERE id = 3");

    fixture.run_entries(&entries).assert_fields("t", json!({"partitions_archived": 1}));
    fixture.run_housekeeping(&entries);
    fixture.assert_rows(&[("t", "1:a 2:b 3:x")]);
    for key in foreign_keys {
        assert_eq!(fixture.world.s3.get(&key), FOREIGN_CONTENT, "{key}");
    }
    fixture.assert_converged(&entries).assert_fields("t", json!({"archived_rows": 1}));

    fixture.execute_sql("INSERT t VALUES (4, 'late', '2024-01-01')");
    fixture.run_entries(&entries).assert_failed("t", &["day=2024-01-01", "--allow-data-loss"]);
}

#[test]
fn deleted_metadata_directory_is_rebuilt_while_the_source_schema_changes() {
    let names = ["added", "renamed", "swapped"];
    let fixture = Fixture::new(&names.map(daily).concat());
    fixture.execute_sql(
        "ALTER TABLE swapped ADD COLUMN w STRING; UPDATE swapped SET w = 'w' WHERE TRUE",
    );
    let entries = names.map(Entry::new);
    archive_first_day(&fixture, &names, &entries);
    delete_metadata_directories(&fixture);
    fixture.execute_sql(
        "ALTER TABLE added ADD COLUMN w STRING; UPDATE added SET w = 'new' WHERE id = 3;
         ALTER TABLE renamed RENAME COLUMN v TO w;
         ALTER TABLE swapped RENAME COLUMN v TO tmp; ALTER TABLE swapped RENAME COLUMN w TO v;
         ALTER TABLE swapped RENAME COLUMN tmp TO w",
    );

    let report = fixture.run_entries(&entries);
    for name in names {
        report.assert_fields(name, json!({"partitions_archived": 1}));
    }
    fixture.assert_columns(
        &["id", "v", "w"],
        &[
            ("added", "1:a:NULL 2:b:NULL 3:c:new"),
            ("renamed", "1:a:NULL 2:NULL:b 3:NULL:c"),
            ("swapped", "1:a:w 2:w:b 3:w:c"),
        ],
    );
    fixture.assert_converged(&entries);
}

#[test]
fn changed_location_is_reported_receives_the_archives_and_is_cleaned_up() {
    let fixture = Fixture::new(&daily("t"));
    let entry = Entry::new("t").with_upsert();
    archive_first_day(&fixture, &["t"], &[entry.clone().with_directory("previous")]);
    let mut foreign_keys = write_foreign_files(&fixture, "previous");

    let entries = [entry.with_directory("current")];
    fixture.run_command(&["plan"], &entries).assert_success().assert_field_contains(
        "t",
        "schema_changes",
        &["/previous"],
    );
    fixture
        .run_entries(&entries)
        .assert_fields("t", json!({"partitions_archived": 1}))
        .assert_field_contains("t", "schema_changes", &["/previous"]);
    let live_keys = fixture.list_live_files(&["t"]);
    assert!(live_keys.iter().all(|key| key.contains("/current/")), "{live_keys:?}");

    fixture.run_housekeeping(&entries);
    let mut remaining_keys = fixture.find_data_files("previous", "");
    remaining_keys.sort();
    foreign_keys.sort();
    assert_eq!(remaining_keys, foreign_keys);
    fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
    fixture.assert_converged(&entries);
}

#[test]
fn every_previous_location_is_cleaned_up_after_two_moves() {
    let fixture = Fixture::new(&daily("t"));
    let create_entries = |directory| [Entry::new("t").with_directory(directory)];
    for directory in ["first", "second", "third"] {
        fixture.run_entries(&create_entries(directory)).assert_success();
    }
    assert!(!fixture.find_data_files("first", "").is_empty());

    // Cleaning the second location reveals the first. The store's shifted clock does not age the
    // Iceberg snapshots of a previous location, so the grace period is set to zero.
    let entries = create_entries("third");
    fixture.run_housekeeping(&entries);
    let without_grace = ["housekeep", "--housekeeping.expired-path-duration=PT0S"];
    fixture.run_command(&without_grace, &entries).assert_success();
    fixture.run_housekeeping(&entries);
    for key in fixture.world.s3.data_files("") {
        assert!(key.contains("/third/") || key.contains("/metadata/"), "{key} was not deleted");
    }
    fixture.assert_rows(&[("t", "1:a 2:b 3:c")]);
    fixture.assert_converged(&entries);
}
