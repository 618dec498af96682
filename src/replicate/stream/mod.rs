//! `transfer: stream`: a slice from a Storage Read session into Parquet files, with no bucket.

mod band;
mod budget;
mod cores;
mod encoder;
mod layout;
mod writer;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use futures::{StreamExt, future, stream};
use itertools::Itertools;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use self::budget::{Share, Size, TOTAL_MIB};
use self::layout::Layout;
use self::writer::Files;
use super::reshape::Export;
use super::transfer::{Arrived, Copied, Transfer};
use crate::bigquery::storage::Wanted;
use crate::plan::blueprint::Blueprint;
use crate::plan::reshape::every_partition;
use crate::plan::spread::ranges_sql;
use crate::retry::spawn_in_table_scope;
use crate::run::CORES;
use crate::table::location::Location;
use crate::table::name::TableRef;

const FILE_BYTES: usize = 256 << 20;

/// In MiB. Memory belongs to the process, and so does this.
static MEMORY: Semaphore = Semaphore::const_new(TOTAL_MIB as usize);

/// `first_read_ms` is set once there is a session, and a later one sees the table as that did.
pub async fn copy(
    transfer: &Transfer<'_>,
    export: &Export,
    folder: &Location,
    first_read_ms: &OnceLock<u64>,
) -> Result<Copied> {
    let Transfer { run, plan, data, .. } = transfer;
    let as_of_ms = first_read_ms.get().copied().filter(|_| export.read_ms.is_none());
    let wanted = Wanted { as_of_ms, ..wanted(plan, export)? };
    let begin = async {
        let size = size(transfer, export, &wanted).await?;
        // One more than the cores, since on a slow link a writer also waits for its upload.
        let share = budget::share(size, run.config.concurrency.copies.min(*CORES + 1));
        // Before the session, whose six hours must not pass in a queue.
        let turn = run.copies.acquire().await?;
        let memory = MEMORY.acquire_many(share.mib * share.writers as u32).await?;
        let session = run.bigquery.read_session(&wanted, share.writers * share.streams).await?;
        transfer.read_bytes.fetch_add(size.bytes, Ordering::Relaxed);
        Ok((share, turn, memory, session))
    };
    let (share, _turn, memory, session) = run.unless_stopped(begin).await?;
    let read_ms = *first_read_ms.get_or_init(|| session.read_ms);
    let files = Arc::new(Files {
        store: data.store.clone(),
        folder: folder.clone(),
        layout: Arc::new(Layout::new(&session.schema)?),
        codec: plan.job.options.codec,
        file_bytes: FILE_BYTES,
        throttle: run.throttle(&plan.job),
        started: AtomicUsize::new(0),
        stop: run.stop.child_token(),
    });
    let streams = session.streams.into_iter().map(|name| run.bigquery.read_rows(name)).collect();
    let written = run.unless_stopped_for_long(write(files, streams, share, memory)).await?;
    Ok((read_ms, written.into_iter().map(|file| transfer.accept(export, file)).try_collect()?))
}

/// Ends only when every writer has, so that nothing lands in a folder after it is discarded.
async fn write(
    files: Arc<Files>,
    streams: Vec<writer::Messages>,
    share: Share,
    mut memory: SemaphorePermit<'static>,
) -> Result<Vec<Arrived>> {
    let hands = (0..share.writers).cycle().zip(streams).into_group_map().into_values();
    let failure = Arc::new(OnceLock::new());
    let start = |hand: Vec<_>| {
        let (files, failure, memory) =
            (files.clone(), failure.clone(), memory.split(share.mib as _));
        AbortOnDropHandle::new(spawn_in_table_scope(async move {
            let _memory = memory;
            let messages = stream::iter(hand).flatten_unordered(share.streams).boxed();
            files.write_all(messages).await.unwrap_or_else(|error| {
                let _ = failure.set(error);
                files.stop.cancel();
                Vec::new()
            })
        }))
    };
    let writers = hands.map(start).collect_vec();
    drop(memory);
    let written = future::try_join_all(writers).await?.into_iter().flatten().collect_vec();
    match Arc::into_inner(failure).context("a writer outlived its slice")?.into_inner() {
        Some(error) => Err(error),
        None if written.is_empty() => Ok(vec![files.write_empty().await?]),
        None => Ok(written),
    }
}

/// What an extract names by a partition decorator, a session names by a predicate.
fn wanted(plan: &Blueprint, export: &Export) -> Result<Wanted> {
    let (name, partition) = export.whole_table();
    let source = export.slice.table.filter(|_| export.read_ms.is_none());
    let restriction = match (source, partition) {
        (None, position) => position.map(|position| format!("bqferry_slice = {position}")),
        (Some(index), None) => every_partition(&plan.source.tables()[index]),
        (Some(_), Some(id)) => {
            let value = vec![(export.slice.key.value(0), None)];
            let predicate = plan.selection.keys.first().and_then(|key| ranges_sql(key, value));
            Some(predicate.with_context(|| format!("`{id}` is not a partition id"))?)
        }
    };
    Ok(Wanted { table: name, restriction, as_of_ms: None })
}

async fn size(transfer: &Transfer<'_>, export: &Export, wanted: &Wanted) -> Result<Size> {
    let bytes = match export.slice.bytes.filter(|_| export.read_ms.is_none()) {
        Some(listed) => listed,
        None => {
            let staged = transfer.run.bigquery.table(&wanted.table).await?;
            staged.bytes.div_ceil(staged.rows.max(1)).saturating_mul(export.rows)
        }
    };
    Ok(Size { rows: export.rows, bytes, leaves: export.leaves.len() })
}

impl Export {
    /// The table without its partition decorator, and the decorator.
    pub(super) fn whole_table(&self) -> (TableRef, Option<&str>) {
        let name = self.table.table_id.as_str();
        let (name, partition) = name.split_once('$').map_or((name, None), |(a, b)| (a, Some(b)));
        (self.table.sibling(name), partition)
    }
}
