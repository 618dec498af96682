//! The survey of a source whose partitions only a query can find and hash.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Surveyed, Surveyor, Unknown};
use crate::plan::selection::Role;
use crate::plan::slices::Slice;
use crate::plan::spread::ranges_sql;
use crate::replicate::describe::Study;
use crate::replicate::queries::Queries;
use crate::table::digest::digest;
use crate::table::value::SliceKey;

impl<'a> Surveyor<'a> {
    pub(super) async fn survey_by_content(&mut self) -> Result<()> {
        let plan = self.plan;
        let Some(queries) = self.queries else {
            let what = "which partitions there are and which of them changed; a query counts and hashes their rows";
            let query = plan.census_sql(&plan.widest_reading(), 0);
            self.found.unknown.push(Unknown { what, query, may_add_slices: true });
            return Ok(());
        };
        let now = self.run.small_query("SELECT UNIX_MICROS(CURRENT_TIMESTAMP())", self.location());
        let now = self.run.unless_stopped(now).await?;
        let now = now.first().context("BigQuery did not return the current time")?.count(0)?;
        self.found.reading.moment = Some(now.try_into()?);

        let replica_keys = self.get_replica_keys();
        let other_shards: HashSet<_> = self.study.other_shards.iter().collect();
        let selectable = (replica_keys.iter().zip(self.probe(replica_keys).await?))
            .filter(|(key, is_selectable)| *is_selectable || self.is_buffer_partition(key))
            .map(|(key, _)| key)
            .filter(|key| !other_shards.contains(key))
            .collect_vec();
        let candidates = match plan.source.tables() {
            [] => Vec::new(),
            _ => self.hash_partitions(queries, &selectable).await?,
        };

        let hashed: HashSet<_> = candidates.iter().map(|(slice, _)| &slice.key).collect();
        let absent = selectable.iter().filter(|key| !hashed.contains(**key)).copied().collect_vec();
        if !absent.is_empty() && candidates.len() >= plan.get_result_limit(selectable.len()) {
            // The result was cut short, so it does not prove that they are absent.
            plan.check_count(candidates.len())?;
        }
        self.classify_absent(absent).await?;
        self.select(candidates);
        Ok(())
    }

    /// Each partition that the filter chooses or that is among `existing`, with whether it is chosen.
    async fn hash_partitions(
        &mut self,
        queries: &Queries<'_>,
        existing: &[&SliceKey],
    ) -> Result<Vec<(Slice, bool)>> {
        let plan = self.plan;
        if let Some((index, terms)) = plan.narrowing() {
            let chosen = self.count(index, &terms, None, "").await?.unwrap_or_default();
            let values = (chosen.iter().map(|(key, _)| key.value(0)))
                .chain(existing.iter().map(|key| key.value(index)));
            let values = values.map(|value| (value, None)).collect();
            self.found.reading.within = ranges_sql(&plan.selection.keys[index], values);
        }
        if plan.selection.keys.is_empty() || !plan.can_be_read_twice() {
            freeze(self.study, queries, &mut self.found).await?;
        }
        let reading = &self.found.reading;
        let has_choice = plan.selection.has(Role::ChoosesByRows) || plan.selection.limit.is_some();
        let identity =
            self.identity(&("census", &reading.within, has_choice.then_some(existing.len())));
        let rows = queries.rows(&plan.census_sql(reading, existing.len()), identity).await?;
        let respell = plan.respeller(self.study.state.as_ref().map_or(&[], |state| &state.slices));
        let parse = |row: &crate::bigquery::Row| {
            let (is_chosen, cells) =
                row.0.split_last().context("BigQuery returned an empty row")?;
            let slice = plan.counted_slice(cells)?;
            Ok((Slice { key: respell(slice.key), ..slice }, is_chosen.as_deref() == Some("true")))
        };
        rows.iter().map(parse).collect()
    }

    /// Tells the partitions that the source lacks from those in which no row passes the row filter.
    async fn classify_absent(&mut self, absent: Vec<&SliceKey>) -> Result<()> {
        let (plan, replica_keys) = (self.plan, self.get_replica_keys());
        let mut row_counts = HashMap::new();
        if !absent.is_empty() && plan.selection.has(Role::FiltersRows) {
            let scanned = self.found.reading.within.clone();
            if let Some(index) = plan.pruning_key() {
                let values = absent.iter().map(|key| (key.value(index), None)).collect();
                self.found.reading.within = ranges_sql(&plan.selection.keys[index], values);
            }
            let counts = self.count_by_keys(&plan.selection.keys, &[], replica_keys.len()).await?;
            self.found.reading.within = scanned;
            let respell = plan.respeller(replica_keys);
            row_counts.extend(counts.into_iter().flatten().map(|(key, rows)| (respell(key), rows)));
        }
        for key in absent {
            match row_counts.get(key) {
                Some(rows) => self.found.survey.filtered_out.push((key.clone(), *rows)),
                None => self.found.survey.vanished.push(key.clone()),
            }
        }
        Ok(())
    }
}

/// Copies the selected rows once, and has later queries read the copy.
pub async fn freeze(study: &Study, queries: &Queries<'_>, surveyed: &mut Surveyed) -> Result<()> {
    let purpose = ("frozen", &surveyed.reading.within);
    let contents = Vec::from_iter(
        study.basis.as_ref().map(|basis| digest(&(basis, &study.blueprint.shape, purpose))),
    );
    let frozen = queries.stage(&study.blueprint.freeze(&surveyed.reading), &contents).await?;
    surveyed.reading.frozen = Some(frozen.name.clone());
    surveyed.frozen = Some(frozen);
    Ok(())
}
