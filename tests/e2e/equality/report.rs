//! Assertions on a command's JSON output. Each applies to a replica in all of its formats.

use serde_json::{Value, json};

use crate::support::Outcome;

pub struct Report {
    pub outcome: Outcome,
    pub format_count: usize,
}

impl Report {
    /// The table reports of the replica `name`, one for each format.
    #[track_caller]
    pub fn get_tables(&self, name: &str) -> Vec<&Value> {
        let suffix = format!(".{name}");
        let tables = self.outcome.json["tables"].as_array().into_iter().flatten();
        let tables: Vec<_> =
            tables.filter(|table| table["replica"].as_str().unwrap().ends_with(&suffix)).collect();
        let Outcome { stdout, stderr, .. } = &self.outcome;
        assert_eq!(tables.len(), self.format_count, "reports for `{name}` in\n{stdout}\n{stderr}");
        tables
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.outcome.succeeds();
        self
    }

    /// The replica has no error, and has every field of the object `expected`.
    #[track_caller]
    pub fn assert_fields(&self, name: &str, expected: Value) -> &Self {
        self.assert_fields_match(name, json!({"error": null})).assert_fields_match(name, expected)
    }

    /// As [`Self::assert_fields`], for a replica that may have failed.
    #[track_caller]
    pub fn assert_fields_match(&self, name: &str, expected: Value) -> &Self {
        for table in self.get_tables(name) {
            for (field, value) in expected.as_object().unwrap() {
                assert_eq!(&table[field], value, "`{field}` of {table}");
            }
        }
        self
    }

    /// The JSON text of `field` contains each of `substrings`.
    #[track_caller]
    pub fn assert_field_contains(&self, name: &str, field: &str, substrings: &[&str]) -> &Self {
        for table in self.get_tables(name) {
            for substring in substrings {
                let text = table[field].to_string();
                assert!(text.contains(substring), "no `{substring}` in `{field}` of {table}");
            }
        }
        self
    }

    /// The replica failed, with each of `substrings` in its error.
    #[track_caller]
    pub fn assert_failed(&self, name: &str, substrings: &[&str]) -> &Self {
        self.assert_fields_match(name, json!({"status": "failed"}));
        assert_ne!(self.outcome.code, Some(0), "exit status after `{name}` failed");
        self.assert_field_contains(name, "error", substrings)
    }

    /// The replica failed before anything was published.
    #[track_caller]
    pub fn assert_rejected(&self, name: &str, substrings: &[&str]) -> &Self {
        self.assert_failed(name, substrings)
            .assert_fields_match(name, json!({"partitions_copied": 0, "partitions_dropped": 0}))
    }

    /// The replica was rejected because the source lacks `partition` and no strategy is set.
    #[track_caller]
    pub fn assert_strategy_required(&self, name: &str, partition: &str) -> &Self {
        self.assert_rejected(name, &[partition, "replication-strategy", "--archive-missing"])
    }

    /// `verify` found a difference of `kind` in `partition`.
    #[track_caller]
    pub fn assert_difference(&self, name: &str, kind: &str, partition: &str) -> &Self {
        self.assert_fields(name, json!({"status": "differs"}));
        for table in self.get_tables(name) {
            let mut differences = table["differences"].as_array().unwrap().iter();
            assert!(
                differences.any(|item| item["kind"] == kind && item["partition"] == partition),
                "no `{kind}` difference for {partition} in {table}"
            );
        }
        self
    }
}
