//! A replica that is an Iceberg table, of format version 2.

pub mod commit;
mod definition;
mod expire;
mod history;
pub(crate) mod index;
mod manifests;
mod partition;
mod publish;
mod schema;
mod snapshot;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use iceberg::TableUpdate;
use iceberg::spec::{DataContentType, FormatVersion, Schema, Struct, TableMetadata};
use itertools::Itertools;

use self::commit::{Commit, Commits, Found, Loaded, OpenStore};
use self::index::Index;
use self::manifests::{Files, live_files};
use self::partition::Values;
use super::ledger::{ROOT, SLICES};
use super::{Declaration, Expiry, HeldFile, Outcome, Publication, Replica, parameters};
use crate::table::column::Column;
use crate::table::location::Location;
use crate::table::name::ReplicaName;
use crate::table::state::{
    Definition, ICEBERG_FORMAT_VERSION, IcebergState, LiveSlice, ReplicaState,
};
use crate::table::value::SliceKey;

/// The property that names the [`Index`].
pub const INDEX: &str = "bqferry.slices";

/// See [`Index::encode_archive_marks`].
const ARCHIVE_MARKS: &str = "bqferry.archived";

const REPARTITIONED: &str = "another engine has written files under another partitioning, so no partition can be replaced alone";

pub struct IcebergReplica {
    commits: Arc<dyn Commits>,
    files: Files,
    name: ReplicaName,
    /// The last index that was read or written, by its name.
    last_index: Mutex<Option<(String, Arc<Index>)>>,
}

/// One version of the table, with what it holds.
struct View {
    table: Loaded,
    /// Without its slices.
    state: ReplicaState,
    /// True of the current snapshot.
    index: Arc<Index>,
    /// The stored index is not.
    has_drifted: bool,
}

impl View {
    fn own_schema(&self) -> &Schema {
        let table = &self.table.metadata;
        table.schema_by_id(self.index.schema).unwrap_or(table.current_schema())
    }

    /// What makes readers get wrong values under the right names and types.
    fn damage(&self) -> Option<&'static str> {
        let table = &self.table.metadata;
        if table.current_snapshot().is_some()
            && !table.properties().contains_key(definition::NAME_MAPPING)
        {
            return Some("the name mapping is gone");
        }
        schema::is_misread(self.own_schema(), table.current_schema())
            .then_some("another engine has given a column's name to another column")
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn index_path(location: &Location, uuid: &str, name: &str) -> String {
    location.join(&format!("{ROOT}/{uuid}/{SLICES}{name}")).to_string()
}

impl IcebergReplica {
    pub fn new(commits: Arc<dyn Commits>, stores: Arc<dyn OpenStore>, name: ReplicaName) -> Self {
        Self { commits, files: Files(stores), name, last_index: Mutex::default() }
    }

    /// What `table` says about itself, without its slices.
    fn describe(&self, name: &ReplicaName, table: &TableMetadata) -> Result<ReplicaState> {
        let properties = table.properties().clone().into_iter().collect();
        let state = parameters::state(name, &properties, ICEBERG_FORMAT_VERSION)?;
        ensure!(
            table.format_version() == FormatVersion::V2,
            "{name} has been changed to Iceberg's format {}, and bqferry writes v2; drop the table, and run once with --start-over",
            table.format_version()
        );
        let chosen_location =
            self.commits.chooses_locations().then(|| table.location().parse()).transpose()?;
        Ok(ReplicaState {
            iceberg: Some(IcebergState { chosen_location, obstacle: None }),
            ..state
        })
    }

    async fn view(&self) -> Result<Option<View>> {
        let name = &self.name;
        match self.commits.load(name).await? {
            Found::Absent => Ok(None),
            Found::Table(table) => self.view_of(*table).await.map(Some),
            Found::NotIceberg => bail!(
                "{name} exists and is not an Iceberg table, so it is left alone; remove `format: iceberg`, \
                 give the replica another name and location, or drop that table and run once with --start-over"
            ),
        }
    }

