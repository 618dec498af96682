//! Switching an Iceberg table to new slices, in one commit. Each try begins by reading, so it can
//! follow any other, and finds its own work done if an earlier one went through unseen.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, anyhow};
use backon::BackoffBuilder;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use itertools::Itertools;

use super::commit::Commit;
use super::index::{Entry, Index, paths_digest};
use super::manifests::data_file;
use super::partition::Values;
use super::snapshot::{Change, SnapshotWriter};
use super::{IcebergReplica, View, definition, history};
use crate::replica::parameters::CREATED_BY;
use crate::replica::{Outcome, Publication};
use crate::retry::backoff;
use crate::table::state::LiveSlice;

/// A conflict means that someone else got on, so it is worth many more tries than a failure.
const MAX_CONFLICTS: usize = 100;
const MAX_CONFLICT_WAIT: std::time::Duration = std::time::Duration::from_secs(3);

enum Try {
    Done,
    Created,
    Replan,
    Conflict,
    Unknown(anyhow::Error),
}

impl Try {
    fn after(commit: Commit, success: Self) -> Self {
        match commit {
            Commit::Committed(_) => success,
            Commit::Conflict => Self::Conflict,
            Commit::Unknown(error) => Self::Unknown(error),
        }
    }
}

/// What the attempts of one publication have found.
#[derive(Default)]
struct CommitResult {
    /// By location.
    unused: HashMap<String, LiveSlice>,
    /// Another run's change took precedence over some part of the publication.
    is_superseded: bool,
}

impl IcebergReplica {
    pub(super) async fn publish_until_known(&self, publication: Publication<'_>) -> Outcome {
        let (mut result, mut failures) = (CommitResult::default(), backoff().build());
        let mut conflicts =
            backoff().with_max_times(MAX_CONFLICTS).with_max_delay(MAX_CONFLICT_WAIT).build();
        loop {
            let (wait, error) = match self.try_publish(publication, &mut result).await {
                Ok(Try::Done) => {
                    let unused = result.unused.into_values().collect();
                    return Outcome::Committed { unused, is_complete: !result.is_superseded };
                }
                Ok(Try::Replan) => return Outcome::Conflict,
                Ok(Try::Created) => continue,
                Ok(Try::Conflict) => {
                    (conflicts.next(), anyhow!("others keep committing to the table; run again"))
                }
                Ok(Try::Unknown(error)) => {
                    tracing::warn!("{}: reading the catalog again: {error:#}", self.name);
                    (failures.next(), error)
                }
                Err(error) => (None, error),
            };
            let Some(wait) = wait else { return Outcome::Unknown(error) };
            tokio::time::sleep(wait).await;
        }
    }

    async fn try_publish(
        &self,
        publication: Publication<'_>,
        result: &mut CommitResult,
    ) -> Result<Try> {
        let Publication { target, seen_schema, .. } = publication;
        let creation = || definition::creation(&self.name, target);
        let view = match self.view().await? {
            Some(view) => view,
            None if seen_schema.is_some() => return Ok(Try::Replan),
            None => match self.commits.draft(creation()?)? {
                Some(draft) => self.view_of(draft).await?,
                None => {
                    let commit = self.commits.create(&self.name, creation()?).await?;
                    return Ok(Try::after(commit, Try::Created));
                }
            },
        };
        let state = &view.state;
        let is_made = state.properties.get(CREATED_BY) == Some(&target.run_id)
            && state.keys == target.definition.keys
            && state.schema_id == target.schema_id;
        let recreates = target.recreate && !is_made;
        let is_as_planned = state.uuid == target.uuid
            && [seen_schema, Some(&target.schema_id)].contains(&Some(&state.schema_id))
            && (recreates || state.keys == target.definition.keys);
        if !is_as_planned {
            return Ok(Try::Replan);
        }
        let (updates, index) = self.prepare(&view, publication, recreates, result).await?;
        if updates.is_empty() && index == *view.index && !view.has_drifted {
            return Ok(Try::Done);
        }
        // The manifests of a try that lost are left to housekeeping: a proxy that repeats a
        // request gets a conflict with the commit that it has just made.
        let commit = self.commit(&view, updates, Some((index, &target.location))).await?;
        Ok(Try::after(commit, Try::Done))
    }

