//! Moves bodies in and out of the store: small ones inline, and large ones as blobs.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use slimgate_model::{Body, Cause, Refusal};
use slimgate_store::calls::{Content, MAX_INLINE_BYTES};
use slimgate_store::{Error, Pinned, Store};
use tokio::sync::Semaphore;

/// The memory for callers' inline bodies that are still arriving.
const BUDGET_BYTES: usize = 64 << 20;
const DEADLINE: Duration = Duration::from_secs(60);

/// Where a body is, and the pin that must be held until the store has taken it.
pub(super) type Stored = (Content, Option<Pinned>);

pub(super) struct Bodies {
    store: Store,
    budget: Semaphore,
}

impl Bodies {
    pub(super) fn new(store: Store) -> Self {
        let budget = Semaphore::new(BUDGET_BYTES);
        Self { store, budget }
    }

    /// Stores a caller's body. `refusal` is asked about each size that it reaches.
    pub(super) async fn store(
        &self,
        mut body: Body,
        refusal: impl Fn(u64) -> Option<Refusal>,
    ) -> Result<Stored, Refusal> {
        let late = "The body did not arrive within 60 seconds. Nothing was queued.";
        let start = tokio::time::timeout(DEADLINE, read_start(&mut body, Some(&self.budget)));
        let start = start
            .await
            .map_err(|_| Refusal::new(Cause::SlowBody, late))??;
        self.finish(start, body, refusal).await
    }

    /// Stores a function's answer, if it has at most `limit` bytes. Open tries bound the memory.
    pub(super) async fn store_result(&self, mut body: Body, limit: u64) -> Result<Stored, Refusal> {
        let too_large = |size| {
            let detail = "It is larger than SlimGate__MaxAsyncResultBytes.";
            (size > limit).then(|| Refusal::new(Cause::TooLarge, detail))
        };
        let start = read_start(&mut body, None).await?;
        self.finish(start, body, too_large).await
    }

    async fn finish(
        &self,
        start: Start,
        rest: Body,
        refusal: impl Fn(u64) -> Option<Refusal>,
    ) -> Result<Stored, Refusal> {
        refusal(start.size.unwrap_or(start.bytes.len() as u64)).map_or(Ok(()), Err)?;
        if start.is_whole {
            return Ok((Content::Inline(start.bytes), None));
        }
        let mut size = 0;
        let chunks = stream::iter([Ok(start.bytes)]).chain(rest.into_data_stream());
        let chunks = chunks.map(|chunk| {
            size += chunk.as_ref().map_or(0, Bytes::len) as u64;
            refusal(size).map_or(chunk, Err)
        });
        // Boxed, so that the future of a small call stays small.
        let pinned = Box::pin(self.store.upload_blob(start.size, chunks)).await?;
        Ok((Content::Blob(pinned.claim()), Some(pinned)))
    }

    pub(super) async fn load(&self, content: Content) -> Result<Body, Error> {
        let blob = match content {
            Content::Inline(bytes) => return Ok(bytes.into()),
            Content::Blob(claim) => claim.blob,
        };
        let download = Box::pin(self.store.read_blob(blob, 0..blob.size)).await?;
        let chunks = download.into_stream().err_into().boxed();
        let left = blob.size;
        Ok(Body::new(Sized { chunks, left }))
    }
}

/// The first bytes of a body.
struct Start {
    bytes: Bytes,
    is_whole: bool,
    /// The announced size of all of it.
    size: Option<u64>,
}

/// Reads until the body has ended, or is known to be too large to go inline.
async fn read_start(body: &mut Body, budget: Option<&Semaphore>) -> Result<Start, Refusal> {
    let size = body.size_hint().exact();
    let mut is_whole = size.is_none_or(|size| size <= MAX_INLINE_BYTES as u64);
    let (mut bytes, mut rooms) = (Vec::new(), None);
    while is_whole && let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        // Room is taken as bytes arrive: a caller that only announces a body holds none.
        if let Some(budget) = budget {
            let room = budget.try_acquire_many(data.len() as u32);
            let mut room = room.map_err(|_| Error::Busy)?;
            rooms.take().into_iter().for_each(|held| room.merge(held));
            rooms = Some(room);
        }
        bytes.extend_from_slice(&data);
        is_whole = bytes.len() <= MAX_INLINE_BYTES;
    }
    Ok(Start {
        bytes: bytes.into(),
        is_whole,
        size,
    })
}

/// A stream of known length, which is sent with a `Content-Length`.
struct Sized {
    chunks: BoxStream<'static, Result<Bytes, Refusal>>,
    left: u64,
}

impl http_body::Body for Sized {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let chunk = ready!(self.chunks.poll_next_unpin(cx));
        if let Some(Ok(bytes)) = &chunk {
            self.left = self.left.saturating_sub(bytes.len() as u64);
        }
        Poll::Ready(chunk.map(|chunk| chunk.map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
