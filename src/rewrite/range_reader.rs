//! Blocking access to a stored object through range requests, for the synchronous decoders.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::bigquery::Interrupted;
use crate::store::{Object, Store};

const READ_AHEAD_BYTES: u64 = 8 << 20;

/// Runs `decode` on a blocking thread. The outer error is a store failure or [`Interrupted`]; the
/// inner one is `decode`'s own. Dropping the future cancels the thread's next read.
pub async fn decode_object<T: Send + 'static>(
    store: Arc<dyn Store>,
    object: Object,
    stop: &CancellationToken,
    decode: impl FnOnce(RangeReader) -> Result<T> + Send + 'static,
) -> Result<Result<T>> {
    let stop = stop.child_token();
    let _cancel_on_drop = stop.clone().drop_guard();
    let (end, runtime) = (object.size, Handle::current());
    let source = Arc::new(Source { store, object, runtime, stop, failure: Mutex::default() });
    let reader = RangeReader {
        source: source.clone(),
        end,
        read_ahead_bytes: READ_AHEAD_BYTES,
        cache: Arc::default(),
    };
    let decoded = tokio::task::spawn_blocking(move || decode(reader)).await;
    // The decoders panic on some kinds of corruption.
    let decoded = decoded.unwrap_or_else(|_| Err(anyhow!("its data cannot be decoded")));
    let failure = source.failure.lock().expect("not poisoned").take();
    failure.map_or(Ok(decoded), Err)
}

struct Source {
    store: Arc<dyn Store>,
    object: Object,
    runtime: Handle,
    stop: CancellationToken,
    /// Recorded separately, because a decoder would report it as corruption.
    failure: Mutex<Option<anyhow::Error>>,
}

impl Source {
    fn fetch_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (key, length) = (&self.object.key, range.end - range.start);
        let request = self.stop.run_until_cancelled(self.store.get(key, Some(range)));
        let body = self.runtime.block_on(request).unwrap_or_else(|| Err(Interrupted.into()));
        body.and_then(|body| {
            body.filter(|body| body.len() as u64 == length)
                .with_context(|| format!("{key} changed while it was read; run again"))
        })
        .map_err(|error| self.record_failure(error))
    }

    fn record_failure(&self, error: anyhow::Error) -> io::Error {
        *self.failure.lock().expect("not poisoned") = Some(error);
        io::Error::other("the read from the store failed")
    }
}

/// Caches the last range that it fetched. Clones share the cache.
#[derive(Clone)]
pub struct RangeReader {
    source: Arc<Source>,
    /// No byte at or after this offset is read.
    end: u64,
    read_ahead_bytes: u64,
    /// The cached range's offset and contents.
    cache: Arc<Mutex<(u64, Bytes)>>,
}

impl RangeReader {
    /// Returns a reader that stops at offset `end`, with its own cache, initially equal to this one.
    pub fn fork_until(&self, end: u64, read_ahead_bytes: u64) -> Self {
        let cache = Arc::new(Mutex::new(self.cache.lock().expect("not poisoned").clone()));
        Self { source: self.source.clone(), end: end.min(self.end), read_ahead_bytes, cache }
    }

    /// For loops that may decode for a long time without a read.
    pub fn check_cancelled(&self) -> io::Result<()> {
        if self.source.stop.is_cancelled() {
            return Err(self.source.record_failure(Interrupted.into()));
        }
        Ok(())
    }

    pub fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.end {
            let message = format!("byte range {range:?} exceeds the end offset {}", self.end);
            return Err(io::Error::other(message));
        }
        let (length, prefix) = ((range.end - range.start) as usize, self.get_cached(range.start));
        if prefix.len() >= length {
            return Ok(prefix.slice(..length));
        }
        let start = range.start + prefix.len() as u64;
        let end = self.end.min(range.end.saturating_add(self.read_ahead_bytes));
        let body = self.source.fetch_range(start..end)?;
        let suffix = body.slice(..length - prefix.len());
        *self.cache.lock().expect("not poisoned") = (start, body);
        Ok(if prefix.is_empty() { suffix } else { [prefix, suffix].concat().into() })
    }

    /// Returns a stream of the bytes from `offset` to the end.
    pub fn open_at(&self, offset: u64) -> SequentialReader {
        SequentialReader { file: self.clone(), offset, buffer: Bytes::new() }
    }

    /// Returns the cached bytes from `offset` onward, which may be none.
    fn get_cached(&self, offset: u64) -> Bytes {
        let (start, bytes) = &*self.cache.lock().expect("not poisoned");
        match offset.checked_sub(*start) {
            Some(index) if index < bytes.len() as u64 => bytes.slice(index as usize..),
            _ => Bytes::new(),
        }
    }
}

impl Length for RangeReader {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for RangeReader {
    type T = SequentialReader;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.open_at(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.read_range(start..start.saturating_add(length as u64))?)
    }
}

pub struct SequentialReader {
    file: RangeReader,
    /// Of the first byte after `buffer`.
    offset: u64,
    buffer: Bytes,
}

impl Read for SequentialReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.buffer.is_empty() && self.offset < self.file.end {
            // Frees the previous range before the next is fetched.
            self.buffer = Bytes::new();
            self.file.read_range(self.offset..self.offset + 1)?;
            self.buffer = self.file.get_cached(self.offset);
            self.offset += self.buffer.len() as u64;
        }
        (&mut self.buffer).reader().read(output)
    }
}
