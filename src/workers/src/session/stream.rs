//! One sync call on a worker's socket. The request goes up while the answer comes down.
//!
//! The protocol has no flow control, so a caller who reads slowly can slow the worker only by
//! pausing its whole socket. A caller who stops reading is therefore cut off.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use slimgate_model::{Body, Refusal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Admission, Session};
use crate::job::{Answer, Failure, Job};
use crate::protocol::{self, CHUNK_BYTES, StreamId};

/// The most of an answer that waits for its caller before the socket is paused.
const BUFFER_BYTES: usize = 4 << 20;
/// A smaller chunk is copied, since it would keep the socket's whole read buffer alive.
const SHARED_BYTES: usize = 16 << 10;
/// About what a chunk costs beside its bytes.
const OVERHEAD_BYTES: usize = 64;
/// The largest piece that is passed on, so that a caller's progress through a huge chunk shows.
const PIECE_BYTES: usize = 256 << 10;
/// How long a caller may take no piece while the worker's other calls wait behind it.
const SHARED_STALL: Duration = Duration::from_secs(3);
/// The same when there are none. A paused socket answers no ping, which clients allow for 20 s.
const LONE_STALL: Duration = Duration::from_secs(15);

/// What the worker has sent for one call.
#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    arrived: Notify,
    taken: Notify,
    failed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// The head, and then the chunks.
    pieces: VecDeque<Bytes>,
    bytes: usize,
    has_started: bool,
    end: Option<Result<(), Failure>>,
}

impl Inbox {
    fn push(&self, is_head: bool, mut payload: Bytes) {
        let mut state = self.state.lock();
        if state.end.is_some() || is_head == state.has_started || !is_head && payload.is_empty() {
            return;
        }
        state.has_started = true;
        if payload.len() < SHARED_BYTES {
            payload = Bytes::copy_from_slice(&payload);
        }
        loop {
            let piece = match is_head {
                true => std::mem::take(&mut payload),
                false => payload.split_to(payload.len().min(PIECE_BYTES)),
            };
            state.bytes += piece.len() + OVERHEAD_BYTES;
            state.pieces.push_back(piece);
            if payload.is_empty() {
                break self.arrived.notify_one();
            }
        }
    }

    fn end(&self, end: Result<(), Failure>) {
        self.state.lock().end.get_or_insert(end);
        self.arrived.notify_one();
        self.taken.notify_one();
    }

    /// An answer that is already whole stays so, but the upload stops.
    pub(super) fn fail(&self, failure: Failure) {
        self.end(Err(failure));
        self.failed.cancel();
    }

    fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.bytes > BUFFER_BYTES && state.end.is_none()
    }

    /// The next piece, or `None` at the end.
    async fn next(&self) -> Result<Option<Bytes>, Failure> {
        loop {
            if let Some(next) = self.take() {
                return next;
            }
            self.arrived.notified().await;
        }
    }

    fn take(&self) -> Option<Result<Option<Bytes>, Failure>> {
        let mut state = self.state.lock();
        let Some(piece) = state.pieces.pop_front() else {
            return state.end.map(|end| end.map(|()| None));
        };
        state.bytes -= piece.len() + OVERHEAD_BYTES;
        self.taken.notify_one();
        Some(Ok(Some(piece)))
    }
}

/// The upload and the download share it, and it ends with the later of them.
struct Call {
    session: Arc<Session>,
    id: StreamId,
    inbox: Arc<Inbox>,
    timeout: Duration,
    /// When the upload ended. Until then the worker may be silent, since it may be reading.
    uploaded: Mutex<Option<Instant>>,
}

impl Drop for Call {
    fn drop(&mut self) {
        let is_over = match self.inbox.state.lock().end {
            Some(Ok(())) => self.uploaded.get_mut().is_some(),
            end => end == Some(Err(Failure::Cancelled)),
        };
        self.session.forget(self.id, !is_over);
    }
}

impl Call {
    async fn send(&self, kind: u8, payload: &[u8]) -> Result<(), Failure> {
        let sent = self.session.outbox.send(self.id.frame(kind, payload));
        (timeout(self.timeout, sent).await).map_err(|_| Failure::Silent)?
    }

    async fn upload(self: Arc<Self>, mut body: Body) {
        let upload = async {
            while let Some(frame) =
                (timeout(self.timeout, body.frame()).await).map_err(|_| Failure::Upload)?
            {
                let data = frame.map_err(|_| Failure::Upload)?.into_data();
                for chunk in data.unwrap_or_default().chunks(CHUNK_BYTES) {
                    self.send(protocol::REQUEST_CHUNK, chunk).await?;
                }
            }
            self.send(protocol::REQUEST_END, &[]).await
        };
        match self.inbox.failed.run_until_cancelled(upload).await {
            Some(Ok(())) => *self.uploaded.lock() = Some(Instant::now()),
            Some(Err(failure)) => self.inbox.fail(failure),
            None => {}
        }
    }
}

