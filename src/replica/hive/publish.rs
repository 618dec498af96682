//! Switching a Hive table to new slices. Each try begins by reading, so it can follow any other.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use backon::BackoffBuilder;

use super::layout::{self, CREATED_BY, SETTLED};
use super::{HiveReplica, key_names};
use crate::catalog::{
    CatalogError, CatalogResult, HivePartition, HiveTable, Parameters, TableLock,
};
use crate::replica::{FinishedSlice, Outcome, PartitionUpdate, Publication};
use crate::retry::backoff;
use crate::table::digest::digest;
use crate::table::name::ReplicaName;
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

pub(super) const PARTITIONS_PER_CALL: usize = 500;

/// Each partition carries every column, so wide tables take fewer in a call.
const COLUMNS_PER_CALL: usize = 50_000;

/// A refusal can be the echo of an earlier call that timed out and then went through.
const REFUSALS_TOLERATED: usize = 2;

/// What the tries of one publication have learnt.
#[derive(Default)]
struct Memory {
    /// By location.
    unused: HashMap<String, LiveSlice>,
    /// What others had added to a table that is being made again.
    inherited: Parameters,
    /// A slice gave way to one that was read later.
    was_overtaken: bool,
}

impl Memory {
    fn note_unused(&mut self, slice: LiveSlice) {
        self.unused.insert(slice.location.clone(), slice);
    }

    /// Whether `slice` is to take the place of `live`.
    fn admits(&mut self, slice: &FinishedSlice, live: LiveSlice) -> bool {
        if live.provenance.as_ref() == Some(&slice.provenance) {
            return false;
        }
        let is_superseded = slice.is_superseded_by(Some(&live));
        self.was_overtaken |= is_superseded;
        self.note_unused(if is_superseded { slice.into() } else { live });
        !is_superseded
    }

    /// Whether `update` has yet to be made, and its partition is as the run saw it.
    fn should_apply(&mut self, update: &PartitionUpdate, live: Option<LiveSlice>) -> bool {
        let is_expected = live.as_ref() == Some(&update.expected);
        self.was_overtaken |= !is_expected && live != Some(update.apply());
        is_expected
    }
}

impl HiveReplica {
    pub(super) async fn publish_until_known(&self, publication: Publication<'_>) -> Outcome {
        let (mut memory, mut waits, mut refusals) = (Memory::default(), backoff().build(), 0);
        loop {
            let error = match self.try_under_lock(publication, &mut memory).await {
                Ok(true) => {
                    let unused = memory.unused.into_values().collect();
                    return Outcome::Committed { unused, is_complete: !memory.was_overtaken };
                }
                Ok(false) => return Outcome::Conflict,
                Err(error) => error,
            };
            refusals += usize::from(matches!(error, CatalogError::Refused(_)));
            match waits.next().filter(|_| refusals <= REFUSALS_TOLERATED) {
                Some(wait) => {
                    tracing::warn!(
                        "{}: reading the catalog again in {wait:.1?}: {error}",
                        self.name
                    );
                    tokio::time::sleep(wait).await;
                }
                None => return Outcome::Unknown(error.into()),
            }
        }
    }

    async fn try_under_lock(
        &self,
        publication: Publication<'_>,
        memory: &mut Memory,
    ) -> CatalogResult<bool> {
        if publication.seen_schema.is_none() {
            self.catalog.ensure_database(&self.name.database).await?;
        }
        let lock = self.catalog.lock(&self.name).await?;
        let published = self.try_publish(publication, memory, lock.as_ref()).await;
        lock.release().await;
        published
    }

