//! Holds new calls back while the event loop is busy with those that it has begun.
//!
//! An event loop takes its ready tasks in turn, so each further call slows every step of all the
//! others, until none ends in time. Here the excess waits outside that round, where it costs nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::Instant;

/// A round is timed after this many calls, and this many leave the line in each round.
const CALLS_IN_A_ROUND: usize = 64;
/// Once a round has lasted this long, new calls wait.
const LONG_ROUND: Duration = Duration::from_millis(10);
/// Up to this many waiting calls, none is turned away, however costly they are.
const LONG_LINE: usize = 1024;
const LONG_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub(super) struct Line(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// Calls since a round was last timed.
    calls: usize,
    /// Set while [`Line::serve`] runs.
    round_began: Option<Instant>,
    waiting: VecDeque<(Instant, oneshot::Sender<()>)>,
}

impl Line {
    /// Nothing if the call may begin now. Otherwise its turn, which fails if it is turned away.
    pub(super) fn join(&self) -> Option<oneshot::Receiver<()>> {
        let mut state = self.0.lock();
        let Some(round_began) = state.round_began else {
            state.calls += 1;
            if state.calls == CALLS_IN_A_ROUND {
                state.round_began = Some(Instant::now());
                tokio::spawn(self.clone().serve());
            }
            return None;
        };
        let now = Instant::now();
        if state.waiting.is_empty() && now - round_began < LONG_ROUND {
            return None;
        }
        // Only a newcomer pushes a call out, so a burst that has ended is served whole. The oldest
        // goes, so a caller who retries at once is refused only twice a second.
        if state.waiting.len() >= LONG_LINE {
            (state.waiting).pop_front_if(|(since, _)| now - *since > LONG_WAIT);
        }
        let (sender, turn) = oneshot::channel();
        state.waiting.push_back((now, sender));
        Some(turn)
    }

    /// Lets a few calls begin each time that every other ready task has had its turn.
    async fn serve(self) {
        while self.0.lock().end_round() {
            yield_now().await;
        }
    }
}

impl State {
    /// Whether calls still wait.
    fn end_round(&mut self) -> bool {
        let turns = std::iter::from_fn(|| self.waiting.pop_front());
        // A caller who has left takes no turn.
        let taken = turns.filter_map(|(_, turn)| turn.send(()).ok());
        taken.take(CALLS_IN_A_ROUND).for_each(drop);
        if self.waiting.is_empty() {
            *self = Self::default();
        }
        self.round_began.is_some()
    }
}
