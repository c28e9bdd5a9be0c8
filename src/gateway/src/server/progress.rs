//! What a connection is doing, as its socket and its calls report it. All are on one thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::limits::Limits;

pub(super) struct Progress {
    pub(super) limits: &'static Limits,
    begun_calls: AtomicU32,
    open_calls: AtomicU32,
    /// Those of them whose answer is [`Endless`](super::Endless).
    endless_calls: AtomicU32,
    has_been_endless: AtomicBool,
    is_in_head: AtomicBool,
    is_multiplexed: AtomicBool,
    has_body: AtomicBool,
    is_http10: AtomicBool,
    should_look_for_hangup: AtomicBool,
    /// Whether the last read was for a head, and found nothing.
    is_drained: AtomicBool,
    has_unsent: AtomicBool,
    allows_half_close: bool,
}

/// A call, until its body or its response has ended.
pub(super) struct OpenCall(Arc<Progress>);

pub(super) struct EndlessCall(OpenCall);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Head,
    Busy,
    Idle,
}

impl Progress {
    pub(super) fn new(limits: &'static Limits, allows_half_close: bool) -> Self {
        Self {
            limits,
            begun_calls: 0.into(),
            open_calls: 0.into(),
            endless_calls: 0.into(),
            has_been_endless: false.into(),
            is_in_head: true.into(),
            is_multiplexed: false.into(),
            has_body: false.into(),
            is_http10: false.into(),
            should_look_for_hangup: false.into(),
            is_drained: false.into(),
            has_unsent: false.into(),
            allows_half_close,
        }
    }

    /// Whether a caller may close its sending side, and still wait for its answer.
    pub(super) fn allows_half_close(&self) -> bool {
        self.allows_half_close && !self.is_multiplexed.load(Relaxed)
    }

    /// The number of the latest call, and whether any is open.
    pub(super) fn latest_call(&self) -> (u32, bool) {
        let is_open = self.open_calls.load(Relaxed) > 0;
        (self.begun_calls.load(Relaxed), is_open)
    }

    pub(super) fn begin_call(self: &Arc<Self>, version: http::Version, has_body: bool) -> OpenCall {
        self.begun_calls.fetch_add(1, Relaxed);
        if version != http::Version::HTTP_2 {
            self.is_in_head.store(false, Relaxed);
        }
        self.is_drained.store(false, Relaxed);
        self.is_http10
            .store(version == http::Version::HTTP_10, Relaxed);
        self.has_body.store(has_body, Relaxed);
        self.open_call()
    }

    pub(super) fn open_call(self: &Arc<Self>) -> OpenCall {
        self.open_calls.fetch_add(1, Relaxed);
        OpenCall(self.clone())
    }

    /// Whether it has carried an endless answer, whose last bytes may still be unsent.
    pub(super) fn has_been_endless(&self) -> bool {
        self.has_been_endless.load(Relaxed)
    }

    pub(super) fn has_only_endless_calls(&self) -> bool {
        self.endless_calls.load(Relaxed) == self.open_calls.load(Relaxed)
    }

    /// Between HTTP/1 calls, any byte starts a head.
    pub(super) fn note_read(&self, has_bytes: bool) {
        let is_between_calls = self.open_calls.load(Relaxed) == 0;
        self.is_drained
            .store(is_between_calls && !has_bytes, Relaxed);
        if is_between_calls && has_bytes && !self.is_multiplexed.load(Relaxed) {
            self.is_in_head.store(true, Relaxed);
        }
    }

    /// For a head that began during the call before it, or in HTTP/2.
    pub(super) fn note_head(&self, is_unfinished: bool) {
        self.is_in_head.store(is_unfinished, Relaxed);
    }

    pub(super) fn note_unsent(&self, has_unsent: bool) {
        self.has_unsent.store(has_unsent, Relaxed);
    }

    /// Whether all is written, and the server waits for nothing but more of a head.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_drained.load(Relaxed) && !self.has_unsent.load(Relaxed)
    }

    /// HTTP/2 has frames between requests, and is always being read.
    pub(super) fn mark_multiplexed(&self) {
        self.is_multiplexed.store(true, Relaxed);
    }

    /// No more of the last body is on its way, so closing need not wait for it.
    pub(super) fn forget_body(&self) {
        self.has_body.store(false, Relaxed);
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

    pub(super) fn ask_for_hangup_check(&self, is_wanted: bool) {
        self.should_look_for_hangup.store(is_wanted, Relaxed);
    }

    pub(super) fn take_hangup_check(&self) -> bool {
        self.should_look_for_hangup.load(Relaxed)
            && self.should_look_for_hangup.swap(false, Relaxed)
    }

    /// The phase, and a number that tells it from the same phase of another request.
    /// Half a head in HTTP/2 blocks every other stream, so it counts even beside open calls.
    pub(super) fn phase(&self) -> (Phase, u32) {
        let (number, is_open) = self.latest_call();
        let phase = match (self.is_in_head.load(Relaxed), is_open) {
            (true, _) => Phase::Head,
            (false, true) => Phase::Busy,
            (false, false) => Phase::Idle,
        };
        (phase, number)
    }
}

impl OpenCall {
    pub(super) fn progress(&self) -> &Progress {
        &self.0
    }

    pub(super) fn endless(self) -> EndlessCall {
        self.0.endless_calls.fetch_add(1, Relaxed);
        self.0.has_been_endless.store(true, Relaxed);
        EndlessCall(self)
    }
}

impl Drop for EndlessCall {
    fn drop(&mut self) {
        self.0.progress().endless_calls.fetch_sub(1, Relaxed);
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.open_calls.fetch_sub(1, Relaxed);
    }
}
