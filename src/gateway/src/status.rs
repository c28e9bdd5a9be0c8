//! The status stream: what is recorded of calls while someone watches, and the frames that say it.
//!
//! ```text
//! a call ─ trail ─ recorder ─┬─ rounds ─ view ─ watcher ─ frames
//!     other nodes' recorders ┘
//! ```
//!
//! A round is made once for all watchers, and a watcher takes the latest when it has room for a
//! frame. So nothing queues up for a slow one: the counts that it missed come with that round.
//!
//! Anyone may watch, so what outsiders can cause has bounds of its own: on their streams, and on the
//! calls that are recorded step by step for them.

mod event;
mod function;
mod recorder;
mod rounds;
mod sources;
mod tally;
mod trail;
mod view;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::event::Event;
use self::recorder::Listeners;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::trail::{Trailed, enqueued, sending};
use self::view::Views;
pub(crate) use self::watcher::Wishes;

/// Outsiders' streams on one node, where no limit is set.
const OUTSIDE_STREAMS: usize = 100;

/// `SlimFaas__EnableFront` and `SlimFaas__StatusStream__*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Options {
    pub(crate) is_enabled: bool,
    pub(crate) interval: Duration,
    /// For internal callers, and again for outsiders. With 0, only outsiders have a limit.
    pub(crate) max_clients: usize,
    pub(crate) backlog: usize,
    pub(crate) recent: usize,
    pub(crate) batch: usize,
    /// 0 is no limit.
    pub(crate) events_per_second: usize,
    pub(crate) sampling_ratio: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            is_enabled: true,
            interval: Duration::from_secs(1),
            max_clients: 0,
            backlog: 10_000,
            recent: 1000,
            batch: 100,
            events_per_second: 0,
            sampling_ratio: 1.0,
        }
    }
}

/// One node's end of the stream.
pub(crate) struct Status {
    pub(crate) recorder: Recorder,
    /// Its receivers are the watchers. `None` while there are none, and until their first round.
    views: watch::Sender<Option<Arc<Views>>>,
    insiders: Audience,
    /// Apart, so that they cannot take an operator's place.
    outsiders: Audience,
    leaving: CancellationToken,
}

struct Audience {
    seats: Semaphore,
    /// Its receivers are those who want events.
    listeners: watch::Sender<()>,
}

impl Audience {
    fn new(seats: usize, unless_set: usize) -> Self {
        let seats = if seats == 0 { unless_set } else { seats };
        Self {
            seats: Semaphore::new(seats.min(Semaphore::MAX_PERMITS)),
            listeners: watch::Sender::default(),
        }
    }

    fn listens(&self) -> bool {
        self.listeners.receiver_count() > 0
    }
}

impl Status {
    pub(crate) fn new(recorder: Recorder) -> Self {
        Self {
            insiders: Audience::new(recorder.options.max_clients, usize::MAX),
            outsiders: Audience::new(recorder.options.max_clients, OUTSIDE_STREAMS),
            recorder,
            views: watch::Sender::default(),
            leaving: CancellationToken::new(),
        }
    }

    fn listeners(&self) -> Listeners {
        Listeners {
            inside: self.insiders.listens(),
            outside: self.outsiders.listens(),
        }
    }

    /// Ends every stream.
    pub(crate) fn leave(&self) {
        self.leaving.cancel();
    }
}

/// Milliseconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("every key in a frame is text or a number")
}
