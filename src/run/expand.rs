//! From the entries of a configuration to the tables of a run.

use std::collections::HashSet;
use std::iter::successors;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use super::Run;
use crate::config::{Entry, GlobEntry, Replication, Strategy};
use crate::plan::selection::shard_suffix;
use crate::table::name::{SHARD_SUFFIX, TableRef};

/// A table, or a glob, that fails before anything is tried.
#[derive(Debug)]
pub struct Unusable {
    pub source: String,
    pub replica: String,
    pub error: anyhow::Error,
}

pub type Work = Result<Replication, Unusable>;

impl Run {
    /// Every table that the configuration and `--table` select, with globs expanded.
    pub async fn tables(&self) -> Result<Vec<Work>> {
        let patterns = self.options.tables.iter().map(|pattern| {
            let glob = GlobBuilder::new(pattern).case_insensitive(true).build();
            Ok(glob.with_context(|| format!("--table {pattern} is not a glob"))?.compile_matcher())
        });
        let patterns = patterns.collect::<Result<Vec<_>>>()?;
        let named = self.config.entries.iter().filter_map(|entry| match entry {
            Entry::Table(job) => Some(&job.source),
            Entry::Glob(_) => None,
        });
        let named: HashSet<_> = named.collect();
        let expanded = self.config.entries.iter().map(|entry| async {
            match entry {
                Entry::Table(job) => vec![(Ok(job.clone()), true)],
                Entry::Glob(glob) => {
                    self.expand(glob, &named).await.into_iter().map(|item| (item, false)).collect()
                }
            }
        });
        let resolved = async {
            let items = join_all(expanded).await.into_iter().flatten().collect();
            Ok(self.resolve_collisions(items).await)
        };
        narrow(self.unless_stopped(resolved).await?, &patterns)
    }

    /// A table that has an entry of its own, or is a shard of one that has, is left to that entry.
    async fn expand(&self, glob: &GlobEntry, named: &HashSet<&TableRef>) -> Vec<Work> {
        let unusable = |source: &TableRef, table: &str, error| Unusable {
            source: source.to_string(),
            replica: format!("{}.{table}", glob.replica_database),
            error,
        };
        let listed = match self.bigquery.tables(&glob.source).await {
            Ok(tables) => tables.into_iter().map(|table| table.table_reference.table_id),
            Err(error) => return vec![Err(unusable(&glob.source, "*", error.into()))],
        };
        let listed = listed.sorted().collect_vec();
        let has_own_entry = |name: &str| {
            let stem = name.len().checked_sub(8).and_then(|at| name.split_at_checked(at));
            let shards = stem.filter(|(prefix, _)| shard_suffix(prefix, name).is_some());
            let shards = shards.map(|(prefix, _)| format!("{prefix}{SHARD_SUFFIX}"));
            [Some(name), shards.as_deref()]
                .into_iter()
                .flatten()
                .any(|name| named.contains(&glob.source.sibling(name)))
        };
        let orphans = self.find_orphans(glob, &listed, named).await;
        let orphans =
            match orphans.context("cannot look for replicas whose tables have left the glob") {
                Ok(orphans) => orphans.into_iter().map(Ok).collect(),
                Err(error) if glob.options.strategy == Some(Strategy::PropagateDeletes) => {
                    vec![Err(unusable(&glob.source, "*", error))]
                }
                Err(error) => {
                    tracing::warn!("{}: {error:#}", glob.source);
                    Vec::new()
                }
            };
        let matching = listed.iter().filter(|name| glob.include.is_match(name)).collect_vec();
        if matching.is_empty() && orphans.is_empty() {
            let pattern = &glob.source.table_id;
            let error =
                anyhow::anyhow!("no table of the dataset matches `{pattern}`; check `table-name`");
            return vec![Err(unusable(&glob.source, "*", error))];
        }
        let selected = matching
            .into_iter()
            .filter(|name| !glob.exclude.is_match(name) && !has_own_entry(name));
        let to_work = |name: &String| {
            glob.replication(name)
                .map_err(|error| unusable(&glob.source.sibling(name), name, error))
        };
        selected.map(to_work).chain(orphans).collect()
    }
}

/// What `--table` selects. Each pattern must select something.
fn narrow(mut work: Vec<Work>, patterns: &[GlobMatcher]) -> Result<Vec<Work>> {
    let selects = |pattern: &GlobMatcher, item: &Work| {
        let names = match item {
            Ok(job) => [job.source.to_string(), job.replica.to_string()],
            // A dataset that could not be listed may hold what was asked for.
            Err(unusable) if unusable.replica.ends_with('*') => return true,
            Err(unusable) => [unusable.source.clone(), unusable.replica.clone()],
        };
        let mut suffixes = names
            .iter()
            .flat_map(|name| successors(Some(name.as_str()), |name| Some(name.split_once('.')?.1)));
        suffixes.any(|name| pattern.is_match(name))
    };
    for pattern in patterns {
        ensure!(
            work.iter().any(|item| selects(pattern, item)),
            "--table {} matches no table of the configuration; give TABLE or DATASET.TABLE, of a source or a replica",
            pattern.glob()
        );
    }
    work.retain(|item| {
        patterns.is_empty() || patterns.iter().any(|pattern| selects(pattern, item))
    });
    Ok(work)
}
