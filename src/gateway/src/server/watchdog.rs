//! Bounds a connection's waits with one timer, which a busy connection touches four times a second
//! and not once a request.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::Body as _;
use slimgate_model::Request;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::WaitForCancellationFuture;

use super::Shutdown;

const TICK: Duration = Duration::from_millis(250);
/// While the node closes, a request that has begun to arrive gets this long to do so.
const LAST_HEAD_TIME: Duration = Duration::from_secs(1);

/// All connections tick at the same moments. Spread out, their ticks would keep a timer due within
/// milliseconds, which the kernel must set in hardware each time that the thread sleeps.
fn next_tick(now: Instant) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = (now - *ORIGIN).as_nanos() % TICK.as_nanos();
    now + TICK - Duration::from_nanos(past as u64)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    /// From a request's first byte, or a connection's start, to the end of the head.
    pub(super) head: Duration,
    /// From the end of one response to the next request.
    pub(super) idle: Duration,
}

/// What a connection is doing, as its socket and its calls report it. All are on one thread.
#[derive(Debug, Default)]
pub(super) struct Progress {
    begun_calls: AtomicU32,
    open_calls: AtomicU32,
    has_idle_bytes: AtomicBool,
    is_multiplexed: AtomicBool,
    has_body: AtomicBool,
    is_http10: AtomicBool,
    should_look_for_hangup: AtomicBool,
    allows_half_close: bool,
}

/// A call, until its body or its response has ended.
pub(super) struct OpenCall(Arc<Progress>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Head,
    Busy,
    Idle,
}

impl Progress {
    pub(super) fn new(allows_half_close: bool) -> Self {
        Self {
            allows_half_close,
            ..Self::default()
        }
    }

    /// Whether a caller may close its sending side, and still wait for its answer.
    pub(super) fn allows_half_close(&self) -> bool {
        self.allows_half_close && !self.is_multiplexed.load(Relaxed)
    }

    /// The number of the latest call, and whether any is open.
    pub(super) fn latest_call(&self) -> (u32, bool) {
        let (phase, number) = self.phase();
        (number, phase == Phase::Busy)
    }

    pub(super) fn begin_call(self: &Arc<Self>, request: &mut Request) -> OpenCall {
        self.begun_calls.fetch_add(1, Relaxed);
        self.has_idle_bytes.store(false, Relaxed);
        self.is_http10
            .store(request.version() == http::Version::HTTP_10, Relaxed);
        let has_body = !request.body().is_end_stream();
        self.has_body.store(has_body, Relaxed);
        if has_body {
            // An upload can outlast its answer.
            request.body_mut().hold(self.open_call());
        }
        self.open_call()
    }

    fn open_call(self: &Arc<Self>) -> OpenCall {
        self.open_calls.fetch_add(1, Relaxed);
        OpenCall(self.clone())
    }

    pub(super) fn note_bytes(&self) {
        if self.open_calls.load(Relaxed) == 0 {
            self.has_idle_bytes.store(true, Relaxed);
        }
    }

    /// HTTP/2 has frames between requests, and is always being read.
    pub(super) fn mark_multiplexed(&self) {
        self.is_multiplexed.store(true, Relaxed);
    }

    /// Whether the caller may still be sending a body that nobody reads.
    pub(super) fn may_have_unread_body(&self) -> bool {
        self.has_body.load(Relaxed) && !self.is_multiplexed.load(Relaxed)
    }

    /// The same, or a head that was refused before its end.
    pub(super) fn may_have_unread_bytes(&self) -> bool {
        self.may_have_unread_body() || self.phase().0 == Phase::Head
    }

    /// Whether the last answer may have had nothing but the connection's close to mark its end.
    pub(super) fn may_end_by_closing(&self) -> bool {
        self.is_http10.load(Relaxed)
    }

    pub(super) fn take_hangup_check(&self) -> bool {
        self.should_look_for_hangup.load(Relaxed)
            && self.should_look_for_hangup.swap(false, Relaxed)
    }

