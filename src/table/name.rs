//! Names of tables on both sides, and how BigQuery's names become Hive's.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::sql;

/// The longest database, table or column name that every metastore schema holds.
pub const MAX_HIVE_NAME: usize = 128;

/// What ends the name of a set of date shards.
pub const SHARD_SUFFIX: &str = "YYYYMMDD";

/// A BigQuery table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableRef {
    pub project_id: String,
    pub dataset_id: String,
    pub table_id: String,
}

impl TableRef {
    pub fn new(project: &str, dataset: &str, table: &str) -> Self {
        Self { project_id: project.into(), dataset_id: dataset.into(), table_id: table.into() }
    }

    /// Another table of the same dataset.
    pub fn sibling(&self, table: &str) -> Self {
        Self::new(&self.project_id, &self.dataset_id, table)
    }

    /// One partition of this table, by its decorator.
    pub fn partition(&self, id: &str) -> Self {
        self.sibling(&format!("{}${id}", self.table_id))
    }

    /// What the shards' names start with, if this names date shards.
    pub fn shard_prefix(&self) -> Option<&str> {
        self.table_id.strip_suffix(SHARD_SUFFIX)
    }

    /// The replica's table name when none is configured.
    pub fn default_replica_table(&self) -> String {
        let stem = self.shard_prefix().map(|prefix| prefix.trim_end_matches(['_', '-']));
        hive_table_name(stem.unwrap_or(&self.table_id))
    }

    pub fn dataset_sql(&self) -> String {
        format!("{}.{}", sql::identifier(&self.project_id), sql::identifier(&self.dataset_id))
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", self.dataset_sql(), sql::identifier(&self.table_id))
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.project_id, self.dataset_id, self.table_id)
    }
}

impl FromStr for TableRef {
    type Err = anyhow::Error;

    /// Also takes the `bq` tool's `project:dataset.table`, and projects like `example.com:p`.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim().trim_matches('`').rsplit_once('.').and_then(|(rest, table)| {
            let (project, dataset) = rest.rsplit_once(['.', ':'])?;
            Some([project, dataset, table])
        });
        match parts {
            Some(parts) if !parts.contains(&"") => Ok(Self::new(parts[0], parts[1], parts[2])),
            _ => bail!("`{text}` is not a BigQuery table; write PROJECT.DATASET.TABLE"),
        }
    }
}

/// A table in the replica's catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReplicaName {
    pub database: String,
    pub table: String,
}

impl ReplicaName {
    /// Lower-cases both names, as the metastore does, and refuses what it would.
    pub fn new(database: &str, table: &str) -> Result<Self> {
        for name in [database, table] {
            ensure!(
                is_plain(name) && name.len() <= MAX_HIVE_NAME,
                "`{name}` cannot name a Hive database or table; \
                 use 1 to {MAX_HIVE_NAME} ASCII letters, digits and `_`"
            );
        }
        Ok(Self { database: database.to_lowercase(), table: table.to_lowercase() })
    }
}

impl fmt::Display for ReplicaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Lower case; other ASCII becomes `_`, and the rest `u` with its code point in hexadecimal.
pub fn hive_table_name(name: &str) -> String {
    name.chars()
        .map(|c| match c {
            _ if c.is_ascii_alphanumeric() => c.to_ascii_lowercase().to_string(),
            _ if c.is_ascii() => "_".to_owned(),
            _ => format!("u{:04x}", u32::from(c)),
        })
        .collect()
}

/// As [`hive_table_name`], with `_` before a leading digit, which Avro does not allow.
pub fn hive_column_name(name: &str) -> String {
    let mapped = hive_table_name(name);
    if mapped.starts_with(|c: char| c.is_ascii_digit()) { format!("_{mapped}") } else { mapped }
}

/// A column's name inside the files: the source's own if Hive's differs from it only in case.
pub fn file_column_name(name: &str) -> String {
    let mapped = hive_column_name(name);
    if mapped.eq_ignore_ascii_case(name) { name.to_owned() } else { mapped }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn column_names_have_a_fixed_mapping() {
        let cases = [
            ("OrderId", "orderid"),
            ("unit price-%", "unit_price__"),
            ("2fa", "_2fa"),
            ("größe", "gru00f6u00dfe"),
            ("名前", "u540du524d"),
        ];
        for (source, expected) in cases {
            assert_eq!(hive_column_name(source), expected);
        }
    }

    #[test]
    fn table_references_parse_in_each_spelling() {
        for text in ["p.d.t-1", "p:d.t-1", "`p.d.t-1`"] {
            assert_eq!(text.parse::<TableRef>().unwrap(), TableRef::new("p", "d", "t-1"));
        }
        assert_eq!("example.com:p.d.t".parse::<TableRef>().unwrap().project_id, "example.com:p");
        assert!("d.t".parse::<TableRef>().is_err());
    }

    #[test]
    fn shards_are_named_after_their_prefix() {
        assert_eq!(TableRef::new("p", "d", "Events_YYYYMMDD").default_replica_table(), "events");
    }

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn any_name_maps_to_a_plain_name_that_maps_to_itself(name in "\\PC{1,40}") {
            let mapped = hive_column_name(&name);
            prop_assert!(is_plain(&mapped) && !mapped.starts_with(|c: char| c.is_ascii_digit()));
            prop_assert_eq!(hive_column_name(&mapped), mapped);
        }
    }
}
