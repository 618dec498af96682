//! Long histories and awkward catalogs, with the catalog in memory and the files on disk.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use iceberg::spec::TableMetadataBuilder;
use iceberg::{TableCreation, TableRequirement};
use tempfile::TempDir;

use super::*;
use crate::files::StoredFile;
use crate::replica::{FinishedSlice, Target};
use crate::store::Store;
use crate::store::local::LocalFiles;
use crate::table::key::{Key, Rule};
use crate::table::schema::{Field, Kind};
use crate::table::state::Provenance;

#[derive(Default)]
struct Memory {
    table: Mutex<Option<Loaded>>,
    loses_a_reply: AtomicBool,
}

impl Memory {
    fn save(&self, metadata: TableMetadata) -> Result<Commit> {
        let metadata_location = format!(
            "{}/metadata/00000-{}.metadata.json",
            metadata.location(),
            uuid::Uuid::new_v4()
        );
        let loaded =
            self.table.lock().unwrap().insert(Loaded { metadata, metadata_location }).clone();
        Ok(match self.loses_a_reply.swap(false, Ordering::Relaxed) {
            true => Commit::Unknown(anyhow::anyhow!("504")),
            false => Commit::Committed(loaded.into()),
        })
    }
}

#[async_trait]
impl Commits for Memory {
    async fn load(&self, _: &ReplicaName) -> Result<Found> {
        Ok(self
            .table
            .lock()
            .unwrap()
            .clone()
            .map_or(Found::Absent, |table| Found::Table(table.into())))
    }

    async fn create(&self, _: &ReplicaName, creation: TableCreation) -> Result<Commit> {
        self.save(TableMetadataBuilder::from_table_creation(creation)?.build()?.metadata)
    }

    async fn commit(
        &self,
        _: &ReplicaName,
        base: &Loaded,
        _: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Commit> {
        let builder = base.metadata.clone().into_builder(Some(base.metadata_location.clone()));
        self.save(
            updates
                .into_iter()
                .try_fold(builder, |builder, update| update.apply(builder))?
                .build()?
                .metadata,
        )
    }

    async fn drop_table(&self, _: &ReplicaName) -> Result<()> {
        *self.table.lock().unwrap() = None;
        Ok(())
    }

    fn owns_metadata_files(&self) -> bool {
        true
    }

    fn chooses_locations(&self) -> bool {
        false
    }
}

#[async_trait]
impl OpenStore for Memory {
    async fn open(&self, _: &Location) -> Arc<dyn Store> {
        Arc::new(LocalFiles)
    }
}

struct Lake {
    catalog: Arc<Memory>,
    replica: IcebergReplica,
    target: Target,
    _folder: TempDir,
}

impl Lake {
    fn new() -> Self {
        let (catalog, folder) = (Arc::new(Memory::default()), TempDir::new().unwrap());
        let fields =
            (0..100).map(|n| Field::new(&format!("column_{n}"), Kind::Int64)).collect_vec();
        let key =
            Key::new("column_0".into(), Rule::Column { column: "column_0".into() }, Kind::Int64);
        let location = format!(
            "file://{}/a-bucket-of-the-data-lake/warehouse/sales.db/orders",
            folder.path().display()
        );
        Self {
            replica: IcebergReplica::new(
                catalog.clone(),
                catalog.clone(),
                ReplicaName::new("lake", "t").unwrap(),
            ),
            target: Target {
                location: location.parse().unwrap(),
                ..testing::target(&fields, vec![key])
            },
            catalog,
            _folder: folder,
        }
    }

    /// Publishes one row for each of `keys`, and gives the read times of the unused slices.
    async fn publish(&self, keys: Range<u64>, read_ms: u64) -> Vec<u64> {
        let slice = |key: u64| {
            let folder = self.target.location.join(&format!("run{read_ms}-1/k={key}"));
            let location = folder.join("part-00000.parquet");
            let file = StoredFile { location, bytes: 9, rows: 1, statistics: Default::default() };
            let provenance =
                Provenance { read_ms, fingerprint: "f".into(), rows: 1, ..Provenance::default() };
            FinishedSlice::new(
                SliceKey::single(Some(key.to_string())),
                folder,
                provenance,
                vec![file],
            )
        };
        let (target, slices) = (&self.target, &keys.map(slice).collect_vec());
        match self
            .replica
            .publish(Publication {
                target,
                seen_schema: None,
                slices,
                updates: &[],
                drops: &[],
                settle: None,
            })
            .await
        {
            Outcome::Committed { unused, .. } => {
                unused.into_iter().map(|slice| slice.provenance.unwrap().read_ms).collect()
            }
            other => panic!("{other:?}"),
        }
    }

    /// The snapshots, the current one's rows and manifests, and the size of `metadata.json`.
    async fn measure(&self) -> (usize, String, usize, usize) {
        let table = self.catalog.table.lock().unwrap().clone().unwrap().metadata;
        let current = table.current_snapshot().unwrap();
        (
            table.snapshots().len(),
            current.summary().additional_properties["total-records"].clone(),
            self.replica.files.list(Some(current)).await.unwrap().len(),
            // As Java's catalogs once wrote it, which is the larger way.
            serde_json::to_vec_pretty(&table).unwrap().len(),
        )
    }
}

#[tokio::test]
async fn metadata_stays_under_a_megabyte_after_a_thousand_nights_without_housekeeping() {
    let lake = Lake::new();
    for night in 0..1000 {
        lake.publish(night % 40..night % 40 + 1, night).await;
    }
    let (snapshots, rows, manifests, bytes) = lake.measure().await;
    assert_eq!((snapshots, rows.as_str()), (500, "40"));
    assert!(manifests <= 17 && bytes < 700_000, "{manifests} manifests, {bytes} bytes");
}

#[tokio::test]
async fn ten_thousand_partitions_take_no_room_in_the_metadata_and_a_night_rewrites_one_manifest() {
    let lake = Lake::new();
    lake.publish(0..10_000, 1).await;
    let before = lake.replica.needed_paths().await.unwrap().len();
    assert_eq!(lake.publish(4321..4322, 2).await, [1]);
    let (_, rows, _, bytes) = lake.measure().await;
    assert!(rows == "10000" && bytes < 40_000, "{rows} rows, {bytes} bytes");
    // The data file, the list, and a manifest that has overflowed into two.
    assert_eq!(lake.replica.needed_paths().await.unwrap().len() - before, 4);
}

#[tokio::test]
async fn a_commit_whose_outcome_is_unknown_is_found_and_an_earlier_read_gives_way() {
    let lake = Lake::new();
    lake.publish(0..1, 1).await;
    lake.catalog.loses_a_reply.store(true, Ordering::Relaxed);
    assert_eq!(lake.publish(0..1, 3).await, [1]);
    assert_eq!(lake.publish(0..1, 2).await, [2]);
    let (snapshots, rows, ..) = lake.measure().await;
    assert_eq!((snapshots, rows.as_str()), (2, "1"));
}
