//! Where each slice came from. It is a file under `_bqferry/` that a table property names, so it
//! changes with the snapshot and takes no room in `metadata.json`.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use anyhow::Result;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use iceberg::spec::{Operation, Struct, TableMetadata};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::partition::Values;
use crate::replica::HeldFile;
use crate::table::digest::digest;
use crate::table::retention::{Expiry, Retention};
use crate::table::state::{LiveSlice, Provenance};
use crate::table::value::SliceKey;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The snapshot that it is true of, and the id of the schema that bqferry gave the table.
    pub snapshot: Option<i64>,
    pub schema: i32,
    pub settled: Option<String>,
    #[serde(with = "pairs")]
    pub slices: BTreeMap<SliceKey, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Where it was copied to. A compaction moves its rows elsewhere.
    pub folder: String,
    pub provenance: Option<Provenance>,
    /// See [`paths_digest`].
    pub paths: String,
    #[serde(default, skip_serializing_if = "Retention::is_unrecorded")]
    pub retention: Retention,
}

/// JSON's keys are only strings.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, Entry, SliceKey};

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<SliceKey, Entry>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<BTreeMap<SliceKey, Entry>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().collect())
    }
}

/// Stands for the data files and delete files of one partition.
pub fn paths_digest(paths: impl Iterator<Item = String>) -> String {
    digest(&paths.sorted().collect_vec())
}

impl Index {
    /// For a table of which nothing is known.
    pub fn blank(table: &TableMetadata) -> Self {
        Self { schema: table.current_schema_id(), ..Self::default() }
    }

    pub fn decode(body: &[u8]) -> Result<Self> {
        let mut json = Vec::new();
        GzDecoder::new(body).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn encode(&self) -> Result<Bytes> {
        let mut body = Vec::new();
        GzEncoder::new(&serde_json::to_vec(self)?[..], Compression::fast())
            .read_to_end(&mut body)?;
        Ok(body.into())
    }

    pub fn slice(&self, key: &SliceKey) -> Option<LiveSlice> {
        let Entry { folder, provenance, retention, .. } = self.slices.get(key)?.clone();
        Some(LiveSlice { key: key.clone(), location: folder, provenance, retention })
    }

    /// The archived and kept partitions as JSON, in runs of `[first key, last key, retention]`.
    /// A table property holds it, so that the marks survive the loss of the index.
    pub fn encode_archive_marks(&self) -> String {
        let runs = self.slices.iter().chunk_by(|(_, entry)| entry.retention);
        let marked = runs.into_iter().filter(|(retention, _)| retention.is_archived_or_kept());
        let ranges = marked.filter_map(|(retention, run)| {
            let (first, last) = run.map(|(key, _)| key).minmax().into_option()?;
            Some((first, last, retention))
        });
        serde_json::to_string(&ranges.collect_vec()).expect("keys are plain data")
    }

    /// Applies the result of [`Self::encode_archive_marks`] to an index rebuilt from manifests.
    pub fn restore_archive_marks(&mut self, json: Option<&str>) -> Result<()> {
        self.slices.values_mut().for_each(|entry| entry.retention = Retention::Unrecorded);
        let ranges: Vec<(SliceKey, SliceKey, Retention)> =
            serde_json::from_str(json.unwrap_or("[]"))?;
        for (first, last, retention) in ranges {
            let run = self.slices.range_mut(first..).take_while(|(key, _)| **key <= last);
            run.for_each(|(_, entry)| entry.retention = retention);
        }
        Ok(())
    }

    /// Catches up with what other engines have committed since. `held` are the table's live files.
    pub fn reconcile(
        &mut self,
        table: &TableMetadata,
        values: &Values,
        mut held: HashMap<Struct, Vec<HeldFile>>,
    ) -> Result<()> {
        let has_same_rows = self.was_only_compacted(table);
        let digest = |files: &[HeldFile]| paths_digest(files.iter().map(|file| file.path.clone()));
        for (key, mut entry) in std::mem::take(&mut self.slices) {
            let files = held.remove(&values.partition(&key)?).unwrap_or_default();
            let paths = digest(&files);
            if paths != entry.paths && files.is_empty() {
                continue;
            }
            if let Some(held) =
                entry.provenance.as_mut().filter(|_| paths != entry.paths && !has_same_rows)
            {
                // The rest still tells which read is later, and which days are in it.
                (held.fingerprint, held.shape) = Default::default();
            }
            self.slices.insert(key, Entry { paths, ..entry });
        }
        for (partition, files) in held {
            let folder = files[0].path.rsplit_once('/').unwrap_or_default().0.to_owned();
            self.slices.insert(
                values.key(&partition),
                Entry {
                    folder,
                    provenance: None,
                    paths: digest(&files),
                    retention: Retention::Live(Expiry::NEVER),
                },
            );
        }
        (self.snapshot, self.settled) = (table.current_snapshot_id(), None);
        Ok(())
    }

    /// False too if the snapshots that would prove it have been expired.
    fn was_only_compacted(&self, table: &TableMetadata) -> bool {
        let mut next = table.current_snapshot_id();
        while next != self.snapshot {
            let Some(snapshot) = next.and_then(|id| table.snapshot_by_id(id)) else { return false };
            // A rewrite under another schema may have left a column out.
            if snapshot.summary().operation != Operation::Replace
                || snapshot.schema_id() != Some(self.schema)
            {
                return false;
            }
            next = snapshot.parent_snapshot_id();
        }
        true
    }
}
