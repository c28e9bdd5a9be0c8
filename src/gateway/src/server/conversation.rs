//! A gRPC call, in which the caller may long be silent without being slow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use slimgate_model::Request;

/// What a call's body must know of the rest of the call. It travels in the request's extensions.
#[derive(Clone, Default)]
pub(crate) struct Conversation(Arc<State>);

#[derive(Default)]
struct State {
    is_denied: AtomicBool,
    is_being_answered: AtomicBool,
}

/// The answer, from its head to its end.
pub(super) struct Answering(Conversation);

impl Conversation {
    /// Makes the request's body an upload like any other. The gateway's own routes speak no gRPC,
    /// so there its content type must not free a caller from the limits.
    pub(crate) fn deny(request: Request) -> Request {
        if let Some(this) = request.extensions().get::<Self>() {
            this.0.is_denied.store(true, Relaxed);
        }
        request
    }

    pub(super) fn is_denied(&self) -> bool {
        self.0.is_denied.load(Relaxed)
    }

    pub(super) fn begin_answer(self) -> Answering {
        self.0.is_being_answered.store(true, Relaxed);
        Answering(self)
    }

    pub(super) fn is_being_answered(&self) -> bool {
        self.0.is_being_answered.load(Relaxed)
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.0.is_being_answered.store(false, Relaxed);
    }
}
