//! One file from staging to the replica, never through local disk.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backon::Retryable;
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use futures::{StreamExt, TryStreamExt};

use super::inspect::inspect;
use crate::files::{Contents, Footer, Scanner};
use crate::retry::backoff;
use crate::run::large::Turn;
use crate::store::gcs::{Gcs, StagedFile};
use crate::store::{ByteStream, Damaged, Store, Upload};
use crate::table::mapping::Format;

/// Each pays for the whole file's egress again, so there are fewer than for a mere request.
const MAX_RECOPIES: usize = 3;

/// What the bytes so far add up to.
#[derive(Clone)]
struct Seen {
    bytes: u64,
    crc32c: Digest,
    scanner: Scanner,
}

struct Relay<'a> {
    gcs: &'a Gcs,
    file: &'a StagedFile,
    crc32c: u32,
    turn: Option<Arc<Turn>>,
    /// The state at the start of the latest range, and the one that its stream is feeding.
    progress: Mutex<(Seen, Arc<Mutex<Seen>>)>,
}

#[async_trait]
impl Upload for Relay<'_> {
    fn size(&self) -> u64 {
        self.file.size
    }

    fn crc32c(&self) -> u32 {
        self.crc32c
    }

    async fn open(&self, range: Range<u64>) -> Result<ByteStream> {
        let seen = {
            let (start, latest) = &mut *self.progress.lock().expect("not poisoned");
            if start.bytes != range.start {
                *start = latest.lock().expect("not poisoned").clone();
            }
            // A fresh copy, which the stream of an abandoned try cannot touch.
            *latest = Arc::new(Mutex::new(start.clone()));
            latest.clone()
        };
        let (size, turn) = (self.file.size, self.turn.clone());
        let feed = move |chunk: &Bytes| {
            turn.iter().for_each(|turn| turn.passed(chunk.len(), Instant::now()));
            let mut seen = seen.lock().expect("not poisoned");
            seen.bytes += chunk.len() as u64;
            seen.crc32c.update(chunk);
            // A chunk that is held keeps its connection from using the buffer again.
            if seen.scanner.needs(size.saturating_sub(seen.bytes)) {
                seen.scanner.feed(chunk);
            }
        };
        Ok(self.gcs.open(self.file, range).await?.inspect_ok(feed).boxed())
    }
}

/// Copies `file` to `key`, and gives what the bytes that arrived hold.
pub async fn relay(
    gcs: &Gcs,
    file: &StagedFile,
    store: &dyn Store,
    key: &str,
    format: Format,
    turn: Option<Arc<Turn>>,
) -> Result<Contents> {
    let scanner = (|| copy(gcs, file, store, key, format, turn.clone()))
        .retry(backoff().with_max_times(MAX_RECOPIES))
        .when(anyhow::Error::is::<Damaged>)
        .notify(|_, _| tracing::warn!("{key} was damaged on its way, and is copied again"))
        .await?;
    match scanner
        .finish()
        .with_context(|| format!("BigQuery's export {} cannot be read", file.name))?
    {
        Footer::Read(contents) => Ok(contents),
        Footer::Needs(_) => inspect(store, key, file.size, format).await,
    }
}

async fn copy(
    gcs: &Gcs,
    file: &StagedFile,
    store: &dyn Store,
    key: &str,
    format: Format,
    turn: Option<Arc<Turn>>,
) -> Result<Scanner> {
    let nothing = Seen {
        bytes: 0,
        crc32c: Digest::new(CrcAlgorithm::Crc32Iscsi),
        scanner: Scanner::new(format),
    };
    let progress = Mutex::new((nothing.clone(), Arc::new(Mutex::new(nothing))));
    let relay = Relay { gcs, file, crc32c: gcs.crc32c(file).await?, turn, progress };
    store.inlet().context("this store takes no uploads")?.upload(key, &relay).await?;
    let seen = relay.progress.lock().expect("not poisoned").1.lock().expect("not poisoned").clone();
    // The store has checked it too, unless it is one that ignores checksums.
    if seen.bytes != file.size || seen.crc32c.finalize() != u64::from(relay.crc32c) {
        return Err(Damaged.into());
    }
    Ok(seen.scanner)
}
