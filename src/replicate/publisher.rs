//! Hands verified slices to the replica, and keeps its records in step.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::describe::Study;
use super::integrity::hash_files;
use super::marker::{UpToDateMarker, hash_inputs};
use super::transfer::Verified;
use super::{Observer, Replan, Status, TableReport};
use crate::housekeep::ABANDONED_AFTER;
use crate::replica::ledger::Ledger;
use crate::replica::ownership::Claim;
use crate::replica::{FinishedSlice, Outcome, PartitionUpdate, Publication, Replica, Target};
use crate::run::Run;
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

/// What one publication changes.
#[derive(Clone, Copy, Default)]
pub struct Changes<'a> {
    pub slices: &'a [Verified],
    pub updates: &'a [PartitionUpdate],
    pub drops: &'a [LiveSlice],
}

impl Changes<'_> {
    fn is_empty(&self) -> bool {
        self.slices.is_empty() && self.updates.is_empty() && self.drops.is_empty()
    }
}

pub struct Publisher<'a> {
    run: &'a Run,
    study: &'a Study,
    replica: &'a dyn Replica,
    ledger: &'a Ledger,
    observer: &'a dyn Observer,
    pub report: &'a mut TableReport,
    claim: Claim,
    target: Target,
    seen_schema: Option<String>,
    /// The table's definition is not yet the target's.
    is_redefined: bool,
    /// The replica's partitions, unless someone else has changed one during the run. Those that
    /// the run has not read from the catalog are `None`.
    partitions: HashMap<SliceKey, Option<LiveSlice>>,
    /// Some partition is not as this run planned: another run's change to it took precedence,
    /// perhaps with other settings, or it could not be rewritten.
    is_incomplete: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(
        run: &'a Run,
        study: &'a Study,
        (replica, live): (&'a dyn Replica, Vec<LiveSlice>),
        ledger: &'a Ledger,
        observer: &'a dyn Observer,
        report: &'a mut TableReport,
    ) -> Self {
        let plan = &study.blueprint;
        let target = Target {
            uuid: study.claim.owner.uuid.clone(),
            source: plan.job.source.to_string(),
            location: plan.job.location.clone(),
            schema_id: plan.definition.schema.id(),
            definition: plan.definition.clone(),
            run_id: run.id.clone(),
            recreate: plan.recreates,
        };
        let keys =
            study.state.iter().flat_map(|state| &state.slices).map(|key| (key.clone(), None));
        let partitions = keys.chain(live.into_iter().map(|slice| (slice.key.clone(), Some(slice))));
        Self {
            partitions: partitions.filter(|_| !plan.recreates).collect(),
            is_incomplete: false,
            run,
            study,
            replica,
            ledger,
            observer,
            report,
            claim: study.claim.clone(),
            target,
            seen_schema: study.state.as_ref().map(|state| state.schema_id.clone()),
            is_redefined: study.is_redefined(),
        }
    }

    /// A partition as this run last read or published it.
    pub fn get_partition(&self, key: &SliceKey) -> Option<&LiveSlice> {
        self.partitions.get(key)?.as_ref()
    }

    pub fn get_partitions(&self) -> impl Iterator<Item = &LiveSlice> {
        self.partitions.values().flatten()
    }

    /// Keeps the record of columns that have yet to be purged, and leaves no marker.
    pub fn mark_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    pub async fn publish(&mut self, slices: &[Verified]) -> Result<()> {
        self.commit(Changes { slices, ..Changes::default() }, false).await
    }

    /// Changes the records of partitions whose files stay.
    pub async fn update(&mut self, updates: &[PartitionUpdate]) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        self.commit(Changes { updates, ..Changes::default() }, false).await
    }

    /// The last publication of a run, once every purge is done. It makes no call if nothing is
    /// left to do. With `is_up_to_date`, it leaves an [`UpToDateMarker`] where one can be used.
    pub async fn finish(&mut self, changes: Changes<'_>, is_up_to_date: bool) -> Result<()> {
        let (study, before) = (self.study, self.target.definition.clone());
        let definition = &mut self.target.definition;
        definition.history.row_filter = study.blueprint.get_row_filter_digests();
        if !self.is_incomplete {
            definition.withdrawn.clear();
        }
        let has_marker = is_up_to_date && study.basis.is_some() && study.share.is_whole();
        if changes.is_empty() && !has_marker && !self.is_redefined && *definition == before {
            return Ok(());
        }
        self.commit(changes, has_marker).await
    }

    async fn commit(&mut self, changes: Changes<'_>, has_marker: bool) -> Result<()> {
        let Changes { slices: verified, drops, .. } = changes;
        ensure!(
            verified.iter().all(|slice| slice.age() < ABANDONED_AFTER / 2),
            "files were copied more than 12 hours ago and not published, so housekeeping may take them \
             for abandoned; run again, without FULL_OVERWRITE or --start-over if one copy takes that long"
        );
        let unused = self.switch(changes, has_marker).await?;
        let unused_directories: HashSet<_> = unused.iter().map(|slice| &slice.location).collect();
        let (superseded, published): (Vec<_>, Vec<_>) = (verified.iter()).partition(|verified| {
            unused_directories.contains(&verified.slice().folder.to_string())
        });
        self.report.partitions_skipped +=
            superseded.iter().filter(|slice| !slice.is_rewrite()).count() as u64;
        if !published.is_empty() || !drops.is_empty() {
            self.report.status = Status::Replicated;
        }
        self.report.partitions_dropped += drops.len() as u64;
        for verified in &published {
            let FinishedSlice { key, provenance, .. } = verified.slice();
            self.report.modified.push(key.clone());
            if verified.is_rewrite() {
                self.report.partitions_rewritten += 1;
            } else {
                self.report.partitions_copied += 1;
                self.report.rows += provenance.rows;
                self.report.bytes_copied += provenance.bytes;
            }
        }
        let plan = &self.study.blueprint;
        if !published.is_empty() {
            self.observer.published(self.report);
            if plan.job.options.iceberg {
                self.ledger.note_snapshot().await?;
            }
        }
        if let Some(location) = &plan.previous_location {
            let store = self.run.store(&plan.job, location).await;
            Ledger::new(store, location, &self.target.uuid).retire_slices(&unused).await?;
        }
        tokio::try_join!(self.claim.set_registered(true), self.ledger.retire_slices(&unused))
            .map(drop)
    }

    /// Returns the slices that the catalog does not point to afterwards.
    async fn switch(&mut self, changes: Changes<'_>, has_marker: bool) -> Result<Vec<LiveSlice>> {
        let (plan, Changes { slices, updates, drops }) = (&self.study.blueprint, changes);
        if self.is_redefined {
            self.ledger.save_schema(&self.target.schema_id, &self.target.definition.schema).await?;
            if let Some(location) = &plan.previous_location {
                self.ledger.record_previous_location(location).await?;
            }
            if self.target.recreate && !plan.job.options.iceberg {
                // So that a run killed between the drop and the create can be finished by the next.
                self.claim.set_registered(false).await?;
            }
        }
        let slices = slices.iter().map(|verified| verified.slice().clone()).collect_vec();
        for dropped in drops {
            self.partitions.remove(&dropped.key);
        }
        let changed =
            updates.iter().map(PartitionUpdate::apply).chain(slices.iter().map(LiveSlice::from));
        self.partitions.extend(changed.map(|slice| (slice.key.clone(), Some(slice))));
        let marker = (has_marker && !self.is_incomplete).then(|| self.build_marker()).flatten();
        let marker = marker.map(|marker| marker.to_string());
        let publication = Publication {
            target: &self.target,
            seen_schema: self.seen_schema.as_deref(),
            slices: &slices,
            updates,
            drops,
            settle: marker.as_deref(),
        };
        let unused = match self.replica.publish(publication).await {
            Outcome::Committed { unused, is_complete } => {
                self.is_incomplete |= !is_complete;
                unused
            }
            Outcome::Conflict => {
                // An earlier try may have gone through, so they get the grace period too.
                self.ledger
                    .retire_slices(&slices.iter().map(LiveSlice::from).collect_vec())
                    .await?;
                return Err(Replan("someone else changed the table's definition".into()).into());
            }
            Outcome::Unknown(error) => return Err(error),
        };
        if self.is_redefined {
            self.report.status = Status::Replicated;
            self.report.schema_changes.extend(self.study.list_schema_changes());
        }
        (self.seen_schema, self.is_redefined, self.target.recreate) =
            (Some(self.target.schema_id.clone()), false, false);
        Ok(unused)
    }

    fn build_marker(&self) -> Option<UpToDateMarker> {
        let plan = &self.study.blueprint;
        let keys = self.partitions.keys().cloned().collect_vec();
        let hashes = self.get_partitions().filter_map(|slice| {
            let stored = slice.provenance.as_ref()?;
            Some(hash_files(&slice.key, &stored.run_id, (stored.files, stored.bytes)))
        });
        let is_known = self.partitions.values().all(Option::is_some);
        let archived = self.get_partitions().filter(|slice| slice.retention.is_archived_or_kept());
        Some(UpToDateMarker {
            input_hash: hash_inputs(self.study.basis.as_ref()?, &plan.job, &plan.source, &keys),
            file_hash: if is_known { hashes.fold(0, u128::wrapping_add) } else { 0 },
            archived_count: archived.count() as u64,
        })
    }
}