    /// Writes the manifests, and gives the updates and the index that go with them.
    async fn prepare(
        &self,
        view: &View,
        publication: Publication<'_>,
        recreates: bool,
        result: &mut CommitResult,
    ) -> Result<(Vec<TableUpdate>, Index)> {
        let (target, before) = (publication.target, &view.table.metadata);
        let files = publication.slices.iter().flat_map(|slice| &slice.files);
        let spellings: BTreeSet<_> =
            files.flat_map(|file| &file.statistics.spellings).map(String::as_str).collect();
        let chosen = view.state.chosen_location();
        let moves = chosen.is_none() && view.state.location != target.location;
        let defined = definition::redefine(before, view.own_schema(), target, &spellings, moves)?;
        let (table, mut updates) = (defined.metadata, defined.changes);

        let mut index = Index { schema: table.current_schema_id(), ..(*view.index).clone() };
        // The mark vouches for the definition too.
        index.settled.take_if(|_| !updates.is_empty());
        let has_new_keys =
            updates.iter().any(|update| matches!(update, TableUpdate::RemovePartitionSpecs { .. }));
        let mut change = Change { clears_all: recreates, has_new_keys, ..Change::default() };
        if recreates {
            let old = index.slices.keys().filter_map(|key| index.slice(key));
            result.unused.extend(old.map(|slice| (slice.location.clone(), slice)));
            (index.slices, index.settled) = Default::default();
        }
        switch(&mut index, &mut change, &table, publication, result)?;
        if change.clears_all || !(change.added.is_empty() && change.cleared.is_empty()) {
            let root = chosen.unwrap_or(&target.location).clone();
            let snapshot =
                SnapshotWriter::new(&self.files, &table, target, root).write(change).await?;
            index.snapshot = Some(snapshot.snapshot_id());
            let built =
                table.into_builder(None).set_branch_snapshot(snapshot, MAIN_BRANCH)?.build()?;
            updates.extend(built.changes);
            updates.extend(history::removal(
                &built.metadata,
                history::untenable(&built.metadata, has_new_keys)?,
            ));
        }
        Ok((updates, index))
    }
}

/// Enters a publication in `index`, and in `change` what that takes.
fn switch(
    index: &mut Index,
    change: &mut Change,
    table: &TableMetadata,
    Publication { target, slices, updates, drops, settle, .. }: Publication<'_>,
    result: &mut CommitResult,
) -> Result<()> {
    let (keys, schema) = (&target.definition.keys, table.current_schema());
    let values = Values::new(keys, schema);
    let mut note = |slice: LiveSlice| result.unused.insert(slice.location.clone(), slice);
    // Another engine's partition may go by another spelling of a key.
    let foreign = index.slices.iter().filter(|(_, entry)| entry.provenance.is_none());
    let foreign: HashMap<_, _> =
        foreign.map(|(key, _)| anyhow::Ok((values.partition(key)?, key.clone()))).try_collect()?;
    let mut was_overtaken = false;
    for update in updates {
        let (live, updated) = (index.slice(&update.expected.key), update.apply());
        let is_expected = live.as_ref() == Some(&update.expected);
        was_overtaken |= !is_expected && live.as_ref() != Some(&updated);
        if let Some(entry) = index.slices.get_mut(&updated.key).filter(|_| is_expected) {
            (entry.provenance, entry.retention) = (updated.provenance, updated.retention);
        }
    }
    for slice in slices {
        let partition = values.partition(&slice.key)?;
        let live = index.slice(foreign.get(&partition).unwrap_or(&slice.key));
        let (new, held) =
            (&slice.provenance, live.as_ref().and_then(|live| live.provenance.as_ref()));
        let is_same_copy =
            held.is_some_and(|held| (&held.run_id, held.read_ms) == (&new.run_id, new.read_ms));
        // An earlier attempt went through.
        if is_same_copy
            && live.as_ref().is_some_and(|live| live.location == slice.folder.to_string())
        {
            was_overtaken |= held != Some(new);
            continue;
        }
        if slice.is_superseded_by(live.as_ref()) {
            note(slice.into());
            was_overtaken = true;
            continue;
        }
        let files = slice.files.iter().filter(|file| file.rows > 0);
        for file in files.clone() {
            change.added.push(data_file(file, partition.clone(), schema)?);
        }
        if let Some(live) = live {
            index.slices.remove(&live.key);
            change.cleared.insert(partition);
            note(live);
        }
        let paths = paths_digest(files.map(|file| file.location.to_string()));
        let entry = Entry {
            folder: slice.folder.to_string(),
            provenance: Some(new.clone()),
            paths,
            retention: slice.retention,
        };
        index.slices.insert(slice.key.clone(), entry);
    }
    for dropped in drops {
        if index.slice(&dropped.key).as_ref() == Some(dropped) {
            index.slices.remove(&dropped.key);
            change.cleared.insert(values.partition(&dropped.key)?);
            note(dropped.clone());
        }
        was_overtaken |= index.slices.contains_key(&dropped.key);
    }
    // However another engine has partitioned it.
    change.clears_all |= keys.is_empty() && !change.cleared.is_empty();
    if settle.is_some() || !(slices.is_empty() && updates.is_empty() && drops.is_empty()) {
        index.settled = settle.filter(|_| !was_overtaken).map(Into::into);
    }
    result.is_superseded = was_overtaken;
    Ok(())
}
