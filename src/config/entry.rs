//! Reads `table-replications`: which tables are copied, and where to.

use anyhow::{Context, Result, anyhow, ensure};
use globset::{Glob, GlobSet};

use super::catalog::dataset_id;
use super::clash::clash;
use super::keys::ENTRIES;
use super::model::{Entry, GlobEntry, ReplicaCatalog, Replication};
use super::options::{self, Defaults};
use super::section::Section;
use super::upload;
use crate::table::location::Location;
use crate::table::name::{ReplicaName, SHARD_SUFFIX, TableRef, hive_table_name};

const DATASET: &str = "source-table.database-name";
const TABLE: &str = "source-table.table-name";
const EXCLUDE: &str = "source-table.exclude";
const REPLICA_DATABASE: &str = "replica-table.database-name";
const REPLICA_TABLE: &str = "replica-table.table-name";
const LOCATION: &str = "replica-table.table-location";

impl GlobEntry {
    /// The replication of one table that the glob matched.
    pub fn replication(&self, table_id: &str) -> Result<Replication> {
        let source = self.source.sibling(table_id);
        let replica = ReplicaName::new(&self.replica_database, &source.default_replica_table())
            .with_context(|| {
                format!("{source} needs an entry of its own, with `{REPLICA_TABLE}`")
            })?;
        let location = self.parent.join(&replica.table);
        Ok(Replication { source, replica, location, options: self.options.clone() })
    }
}

pub fn read_all(root: &Section, project: &str, replica: Option<&ReplicaCatalog>) -> Vec<Entry> {
    let defaults = Defaults::read(root, replica);
    let sections = root.items(ENTRIES);
    if sections.is_empty() {
        root.refuse(ENTRIES, "missing; list at least one table");
    }
    let (mut entries, mut plain, mut plain_sections) = (Vec::new(), Vec::new(), Vec::new());
    for section in &sections {
        let entry = read(section, project, &defaults);
        if let Some(Entry::Table(replication)) = &entry {
            plain.push(replication.clone());
            plain_sections.push(section);
        }
        entries.extend(entry);
    }
    for (index, problem) in clash(&plain) {
        plain_sections[index].refuse("replica-table", problem);
    }
    entries
}

fn read(entry: &Section, project: &str, defaults: &Defaults) -> Option<Entry> {
    let dataset = entry.require(DATASET, "the BigQuery dataset").get(DATASET, dataset_id);
    let table = entry.require(TABLE, "the BigQuery table, or a glob").get(TABLE, table_or_glob);
    let location =
        entry.require(LOCATION, "s3://BUCKET/PATH").get(LOCATION, str::parse::<Location>);
    let exclude = entry.list(EXCLUDE, glob).unwrap_or_default();
    let database = entry.get(REPLICA_DATABASE, hive_name);
    let replica_table = entry.get(REPLICA_TABLE, hive_name);
    let options = options::read(entry, defaults);

    if location.as_ref().is_some_and(|location| !location.scheme.is_s3()) {
        upload::refuse_s3_keys(entry, &options.upload);
    }

    let (table, include) = table?;
    if include.is_some() && entry.has(REPLICA_TABLE) {
        entry.refuse(REPLICA_TABLE, "one name cannot serve every table of a glob; remove it");
    } else if include.is_none() && !exclude.is_empty() {
        entry.refuse(EXCLUDE, "leaves tables out of a glob, and `table-name` is not one; did you mean `exclude-columns`?");
    }
    let source = TableRef::new(project, &dataset?, &table);
    let database = database
        .or_else(|| default_name(entry, REPLICA_DATABASE, &hive_table_name(&source.dataset_id)))?;
    let Some(include) = include else {
        let table = replica_table
            .or_else(|| default_name(entry, REPLICA_TABLE, &source.default_replica_table()))?;
        let replica = ReplicaName { database, table };
        return Some(Entry::Table(Replication { source, replica, location: location?, options }));
    };
    let exclude = GlobSet::new(exclude)
        .map_err(|error| entry.refuse(EXCLUDE, format!("{error}; simplify it")));
    Some(Entry::Glob(GlobEntry {
        source,
        include: include.compile_matcher(),
        exclude: exclude.ok()?,
        replica_database: database,
        parent: location?,
        options,
    }))
}

/// None if `key` is given, as it must then have been refused.
fn default_name(entry: &Section, key: &str, name: &str) -> Option<String> {
    if entry.has(key) {
        return None;
    }
    hive_name(name).map_err(|error| entry.refuse(key, format!("must be given, as {error}"))).ok()
}

/// Databases and tables follow the same rule.
fn hive_name(text: &str) -> Result<String> {
    Ok(ReplicaName::new(text, text)?.table)
}

fn table_or_glob(text: &str) -> Result<(String, Option<Glob>)> {
    ensure!(
        !text.contains(['$', '@']),
        "`{text}` has a decorator; name the table alone, and choose partitions with \
         `partition-filter` or with --from and --to"
    );
    ensure!(
        !text.contains(['.', ':']),
        "`{text}` is more than a table's name; put the dataset in `database-name`"
    );
    if text.contains(['*', '?', '[', '{']) {
        ensure!(
            !text.ends_with(SHARD_SUFFIX),
            "`{text}` is both a glob and date shards; give each set of shards its own entry"
        );
        return Ok((text.to_owned(), Some(glob(text)?)));
    }
    ensure!(
        text.chars().all(|c| c.is_ascii_alphanumeric() || "_- ".contains(c) || !c.is_ascii()),
        "`{text}` is not a table's name; use letters, digits, `_`, `-` and spaces, \
         or a glob such as `{{a,b}}` for several"
    );
    Ok((text.to_owned(), None))
}

fn glob(text: &str) -> Result<Glob> {
    let invalid =
        |error: globset::Error| anyhow!("`{text}` is not a glob ({}); correct it", error.kind());
    let glob = Glob::new(text).map_err(invalid)?;
    // `compile_matcher` panics on a pattern that is too complex, where a set gives an error.
    GlobSet::new([&glob]).map_err(invalid)?;
    Ok(glob)
}
