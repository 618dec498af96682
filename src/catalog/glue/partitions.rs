//! Partitions, in batches that go side by side. A successful reply may hold failures.

use aws_sdk_glue::types::{BatchUpdatePartitionRequestEntry, PartitionError, Segment};
use backon::BackoffBuilder;
use futures::future::{join_all, try_join_all};
use itertools::Itertools;

use super::convert::{self, COMPLETE};
use super::error::{GlueError, Kind, NOT_FOUND};
use super::{Glue, limits};
use crate::catalog::{CatalogError, CatalogResult, HivePartition};
use crate::retry::backoff;
use crate::table::name::ReplicaName;
use crate::table::value::SliceKey;

/// The entries of a batch that failed, or the failure of the whole call.
type Written = Result<Vec<GlueError>, GlueError>;

impl Glue {
    pub(super) async fn list(&self, name: &ReplicaName) -> Result<Vec<SliceKey>, GlueError> {
        // Most tables fit in a page, and each segment would cost them a request.
        if let (keys, None) = self.page(name, None, None).await? {
            return Ok(keys);
        }
        let total = self.calls.min(limits::MAX_SEGMENTS) as i32;
        let segments = (0..total).map(|number| async move {
            let segment = Segment::builder().segment_number(number).total_segments(total);
            let segment = segment.build().expect(COMPLETE);
            let (mut keys, mut token) = (Vec::new(), None);
            loop {
                let (more, next) = self.page(name, Some(&segment), token).await?;
                keys.extend(more);
                if next.is_none() {
                    return Ok::<_, GlueError>(keys);
                }
                token = next;
            }
        });
        Ok(try_join_all(segments).await?.into_iter().flatten().unique().collect())
    }

    async fn page(
        &self,
        name: &ReplicaName,
        segment: Option<&Segment>,
        token: Option<String>,
    ) -> Result<(Vec<SliceKey>, Option<String>), GlueError> {
        let page = self.connection.read(|client| {
            (client.get_partitions().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_name(&name.table)
                .exclude_column_schema(true)
                .max_results(limits::READS_PER_CALL as i32)
                .set_segment(segment.cloned())
                .set_next_token(token.clone())
                .send()
        });
        let page = page.await?;
        let keys = page.partitions().iter().map(|p| SliceKey::from_hive_values(p.values()));
        Ok((keys.collect(), page.next_token.filter(|token| !token.is_empty())))
    }

    /// A partition that Glue left unprocessed must not pass for one that does not exist.
    pub(super) async fn get(
        &self,
        name: &ReplicaName,
        batch: &[SliceKey],
    ) -> Result<Vec<HivePartition>, GlueError> {
        let mut pending: Vec<_> = batch.iter().map(convert::to_value_list).collect();
        let (mut found, mut waits) = (Vec::new(), backoff().build());
        while !pending.is_empty() {
            let reply = self.connection.read(|client| {
                (client.batch_get_partition().set_catalog_id(self.connection.catalog_id()))
                    .database_name(&name.database)
                    .table_name(&name.table)
                    .set_partitions_to_get(Some(pending.clone()))
                    .send()
            });
            let reply = reply.await?;
            found.extend(reply.partitions.into_iter().flatten().map(convert::from_partition));
            let left = reply.unprocessed_keys.unwrap_or_default();
            if left.len() >= pending.len() {
                let wait = waits.next().ok_or_else(|| GlueError::unprocessed(left.len()))?;
                tokio::time::sleep(wait).await;
            }
            pending = left;
        }
        Ok(found)
    }

    pub(super) async fn create(&self, name: &ReplicaName, batch: &[HivePartition]) -> Written {
        let reply = self.connection.write(|client| {
            (client.batch_create_partition().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_name(&name.table)
                .set_partition_input_list(Some(batch.iter().map(convert::to_partition).collect()))
                .send()
        });
        Ok(reply.await?.errors().iter().map(entry_error).collect())
    }

    pub(super) async fn update(&self, name: &ReplicaName, batch: &[HivePartition]) -> Written {
        let entry = |partition: &HivePartition| {
            BatchUpdatePartitionRequestEntry::builder()
                .set_partition_value_list(convert::to_values(&partition.key))
                .partition_input(convert::to_partition(partition))
                .build()
                .expect(COMPLETE)
        };
        let reply = self.connection.write(|client| {
            (client.batch_update_partition().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_name(&name.table)
                .set_entries(Some(batch.iter().map(entry).collect()))
                .send()
        });
        let failed = reply.await?.errors.into_iter().flatten();
        Ok(failed
            .map(|entry| GlueError::of_entry(entry.partition_value_list(), entry.error_detail()))
            .collect())
    }

    pub(super) async fn delete(&self, name: &ReplicaName, batch: &[SliceKey]) -> Written {
        let reply = self.connection.write(|client| {
            (client.batch_delete_partition().set_catalog_id(self.connection.catalog_id()))
                .database_name(&name.database)
                .table_name(&name.table)
                .set_partitions_to_delete(Some(batch.iter().map(convert::to_value_list).collect()))
                .send()
        });
        let reply = reply.await?;
        Ok(reply.errors().iter().map(entry_error).filter(|e| e.code != NOT_FOUND).collect())
    }
}

fn entry_error(entry: &PartitionError) -> GlueError {
    GlueError::of_entry(entry.partition_values(), entry.error_detail())
}

/// Waits for every batch, so that none is still on its way when the caller reads again.
pub async fn write_all<'a, T, F: Future<Output = Written>>(
    items: &'a [T],
    per_call: usize,
    write: impl Fn(&'a [T]) -> F,
) -> CatalogResult<()> {
    let replies = join_all(items.chunks(per_call).map(write)).await;
    let (mut errors, mut is_settled) = (Vec::new(), true);
    for (batch, reply) in items.chunks(per_call).zip(replies) {
        match reply {
            Ok(failed) => {
                // An entry that was throttled has not been tried again.
                is_settled &=
                    failed.len() == batch.len() && failed.iter().all(|e| e.kind != Kind::Throttled);
                errors.extend(failed);
            }
            Err(error) => errors.push(error),
        }
    }
    let errors = errors.into_iter().map(|error| CatalogError::from(error.raced_if_gone()));
    let (refusals, others): (Vec<_>, Vec<_>) =
        errors.partition(|error| matches!(error, CatalogError::Refused(_)));
    // `Refused` promises that nothing was changed.
    let is_refused = is_settled && others.is_empty();
    match refusals.into_iter().chain(others).next() {
        None => Ok(()),
        Some(error) if is_refused => Err(error),
        Some(error) => Err(CatalogError::Unknown(error.to_string())),
    }
}