    /// The phase, and a number that tells it from the same phase of another request.
    fn phase(&self) -> (Phase, u32) {
        let begun = self.begun_calls.load(Relaxed);
        let is_in_head = begun == 0 || self.has_idle_bytes.load(Relaxed);
        let phase = match self.open_calls.load(Relaxed) {
            1.. => Phase::Busy,
            0 if is_in_head && !self.is_multiplexed.load(Relaxed) => Phase::Head,
            0 => Phase::Idle,
        };
        (phase, begun)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.open_calls.fetch_sub(1, Relaxed);
    }
}

/// What to do with the connection.
pub(super) enum Order {
    /// Poll it, so that its socket looks for a hang-up.
    PollAgain,
    /// Let open calls end, then close it.
    Finish,
    Drop,
}

pin_project_lite::pin_project! {
    pub(super) struct Watchdog<'a> {
        #[pin]
        timer: Sleep,
        #[pin]
        closing: WaitForCancellationFuture<'a>,
        shutdown: &'a Shutdown,
        progress: Arc<Progress>,
        timeouts: Timeouts,
        phase: (Phase, u32),
        // The first tick in this phase. `None` until then.
        since: Option<Instant>,
        // Whether the timer and `closing` will wake the task.
        is_armed: bool,
        is_closing: bool,
        is_finishing: bool,
    }
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(progress: Arc<Progress>, timeouts: Timeouts, shutdown: &'a Shutdown) -> Self {
        Self {
            timer: sleep_until(next_tick(Instant::now())),
            closing: shutdown.closing.cancelled(),
            shutdown,
            phase: progress.phase(),
            progress,
            timeouts,
            since: None,
            is_armed: false,
            is_closing: false,
            is_finishing: false,
        }
    }

    /// Call this after each poll of the connection, always from the same task.
    pub(super) fn poll_order(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Order> {
        let mut this = self.project();
        let now_phase = this.progress.phase();
        let (phase, _) = now_phase;
        // Each poll of `closing` takes a lock that all connections share, so it is polled sparingly.
        let may_close = !*this.is_closing && (!*this.is_armed || this.shutdown.is_leaving());
        let closes = may_close && this.closing.poll(cx).is_ready();
        *this.is_closing |= closes;
        let has_moved = std::mem::replace(this.phase, now_phase) != now_phase;
        if (has_moved || closes) && this.since.take().is_some() {
            this.timer.as_mut().reset(next_tick(Instant::now()));
        } else if *this.is_armed && !*this.is_closing && !this.timer.is_elapsed() {
            return Poll::Pending;
        }
        *this.is_armed = false;
        if *this.is_closing && phase != Phase::Head && !std::mem::replace(this.is_finishing, true) {
            return Poll::Ready(Order::Finish);
        }
        if this.timer.as_mut().poll(cx).is_pending() {
            *this.is_armed = true;
            return Poll::Pending;
        }

        let now = Instant::now();
        let limit = match phase {
            Phase::Head if *this.is_closing => LAST_HEAD_TIME,
            Phase::Head => this.timeouts.head,
            Phase::Busy | Phase::Idle => this.timeouts.idle,
        };
        let deadline = *this.since.get_or_insert(now) + limit;
        // hyper notices a hang-up by reading, and does not read while a body waits to be taken,
        // or at all during a call that may be half closed.
        let is_blind = phase == Phase::Busy
            && (this.progress.may_have_unread_body() || this.progress.allows_half_close());
        this.progress
            .should_look_for_hangup
            .store(is_blind, Relaxed);
        this.timer.reset(match () {
            () if is_blind => next_tick(now),
            () if now < deadline => deadline,
            () => now + limit,
        });
        Poll::Ready(match phase {
            _ if now < deadline => Order::PollAgain,
            Phase::Busy => Order::PollAgain,
            // The last response may still be on its way out, which gets one more period.
            Phase::Idle if !std::mem::replace(this.is_finishing, true) => Order::Finish,
            Phase::Idle | Phase::Head => Order::Drop,
        })
    }
}
