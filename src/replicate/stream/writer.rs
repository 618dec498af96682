//! Some of a session's streams into files of the replica, one file after another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::FusedFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::budget::QUEUED;
use super::encoder::{CHUNK, Encoder};
use super::layout::Layout;
use crate::bigquery::Interrupted;
use crate::bigquery::storage::Message;
use crate::files::Contents;
use crate::replica::ledger::data_file_name;
use crate::replicate::transfer::Arrived;
use crate::store::Store;
use crate::store::throttle::Throttle;
use crate::table::location::Location;
use crate::table::mapping::{Codec, Format};

pub type Messages = BoxStream<'static, Result<Message>>;

/// What the writers of one slice share.
pub struct Files {
    pub store: Arc<dyn Store>,
    pub folder: Location,
    pub layout: Arc<Layout>,
    pub codec: Codec,
    /// A file ends with the row group that takes it past this.
    pub file_bytes: usize,
    pub throttle: Option<Throttle>,
    pub started: AtomicUsize,
    /// Fails the bodies instead of dropping them, so that their uploads are aborted.
    pub stop: CancellationToken,
}

impl Files {
    /// Writes no file if there is no message.
    pub async fn write_all(self: &Arc<Self>, mut messages: Messages) -> Result<Vec<Arrived>> {
        let mut written = Vec::new();
        while let Some(first) = self.next(&mut messages).await? {
            let file;
            (file, messages) = self.write(Some(first), messages).await?;
            written.push(file);
        }
        Ok(written)
    }

    /// A file of the schema alone, which is what an extract of no rows gives.
    pub async fn write_empty(self: &Arc<Self>) -> Result<Arrived> {
        Ok(self.write(None, stream::empty().boxed()).await?.0)
    }

    async fn next(&self, messages: &mut Messages) -> Result<Option<Message>> {
        let paced = async {
            let message = messages.try_next().await?;
            if let Some((throttle, message)) = self.throttle.as_ref().zip(message.as_ref()) {
                throttle.pay(message.batch.len()).await;
            }
            Ok(message)
        };
        self.stop.run_until_cancelled(paced).await.ok_or(Interrupted)?
    }

    /// Also gives the messages that the file had no room for.
    async fn write(
        self: &Arc<Self>,
        first: Option<Message>,
        mut messages: Messages,
    ) -> Result<(Arrived, Messages)> {
        let index = self.started.fetch_add(1, Ordering::Relaxed);
        let location = self.folder.join(&data_file_name(index, Format::Parquet.extension()));
        let (files, (ready, mut queue)) = (self.clone(), mpsc::channel(QUEUED as usize / CHUNK));
        let work =
            move || files.encode(first, &mut messages, &ready).map(|contents| (contents, messages));
        let (mut encoding, mut encoded) = (tokio::task::spawn_blocking(work).fuse(), None);
        // The queue ends on a failure too, and the store must not take that for the file's end.
        let end = stream::once(async {
            encoded = Some((&mut encoding).await.map_err(|panic| {
                anyhow!("BigQuery's rows cannot be written as Parquet: {panic}; report this")
            })??);
            Ok(None)
        });
        let chunks = stream::poll_fn(move |context| queue.poll_recv(context)).map(|chunk| {
            ensure!(!self.stop.is_cancelled(), Interrupted);
            Ok(chunk)
        });
        let body = chunks.chain(end.try_filter_map(future::ok));
        let written = self.store.write(&location.path, Box::pin(body)).await;
        if !encoding.is_terminated() {
            // The queue has closed, so it ends soon. Until then its memory is this slice's.
            let _ = encoding.await;
        }
        let size = written?;
        let (contents, messages) = encoded.context("a store left part of a file unread")?;
        Ok((Arrived { location, size, contents }, messages))
    }

    /// Blocks. A file has one thread throughout, which keeps its columns in that core's cache.
    fn encode(
        &self,
        mut next: Option<Message>,
        messages: &mut Messages,
        ready: &mpsc::Sender<Bytes>,
    ) -> Result<Contents> {
        let send = |chunks: Vec<Bytes>| {
            chunks.into_iter().try_for_each(|chunk| ready.blocking_send(chunk).or(Err(Interrupted)))
        };
        let mut encoder = Encoder::new(self.layout.clone(), self.codec)?;
        while let Some(message) = next.take() {
            send(encoder.write(message)?)?;
            if !encoder.is_full(self.file_bytes) {
                next = Handle::current().block_on(async {
                    tokio::select! {
                        biased;
                        () = ready.closed() => Err(Interrupted.into()),
                        next = self.next(messages) => next,
                    }
                })?;
            }
        }
        let (rest, contents) = encoder.finish()?;
        send(rest)?;
        Ok(contents)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use arrow_array::{ArrayRef, Int64Array, RecordBatch};
    use arrow_ipc::writer::StreamWriter;

    use super::*;
    use crate::store::local::LocalFiles;

    /// And three messages of two rows.
    fn files_in(folder: &Path, file_bytes: usize) -> (Arc<Files>, Messages) {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
        let mut ipc = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        let schema = std::mem::take(ipc.get_mut());
        ipc.write(&batch).unwrap();
        let batch = Bytes::from(ipc.get_ref().clone());
        let files = Files {
            store: Arc::new(LocalFiles),
            folder: format!("file://{}", folder.display()).parse().unwrap(),
            layout: Arc::new(Layout::new(&schema).unwrap()),
            codec: Codec::Zstd,
            file_bytes,
            throttle: None,
            started: AtomicUsize::new(0),
            stop: CancellationToken::new(),
        };
        let messages = [(); 3].map(|()| Ok(Message { rows: 2, batch: batch.clone() }));
        (files.into(), stream::iter(messages).boxed())
    }

    #[tokio::test]
    async fn a_full_file_is_followed_by_another_and_never_by_an_empty_one() {
        for (file_bytes, expected) in [(1, &[2, 2, 2][..]), (1 << 20, &[6])] {
            let folder = tempfile::tempdir().unwrap();
            let (files, messages) = files_in(folder.path(), file_bytes);
            let written = files.write_all(messages).await.unwrap();
            let rows: Vec<_> = written.iter().map(|file| file.contents.rows).collect();
            assert_eq!(rows, expected);
            assert_eq!(folder.path().read_dir().unwrap().count(), expected.len());
        }
    }

    #[tokio::test]
    async fn a_failure_or_a_panic_in_the_encoders_thread_leaves_no_file() {
        let ends: [fn() -> Result<Message>; 2] = [|| Err(anyhow!("broken")), || panic!("broken")];
        for end in ends {
            let folder = tempfile::tempdir().unwrap();
            let (files, messages) = files_in(folder.path(), 1 << 20);
            let messages = messages.chain(stream::once(async move { end() })).boxed();
            let error = files.write_all(messages).await.err().unwrap();
            assert!(format!("{error:#}").contains("broken"), "{error:#}");
            assert!(!folder.path().join("part-00000.parquet").exists());
        }
    }

    #[tokio::test]
    async fn a_stores_failure_ends_an_encoder_that_waits_for_a_message() {
        let not_a_folder = tempfile::NamedTempFile::new().unwrap();
        let (files, messages) = files_in(not_a_folder.path(), 1 << 20);
        assert!(files.write_all(messages.chain(stream::pending()).boxed()).await.is_err());
        assert_eq!(Arc::strong_count(&files), 1, "its thread lives on");
    }
}
