//! Finds the source's partitions with their fingerprints, and those of the replica that it lacks.

mod content;
mod metadata;
mod probe;

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;

pub use self::content::freeze;
pub use self::probe::probe;
use super::describe::Study;
use super::emptied;
use super::queries::{Queries, StagedTable};
use crate::bigquery::Row;
use crate::plan::blueprint::{Blueprint, Route};
use crate::plan::fragment::Fragment;
use crate::plan::reshape::Reading;
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::plan::steps::Survey;
use crate::replica::ledger::Documents;
use crate::run::Run;
use crate::table::digest::digest;
use crate::table::key::Key;
use crate::table::period::{Period, Unit};
use crate::table::source::{PARTITION_TIME, SourcePartition};
use crate::table::value::SliceKey;

#[derive(Default)]
pub struct Surveyed {
    pub survey: Survey,
    pub reading: Reading,
    /// The frozen copy that `reading` names.
    pub frozen: Option<StagedTable>,
    /// The partitions' metadata disagrees with the table's, so the next run must look again.
    pub is_unsettled: bool,
    /// The filter, `--from` or `--to` chooses none of the source's partitions.
    pub is_selection_empty: bool,
    /// What only a scan could tell, when scans were not allowed.
    pub unknown: Vec<Unknown>,
}

#[derive(Clone, Debug)]
pub struct Unknown {
    pub what: &'static str,
    /// The query that would tell.
    pub query: String,
    /// Otherwise it can only take some away.
    pub may_add_slices: bool,
}

pub struct Surveyor<'a> {
    run: &'a Run,
    study: &'a Study,
    plan: &'a Blueprint,
    /// `None` if no data may be scanned.
    queries: Option<&'a Queries<'a>>,
    found: Surveyed,
}

impl<'a> Surveyor<'a> {
    pub async fn survey(
        run: &'a Run,
        study: &'a Study,
        records: &Documents,
        queries: Option<&'a Queries<'a>>,
    ) -> Result<Surveyed> {
        let plan = &study.blueprint;
        let mut surveyor = Self { run, study, plan, queries, found: Surveyed::default() };
        surveyor.found.survey.unselected = study.other_shards.clone();
        match plan.route {
            Route::Metadata => surveyor.survey_by_metadata().await?,
            Route::Content(_) => surveyor.survey_by_content().await?,
        }
        plan.check_slices(&surveyor.found.survey.slices)?;
        surveyor.collect_retention_evidence().await?;
        let mut found = surveyor.found;
        if plan.route == Route::Metadata && plan.selection.has(Role::FiltersRows) {
            let known_empty = emptied::read(records, &study.share);
            found.survey.known_empty = run.unless_stopped(known_empty).await?;
        }
        Ok(found)
    }

    fn location(&self) -> &str {
        &self.plan.source.table.location
    }

    async fn probe(&self, keys: &[SliceKey]) -> Result<Vec<bool>> {
        let probed =
            probe(self.run, &self.plan.selection, self.location(), keys, &self.found.reading);
        self.run.unless_stopped(probed).await
    }

    async fn list_partitions(&self) -> Result<Vec<SourcePartition>> {
        let table = &self.plan.source.table;
        self.run.unless_stopped(self.run.partitions(&table.name, &table.location)).await
    }

