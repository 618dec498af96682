//! Tests of the whole reader: text in, a configuration or its problems out.

mod files;
mod filters;
mod layers;
mod limits;
mod manual;
mod refusals;
mod secrets;
mod values;

use super::*;

/// Five lines. What a test appends belongs to the entry if it is indented by two spaces.
const BASE: &str = "\
source-catalog: {hive-metastore-uris: bigquery://p}
replica-catalog: {hive-metastore-uris: thrift://h}
table-replications:
- source-table: {database-name: Sales, table-name: Orders}
  replica-table: {table-location: s3://b/orders}
";

/// Files named `a.yml`, `b.yml` and so on, read on Sunday 31 March 2024.
fn inputs(files: &[&str]) -> Inputs {
    let named =
        ('a'..).zip(files).map(|(name, text)| (format!("{name}.yml"), text.as_bytes().to_vec()));
    Inputs {
        files: named.collect(),
        overrides: Vec::new(),
        profiles: Vec::new(),
        environment: BTreeMap::new(),
        now: "2024-03-31T02:05:09.042Z".parse().unwrap(),
    }
}

fn with(lines: &str) -> Inputs {
    inputs(&[&format!("{BASE}{lines}")])
}

fn owned<T: FromIterator<(String, String)>>(pairs: &[(&str, &str)]) -> T {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// [`BASE`] with keys of its entry set from the command line.
fn entry_with(pairs: &[(&str, &str)]) -> Inputs {
    let in_entry =
        |&(key, value): &(&str, &str)| (format!("table-replications[0].{key}"), value.to_owned());
    Inputs { overrides: pairs.iter().map(in_entry).collect(), ..with("") }
}

fn config(inputs: &Inputs) -> Config {
    load(inputs).unwrap_or_else(|error| panic!("{error}")).config
}

fn first(inputs: &Inputs) -> Replication {
    match config(inputs).entries.remove(0) {
        Entry::Table(replication) => replication,
        Entry::Glob(glob) => panic!("{} is a glob", glob.source),
    }
}

fn problems(inputs: &Inputs) -> String {
    load(inputs).unwrap_err().to_string()
}

/// Some line of the problems starts with `expected`.
#[track_caller]
fn assert_refused(inputs: &Inputs, expected: &str) {
    let found = load(inputs).err().map(|error| error.to_string()).unwrap_or_default();
    assert!(
        found.lines().any(|line| line.starts_with(expected)),
        "wanted: {expected}\nfound: {found}"
    );
}
