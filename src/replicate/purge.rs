//! Rewrites partitions from their own files where they are not copied again: to remove columns
//! that are no longer replicated, or to move an archive to a new `table-location`.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};

use super::publisher::Publisher;
use super::transfer::{Transfer, Verified, discard};
use super::values::{FileIndex, PartitionFiles};
use crate::plan::steps::Why;
use crate::replica::ledger::data_file_name;
use crate::replica::{FinishedSlice, Replica};
use crate::rewrite::{Transform, rewrite_file};
use crate::run::CORES;
use crate::table::location::Location;
use crate::table::state::{LiveSlice, Provenance};

const PARTITIONS_PER_COMMIT: usize = 200;

/// Publishes them in batches, so that a killed run leaves less to do.
pub async fn rewrite_partitions(
    transfer: &Transfer<'_>,
    replica: &dyn Replica,
    publisher: &mut Publisher<'_>,
    partitions: Vec<(LiveSlice, Why)>,
) -> Result<()> {
    if partitions.is_empty() {
        return Ok(());
    }
    let (run, plan) = (transfer.run, transfer.plan);
    let index = &run.unless_stopped(FileIndex::read(replica)).await?;
    let attempt = transfer.next_attempt();
    let rewrite = |(live, why): (LiveSlice, Why)| async move {
        let directory = transfer.get_directory(&live.key, attempt);
        let result = rewrite_partition(transfer, (&live, index), why, &directory).await;
        if result.is_err() {
            discard(transfer.data, &directory).await;
        }
        result.with_context(|| format!("cannot rewrite {}", plan.format_partitions([&live.key])))
    };
    let rewrites = stream::iter(partitions).map(rewrite).buffer_unordered(2 * *CORES);
    let mut batches = rewrites.chunks(PARTITIONS_PER_COMMIT);
    let mut first_error = None;
    while let Some(results) = batches.next().await {
        let mut rewritten = Vec::new();
        for result in results {
            match result {
                Ok(verified) => rewritten.extend(verified),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        if !rewritten.is_empty() {
            run.unless_stopped_for_long(publisher.publish(&rewritten)).await?;
        }
    }
    first_error.map_or(Ok(()), Err)
}

/// `None` if the partition has none of the columns to purge.
async fn rewrite_partition(
    transfer: &Transfer<'_>,
    (live, index): (&LiveSlice, &FileIndex),
    why: Why,
    directory: &Location,
) -> Result<Option<Verified>> {
    let (run, plan, started) = (transfer.run, transfer.plan, SystemTime::now());
    let (format, withdrawn) = (plan.mapping.format, &plan.definition.withdrawn);
    let _permit = run.unless_stopped(async { Ok(run.copies.acquire().await?) }).await?;
    let old =
        run.unless_stopped(PartitionFiles::read(run, &plan.job, live, index, format)).await??;
    if why == Why::Purged && !withdrawn.iter().any(|path| old.has_column(path)) {
        return Ok(None);
    }
    let transform = Arc::new(Transform::default().remove_columns(withdrawn));
    let mut files = Vec::new();
    for (file_index, source) in old.files.into_iter().enumerate() {
        let location = directory.join(&data_file_name(file_index, format.extension()));
        let destination = (transfer.data.store.clone(), &location);
        files.push(rewrite_file(source, destination, format, transform.clone(), &run.stop).await?);
    }
    let rows = files.iter().map(|file| file.rows).sum();
    ensure!(rows == old.row_count, "the new files have {rows} rows, expected {}", old.row_count);
    // It keeps its fingerprint and read time, which still describe its rows.
    let provenance = Provenance {
        run_id: run.id.clone(),
        rows,
        files: files.len() as u64,
        bytes: files.iter().map(|file| file.bytes).sum(),
        ..live.provenance.clone().unwrap_or_default()
    };
    let slice = FinishedSlice {
        retention: live.retention,
        rewritten_from: Some(Box::new(live.clone())),
        ..FinishedSlice::new(live.key.clone(), directory.clone(), provenance, files)
    };
    Ok(Some(Verified::from_rewrite(slice, started)))
}
