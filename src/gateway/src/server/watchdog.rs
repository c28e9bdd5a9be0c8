//! Bounds a connection's waits with one timer, which a busy connection touches four times a second
//! and not once a request.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::WaitForCancellationFuture;

use super::Shutdown;
use super::limits::{Reason, Seat, Wait};
use super::progress::{Phase, Progress};

const TICK: Duration = Duration::from_millis(250);
/// While the node closes, a request that has begun to arrive gets this long to do so, and so does
/// the end of an endless answer to leave.
const LAST_HEAD_TIME: Duration = Duration::from_secs(1);

/// All connections tick at the same moments. Spread out, their ticks would keep a timer due within
/// milliseconds, which the kernel must set in hardware each time that the thread sleeps.
fn next_tick(now: Instant) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = (now - *ORIGIN).as_nanos() % TICK.as_nanos();
    now + TICK - Duration::from_nanos(past as u64)
}

/// What to do with the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Free its buffers until the caller sends more.
    Rest,
    /// Let open calls end, then close it.
    Finish,
    Drop,
}

/// When the connection is to rest, if it is waiting for a request then.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Never,
    AtTick,
    AfterCall,
    Now,
}

pin_project_lite::pin_project! {
    pub(super) struct Watchdog<'a> {
        #[pin]
        timer: Sleep,
        #[pin]
        closing: WaitForCancellationFuture<'a>,
        shutdown: &'a Shutdown,
        progress: Arc<Progress>,
        phase: (Phase, u32),
        // The first tick in this phase. `None` until then.
        since: Option<Instant>,
        // From that tick on, if no call is open.
        seat: Option<Seat>,
        // Whether the timer and `closing` will wake the task.
        is_armed: bool,
        is_closing: bool,
        is_finishing: bool,
        rest: Rest,
        last_early_rest: Option<Instant>,
    }
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(progress: Arc<Progress>, shutdown: &'a Shutdown) -> Self {
        Self {
            timer: sleep_until(next_tick(Instant::now())),
            closing: shutdown.closing.cancelled(),
            shutdown,
            phase: progress.phase(),
            progress,
            since: None,
            seat: None,
            is_armed: false,
            is_closing: false,
            is_finishing: false,
            rest: Rest::Never,
            last_early_rest: None,
        }
    }

    /// Asks for one [`Order::Rest`]. A connection that is new or seldom used gets it right after its
    /// call, so that a burst of those does not hold all its buffers at once. A busy one, which
    /// would pay for that at each request, gets it at a tick.
    pub(super) fn allow_rest(self: Pin<&mut Self>) {
        let this = self.project();
        let now = Instant::now();
        *this.rest = Rest::AtTick;
        if this.last_early_rest.is_none_or(|last| now - last >= TICK) {
            (*this.rest, *this.last_early_rest) = (Rest::AfterCall, Some(now));
        }
        // Never later, or well-timed bytes could put off a deadline.
        let tick = next_tick(now);
        if tick < this.timer.deadline() {
            *this.is_armed = false;
            this.timer.reset(tick);
        }
    }

    /// Runs `work` to its end, or until there is an order. Always call it from the same task.
    pub(super) fn run<F: Future + Unpin>(
        mut self: Pin<&mut Self>,
        mut work: F,
    ) -> impl Future<Output = Result<F::Output, Order>> {
        poll_fn(move |cx| {
            loop {
                if let Poll::Ready(output) = work.poll_unpin(cx) {
                    return Poll::Ready(Ok(output));
                }
                if let Some(order) = std::task::ready!(self.as_mut().poll_order(cx)) {
                    return Poll::Ready(Err(order));
                }
            }
        })
    }

    /// With `None`, the connection is only to be polled, so that its socket looks for a hang-up.
    fn poll_order(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Order>> {
        let mut this = self.project();
        match *this.rest {
            // hyper shows that it waits for a head by reading, which takes one more poll.
            Rest::AfterCall if !this.progress.latest_call().1 => {
                *this.rest = Rest::Now;
                return Poll::Ready(None);
            }
            Rest::Now if !*this.is_finishing && this.progress.is_at_rest() => {
                *this.rest = Rest::Never;
                return Poll::Ready(Some(Order::Rest));
            }
            Rest::Now => *this.rest = Rest::AtTick,
            _ => {}
        }
        let now_phase = this.progress.phase();
        let ((phase, _), limits) = (now_phase, this.progress.limits);
        // Each poll of `closing` takes a lock that all connections share, so it is polled sparingly.
        let may_close = !*this.is_closing && (!*this.is_armed || this.shutdown.is_leaving());
        let closes = may_close && this.closing.poll(cx).is_ready();
        *this.is_closing |= closes;
        let has_moved = std::mem::replace(this.phase, now_phase) != now_phase;
        if (has_moved || closes) && this.since.take().is_some() {
            *this.seat = None;
            this.timer.as_mut().reset(next_tick(Instant::now()));
        } else if this.seat.as_mut().is_some_and(|seat| seat.is_evicted(cx)) {
            limits.count(Reason::Evicted);
            return Poll::Ready(Some(Order::Drop));
        } else if *this.is_armed && !*this.is_closing && !this.timer.is_elapsed() {
            return Poll::Pending;
        }
        *this.is_armed = false;
        if *this.is_closing && phase != Phase::Head && !std::mem::replace(this.is_finishing, true) {
            return Poll::Ready(Some(Order::Finish));
        }
        if this.timer.as_mut().poll(cx).is_pending() {
            *this.is_armed = true;
            return Poll::Pending;
        }

        let now = Instant::now();
        let is_expendable = *this.is_closing && this.progress.has_been_endless();
        let limit = match phase {
            _ if is_expendable => LAST_HEAD_TIME,
            Phase::Head if *this.is_closing => LAST_HEAD_TIME,
            Phase::Head => limits.head_timeout,
            Phase::Busy | Phase::Idle => limits.idle_timeout,
        };
        let since = *this.since.get_or_insert(now);
        let deadline = since + limit;
        if this.seat.is_none() && !this.progress.latest_call().1 {
            *this.seat = Some(limits.seat(Wait::Other, since));
        }
        // hyper notices a hang-up by reading, and does not read while a body waits to be taken,
        // or at all during a call that may be half closed.
        let is_blind = phase == Phase::Busy
            && (this.progress.may_have_unread_body() || this.progress.allows_half_close());
        this.progress.ask_for_hangup_check(is_blind);
        this.timer.reset(match () {
            () if is_blind => next_tick(now),
            () if now < deadline => deadline,
            () => now + limit,
        });
        Poll::Ready(match phase {
            Phase::Busy => {
                (is_expendable && now >= deadline && this.progress.has_only_endless_calls())
                    .then_some(Order::Drop)
            }
            _ if now < deadline => {
                if *this.rest == Rest::AtTick {
                    *this.rest = Rest::Now;
                }
                None
            }
            // The last response may still be on its way out, which gets one more period.
            Phase::Idle if !std::mem::replace(this.is_finishing, true) => Some(Order::Finish),
            Phase::Idle => Some(Order::Drop),
            Phase::Head => {
                limits.count(Reason::SlowHead);
                Some(Order::Drop)
            }
        })
    }
}
