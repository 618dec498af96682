//! The data files of one published partition, and the columns that they have.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{Found, find_files, inspect};
use crate::config::Replication;
use crate::replica::{HeldFile, Replica};
use crate::run::Run;
use crate::store::{Object, Store};
use crate::table::mapping::Format;
use crate::table::state::LiveSlice;
use crate::table::value::SliceKey;

/// The files that a table names for each partition; see [`Replica::files`].
#[derive(Default)]
pub struct FileIndex(Option<HashMap<SliceKey, Vec<HeldFile>>>);

impl FileIndex {
    pub async fn read(replica: &dyn Replica) -> Result<Self> {
        replica.files().await.map(Self)
    }

    /// `None` if the partition's files are whatever is in its directory.
    pub fn get(&self, key: &SliceKey) -> Option<&[HeldFile]> {
        self.0.as_ref().map(|all| all.get(key).map_or(&[][..], Vec::as_slice))
    }
}

#[derive(Default)]
pub struct PartitionFiles {
    pub files: Vec<(Arc<dyn Store>, Object)>,
    pub row_count: u64,
    /// The lower-cased dotted path of each column and field that any file has.
    columns: HashSet<String>,
}

impl PartitionFiles {
    /// The inner error says why the files are not the partition's rows; the outer one, why the
    /// store did not serve them.
    pub async fn read(
        run: &Run,
        job: &Replication,
        live: &LiveSlice,
        index: &FileIndex,
        format: Format,
    ) -> Result<Result<Self>> {
        let named = index.get(&live.key);
        if named.is_some_and(|files| files.iter().any(|file| !file.has_rows)) {
            return Ok(Err(anyhow!(
                "another engine has added delete files; compact the partition"
            )));
        }
        let Found { files, wrong } = find_files(run, job, &live.location.parse()?, named).await?;
        if let Some(difference) = wrong.first() {
            return Ok(Err(anyhow!("{difference}; restore the file")));
        }
        let mut partition = Self::default();
        for (name, store, object) in files {
            let file = match inspect(store.clone(), object.clone(), format, None, &run.stop).await?
            {
                Ok(file) => file,
                Err(error) => return Ok(Err(error.context(format!("{name} cannot be read")))),
            };
            for leaf in file.leaves.keys().map(|leaf| leaf.replace("[]", "")) {
                let parents = leaf.match_indices('.').map(|(end, _)| leaf[..end].to_owned());
                partition.columns.extend(parents);
                partition.columns.insert(leaf);
            }
            partition.row_count += file.tally.rows;
            partition.files.push((store, object));
        }
        Ok(Ok(partition))
    }

    pub fn has_column(&self, path: &str) -> bool {
        self.columns.contains(path)
    }
}
