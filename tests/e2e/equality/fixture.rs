//! Runs entries in several formats at once, and reads all their replicas with one Trino query.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::entry::Entry;
use super::report::Report;
use crate::nightly::fixtures::{later, world_with};
use crate::support::{Running, World};

pub const ALL_FORMATS: &[&str] = &["parquet", "avro", "iceberg"];
pub const DEFAULT_FORMATS: &[&str] = &["parquet", "iceberg"];

pub struct Fixture {
    pub world: World,
    pub formats: &'static [&'static str],
}

impl Fixture {
    /// `setup_sql` creates the source tables.
    pub fn new(setup_sql: &str) -> Self {
        Self::with_formats(DEFAULT_FORMATS, setup_sql)
    }

    pub fn with_formats(formats: &'static [&'static str], setup_sql: &str) -> Self {
        Self { world: world_with(setup_sql), formats }
    }

    pub fn execute_sql(&self, statements: &str) {
        self.world.sql(statements);
    }

    /// Executes `template` once for each of `tables`, which replace `@`.
    pub fn execute_for_tables(&self, tables: &[&str], template: &str) {
        self.execute_sql(&tables.iter().map(|table| template.replace('@', table)).join("; "));
    }

    pub fn write_config(&self, entries: &[Entry]) -> PathBuf {
        let entries = entries.iter().cartesian_product(self.formats);
        let entries = entries.map(|(entry, format)| entry.to_json(&self.world.id, format));
        self.world.config_of(&entries.collect_vec(), json!({}))
    }

    pub fn start_command(&self, arguments: &[&str], entries: &[Entry]) -> Running {
        self.world.start(arguments, &self.write_config(entries))
    }

    pub fn wait_for_report(&self, process: Running) -> Report {
        Report { outcome: process.wait(), format_count: self.formats.len() }
    }

    pub fn run_command(&self, arguments: &[&str], entries: &[Entry]) -> Report {
        self.wait_for_report(self.start_command(arguments, entries))
    }

    pub fn run_entries(&self, entries: &[Entry]) -> Report {
        self.run_command(&["run"], entries)
    }

    pub fn verify_entries(&self, entries: &[Entry]) -> Report {
        self.run_command(&["verify", "--deep"], entries)
    }

    /// Deletes all that is collectable: the first pass records orphaned files, and the second
    /// comes after their grace period.
    #[track_caller]
    pub fn run_housekeeping(&self, entries: &[Entry]) {
        let _clock = later(&self.world, 1000);
        for _ in 0..2 {
            self.run_command(&["housekeep"], entries).assert_success();
        }
    }

    /// Another run changes no data, `verify --deep` passes, and both count the same archived
    /// partitions. Returns the report of `verify`.
    #[track_caller]
    pub fn assert_converged(&self, entries: &[Entry]) -> Report {
        let (run, verification) = (self.run_entries(entries), self.verify_entries(entries));
        let [run_tables, verified_tables] = [&run, &verification].map(|report| {
            let tables = report.assert_success().outcome.json["tables"].as_array().unwrap();
            tables.iter().sorted_by_key(|table| table["replica"].as_str()).collect_vec()
        });
        for (table, verified) in run_tables.into_iter().zip_eq(verified_tables) {
            for field in ["partitions_copied", "partitions_dropped", "partitions_rewritten"] {
                assert_eq!(table[field], 0, "`{field}` of a repeated run: {table}");
            }
            assert_eq!(
                table["partitions_archived"], verified["partitions_archived"],
                "archived partitions in {table} and {verified}"
            );
        }
        verification
    }

    pub fn get_qualified_name(&self, name: &str, format: &str) -> String {
        let catalog = if format == "iceberg" { "iceberg" } else { "hive" };
        format!("{catalog}.{}_{format}.{name}", self.world.id)
    }

    /// The sorted rows of each replica and format, with `:` between the values of `columns`.
    #[track_caller]
    fn read_rows(&self, columns: &[&str], names: &[&str]) -> BTreeMap<String, Vec<String>> {
        let values = columns.iter().map(|column| format!("CAST({column} AS varchar)")).join(", ");
        let tables = names.iter().cartesian_product(self.formats);
        let mut selects = tables.map(|(name, format)| {
            let table = self.get_qualified_name(name, format);
            format!(
                "SELECT '{name} ({format})', array_join(ARRAY[{values}], ':', 'NULL') FROM {table}"
            )
        });
        let rows = self.world.trino(&selects.join(" UNION ALL "));
        let rows: Vec<(String, String)> = serde_json::from_value(rows).unwrap();
        rows.into_iter().sorted().into_group_map().into_iter().collect()
    }

    /// `expected` has each replica's name and its rows in text order, as in `1:a 2:NULL`.
    #[track_caller]
    pub fn assert_columns(&self, columns: &[&str], expected: &[(&str, &str)]) {
        let rows = self.read_rows(columns, &expected.iter().map(|(name, _)| *name).collect_vec());
        let tables = expected.iter().cartesian_product(self.formats);
        let mut mismatches = tables.filter_map(|((name, expected), format)| {
            let label = format!("{name} ({format})");
            let actual = rows.get(&label).map(|rows| rows.join(" ")).unwrap_or_default();
            (actual != *expected).then(|| format!("{label}: expected [{expected}], got [{actual}]"))
        });
        let mismatches = mismatches.join("\n");
        assert!(mismatches.is_empty(), "wrong values of {columns:?}\n{mismatches}");
    }

    /// [`Self::assert_columns`] for the columns `id` and `v`.
    #[track_caller]
    pub fn assert_rows(&self, expected: &[(&str, &str)]) {
        self.assert_columns(&["id", "v"], expected);
    }

    /// The object keys of the files from which Trino reads the rows of the replicas `names`.
    #[track_caller]
    pub fn list_live_files(&self, names: &[&str]) -> Vec<String> {
        let prefix = format!("s3://{}/", self.world.id);
        let paths = self.read_rows(&["\"$path\""], names).into_values().flatten().dedup();
        paths.map(|path| path.strip_prefix(&prefix).unwrap().to_owned()).collect()
    }

    /// The data files under `directory`, in all formats, whose keys contain `substring`.
    #[track_caller]
    pub fn find_data_files(&self, directory: &str, substring: &str) -> Vec<String> {
        let list_files = |format| self.world.s3.data_files(&format!("{format}/{directory}/"));
        let files = self.formats.iter().flat_map(list_files);
        let files = files.filter(|key| key.contains(substring)).collect_vec();
        assert!(files.len() >= self.formats.len(), "files with `{substring}`: {files:?}");
        files
    }
}
