//! Legacy sessions, each with a process of its own.
//!
//! A session gets its process only when it needs one, so a client that is merely connected costs
//! next to nothing. One whose process has ended gets another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rmcp::model::ErrorCode;
use slimgate_model::Response;
use slimgate_store::Id;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::process::{Audience, Launcher, Pipes, Process, QUEUE};
use super::{events, object, respond, unavailable};
use crate::era::{INITIALIZE, INITIALIZED};
use crate::object::Object;
use crate::protocol::{self, Error, Message, Messages, SESSION_ID};

const MAX_SESSIONS: usize = 16_384;
const MAX_HELLO_BYTES: usize = 16 << 10;
/// Long enough for a launcher such as `npx` to download the server first.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(120);
/// How long a session waits for a process while all are busy.
const ROOM_PATIENCE: Duration = Duration::from_secs(10);
const ROOM_RECHECK: Duration = Duration::from_millis(50);

pub(super) struct Sessions {
    all: Mutex<HashMap<HeaderValue, Arc<Session>>>,
    /// The server's answers to `initialize`, by all that was offered: an answer may name its client.
    handshakes: Cache<String, Object>,
    room: Arc<Semaphore>,
}

struct Session {
    hello: Object,
    /// Locked while a process starts.
    running: tokio::sync::Mutex<Option<(Process, OwnedSemaphorePermit)>>,
    news: mpsc::Sender<Object>,
    /// Locked by the one stream that listens.
    listener: Arc<tokio::sync::Mutex<mpsc::Receiver<Object>>>,
    used: Mutex<Instant>,
    ended: CancellationToken,
}

impl Sessions {
    pub(super) fn new(max_processes: usize) -> Self {
        Self {
            all: Mutex::default(),
            handshakes: Cache::new(64),
            room: Arc::new(Semaphore::new(max_processes)),
        }
    }

    pub(super) async fn post(
        &self,
        launcher: &Launcher,
        headers: &HeaderMap,
        messages: &Messages<'_>,
    ) -> Result<Response, Error> {
        if let Messages::One(message) = messages
            && message.method == INITIALIZE
        {
            return self.open(launcher, message).await;
        }
        let session = self.find(headers)?;
        let mut exchanges = Vec::new();
        for message in messages.all() {
            if message.method == "ping" && message.id.is_some() {
                let pong = Object::success(Object::default()).with("id", message.id);
                exchanges.push(stream::iter([pong]).left_stream());
            } else if message.request_id().is_some() {
                let pipes = self.pipes(launcher, &session).await?;
                // In these revisions a client that hangs up has not cancelled.
                exchanges.push(pipes.request(object(message), false).await?.right_stream());
            } else if message.method != INITIALIZED
                && let Some(pipes) = session.live().await
            {
                pipes.tell(object(message)).await?;
            }
        }
        Ok(match messages {
            _ if exchanges.is_empty() => protocol::accepted(),
            Messages::One(_) => respond(headers, exchanges.remove(0), |_| StatusCode::OK).await,
            Messages::Batch(_) => events(stream::select_all(exchanges)),
        })
    }

    pub(super) fn listen(&self, headers: &HeaderMap) -> Result<Response, Error> {
        let session = self.find(headers)?;
        let mut news = session.listener.clone().try_lock_owned().map_err(|_| {
            let why = "The session already has a listening stream.";
            Error::new(StatusCode::CONFLICT, ErrorCode::INVALID_REQUEST, why)
        })?;
        let news = stream::poll_fn(move |cx| news.poll_recv(cx));
        Ok(events(
            news.take_until(session.ended.clone().cancelled_owned()),
        ))
    }

    pub(super) fn end(&self, headers: &HeaderMap) -> Result<Response, Error> {
        let session = self.find(headers)?;
        self.all.lock().remove(&headers[&SESSION_ID]);
        session.ended.cancel();
        if let Ok(mut running) = session.running.try_lock() {
            running.take();
        }
        Ok(Response::default())
    }

    fn find(&self, headers: &HeaderMap) -> Result<Arc<Session>, Error> {
        let id = headers.get(&SESSION_ID).ok_or_else(Error::no_session)?;
        let session = self.all.lock().get(id).cloned();
        let session = session.ok_or_else(Error::unknown_session)?;
        *session.used.lock() = Instant::now();
        Ok(session)
    }

