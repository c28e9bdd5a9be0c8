//! One open stream. It makes a frame only when its connection has room for one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use slimgate_model::Caller;
use slimgate_store::Store;
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};
use utoipa::IntoParams;

use super::event::{Entry, Event};
use super::recorder::Question;
use super::view::{View, Views};
use super::{Status, to_json};

/// A watcher looks for events this often, so that a call need not wake it.
const EVENT_PAUSE: Duration = Duration::from_millis(50);
/// The most events that a watcher takes from the log at once, unless a batch is larger.
const EVENTS_A_TURN: usize = 1000;

/// What a watcher asks for.
#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wishes {
    /// Whether to send `changes` frames after the first `state`. The default is false.
    changes: Option<bool>,
    /// Whether to send an event for each step of each call. The default is true.
    activity: Option<bool>,
}

struct Watcher {
    status: &'static Status,
    caller: Caller,
    wants_changes: bool,
    views: watch::Receiver<Option<Arc<Views>>>,
    /// Held if it wants events.
    listening: Option<watch::Receiver<()>>,
    /// What it was last sent, if it wants changes.
    sent: Option<Arc<Views>>,
    /// The number of its next event, from its first frame on.
    cursor: Option<u64>,
    next_look: Instant,
    /// When the second began in which it was sent this many events.
    allowance: (Instant, usize),
    _seat: SemaphorePermit<'static>,
}

impl Status {
    /// A stream's bytes. `None` if there are as many streams as there may be.
    pub(crate) async fn watch(
        &'static self,
        store: &Store,
        caller: Caller,
        wishes: Wishes,
    ) -> Option<impl Stream<Item = Result<Bytes, Infallible>> + use<>> {
        let audience = match caller.is_internal() {
            true => &self.insiders,
            false => &self.outsiders,
        };
        let seat = audience.seats.try_acquire().ok()?;
        let wants_events = wishes.activity.unwrap_or(true) && self.recorder.options.is_enabled;
        let is_first_listener = wants_events && !audience.listens();
        let mut watcher = Watcher {
            status: self,
            caller,
            wants_changes: wishes.changes.unwrap_or(false),
            listening: wants_events.then(|| audience.listeners.subscribe()),
            views: self.views.subscribe(),
            sent: None,
            cursor: None,
            next_look: Instant::now(),
            allowance: (Instant::now(), 0),
            _seat: seat,
        };
        watcher.views.mark_changed();
        let listeners = self.listeners();
        self.recorder.renew(listeners);
        self.recorder.wanted.notify_one();
        // Its first frame may be of a round that asked for no events, and none after it may be missed.
        if is_first_listener {
            let question = Question {
                cursors: None,
                listeners,
            };
            self.ask_others(store, &question).await;
        }
        let frames = stream::unfold(watcher, |mut watcher| async move {
            let leaving = &watcher.status.leaving;
            let parts = leaving.run_until_cancelled(watcher.next()).await?;
            Some((stream::iter(parts), watcher))
        });
        Some(frames.flatten().map(Ok))
    }
}

impl Watcher {
    /// One or more whole frames.
    async fn next(&mut self) -> Vec<Bytes> {
        loop {
            let listens = self.listening.is_some() && self.cursor.is_some();
            let parts = tokio::select! {
                biased;
                // The sender is never dropped.
                _ = self.views.changed() => self.state(),
                () = sleep_until(self.next_look), if listens => self.activity(),
            };
            if !parts.is_empty() {
                return parts;
            }
        }
    }

    fn state(&mut self) -> Vec<Bytes> {
        let Some(views) = self.views.borrow_and_update().clone() else {
            return Vec::new();
        };
        let (view, mut missed) = (self.view(&views), Vec::new());
        let shared = match &self.sent {
            Some(sent) => {
                missed.extend(view.missed(self.view(sent)));
                view.changes(self.view(sent))
            }
            None => view.whole(),
        };
        self.sent = self.wants_changes.then_some(views);
        let mut recent = Vec::new();
        if self.cursor.is_none() {
            let recorder = &self.status.recorder;
            let log = recorder.log(self.caller.is_internal()).lock();
            self.cursor = Some(log.end);
            if self.listening.is_some() {
                recent = log.latest(0, recorder.options.recent, |_| true);
            }
        }
        let mut recent = Vec::from_iter(recent.iter().filter_map(|it| self.shown(it)));
        recent.sort_by_key(|it| it.timestamp_ms);
        let (is_internal, is_admin) = (self.caller.is_internal(), self.caller.is_admin);
        let caller = format!(r#""Caller":{{"Internal":{is_internal},"Admin":{is_admin}}}"#);
        let own = format!("\"RecentActivity\":{},{caller}}}\n\n", to_json(&recent));
        let own = Bytes::from(own);
        let missed = (missed.into_iter()).flat_map(|[start, counts]| [start, counts, own.clone()]);
        missed.chain([shared, own.clone()]).collect()
    }

    fn activity(&mut self) -> Vec<Bytes> {
        let recorder = &self.status.recorder;
        let options = recorder.options;
        let entries = {
            let log = recorder.log(self.caller.is_internal()).lock();
            let oldest = log.end.saturating_sub(options.backlog as u64);
            let first = self.cursor.unwrap_or(log.end).max(oldest);
            let entries = log.since(first);
            let first = log.end - entries.len() as u64;
            let entries = Vec::from_iter(entries.take(EVENTS_A_TURN.max(options.batch)).cloned());
            let next = first + entries.len() as u64;
            self.cursor = Some(next);
            if next == log.end {
                self.next_look = Instant::now() + EVENT_PAUSE;
            }
            entries
        };
        if self.allowance.0.elapsed() >= Duration::from_secs(1) {
            self.allowance = (Instant::now(), 0);
        }
        let room = match options.events_per_second {
            0 => usize::MAX,
            most => most - self.allowance.1,
        };
        let sampled = entries.iter().filter(|it| it.reach.is_sampled);
        let events = Vec::from_iter(sampled.filter_map(|it| self.shown(it)).take(room));
        self.allowance.1 += events.len();
        let frame = |batch: &[Event]| match batch {
            [event] => format!("event: activity\ndata: {}\n\n", to_json(event)),
            _ => format!("event: activity_batch\ndata: {}\n\n", to_json(&batch)),
        };
        (events.chunks(options.batch).map(frame).map(Bytes::from)).collect()
    }

    fn view<'a>(&self, views: &'a Views) -> &'a View {
        match self.caller.is_internal() {
            true => &views.internal,
            false => &views.public,
        }
    }

    fn shown(&self, entry: &Entry) -> Option<Event> {
        match self.caller.is_internal() {
            true => Some(entry.event.clone()),
            false => entry.event.public(&self.status.recorder.catalog),
        }
    }
}
