//! Replicas that were made under a glob, and whose source table no longer exists.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Run;
use crate::config::{Entry, GlobEntry, Replication};
use crate::replica::ledger::{Documents, ROOT};
use crate::table::location::Location;
use crate::table::name::{TableRef, hive_table_name};

/// Under a glob's location: the source table of each dropped replica that still has files.
const DROPPED: &str = "dropped/";

impl Run {
    /// `listed` are the dataset's tables, and `named` the sources that have entries of their own.
    pub(super) async fn find_orphans(
        &self,
        glob: &GlobEntry,
        listed: &[String],
        named: &HashSet<&TableRef>,
    ) -> Result<Vec<Replication>> {
        let in_use: HashSet<_> = listed.iter().map(|table| hive_table_name(table)).collect();
        let literal_prefix = glob.source.table_id.split(['*', '?', '[', '{', '\\']).next();
        let prefix = hive_table_name(literal_prefix.unwrap_or_default());
        let mut names = self.catalog.list_table_names(&glob.replica_database).await?;
        names.retain(|name| name.starts_with(&prefix) && !in_use.contains(name));
        names.sort();
        let check = |name: String| async move {
            let Ok(candidate) = glob.replication(&name) else { return Ok(None) };
            let replica = self.replica(&candidate);
            let Some(state) = replica.neighbour(&candidate.replica).await? else { return Ok(None) };
            let source = state.source.parse::<TableRef>().ok().filter(|source| {
                *source == glob.source.sibling(&source.table_id)
                    && source.shard_prefix().is_none()
                    && glob.include.is_match(&source.table_id)
                    && !glob.exclude.is_match(&source.table_id)
                    && !named.contains(source)
                    && !listed.contains(&source.table_id)
                    && state.location.relative(&candidate.location) == Some("")
            });
            let mut job = source.map(|source| Replication { source, ..candidate });
            job.iter_mut().for_each(|job| job.options.has_left_glob = true);
            anyhow::Ok(job)
        };
        let checks =
            stream::iter(names).map(check).buffered(self.config.concurrency.metastore_calls);
        Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Lets housekeeping find the files of `job` once the catalog no longer lists it.
    pub async fn record_dropped_replica(&self, job: &Replication) -> Result<()> {
        let records = self.open_glob_records(job).await;
        records.write(&format!("{DROPPED}{}", job.replica), &job.source.table_id).await
    }

    pub async fn forget_dropped_replica(&self, job: &Replication) -> Result<()> {
        self.open_glob_records(job).await.delete([format!("{DROPPED}{}", job.replica)]).await
    }

    /// The replicas that [`Self::record_dropped_replica`] has recorded under any glob.
    pub async fn list_dropped_replicas(&self) -> Result<Vec<Replication>> {
        let mut jobs = Vec::new();
        for entry in &self.config.entries {
            let Entry::Glob(glob) = entry else { continue };
            let records = self.open_glob_records(&glob.replication("any")?).await;
            for record in records.list(&format!("{DROPPED}{}.", glob.replica_database)).await? {
                let table_id = records.read::<String>(&record.key).await?;
                let table_id = table_id.filter(|table_id| glob.include.is_match(table_id));
                let job = table_id.map(|table_id| glob.replication(&table_id)).transpose();
                jobs.extend(job.with_context(|| format!("{} is corrupt; delete it", record.key))?);
            }
        }
        Ok(jobs.into_iter().unique_by(|job| job.replica.clone()).collect())
    }

    /// `job` is any table of the glob.
    async fn open_glob_records(&self, job: &Replication) -> Documents {
        let parent = job.location.path.rsplit_once('/').unwrap_or_default().0;
        let parent = Location { path: parent.to_owned(), ..job.location.clone() };
        Documents { store: self.store(job, &parent).await, folder: parent.join(ROOT) }
    }
}