/// The caller's end of a call. Dropping it before the answer's end stops the upload too.
struct Download(Arc<Call>);

impl Drop for Download {
    fn drop(&mut self) {
        let inbox = &self.0.inbox;
        if inbox.state.lock().end != Some(Ok(())) {
            inbox.fail(Failure::Unread);
        }
    }
}

impl Download {
    async fn next(&self) -> Result<Option<Bytes>, Failure> {
        let call = &self.0;
        let mut since = Instant::now();
        loop {
            if let Ok(next) = timeout_at(since + call.timeout, call.inbox.next()).await {
                return next;
            }
            match *call.uploaded.lock() {
                Some(at) if at <= since => return Err(Failure::Silent),
                at => since = at.unwrap_or_else(Instant::now),
            }
        }
    }

    fn into_body(self) -> Body {
        let pieces = futures_util::stream::try_unfold(self, async |download| {
            let piece = download.next().await.map_err(Refusal::from)?;
            Ok::<_, Refusal>(piece.map(|piece| (Frame::data(piece), download)))
        });
        Body::new(StreamBody::new(pieces))
    }
}

pub(super) async fn call(admission: Admission, job: Job, body: Body) -> Result<Answer, Failure> {
    let Admission { session, slot } = admission;
    let (id, inbox) = (StreamId::random(), Arc::<Inbox>::default());
    // A call is listed only once its opening has room, so a worker that does not read cannot be
    // owed more and more cancellations.
    let opening = (session.outbox).reserve(id.frame(protocol::REQUEST_START, &job.opening));
    let opening = (timeout(job.timeout, opening).await).map_err(|_| Failure::Silent)?;
    let listed = session.with_open(|open| open.streams.insert(id, (Arc::clone(&inbox), slot)));
    listed.ok_or(Failure::Gone)?;
    session.outbox.post(opening)?;
    let download = Download(Arc::new(Call {
        session,
        id,
        inbox,
        timeout: job.timeout,
        uploaded: Mutex::new(None),
    }));
    let mut upload = Box::pin(Arc::clone(&download.0).upload(body));
    let head = {
        let mut head = pin!(download.next());
        tokio::select! {
            biased;
            () = &mut upload => head.await?,
            head = &mut head => {
                // It holds the call, and ends with it.
                tokio::spawn(upload);
                head?
            }
        }
    };
    Ok(Answer {
        head: head.ok_or(Failure::Cancelled)?,
        body: download.into_body(),
    })
}

impl Session {
    /// Gives a frame to its call, and waits while that call's buffer is full.
    pub(crate) async fn take_frame(&self, frame: &Bytes) {
        let Some((kind, id, payload)) = protocol::parse_frame(frame) else {
            return;
        };
        let Some(Some(inbox)) = self.with_open(|open| Some(Arc::clone(&open.streams.get(&id)?.0)))
        else {
            return;
        };
        match kind {
            protocol::RESPONSE_START => inbox.push(true, payload),
            protocol::RESPONSE_CHUNK => inbox.push(false, payload),
            protocol::RESPONSE_END => inbox.end(Ok(())),
            protocol::CANCEL => inbox.fail(Failure::Cancelled),
            _ => {}
        }
        while inbox.is_full() {
            tokio::select! {
                biased;
                () = inbox.taken.notified() => {}
                () = self.stalled() => {
                    // The caller's connection may stay stuck for minutes, so all is freed here.
                    inbox.fail(Failure::Unread);
                    inbox.state.lock().pieces = VecDeque::new();
                    self.forget(id, true);
                }
            }
        }
    }

    /// Ends when the socket has been paused for too long.
    async fn stalled(&self) {
        let last = Instant::now() + LONE_STALL;
        sleep(SHARED_STALL).await;
        let open_calls = || self.with_open(|open| open.streams.len() + open.tries.len());
        while open_calls() <= Some(1) && Instant::now() < last {
            sleep(SHARED_STALL / 30).await;
        }
    }

    /// Frees a call's slot. Frames that still come for it are ignored.
    fn forget(&self, id: StreamId, must_cancel: bool) {
        // Under one lock, so that the slot is free by the time the worker hears of it, and the call
        // that takes the slot reaches the worker after the cancellation.
        self.with_open(|open| {
            let was_listed = open.streams.remove(&id).is_some();
            if was_listed && must_cancel {
                self.outbox.force(id.frame(protocol::CANCEL, &[]));
            }
        });
    }
}
