//! Bounds the time that a caller keeps a call waiting, for its body or for room to write.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use slimgate_model::{Cause, Refusal};
use tokio::time::{Instant, Sleep, sleep};

use super::conversation::Conversation;
use super::limits::{Limits, Reason, Seat, Wait};
use super::progress::OpenCall;

/// A caller who is this far behind may be evicted. No timeout is shorter.
const LAG: Duration = Duration::from_secs(1);

/// How far a caller is behind: the time spent waiting for it, less what its bytes have earned.
pub(super) struct Pace {
    limits: &'static Limits,
    /// `None` for a caller who is never evicted.
    wait: Option<Wait>,
    most: Duration,
    behind: Duration,
    waiting_since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
    seat: Option<Seat>,
}

impl Pace {
    fn new(limits: &'static Limits, wait: Option<Wait>, most: Duration) -> Box<Self> {
        Box::new(Self {
            limits,
            wait,
            most,
            behind: Duration::ZERO,
            waiting_since: None,
            timer: Box::pin(sleep(LAG)),
            seat: None,
        })
    }

    /// For one pause of a caller who takes no more of its answer.
    pub(super) fn of_reader(limits: &'static Limits) -> Box<Self> {
        Self::new(limits, Some(Wait::Other), limits.settings.send_timeout)
    }

    /// Time past the timer's deadline does not count: whoever was waiting would have been woken.
    fn stop_waiting(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.behind += Instant::now().min(self.timer.deadline()) - since;
        }
    }

    fn earn(&mut self, time: Duration) {
        self.stop_waiting();
        let was_lagging = self.behind >= LAG;
        self.behind = self.behind.saturating_sub(time);
        if was_lagging && self.behind < LAG {
            self.seat = None;
            self.timer.as_mut().reset(Instant::now());
        }
    }

    /// Call this while waiting for the caller. It is ready when the caller is to be given up.
    /// The timer is moved only when it has run out, and not at each of the caller's pauses.
    pub(super) fn poll_patience(&mut self, cx: &mut Context<'_>) -> Poll<Option<Reason>> {
        loop {
            if self.seat.as_mut().is_some_and(|seat| seat.is_evicted(cx)) {
                return Poll::Ready(Some(Reason::Evicted));
            }
            self.waiting_since.get_or_insert_with(Instant::now);
            ready!(self.timer.as_mut().poll(cx));
            self.stop_waiting();
            if self.behind >= self.most {
                return Poll::Ready(None);
            }
            let now = Instant::now();
            let next = if self.behind < LAG { LAG } else { self.most };
            if let Some(wait) = self
                .wait
                .filter(|_| self.behind >= LAG && self.seat.is_none())
            {
                self.seat = Some(self.limits.seat(wait, now - LAG));
            }
            self.waiting_since = Some(now);
            self.timer.as_mut().reset(now + (next - self.behind));
        }
    }

    /// As [`poll_patience`](Self::poll_patience) for a reader, who is then counted as dropped.
    pub(super) fn poll_reader(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let reason = ready!(self.poll_patience(cx));
        self.limits.count(reason.unwrap_or(Reason::SlowReader));
        Poll::Ready(())
    }
}

/// A request's body, which fails with 408 if it comes too slowly.
pub(super) struct PacedBody {
    body: Incoming,
    /// An upload can outlast its answer.
    call: OpenCall,
    conversation: Option<Conversation>,
    /// Most bodies never have to be waited for.
    pace: Option<Box<Pace>>,
}

impl PacedBody {
    pub(super) fn new(body: Incoming, call: OpenCall, conversation: Option<Conversation>) -> Self {
        Self {
            body,
            call,
            conversation,
            pace: None,
        }
    }

    fn poll_refusal(&mut self, cx: &mut Context<'_>) -> Poll<Refusal> {
        let limits = self.call.progress().limits;
        self.conversation.take_if(|it| it.is_denied());
        let pace = self.pace.get_or_insert_with(|| match self.conversation {
            None => Pace::new(limits, Some(Wait::Upload), limits.settings.body_timeout),
            Some(_) => Pace::new(limits, None, limits.idle_timeout),
        });
        let reason = loop {
            let reason = ready!(pace.poll_patience(cx));
            match &self.conversation {
                // Like a tunnel, it is then for the function to end.
                Some(it) if it.is_being_answered() => pace.earn(Duration::MAX),
                _ => break reason,
            }
        };
        limits.count(reason.unwrap_or(Reason::SlowBody));
        self.call.progress().forget_body();
        let (seconds, rate) = (pace.most.as_secs(), limits.settings.min_body_rate);
        let detail = match reason {
            Some(_) => "The body came slowly, and the gateway needed the room.".to_owned(),
            None if rate == 0 || self.conversation.is_some() => {
                format!("No more of the body came for {seconds} s.")
            }
            None => format!("The body fell {seconds} s behind a rate of {rate} bytes a second."),
        };
        Poll::Ready(Refusal::new(Cause::SlowBody, detail))
    }
}

impl http_body::Body for PacedBody {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) else {
            return this.poll_refusal(cx).map(|it| Some(Err(it.into())));
        };
        match (&mut this.pace, &frame) {
            (Some(pace), Some(Ok(frame))) if !this.body.is_end_stream() => {
                let bytes = frame.data_ref().map_or(0, Bytes::len) as u64;
                let rate = this.call.progress().limits.settings.min_body_rate;
                let earned = Duration::from_secs(bytes).checked_div(rate);
                let earned = earned.filter(|_| this.conversation.is_none());
                pace.earn(earned.unwrap_or(Duration::MAX));
            }
            (pace, _) => *pace = None,
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