    /// False for a conflict.
    async fn try_publish(
        &self,
        publication: Publication<'_>,
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<bool> {
        let Publication { target, seen_schema, .. } = publication;
        let mut current = self.catalog.table(&self.name).await?;
        let is_as_planned = match current.as_ref().map(|table| layout::state(&self.name, table)) {
            None => seen_schema.is_none() || target.recreate,
            Some(state) => state.is_ok_and(|state| {
                state.uuid == target.uuid
                    && [seen_schema, Some(&target.schema_id)].contains(&Some(&state.schema_id))
            }),
        };
        if !is_as_planned {
            return Ok(false);
        }
        let is_ours = current.as_ref().and_then(|table| table.parameters.get(CREATED_BY))
            == Some(&target.run_id);
        if let Some(old) = current.take_if(|_| target.recreate && !is_ours) {
            for slice in self.slices_of(&old, &self.keys_of(&old).await?).await? {
                memory.note_unused(slice);
            }
            let is_foreign = |key: &str| {
                !key.starts_with("bqferry.")
                    && !key.starts_with("avro.schema.")
                    && !layout::is_statistic(key)
            };
            memory.inherited =
                old.parameters.into_iter().filter(|(key, _)| is_foreign(key)).collect();
            match self.catalog.renames() {
                Some(catalog) => {
                    let successor = self.fresh_successor().await?;
                    let contents =
                        Publication { updates: &[], drops: &[], settle: None, ..publication };
                    successor.bring_up_to_date(contents, None, memory, lock).await?;
                    lock.confirm().await?;
                    catalog.replace_table(&self.name, &successor.name).await?;
                    current = self.catalog.table(&self.name).await?;
                }
                None => {
                    lock.confirm().await?;
                    self.catalog.drop_table(&self.name).await?;
                }
            }
        } else if self.catalog.renames().is_some()
            && !self.has_tidied.swap(true, Ordering::Relaxed)
            && let Err(error) = self.fresh_successor().await
        {
            // Only a run that makes the table again needs any right to that name.
            tracing::debug!("{}: cannot look for a half-built successor: {error}", self.name);
        }
        self.bring_up_to_date(publication, current, memory, lock).await?;
        Ok(true)
    }

    /// Where a table that is made again is built, beside the old one. Drops what a killed run left there.
    async fn fresh_successor(&self) -> CatalogResult<Self> {
        let table = format!("bqferry_next_{}", digest(&self.name.table));
        let name = ReplicaName { table, ..self.name.clone() };
        if self.catalog.table(&name).await?.is_some_and(|left| layout::state(&name, &left).is_ok())
        {
            self.catalog.drop_table(&name).await?;
        }
        Ok(Self::new(self.catalog.clone(), name))
    }

    async fn bring_up_to_date(
        &self,
        publication: Publication<'_>,
        current: Option<HiveTable>,
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        let Publication { target, slices, updates, drops, settle, .. } = publication;
        let mut table = layout::table(target, current.as_ref());
        for (key, value) in &memory.inherited {
            table.parameters.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let is_redefined = current.as_ref().is_some_and(|old| layout::differs(old, &table));
        if is_redefined || !(slices.is_empty() && updates.is_empty() && drops.is_empty()) {
            table.parameters.remove(SETTLED);
        }
        if table.keys.is_empty() {
            return self.switch_table(publication, current, table, memory, lock).await;
        }
        self.save(current.as_ref(), &table, lock).await?;
        self.update_partitions(&table, updates, memory, lock).await?;
        self.switch_partitions(&table, slices, memory, lock).await?;
        self.drop_partitions(&table, drops, memory, lock).await?;
        if let Some(mark) = settle.filter(|_| !memory.was_overtaken) {
            // Read again, for what the server itself added.
            if let Some(saved) = self.catalog.table(&self.name).await? {
                let mut settled = layout::table(target, Some(&saved));
                settled.parameters.insert(SETTLED.into(), mark.into());
                self.save(Some(&saved), &settled, lock).await?;
            }
        }
        Ok(())
    }

    pub(super) fn per_call(&self, table: &HiveTable) -> usize {
        let by_width = COLUMNS_PER_CALL / table.storage.columns.len().max(1);
        self.partitions_per_call.load(Ordering::Relaxed).min(by_width).max(1)
    }

    fn shrink_calls(&self, error: &CatalogError, sent: usize, per_call: usize) {
        if let CatalogError::Unknown(_) = error {
            self.partitions_per_call.fetch_min((sent / 4).max(per_call / 16), Ordering::Relaxed);
        }
    }

    /// An unpartitioned table's definition, data and mark all change in one call.
    async fn switch_table(
        &self,
        publication: Publication<'_>,
        current: Option<HiveTable>,
        mut table: HiveTable,
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        let live = current.as_ref().map(|current| {
            layout::live_slice(SliceKey::default(), &current.storage, &current.parameters)
        });
        if let Some(update) = publication.updates.first()
            && memory.should_apply(update, live.clone())
        {
            layout::apply_update(&mut table.parameters, update);
        }
        if let Some(slice) = publication.slices.first() {
            if live.is_some_and(|live| !memory.admits(slice, live)) {
                return Ok(());
            }
            layout::point_at(&mut table.storage, &mut table.parameters, slice);
        }
        if let Some(mark) = publication.settle {
            table.parameters.insert(SETTLED.into(), mark.into());
        }
        self.save(current.as_ref(), &table, lock).await
    }

    async fn save(
        &self,
        current: Option<&HiveTable>,
        wanted: &HiveTable,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        match current {
            None => self.catalog.create_table(&self.name, wanted).await,
            Some(current) if layout::differs(current, wanted) => {
                lock.confirm().await?;
                self.catalog.alter_table(&self.name, wanted).await
            }
            Some(_) => Ok(()),
        }
    }

    async fn update_partitions(
        &self,
        table: &HiveTable,
        updates: &[PartitionUpdate],
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        let per_call = self.per_call(table);
        for batch in updates.chunks(per_call) {
            let keys = batch.iter().map(|update| update.expected.key.clone()).collect();
            let mut existing = self.get_partitions_by_key(table, keys).await?;
            let mut altered = Vec::new();
            for update in batch {
                let partition = existing.remove(&update.expected.key);
                let should_apply = memory.should_apply(update, partition.as_ref().map(live));
                if let Some(mut partition) = partition.filter(|_| should_apply) {
                    layout::apply_update(&mut partition.parameters, update);
                    altered.push(partition);
                }
            }
            if !altered.is_empty() {
                lock.confirm().await?;
                let written = self.catalog.alter_partitions(&self.name, &altered).await;
                written.inspect_err(|error| self.shrink_calls(error, batch.len(), per_call))?;
            }
        }
        Ok(())
    }

    async fn get_partitions_by_key(
        &self,
        table: &HiveTable,
        keys: Vec<SliceKey>,
    ) -> CatalogResult<HashMap<SliceKey, HivePartition>> {
        let partitions = self.catalog.partitions(&self.name, &key_names(table), &keys).await?;
        Ok(partitions.into_iter().map(|partition| (partition.key.clone(), partition)).collect())
    }

    async fn switch_partitions(
        &self,
        table: &HiveTable,
        slices: &[FinishedSlice],
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        let per_call = self.per_call(table);
        for batch in slices.chunks(per_call) {
            let keys = batch.iter().map(|slice| slice.key.clone()).collect();
            let mut existing = self.get_partitions_by_key(table, keys).await?;
            let (mut added, mut altered) = (Vec::new(), Vec::new());
            for slice in batch {
                match existing.remove(&slice.key) {
                    None if slice.is_superseded_by(None) => {
                        memory.was_overtaken = true;
                        memory.note_unused(slice.into());
                    }
                    None => added.push(layout::partition(table, slice, None)),
                    Some(old) if memory.admits(slice, live(&old)) => {
                        altered.push(layout::partition(table, slice, Some(old)))
                    }
                    Some(_) => {}
                }
            }
            let written = async {
                if !added.is_empty() {
                    self.catalog.add_partitions(&self.name, &added).await?;
                }
                if !altered.is_empty() {
                    lock.confirm().await?;
                    self.catalog.alter_partitions(&self.name, &altered).await?;
                }
                Ok(())
            };
            written.await.inspect_err(|error| self.shrink_calls(error, batch.len(), per_call))?;
            self.check_spelling(table, &added).await?;
        }
        Ok(())
    }

    /// A metastore whose database is not Unicode turns other characters into `?` without a word.
    async fn check_spelling(
        &self,
        table: &HiveTable,
        added: &[HivePartition],
    ) -> CatalogResult<()> {
        let at_risk: Vec<_> = added
            .iter()
            .map(|p| p.key.clone())
            .filter(|key| !key.hive_values().all(str::is_ascii))
            .collect();
        let stored = self.catalog.partitions(&self.name, &key_names(table), &at_risk).await?;
        let stored: HashSet<_> = stored.iter().map(|partition| &partition.key).collect();
        match at_risk.iter().find(|key| !stored.contains(key)) {
            None => Ok(()),
            Some(key) => Err(CatalogError::Refused(format!(
                "the metastore changed the value of partition {}; give its database a Unicode character \
                 set or partition by an ASCII expression, and drop the misspelt partition",
                key.hive_name(key_names(table))
            ))),
        }
    }

    async fn drop_partitions(
        &self,
        table: &HiveTable,
        drops: &[LiveSlice],
        memory: &mut Memory,
        lock: &dyn TableLock,
    ) -> CatalogResult<()> {
        for batch in drops.chunks(self.partitions_per_call.load(Ordering::Relaxed).max(1)) {
            let keys: Vec<_> = batch.iter().map(|slice| slice.key.clone()).collect();
            let mut doomed = self.slices_of(table, &keys).await?;
            let existing_count = doomed.len();
            doomed.retain(|slice| batch.contains(slice));
            memory.was_overtaken |= doomed.len() < existing_count;
            let keys: Vec<_> = doomed.iter().map(|slice| slice.key.clone()).collect();
            doomed.into_iter().for_each(|slice| memory.note_unused(slice));
            if !keys.is_empty() {
                lock.confirm().await?;
                self.catalog.drop_partitions(&self.name, &key_names(table), &keys).await?;
            }
        }
        Ok(())
    }
}

fn live(partition: &HivePartition) -> LiveSlice {
    layout::live_slice(partition.key.clone(), &partition.storage, &partition.parameters)
}
