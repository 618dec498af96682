//! Replicas whose source table no longer matches the entry's glob.

use serde_json::json;

use super::entry::Entry;
use super::fixture::Fixture;
use crate::nightly::fixtures::daily;
use crate::support::Running;

/// Replicates `sales_a` and `sales_b` with `entries`, and drops `sales_b` at the source.
fn drop_replicated_table(entries: &[Entry]) -> Fixture {
    let fixture = Fixture::new(&["sales_a", "sales_b"].map(daily).concat());
    fixture.run_entries(entries).assert_success();
    fixture.execute_sql("DROP TABLE sales_b");
    fixture
}

#[test]
fn replica_that_left_a_glob_fails_under_propagate_deletes_until_data_loss_is_allowed() {
    let entries = [Entry::from_glob("sales_*", "sales").with_propagate_deletes()];
    let fixture = drop_replicated_table(&entries);

    fixture
        .run_entries(&entries)
        .assert_rejected("sales_b", &["--allow-data-loss"])
        .assert_fields_match("sales_b", json!({"left_glob": true}))
        .assert_fields("sales_a", json!({"status": "unchanged"}));
    let verification = fixture.verify_entries(&entries);
    verification.assert_fields("sales_b", json!({"status": "differs", "left_glob": true}));
    assert_eq!(verification.outcome.code, Some(254));
    fixture.assert_rows(&[("sales_b", "1:a 2:b 3:c")]);

    fixture
        .run_command(&["run", "--allow-data-loss"], &entries)
        .assert_success()
        .assert_fields("sales_b", json!({"partitions_dropped": 3}));
    for format in fixture.formats {
        let query = format!("TABLE {}", fixture.get_qualified_name("sales_b", format));
        let error = fixture.world.try_trino(&query).unwrap_err();
        assert!(error.contains("does not exist"), "{error}");
    }
    fixture.assert_converged(&entries);
}

#[test]
fn replica_that_left_a_glob_stays_and_is_counted_in_the_verdict_with_archives() {
    let entries = [Entry::from_glob("sales_*", "sales").with_upsert()];
    let fixture = drop_replicated_table(&entries);
    fixture.execute_sql("DELETE sales_a WHERE id < 3");

    for arguments in [&["plan"][..], &["run"], &["run", "--allow-data-loss"], &["verify"]] {
        fixture
            .run_command(arguments, &entries)
            .assert_success()
            .assert_fields("sales_b", json!({"left_glob": true}));
    }
    fixture.assert_rows(&[("sales_a", "1:a 2:b 3:c"), ("sales_b", "1:a 2:b 3:c")]);

    let mut command = fixture.world.command();
    command.args(["verify", "--config"]).arg(fixture.write_config(&entries));
    let outcome = Running::start(&mut command).wait();
    outcome.succeeds();
    let verdict = outcome.stdout.lines().find(|line| line.starts_with("PASSED")).unwrap();
    // Two partitions and one table, in each of two formats.
    for (count, label) in [("4", "archived"), ("2", "left a glob")] {
        let (prefix, _) = verdict.split_once(label).unwrap_or_else(|| panic!("{label}: {verdict}"));
        let mut numbers = prefix.rsplit(|c: char| !c.is_ascii_digit());
        assert_eq!(numbers.find(|number| !number.is_empty()), Some(count), "{label}: {verdict}");
    }
}