    async fn open(&self, launcher: &Launcher, message: &Message<'_>) -> Result<Response, Error> {
        let params = message
            .params
            .filter(|it| it.get().len() <= MAX_HELLO_BYTES);
        let hello = params
            .and_then(|it| Object::parse(it.get()))
            .ok_or_else(|| {
                let kibibytes = MAX_HELLO_BYTES >> 10;
                Error::invalid_params(format!(
                    "params must be an object of up to {kibibytes} KiB."
                ))
            })?;
        let offer = hello.to_string();
        let (news, listener) = mpsc::channel(QUEUE);
        let session = Arc::new(Session {
            hello,
            running: Default::default(),
            news,
            listener: Arc::new(listener.into()),
            used: Mutex::new(Instant::now()),
            ended: CancellationToken::new(),
        });
        let answer = match self.handshakes.get(&offer) {
            Some(answer) => answer,
            None => {
                let (running, answer) = self.start(launcher, &session).await?;
                *session.running.lock().await = Some(running);
                answer
            }
        };
        let json = answer.clone().with("id", message.id).to_string();
        let mut response = protocol::json(StatusCode::OK, json);
        if answer.has("result") {
            self.handshakes.insert(offer, answer);
            response
                .headers_mut()
                .insert(&SESSION_ID, self.add(session)?);
        }
        Ok(response)
    }

    /// Clients often leave without a word, so at the limit the longest unused session goes.
    fn add(&self, session: Arc<Session>) -> Result<HeaderValue, Error> {
        let mut all = self.all.lock();
        if all.len() >= MAX_SESSIONS {
            let deaf = all.iter().filter(|(_, it)| it.listener.try_lock().is_ok());
            let oldest = deaf.min_by_key(|(_, it)| *it.used.lock());
            let oldest = oldest.ok_or_else(|| unavailable("There are too many sessions."))?;
            let id = oldest.0.clone();
            all.remove(&id);
        }
        let id = HeaderValue::try_from(Id::generate().as_str()).expect("hex makes a header");
        all.insert(id.clone(), session);
        Ok(id)
    }

    async fn pipes(&self, launcher: &Launcher, session: &Session) -> Result<Arc<Pipes>, Error> {
        let mut running = session.running.lock().await;
        running.take_if(|(process, _)| process.has_ended());
        if let Some((process, _)) = &*running {
            return Ok(Arc::clone(process));
        }
        let (started, answer) = self.start(launcher, session).await?;
        match answer.has("result") {
            true => Ok(Arc::clone(&running.insert(started).0)),
            false => Err(Error::unknown_session()),
        }
    }

    async fn start(
        &self,
        launcher: &Launcher,
        session: &Session,
    ) -> Result<((Process, OwnedSemaphorePermit), Object), Error> {
        let busy = |_| unavailable("Every process that the server may have is busy.");
        let room = timeout(ROOM_PATIENCE, self.room()).await.map_err(busy)?;
        let process = launcher.launch(Audience::Session(session.news.clone()))?;
        let answer = timeout(START_PATIENCE, shake_hands(&process, &session.hello));
        let answer = answer.await.map_err(|_| slow_start())??;
        Ok(((process, room), answer))
    }

    /// Room for a process. If there is none, the idle one that was used longest ago is ended.
    async fn room(&self) -> OwnedSemaphorePermit {
        loop {
            if let Ok(room) = self.room.clone().try_acquire_owned() {
                return room;
            }
            if let Some(room) = self.evict() {
                return room;
            }
            tokio::time::sleep(ROOM_RECHECK).await;
        }
    }

    fn evict(&self) -> Option<OwnedSemaphorePermit> {
        let all = self.all.lock();
        let idle = all.values().filter_map(|session| {
            let running = session.running.try_lock().ok()?;
            let (process, _) = running.as_ref().filter(|(it, _)| it.is_idle())?;
            Some(((!process.has_ended(), *session.used.lock()), running))
        });
        let (_, mut running) = idle.min_by_key(|(order, _)| *order)?;
        running.take().map(|(_, room)| room)
    }
}

impl Session {
    async fn live(&self) -> Option<Arc<Pipes>> {
        let running = self.running.lock().await;
        let (process, _) = running.as_ref().filter(|(it, _)| !it.has_ended())?;
        Some(Arc::clone(process))
    }
}

/// Gives the answer to `initialize`.
pub(super) async fn shake_hands(process: &Process, hello: &Object) -> Result<Object, Error> {
    let answer = process.ask(INITIALIZE, hello).await?;
    if answer.has("result") {
        (process.tell(Object::message(INITIALIZED, Object::default()))).await?;
    }
    Ok(answer)
}

pub(super) fn slow_start() -> Error {
    let seconds = START_PATIENCE.as_secs();
    unavailable(format!(
        "The server did not answer within {seconds} s of its start."
    ))
}
