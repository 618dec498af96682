//! One table's slices flowing through queries, transfers and publication, all at once.

use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use futures::channel::mpsc;
use futures::{StreamExt, stream};
use tokio::sync::SemaphorePermit;

use super::publisher::Publisher;
use super::reshape::{Export, Exports};
use super::transfer::{Transfer, Verified, discard};
use crate::plan::slices::Slice;
use crate::plan::steps::Decision;
use crate::table::value::SliceKey;

/// The most slices in one publication. It takes what is ready, and never waits for more.
const BATCH: usize = 500;

pub struct Flowed<'a> {
    /// Verified, and not yet published.
    pub held: Vec<Verified>,
    /// Their share of what gathered slices may take.
    pub _memory_permits: Vec<SemaphorePermit<'a>>,
    /// Slices that turned out to have no rows.
    pub empty: Vec<Slice>,
    /// Copies that lack rows of the archives that they would replace.
    pub rejected: Vec<(SliceKey, Decision)>,
}

/// With `hold`, nothing is published. With `keep_empty`, a slice without rows is copied too.
/// After a failure no more slices start; those under way finish and are published.
pub async fn flow<'a>(
    transfer: &Transfer<'a>,
    publisher: &mut Publisher<'_>,
    exports: Exports,
    hold: bool,
    keep_empty: bool,
) -> Result<Flowed<'a>> {
    let (run, bounds) = (transfer.run, transfer.run.config.concurrency);
    let (failure, empty) = (OnceLock::new(), Mutex::new(Vec::new()));
    let rejected = Mutex::new(Vec::new());
    let fail = |error: anyhow::Error| {
        if let Err(error) = failure.set(error) {
            tracing::debug!("{}: also: {error:#}", transfer.plan.job.replica);
        }
    };
    let (to_transfer, ready) = mpsc::unbounded();
    // Bounded, or all that a slow catalog has yet to take would pile up in memory.
    let at_once = bounds.extracts + bounds.copies;
    let (to_publish, mut verified) = tokio::sync::mpsc::channel(at_once);
    let verified = stream::poll_fn(move |context| verified.poll_recv(context));

    let reshape = async {
        let to_transfer = to_transfer;
        let pass_on = |exports: Vec<Export>| {
            exports.into_iter().for_each(|export| drop(to_transfer.unbounded_send(export)))
        };
        pass_on(exports.ready);
        let query = async |spread| {
            if failure.get().is_none() {
                transfer.reshaper.run(spread, true).await.map_or_else(fail, pass_on);
            }
        };
        stream::iter(exports.queries).for_each_concurrent(bounds.queries, query).await;
    };
    let copy = async {
        let to_publish = to_publish;
        let take = async |export: Export| {
            let places = places(export.slice.bytes).min(at_once as u32);
            let turn = run.slices.acquire_many(places).await;
            let taken = match export.rows {
                _ if failure.get().is_some() => return,
                0 if !keep_empty => Ok(None),
                // Boxed, since hundreds wait for their turn in each table.
                _ => Box::pin(transfer.take(&export)).await,
            };
            drop(turn);
            match taken {
                Ok(Some(verified)) => match Box::pin(transfer.check_overlap(&verified)).await {
                    Ok(None) => drop(to_publish.send(verified).await),
                    Ok(Some(decision)) => {
                        rejected.lock().expect("not poisoned").push((export.slice.key, decision))
                    }
                    Err(error) => fail(error),
                },
                Ok(None) => empty.lock().expect("not poisoned").push(export.slice),
                Err(error) => fail(error),
            }
        };
        ready.for_each_concurrent(at_once, take).await;
    };
    let publish = async {
        let mut batches = verified.ready_chunks(BATCH);
        let (mut held, mut memory) = (Vec::new(), Vec::new());
        let mut commit = async |slices: &[Verified]| {
            run.unless_stopped_for_long(publisher.publish(slices)).await.map_err(fail).is_ok()
        };
        match (hold, transfer.plan.job.options.iceberg) {
            (true, _) => {}
            (false, false) => {
                while let Some(batch) = batches.next().await
                    && commit(&batch).await
                {}
            }
            (false, true) => loop {
                let gathered = run.gatherer.gather(&mut batches, Verified::memory).await;
                // The rest shares the table's last snapshot, which a failure does not reach.
                if gathered.is_rest && (failure.get().is_none() || gathered.slices.is_empty()) {
                    (held, memory) = (gathered.slices, gathered.memory);
                    break;
                }
                if !commit(&gathered.slices).await {
                    break;
                }
            },
        }
        held.extend(batches.concat().await);
        (held, memory)
    };
    let ((), (), (held, memory)) = tokio::join!(reshape, copy, publish);

    let Some(error) = failure.into_inner() else {
        let empty = empty.into_inner().expect("not poisoned");
        return Ok(Flowed {
            held,
            _memory_permits: memory,
            empty,
            rejected: rejected.into_inner().expect("not poisoned"),
        });
    };
    let folders: Vec<_> = held.iter().map(|verified| verified.slice().folder.clone()).collect();
    stream::iter(folders)
        .for_each_concurrent(bounds.copies, |folder| async move {
            discard(transfer.data, &folder).await
        })
        .await;
    Err(error)
}

/// Large slices count for more, so that no export waits in staging for long enough to expire.
fn places(bytes: Option<u64>) -> u32 {
    (bytes.unwrap_or(0) >> 28).clamp(1, 4) as u32
}