    /// The replica's partitions, if they have the keys that this run uses.
    fn get_replica_keys(&self) -> &'a [SliceKey] {
        let is_comparable = self.plan.has_same_keys && !self.plan.selection.keys.is_empty();
        self.study.state.as_ref().filter(|_| is_comparable).map_or(&[], |state| &state.slices)
    }

    /// Streamed rows have no ingestion time until BigQuery assigns one, and would then show twice.
    /// So their partition is within every selection.
    fn is_buffer_partition(&self, key: &SliceKey) -> bool {
        let mut keys = self.plan.selection.keys.iter();
        let index = keys.position(|key| key.column() == Some(PARTITION_TIME));
        index.is_some_and(|index| key.value(index).is_none())
    }

    /// Takes the first `partition-limit` of the `candidates` that the filter chooses, and any other
    /// that the replica has: left as it is, it could keep rows that have moved or changed.
    fn select(&mut self, candidates: Vec<(Slice, bool)>) {
        let existing: HashSet<_> = self.get_replica_keys().iter().collect();
        let (selection, survey) = (&self.plan.selection, &mut self.found.survey);
        let mut chosen_count = 0;
        for (slice, is_chosen) in candidates {
            let is_selected = is_chosen && selection.limit.is_none_or(|limit| chosen_count < limit);
            chosen_count += usize::from(is_selected);
            if is_selected || !self.plan.overwrites && existing.contains(&slice.key) {
                survey.slices.push(slice);
            } else {
                survey.unselected.push(slice.key);
            }
        }
        let is_restricted =
            selection.window.is_set() || selection.choosing_terms().next().is_some();
        // One of several processes has evaluated terms over rows only on its own partitions.
        let is_known = self.study.share.is_whole() || !selection.has(Role::ChoosesByRows);
        self.found.is_selection_empty = is_restricted && is_known && chosen_count == 0;
    }

    /// Reads what the rules for archives need beyond the partitions themselves.
    async fn collect_retention_evidence(&mut self) -> Result<()> {
        let (run, plan) = (self.run, self.plan);
        let Some(state) = self.study.state.as_ref().filter(|state| state.is_partitioned()) else {
            return Ok(());
        };
        let may_have_feeds = plan.finer_native_key().is_some() || !plan.has_same_keys;
        if let Some(unit) =
            plan.get_source_unit().filter(|_| may_have_feeds && self.queries.is_some())
        {
            self.found.survey.source_periods = self.list_source_periods(unit).await?.collect();
        }
        if plan.source.shards.is_some() && !self.found.survey.vanished.is_empty() {
            let lifetime = async {
                match run.bigquery.get_default_table_expiration_ms(&plan.job.source).await {
                    Err(error) if error.is_denied() => Ok(None),
                    result => Ok(result?),
                }
            };
            self.found.survey.shard_lifetime_ms = run.unless_stopped(lifetime).await?;
        }
        if !plan.has_same_keys && run.options.start_over && !run.options.allow_data_loss {
            let terms = plan.selection.terms.iter().map(|(_, term)| term).collect_vec();
            let counts = match self.count_by_keys(&state.keys, &terms, state.slices.len()).await {
                Ok(None) => return Ok(()),
                Ok(Some(counts)) if plan.selection.limit.is_none() => counts,
                Ok(Some(_)) => Vec::new(),
                Err(error) => {
                    // For example, the source no longer has the column behind a key.
                    tracing::warn!(
                        "{}: cannot count the source's rows by the replica's keys: {error:#}",
                        plan.job.replica
                    );
                    Vec::new()
                }
            };
            let copied: HashSet<_> = counts.iter().map(|(key, _)| key).collect();
            let others = state.slices.iter().filter(|key| !copied.contains(key));
            self.found.survey.not_copied_again = others.cloned().collect();
        }
        Ok(())
    }

    /// See [`Survey::source_periods`].
    async fn list_source_periods(
        &self,
        unit: Unit,
    ) -> Result<impl Iterator<Item = (jiff::civil::DateTime, Option<u64>)> + use<>> {
        let source = &self.plan.source;
        let periods = match &source.shards {
            Some(shards) => {
                let days = shards.iter().filter_map(|shard| self.plan.get_shard_day(shard));
                days.map(|day| (day, None)).collect_vec()
            }
            None if source.table.kind.can_be_extracted() => {
                let partitions = self.list_partitions().await?.into_iter();
                let parse = |partition: SourcePartition| {
                    Some((Period::parse(unit, &partition.id)?.start, Some(partition.modified_ms)))
                };
                partitions.filter(|partition| partition.rows > 0).filter_map(parse).collect()
            }
            None => Vec::new(),
        };
        Ok(periods.into_iter())
    }

    /// The source's row count for each value of `keys`, among the rows that satisfy `terms`.
    /// `None` if no data may be scanned.
    async fn count_by_keys(
        &self,
        keys: &[Key],
        terms: &[&Fragment],
        existing_count: usize,
    ) -> Result<Option<Vec<(SliceKey, u64)>>> {
        let Some(queries) = self.queries else { return Ok(None) };
        if self.plan.source.tables().is_empty() {
            return Ok(Some(Vec::new()));
        }
        let limit = self.plan.get_result_limit(existing_count);
        let query = self.plan.build_key_count_sql(keys, terms, &self.found.reading, limit);
        let rows = queries.rows(&query, None).await?;
        if rows.len() >= limit {
            self.plan.check_count(rows.len())?;
        }
        let parse =
            |row: &Row| Ok((SliceKey(row.0.iter().skip(1).cloned().collect()), row.count(0)?));
        rows.iter().map(parse).collect::<Result<_>>().map(Some)
    }

    async fn count(
        &mut self,
        key: usize,
        terms: &[&Fragment],
        within: Option<String>,
        what: &'static str,
    ) -> Result<Option<Vec<(SliceKey, u64)>>> {
        let purpose = ("count", key, terms.len());
        let identity = match &within {
            None => self.identity(&purpose),
            Some(within) => self.identity(&(purpose, within)),
        };
        let reading = Reading { within, ..self.found.reading.clone() };
        let query = self.plan.count_sql(key, terms, &reading);
        let Some(queries) = self.queries else {
            self.found.unknown.push(Unknown { what, query, may_add_slices: terms.is_empty() });
            return Ok(None);
        };
        let rows = queries.rows(&query, identity).await?;
        self.plan.check_count(rows.len())?;
        let count = |row: &Row| Ok((SliceKey::single(row.text(0).map(Into::into)), row.count(1)?));
        rows.iter().map(count).collect::<Result<_>>().map(Some)
    }

    /// Equal for two runs only if the query for `purpose` would give both the same result.
    fn identity(&self, purpose: &impl serde::Serialize) -> Option<String> {
        Some(digest(&(self.study.basis.as_ref()?, &self.plan.shape, purpose)))
    }
}
