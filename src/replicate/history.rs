//! Compares values where a schema change leaves it open whether a copy is still valid.
//!
//! Copying a partition again would lose a dropped column's only copy, and keeping it would be wrong
//! after a rename. So the remaining columns are compared with the replica's own files, once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::queries::Queries;
use super::values::{Checksums, FileIndex, Found, Tally, find_files, inspect, source_tallies};
use crate::files::datum::Datum;
use crate::plan::blueprint::Blueprint;
use crate::plan::identity::ExclusionRisk;
use crate::plan::reshape::Reading;
use crate::plan::slices::Slice;
use crate::plan::steps::{Steps, Survey, Why};
use crate::replica::ledger::data_file_index;
use crate::replica::{HeldFile, PartitionUpdate, Replica};
use crate::run::Run;
use crate::table::name::file_column_name;
use crate::table::retention::Retention;
use crate::table::state::LiveSlice;

/// Each holds a row group in memory.
const CONCURRENT_READS: usize = 4;

pub struct ValueComparer<'a> {
    pub run: &'a Run,
    pub plan: &'a Blueprint,
    pub queries: &'a Queries<'a>,
    pub reading: &'a Reading,
    pub replica: &'a dyn Replica,
    pub live: &'a [LiveSlice],
}

/// One partition's checksums on both sides.
struct Comparison<'a> {
    slice: &'a Slice,
    live: &'a LiveSlice,
    at_source: Tally,
    /// `None` if a file is damaged.
    stored: Option<Tally>,
}

impl Comparison<'_> {
    fn is_equal(&self) -> bool {
        self.stored.as_ref() == Some(&self.at_source)
    }
}

impl ValueComparer<'_> {
    /// Takes out of the copies those doubtful slices whose values are unchanged, and returns the
    /// updates that give them today's fingerprint. `read_ms` is when the source is read, if known.
    pub async fn skip_unchanged(
        &self,
        steps: &mut Steps,
        read_ms: Option<u64>,
    ) -> Result<Vec<PartitionUpdate>> {
        let doubtful = steps.copies.iter().filter(|(_, why)| *why == Why::Doubtful);
        let checksums = Arc::new(Checksums::new(&self.plan.staged_fields()));
        let comparisons =
            self.compare(doubtful.map(|(slice, _)| slice).collect(), checksums).await?;
        let to_update = |Comparison { slice, live, .. }| PartitionUpdate {
            expected: live.clone(),
            retention: Retention::Live(self.plan.get_expiry(&slice.key, slice.feeds.as_deref())),
            fingerprint: Some(slice.fingerprint.clone()),
            read_ms,
        };
        let updates =
            comparisons.into_iter().filter(Comparison::is_equal).map(to_update).collect_vec();
        let unchanged: HashSet<_> = updates.iter().map(|update| &update.expected.key).collect();
        steps.copies.retain(|(slice, _)| !unchanged.contains(&slice.key));
        steps
            .skips
            .extend(updates.iter().map(|update| (update.expected.key.clone(), Why::Unchanged)));
        Ok(updates)
    }

    /// Fails unless the replicated column of `risk` still has the values that the replica has: in
    /// every partition that has not changed, and in one where it is not NULL throughout.
    pub async fn rule_out_rename(&self, risk: &ExclusionRisk, survey: &Survey) -> Result<()> {
        let name = file_column_name(risk.replicated.split('.').next().unwrap_or_default());
        let fields = self.plan.staged_fields();
        let Some(field) = fields.iter().find(|field| field.is_named(&name)) else {
            // It is a partition key, so other values in it would give other partitions.
            let keys: HashSet<_> = self.live.iter().map(|slice| &slice.key).collect();
            let is_known = |slice: &Slice| {
                keys.contains(&slice.key) && slice.key.0.iter().all(Option::is_some)
            };
            return if survey.slices.iter().any(is_known) { Ok(()) } else { Err(risk.to_error()) };
        };
        let checksums = Arc::new(Checksums::new(std::slice::from_ref(field)));
        let mut null_row = Tally::default();
        checksums.add_row(&Datum::Null, &mut null_row);
        let has_values = |tally: &Tally| {
            (tally.sums.iter().zip(&null_row.sums))
                .any(|(sum, null)| *sum != null * u128::from(tally.rows))
        };
        let comparisons = self.compare(survey.slices.iter().collect(), checksums).await?;
        let is_contradiction = |comparison: &Comparison| {
            let stored = comparison.live.provenance.as_ref();
            stored.is_some_and(|stored| comparison.slice.has_same_source_rows(stored))
                && (comparison.stored.as_ref()).is_some_and(|stored| {
                    stored.rows == comparison.at_source.rows && *stored != comparison.at_source
                })
        };
        let is_proof =
            |comparison: &Comparison| comparison.is_equal() && has_values(&comparison.at_source);
        let selection = &self.plan.selection;
        let is_null_throughout = !comparisons.is_empty()
            && !(selection.window.is_set() || selection.limit.is_some())
            && selection.terms.is_empty()
            && comparisons.len() == survey.slices.len()
            && !comparisons.iter().any(|comparison| has_values(&comparison.at_source));
        let is_ruled_out = (is_null_throughout || comparisons.iter().any(is_proof))
            && !comparisons.iter().any(is_contradiction);
        if is_ruled_out { Ok(()) } else { Err(risk.to_error()) }
    }

    /// One comparison for each of `slices` that the replica has.
    async fn compare<'s>(
        &'s self,
        mut slices: Vec<&'s Slice>,
        checksums: Arc<Checksums>,
    ) -> Result<Vec<Comparison<'s>>> {
        let Self { run, plan, .. } = *self;
        let live: HashMap<_, _> = self.live.iter().map(|slice| (&slice.key, slice)).collect();
        slices.retain(|slice| live.contains_key(&slice.key));
        if slices.is_empty() {
            return Ok(Vec::new());
        }
        let mut at_source =
            source_tallies(plan, &slices, self.reading, Some(&checksums), self.queries).await?;
        let index = run.unless_stopped(FileIndex::read(self.replica)).await?;
        let (index, checksums) = (&index, &checksums);
        let read = |slice: &'s Slice| {
            let (live, at_source) =
                (live[&slice.key], at_source.remove(&slice.key).unwrap_or_default());
            async move {
                let stored = tally_files(run, plan, live, index.get(&live.key), checksums).await?;
                anyhow::Ok(Comparison { slice, live, at_source, stored })
            }
            .boxed()
        };
        let reads = stream::iter(slices.into_iter().map(read).collect_vec());
        run.unless_stopped(reads.buffer_unordered(CONCURRENT_READS).try_collect().boxed()).await
    }
}

/// `None` if a file is damaged.
async fn tally_files(
    run: &Run,
    plan: &Blueprint,
    live: &LiveSlice,
    named: Option<&[HeldFile]>,
    checksums: &Arc<Checksums>,
) -> Result<Option<Tally>> {
    let Found { files, wrong } = find_files(run, &plan.job, &live.location.parse()?, named).await?;
    let mut tally = Tally::default();
    for (name, store, object) in files {
        if named.is_some() || data_file_index(&name).is_some() {
            let file =
                inspect(store, object, plan.mapping.format, Some(checksums.clone()), &run.stop)
                    .await?;
            let Ok(file) = file else { return Ok(None) };
            tally.add(&file.tally);
        }
    }
    Ok(wrong.is_empty().then_some(tally))
}
