//! Turns the slices to be copied into tables and partitions that BigQuery exports for free.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::describe::Study;
use super::queries::{Queries, StagedTable};
use super::recheck::confirm_schema;
use super::survey::{Surveyed, freeze};
use crate::files::{Leaves, expected_leaves};
use crate::plan::blueprint::{Blueprint, Route};
use crate::plan::slices::Slice;
use crate::plan::spread::Spread;
use crate::run::Run;
use crate::table::name::TableRef;

/// A slice that is ready for its extract job.
#[derive(Clone, Debug)]
pub struct Export {
    pub slice: Slice,
    pub table: TableRef,
    pub rows: u64,
    /// When a query read the source. `None` if `table` is the source itself.
    pub read_ms: Option<u64>,
    pub leaves: Arc<Leaves>,
}

/// The work for one table.
#[derive(Default)]
pub struct Exports {
    pub ready: Vec<Export>,
    /// Each gives more exports.
    pub queries: Vec<Spread>,
}

pub struct Reshaper<'a> {
    run: &'a Run,
    plan: &'a Blueprint,
    queries: &'a Queries<'a>,
    staged_leaves: Arc<Leaves>,
}

impl<'a> Reshaper<'a> {
    pub fn new(run: &'a Run, plan: &'a Blueprint, queries: &'a Queries<'a>) -> Self {
        Self {
            run,
            plan,
            queries,
            staged_leaves: Arc::new(expected_leaves(&plan.staged_fields(), plan.mapping.format)),
        }
    }

    /// Sorts `slices` into those that can be exported now and the queries for the rest.
    pub async fn sort(
        &self,
        study: &Study,
        surveyed: &mut Surveyed,
        slices: Vec<Slice>,
    ) -> Result<Exports> {
        let plan = self.plan;
        let (free, mut rest): (Vec<_>, Vec<_>) =
            slices.into_iter().partition(|slice| slice.export.is_some());
        let mut leaves = HashMap::new();
        let mut direct = |slice: Slice| {
            let index = slice.table?;
            let fields = || plan.exported_fields(&plan.source.tables()[index]);
            let leaves = leaves
                .entry(index)
                .or_insert_with(|| Arc::new(expected_leaves(&fields(), plan.mapping.format)));
            Some(Export {
                table: slice.export.clone()?,
                rows: slice.rows,
                read_ms: None,
                leaves: leaves.clone(),
                slice,
            })
        };
        let mut ready = free.into_iter().filter_map(&mut direct).collect_vec();
        if rest.is_empty() {
            return Ok(Exports { ready, queries: Vec::new() });
        }
        if let Some(frozen) = surveyed.frozen.as_ref().filter(|_| plan.selection.keys.is_empty()) {
            return Ok(Exports {
                ready: self.exports(frozen, 1, rest.into_iter().enumerate()).await?,
                queries: Vec::new(),
            });
        }
        ready.extend(self.inherit(&mut rest).await?);
        if let Some(queries) = plan.spreads(&rest, &surveyed.reading) {
            return Ok(Exports { ready, queries });
        }
        freeze(study, self.queries, surveyed).await?;
        Ok(Exports {
            ready,
            queries: plan
                .spreads(&rest, &surveyed.reading)
                .context("a frozen source can always be spread")?,
        })
    }

    /// Takes out of `slices` those that a killed run's queries have already staged.
    async fn inherit(&self, slices: &mut Vec<Slice>) -> Result<Vec<Export>> {
        let (identify, mut exports) = (self.plan.identifier(), Vec::new());
        let notes = self.queries.inherited().await?;
        if notes.is_empty() {
            return Ok(exports);
        }
        let mut wanted: HashMap<_, _> =
            slices.iter().map(|slice| (identify(slice), slice.clone())).collect();
        for note in notes {
            let Some(name) = note
                .table
                .clone()
                .filter(|_| note.contents.iter().any(|held| wanted.contains_key(held)))
            else {
                continue;
            };
            if let Some(read_ms) = self.queries.take_over(note).await? {
                let held = note
                    .contents
                    .iter()
                    .enumerate()
                    .filter_map(|(position, held)| Some((position, wanted.remove(held)?)));
                exports.extend(
                    self.exports(
                        &StagedTable { name, read_ms },
                        note.contents.len(),
                        held.collect_vec(),
                    )
                    .await?,
                );
            }
        }
        slices.retain(|slice| wanted.contains_key(&identify(slice)));
        Ok(exports)
    }

    /// With `reusable`, a later run may take the result over.
    pub async fn run(&self, spread: Spread, reusable: bool) -> Result<Vec<Export>> {
        let contents =
            spread.slices.iter().filter(|_| reusable).map(self.plan.identifier()).collect_vec();
        let staged = self.queries.stage(&spread.staged, &contents).await?;
        // The query chose its columns by name, and a rename may have put other values there.
        let source = &self.plan.source;
        let index = spread.slices[0].table.or(source.shards.is_none().then_some(0));
        if let Some(index) = index {
            confirm_schema(self.run, &source.tables()[index]).await?;
        }
        self.exports(&staged, spread.slices.len(), spread.slices.into_iter().enumerate()).await
    }

    /// The exports, newest first, for slices by their position among the `held` of a table.
    async fn exports(
        &self,
        staged: &StagedTable,
        held: usize,
        slices: impl IntoIterator<Item = (usize, Slice)>,
    ) -> Result<Vec<Export>> {
        let rows = self.run.unless_stopped(self.rows_by_position(&staged.name, held)).await?;
        let export = |(position, slice): (usize, Slice)| {
            let rows = rows.get(&position.to_string()).copied().unwrap_or(0);
            if self.plan.route != Route::Metadata && rows != slice.rows {
                let name = slice.key.name(&self.plan.selection.keys);
                return Err(super::Replan(format!(
                    "one query counted {} rows for `{name}` and the next wrote {rows}",
                    slice.rows
                ))
                .into());
            }
            let table = if held == 1 {
                staged.name.clone()
            } else {
                staged.name.partition(&position.to_string())
            };
            Ok(Export {
                slice,
                table,
                rows,
                read_ms: Some(staged.read_ms),
                leaves: self.staged_leaves.clone(),
            })
        };
        let mut exports: Vec<_> = slices.into_iter().map(export).collect::<Result<_>>()?;
        if let Some(index) = self.plan.selection.time_key() {
            exports.sort_by(|a, b| b.slice.key.value(index).cmp(&a.slice.key.value(index)));
        }
        Ok(exports)
    }

    async fn rows_by_position(&self, name: &TableRef, held: usize) -> Result<HashMap<String, u64>> {
        let table = self.run.bigquery.table(name).await?;
        if held == 1 {
            return Ok(HashMap::from([("0".to_owned(), table.rows)]));
        }
        let listed = || async {
            let partitions = self.run.partitions(name, &table.location).await?;
            let placed = partitions.into_iter().filter(|partition| !partition.holds_strays());
            let rows: HashMap<_, _> =
                placed.map(|partition| (partition.id, partition.rows)).collect();
            if rows.values().sum::<u64>() != table.rows {
                // Fails if an overlapping run has published the table's contents and deleted it.
                self.run.bigquery.table(name).await?;
                bail!(NotYetListed);
            }
            Ok(rows)
        };
        crate::retry::retry(listed, |error: &anyhow::Error| error.is::<NotYetListed>()).await
    }
}

#[derive(Debug, thiserror::Error)]
#[error("BigQuery does not list every partition of a temporary table; run again")]
struct NotYetListed;