    async fn view_of(&self, table: Loaded) -> Result<View> {
        let mut state = self.describe(&self.name, &table.metadata)?;
        let stored_index = self.stored_index(&state).await?;
        let is_index_lost = stored_index.is_none();
        let index = stored_index.unwrap_or_else(|| Index::blank(&table.metadata).into());
        let has_drifted = index.snapshot != table.metadata.current_snapshot_id();
        let mut view = View { table, state: state.clone(), index, has_drifted };
        if has_drifted {
            let (mut index, held) = ((*view.index).clone(), self.held(&view).await?);
            match held {
                Some(held) => index.reconcile(
                    &view.table.metadata,
                    &Values::new(&state.keys, view.own_schema()),
                    held,
                )?,
                None => {
                    index.settled = None;
                    state.iceberg.get_or_insert_default().obstacle = Some(REPARTITIONED.into());
                }
            }
            if is_index_lost {
                let marks = state.properties.get(ARCHIVE_MARKS).map(String::as_str);
                index.restore_archive_marks(marks).with_context(|| {
                    format!(
                        "the property `{ARCHIVE_MARKS}` of {} is corrupt; restore it",
                        self.name
                    )
                })?;
            }
            (view.index, view.state) = (index.into(), state);
        }
        Ok(view)
    }

    /// Without one, every slice counts as another engine's, and is copied again.
    async fn stored_index(&self, state: &ReplicaState) -> Result<Option<Arc<Index>>> {
        let Some(name) = state.properties.get(INDEX) else { return Ok(None) };
        let last = self.last_index.lock().expect("not poisoned").clone();
        if let Some((_, index)) = last.filter(|(last, _)| last == name) {
            return Ok(Some(index));
        }
        let path = index_path(&state.location, &state.uuid, name);
        let Some(body) = self.files.get(&path).await? else {
            tracing::warn!(
                "{}: {path} is missing, so no partition is known to be current",
                self.name
            );
            return Ok(None);
        };
        let index = Index::decode(&body).with_context(|| {
            format!("{path} is not as bqferry wrote it; restore it, or delete it")
        })?;
        let index = Arc::new(index);
        *self.last_index.lock().expect("not poisoned") = Some((name.clone(), index.clone()));
        Ok(Some(index))
    }

    /// The current snapshot's files by partition; `None` if some are partitioned otherwise.
    async fn held(&self, view: &View) -> Result<Option<HashMap<Struct, Vec<HeldFile>>>> {
        let (table, keys) = (&view.table.metadata, &view.state.keys);
        let mut manifests = self.files.list(table.current_snapshot().map(AsRef::as_ref)).await?;
        manifests.retain(|manifest| live_files(manifest) > 0);
        let fields = partition::fields(keys, view.own_schema())?;
        let is_ours = |id| {
            table.partition_spec_by_id(id).is_some_and(|spec| partition::is_spec(&fields, spec))
        };
        if !keys.is_empty() && !manifests.iter().all(|manifest| is_ours(manifest.partition_spec_id))
        {
            return Ok(None);
        }
        let (mut manifests, mut held) =
            (self.files.entries(manifests), HashMap::<_, Vec<_>>::new());
        while let Some((_, entries)) = manifests.try_next().await? {
            for file in entries.iter().map(|entry| &entry.data_file) {
                let partition =
                    if keys.is_empty() { Struct::empty() } else { file.partition().clone() };
                held.entry(partition).or_default().push(HeldFile {
                    path: file.file_path().to_owned(),
                    bytes: file.file_size_in_bytes(),
                    has_rows: file.content_type() == DataContentType::Data,
                });
            }
        }
        Ok(Some(held))
    }

