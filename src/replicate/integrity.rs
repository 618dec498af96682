//! Finds a replica's missing or resized files, from one listing of its location.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::marker::UpToDateMarker;
use super::values::{FileIndex, find_files, is_seen_by_readers};
use crate::config::Replication;
use crate::replica::ledger::{Documents, ROOT, get_schema_name, run_of};
use crate::replica::ownership::OWNER;
use crate::replica::{HeldFile, Replica};
use crate::run::Run;
use crate::store::Object;
use crate::table::digest::digest;
use crate::table::location::Location;
use crate::table::state::{LiveSlice, ReplicaState};
use crate::table::value::SliceKey;

const CONCURRENT_LISTINGS: usize = 16;

/// The number of files in a directory, and their bytes.
type Totals = (u64, u64);

/// One partition's part of [`UpToDateMarker::file_hash`].
pub fn hash_files(key: &SliceKey, run_id: &str, totals: Totals) -> u128 {
    u128::from_str_radix(&digest(&(key, run_id, totals)), 16).expect("a digest is hexadecimal")
}

/// Every object under a table's location.
struct Listing {
    root: Location,
    /// Sizes and ages, by path relative to `root`.
    objects: BTreeMap<String, (u64, Duration)>,
}

impl Listing {
    fn new(root: Location, objects: Vec<Object>) -> Self {
        let objects = objects.into_iter().map(|object| (object.key, (object.size, object.age)));
        Self { root, objects: objects.collect() }
    }

    /// `None` for a store that cannot be listed.
    async fn fetch(data: &Documents) -> Result<Option<Self>> {
        if data.folder.is_managed() {
            return Ok(None);
        }
        Ok(Some(Self::new(data.folder.clone(), data.list("").await?)))
    }

    fn get_totals(&self, directory: &str) -> Option<Totals> {
        let prefix = format!("{}/", self.root.relative(&directory.parse().ok()?)?);
        let inside = (self.objects.range(prefix.clone()..))
            .map_while(|(path, (size, _))| Some((path.strip_prefix(&prefix)?, size)));
        let visible = inside.filter(|(name, _)| is_seen_by_readers(name));
        Some(visible.fold((0, 0), |(count, bytes), (_, size)| (count + 1, bytes + size)))
    }

    fn has_file(&self, file: &HeldFile) -> bool {
        let location = file.path.parse().ok();
        let path = location.as_ref().and_then(|location| self.root.relative(location));
        path.and_then(|path| self.objects.get(path)).is_some_and(|(size, _)| *size == file.bytes)
    }

    /// Whether another engine has written data files here, as an Iceberg compaction does.
    fn has_unmanaged_data(&self) -> bool {
        let is_managed = |path: &str| path.starts_with("metadata/") || run_of(path).is_some();
        self.objects.keys().any(|path| is_seen_by_readers(path) && !is_managed(path))
    }

    /// Equals [`UpToDateMarker::file_hash`] if each partition's newest directory is its live one
    /// and is intact. That saves reading every partition from the catalog.
    fn hash_newest_directories(&self, state: &ReplicaState) -> u128 {
        let mut directories = HashMap::<_, (Duration, Totals)>::new();
        for (path, (size, age)) in &self.objects {
            let Some((directory, name)) = path.rsplit_once('/') else { continue };
            if is_seen_by_readers(name) {
                let (min_age, (count, bytes)) =
                    directories.entry(directory).or_insert((*age, (0, 0)));
                (*min_age, *count, *bytes) = (*age.min(min_age), *count + 1, *bytes + size);
            }
        }
        let copies = directories.into_iter().filter_map(|(directory, (age, totals))| {
            let partition = directory.split_once('/').map_or("", |(_, partition)| partition);
            Some((partition, (age, run_of(directory)?, totals)))
        });
        let newest = copies.into_grouping_map().min();
        let hashes = state.slices.iter().filter_map(|key| {
            let (_, run_id, totals) = newest.get(key.folder(&state.keys).as_str())?;
            Some(hash_files(key, run_id, *totals))
        });
        hashes.fold(0, u128::wrapping_add)
    }
}

/// Whether a table that `marker` shows to be up to date still has its files and its `_bqferry/`.
pub async fn is_intact(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    state: &ReplicaState,
    marker: &UpToDateMarker,
) -> Result<bool> {
    let ledger = run.ledger(job, &state.uuid, Some(state)).await;
    let Some(listing) = Listing::fetch(&ledger.data).await? else { return Ok(true) };
    let schema = format!("{}/{}", state.uuid, get_schema_name(&state.schema_id));
    let has_metadata = |name: &str| listing.objects.contains_key(&format!("{ROOT}/{name}"));
    if listing.root == job.location && !(has_metadata(OWNER) && has_metadata(&schema)) {
        return Ok(false);
    }
    let may_be_compacted = state.iceberg.is_some() && listing.has_unmanaged_data();
    if marker.file_hash != 0
        && !may_be_compacted
        && marker.file_hash == listing.hash_newest_directories(state)
    {
        return Ok(true);
    }
    let live = replica.slices(&state.slices).await?;
    Ok(compare_with_listing(run, job, replica, &listing, &live).await?.is_empty())
}

/// Those of `live` whose files are not as they were published.
pub async fn find_damaged(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    data: &Documents,
    live: &[LiveSlice],
) -> Result<HashSet<SliceKey>> {
    if live.is_empty() {
        return Ok(HashSet::new());
    }
    match Listing::fetch(data).await? {
        Some(listing) => compare_with_listing(run, job, replica, &listing, live).await,
        None => Ok(HashSet::new()),
    }
}

async fn compare_with_listing(
    run: &Run,
    job: &Replication,
    replica: &dyn Replica,
    listing: &Listing,
    live: &[LiveSlice],
) -> Result<HashSet<SliceKey>> {
    let get_published =
        |slice: &LiveSlice| slice.provenance.as_ref().map(|stored| (stored.files, stored.bytes));
    let has_totals = |slice: &LiveSlice| {
        get_published(slice)
            .is_some_and(|totals| listing.get_totals(&slice.location) == Some(totals))
    };
    if live.iter().all(has_totals) && !listing.has_unmanaged_data() {
        return Ok(HashSet::new());
    }
    let index = FileIndex::read(replica).await?;
    let suspects = live.iter().filter(|slice| match index.get(&slice.key) {
        Some(named) => !named.iter().all(|file| listing.has_file(file)),
        None => get_published(slice).is_some() && !has_totals(slice),
    });
    // Each is listed again: it may lie elsewhere, or have been published since the listing.
    let confirm = |slice: &LiveSlice| {
        let (slice, named, published) =
            (slice.clone(), index.get(&slice.key), get_published(slice));
        async move {
            let found = find_files(run, job, &slice.location.parse()?, named).await?;
            let totals =
                (found.files.len() as u64, found.files.iter().map(|(.., file)| file.size).sum());
            let is_damaged =
                !found.wrong.is_empty() || named.is_none() && Some(totals) != published;
            anyhow::Ok(is_damaged.then_some(slice.key))
        }
    };
    let checks =
        stream::iter(suspects.map(confirm).collect_vec()).buffer_unordered(CONCURRENT_LISTINGS);
    Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
