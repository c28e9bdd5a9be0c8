//! One registered worker: its open calls, and the jobs that it can be given.

mod outbox;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use slimgate_model::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::sync::CancellationToken;

pub(crate) use self::outbox::Outbox;
use self::stream::Inbox;
use crate::job::{Answer, Failure, Job, Kind};
use crate::protocol::{Callback, StreamId};

/// How long an async try waits for a worker that sync calls have filled. It is then handed back
/// unspent, so this only keeps the queue from asking again and again.
const TRY_PATIENCE: Duration = Duration::from_millis(250);

pub(crate) struct Session {
    pub(crate) id: String,
    /// Cancelled when the name turns out to be someone else's.
    pub(crate) evicted: CancellationToken,
    outbox: Outbox,
    /// One for each sync call or async try that the worker may have open.
    slots: Arc<Semaphore>,
    capacity: u32,
    is_leaving: AtomicBool,
    /// `None` once the socket has closed.
    open: Mutex<Option<Open>>,
}

#[derive(Default)]
struct Open {
    streams: HashMap<StreamId, (Arc<Inbox>, Option<OwnedSemaphorePermit>)>,
    tries: HashMap<String, oneshot::Sender<i64>>,
}

/// Room for one job on a worker.
pub(crate) struct Admission {
    session: Arc<Session>,
    /// Events take none.
    slot: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn new(id: String, outbox: Outbox, capacity: u32) -> Self {
        Self {
            id,
            evicted: CancellationToken::new(),
            outbox,
            slots: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
            is_leaving: AtomicBool::new(false),
            open: Mutex::new(Some(Open::default())),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        !self.is_leaving.load(SeqCst)
    }

    pub(crate) async fn admit(self: Arc<Self>, kind: &Kind) -> Result<Admission, Failure> {
        let slots = Arc::clone(&self.slots);
        let slot = match kind {
            Kind::Event => None,
            Kind::Sync => Some(slots.try_acquire_owned().ok()),
            Kind::Try(_) => {
                let slot = timeout(TRY_PATIENCE, slots.acquire_owned()).await;
                Some(slot.ok().and_then(Result::ok))
            }
        };
        match slot {
            _ if !self.is_ready() => Err(Failure::Gone),
            Some(None) => Err(Failure::Full),
            slot => Ok(Admission {
                session: self,
                slot: slot.flatten(),
            }),
        }
    }

    /// Admits no more jobs.
    pub(crate) fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
    }

    /// Waits for the open calls to end.
    pub(crate) async fn idle(&self) {
        drop(self.slots.acquire_many(self.capacity).await);
    }

    /// Fails every open call.
    pub(crate) fn close(&self) {
        self.leave();
        self.slots.close();
        let open = self.open.lock().take().unwrap_or_default();
        for (inbox, _) in open.streams.values() {
            inbox.fail(Failure::Disconnected);
        }
    }

    pub(crate) fn take_callback(&self, callback: &Callback) {
        let status = callback.status_code.unwrap_or(200);
        // 202 says that the work goes on, and that another callback will end it.
        if status != 202
            && let Some(Some(waiter)) = self.with_open(|it| it.tries.remove(&callback.element_id))
        {
            let _ = waiter.send(status);
        }
    }

    fn with_open<T>(&self, change: impl FnOnce(&mut Open) -> T) -> Option<T> {
        self.open.lock().as_mut().map(change)
    }

    async fn run_try(&self, id: &str, message: Message) -> Result<i64, Failure> {
        struct Waiting<'a>(&'a Session, &'a str, oneshot::Receiver<i64>);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.2.close();
                // A later try of the same call may have taken the entry over.
                self.0.with_open(|open| {
                    if open.tries.get(self.1).is_some_and(|it| it.is_closed()) {
                        open.tries.remove(self.1);
                    }
                });
            }
        }
        let (waiter, status) = oneshot::channel();
        let mut waiting = Waiting(self, id, status);
        (self.with_open(|open| open.tries.insert(id.to_owned(), waiter))).ok_or(Failure::Gone)?;
        self.outbox.send(message).await?;
        (&mut waiting.2).await.map_err(|_| Failure::Disconnected)
    }
}

impl Admission {
    /// Only a sync call has a `body`. Dropping the future, or the answer, ends the call.
    pub(crate) async fn run(self, job: Job, body: Body) -> Result<Answer, Failure> {
        let session = &self.session;
        let status = match &job.kind {
            Kind::Sync => return stream::call(self, job, body).await,
            Kind::Try(id) => timeout(job.timeout, session.run_try(id, text(job.opening)?)).await,
            Kind::Event => {
                let written = timeout(job.timeout, session.outbox.write(text(job.opening)?));
                written.await.map(|written| written.map(|()| 204))
            }
        };
        Ok(Answer::of_status(status.map_err(|_| Failure::Silent)??))
    }
}

fn text(message: Bytes) -> Result<Message, Failure> {
    (message.try_into().map(Message::Text)).map_err(|_| Failure::Upload)
}