    /// Commits to the table as `view` has it, with a new index at the given `table-location`.
    async fn commit(
        &self,
        view: &View,
        mut updates: Vec<TableUpdate>,
        index: Option<(Index, &Location)>,
    ) -> Result<Commit> {
        if let Some((index, location)) = index {
            let name = format!("{}.json.gz", uuid::Uuid::new_v4());
            self.files.put(&index_path(location, &view.state.uuid, &name), index.encode()?).await?;
            let mut properties = HashMap::from([(INDEX.to_owned(), name.clone())]);
            let marks = index.encode_archive_marks();
            if view.state.properties.get(ARCHIVE_MARKS).map_or("[]", String::as_str) != marks {
                properties.insert(ARCHIVE_MARKS.to_owned(), marks);
            }
            updates.push(TableUpdate::SetProperties { updates: properties });
            *self.last_index.lock().expect("not poisoned") = Some((name, index.into()));
        }
        let before = &view.table.metadata;
        let commit = self
            .commits
            .commit(&self.name, &view.table, definition::unchanged(before), updates)
            .await?;
        if let Commit::Committed(after) = &commit
            && !self.commits.owns_metadata_files()
        {
            let kept: HashSet<_> =
                after.metadata.metadata_log().iter().map(|log| &log.metadata_file).collect();
            let old = before.metadata_log().iter().map(|log| &log.metadata_file);
            let is_own = |path: &&String| path.starts_with(&format!("{}/", before.location()));
            self.files
                .discard(old.filter(|path| !kept.contains(path)).filter(is_own).cloned().collect())
                .await;
        }
        Ok(commit)
    }
}

#[async_trait]
impl Replica for IcebergReplica {
    async fn state(&self) -> Result<Option<ReplicaState>> {
        Ok(self.view().await?.map(|view| ReplicaState {
            slices: view.index.slices.keys().cloned().collect(),
            // So that even a quiet night commits, and repairs it.
            settled: view.index.settled.clone().filter(|_| view.damage().is_none()),
            ..view.state
        }))
    }

    async fn slices(&self, keys: &[SliceKey]) -> Result<Vec<LiveSlice>> {
        let Some(view) = self.view().await? else { return Ok(Vec::new()) };
        Ok(keys.iter().filter_map(|key| view.index.slice(key)).collect())
    }

    async fn publish(&self, publication: Publication<'_>) -> Outcome {
        self.publish_until_known(publication).await
    }

    async fn live_slices(&self) -> Result<Vec<LiveSlice>> {
        let Some(view) = self.view().await? else { return Ok(Vec::new()) };
        Ok(view.index.slices.keys().filter_map(|key| view.index.slice(key)).collect())
    }

    async fn remove(&self) -> Result<()> {
        self.commits.drop_table(&self.name).await
    }

    async fn neighbour(&self, name: &ReplicaName) -> Result<Option<ReplicaState>> {
        let Found::Table(table) = self.commits.load(name).await? else { return Ok(None) };
        Ok(self.describe(name, &table.metadata).ok())
    }

    async fn declaration(&self, definition: &Definition) -> Result<Option<Declaration>> {
        let Some(view) = self.view().await? else { return Ok(None) };
        let table = &view.table.metadata;
        let wanted = schema::schema(definition, Some(view.own_schema()), table.last_column_id())?;
        Ok(Some(Declaration {
            wanted: schema::declarations(wanted.as_struct().fields()),
            found: schema::declarations(table.current_schema().as_struct().fields()),
            damage: view.damage(),
        }))
    }

    async fn get_declared_columns(&self) -> Result<Vec<Column>> {
        let view = self.view().await?.with_context(|| format!("{} has been dropped", self.name))?;
        schema::to_columns(view.own_schema().as_struct().fields())
    }

    async fn files(&self) -> Result<Option<HashMap<SliceKey, Vec<HeldFile>>>> {
        let Some(view) = self.view().await? else { return Ok(Some(HashMap::new())) };
        let (mut held, values) = (
            self.held(&view).await?.context(REPARTITIONED)?,
            Values::new(&view.state.keys, view.own_schema()),
        );
        let of = |key: &SliceKey| {
            anyhow::Ok((key.clone(), held.remove(&values.partition(key)?).unwrap_or_default()))
        };
        view.index.slices.keys().map(of).try_collect().map(Some)
    }

    async fn needed_paths(&self) -> Result<Vec<String>> {
        let Some(view) = self.view().await? else { return Ok(Vec::new()) };
        let table = &view.table.metadata;
        Ok(self.paths_of(table, table.snapshots().cloned().collect()).await?.into_iter().collect())
    }

    async fn expire(&self, expiry: &Expiry) -> Result<Vec<Location>> {
        self.expire_snapshots(expiry).await
    }

    fn chooses_location(&self) -> bool {
        self.commits.chooses_locations()
    }
}
