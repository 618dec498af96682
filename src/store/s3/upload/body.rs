//! A request whose body is streamed from another store. It may take any time, so long as it moves.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use aws_sdk_s3::primitives::ByteStream;
use bytes::Bytes;
use futures::StreamExt;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::sync::PollSemaphore;

use super::{S3, S3Error};
use crate::store::Upload;

/// The HTTP client would queue several chunks, and each keeps a whole read buffer alive.
const LARGE_CHUNK: usize = 64 << 10;

/// Makes `request` with `range` of `file` as its body, until it is answered. `is_framed` says that
/// the SDK cuts the body anew, and so holds part of one chunk while it waits for the next.
pub async fn send_range<T, F: Future<Output = Result<T, S3Error>>>(
    file: &dyn Upload,
    range: Range<u64>,
    is_framed: bool,
    s3: &S3,
    request: impl Fn(ByteStream) -> F,
) -> Result<T, S3Error> {
    let once = || async {
        // The source has done its own retrying.
        let stream =
            file.open(range.clone()).await.map_err(|error| S3Error::upstream(&error, false))?;
        let state = Arc::new(Mutex::new(State::WaitingForS3(Instant::now())));
        let body = WatchedBody {
            stream: Mutex::new(stream),
            length: range.end - range.start,
            state: state.clone(),
            large_chunks: PollSemaphore::new(Semaphore::new(if is_framed { 2 } else { 1 }).into()),
        };
        let reply = tokio::select! {
            reply = request(ByteStream::from_body_1_x(body)) => reply,
            () = silence(&state, s3.timeout) => Err(S3Error::silent(s3.timeout)),
        };
        reply.map_err(|error| match &*state.lock().expect("not poisoned") {
            State::SourceFailed(cause) => S3Error::upstream(cause, true),
            _ => error,
        })
    };
    s3.retry(once).await
}

enum State {
    /// To take more of the body, or to reply.
    WaitingForS3(Instant),
    /// Which has a timeout of its own.
    WaitingForSource,
    SourceFailed(anyhow::Error),
}

/// Ends when the request has been held up for `limit` by anything but its source.
async fn silence(state: &Mutex<State>, limit: Duration) {
    loop {
        let waited = match *state.lock().expect("not poisoned") {
            State::WaitingForS3(since) => since.elapsed(),
            State::WaitingForSource => Duration::ZERO,
            State::SourceFailed(_) => limit,
        };
        if waited >= limit {
            return;
        }
        sleep(limit - waited).await;
    }
}

/// The SDK wants a body that knows its length and is `Sync`; the stream's mutex is never locked.
struct WatchedBody {
    stream: Mutex<crate::store::ByteStream>,
    length: u64,
    state: Arc<Mutex<State>>,
    large_chunks: PollSemaphore,
}

/// A large chunk, until it has been sent.
struct Unsent {
    chunk: Bytes,
    _place: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        let body = self.get_mut();
        let _place = ready!(body.large_chunks.poll_acquire(context));
        let polled = body.stream.get_mut().expect("never locked").poll_next_unpin(context);
        let mut state = body.state.lock().expect("not poisoned");
        if !matches!(*state, State::SourceFailed(_)) {
            *state = match &polled {
                Poll::Pending => State::WaitingForSource,
                Poll::Ready(Some(Err(error))) => State::SourceFailed(anyhow::anyhow!("{error:#}")),
                Poll::Ready(_) => State::WaitingForS3(Instant::now()),
            };
        }
        polled.map_ok(|chunk| match chunk.len() {
            ..LARGE_CHUNK => Frame::data(chunk),
            _ => Frame::data(Bytes::from_owner(Unsent { chunk, _place })),
        })
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length)
    }
}
