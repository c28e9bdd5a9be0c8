//! Bounds the calls that wait for a replica, so that a stuck function cannot fill the node.
//!
//! - **Reads:** the lines and counts that the wake layer keeps.
//! - **Refuses:** with 429 when the function's line is full or it has too many open calls, and with 503 when the node's lines
//!   are, both with `Retry-After`. Threads do not lock each other out, so each can add one call
//!   beyond a bound.

use std::time::Duration;

use slimgate_model::{Cause, Refusal, Request, Tags};

use crate::Check;
use crate::check::check_layer;

/// Builds [`Backpressure`].
#[derive(Clone, Copy, Debug)]
pub struct BackpressureLayer {
    /// The most calls that may wait for one function.
    pub per_function: usize,
    /// The most calls that may wait for all functions together.
    pub per_node: usize,
    /// The most calls that one function may have in all, waiting or not.
    pub open_per_function: usize,
}

check_layer!(BackpressureLayer builds Backpressure);

impl Check for BackpressureLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let tags = Tags::of(request);
        let Some(call) = tags.call() else {
            return Ok(());
        };
        let function = &call.function;
        let name = function.name();
        // An errand that is pinned to a replica joins no line.
        let would_wait = || tags.pin().is_none() && function.would_wait();
        let (cause, detail) = if function.open_calls() >= self.open_per_function {
            (
                Cause::FunctionBusy,
                format!("{name} already has {} open calls.", self.open_per_function),
            )
        } else if function.waiting_calls() >= self.per_function && would_wait() {
            (
                Cause::FunctionBusy,
                format!(
                    "{} calls are already waiting for {name}.",
                    self.per_function
                ),
            )
        } else if function.waiting_calls_on_node() >= self.per_node && would_wait() {
            (
                Cause::NodeBusy,
                format!(
                    "{} calls are already waiting for this gateway's functions.",
                    self.per_node
                ),
            )
        } else {
            return Ok(());
        };
        if call.is_probe(request) {
            return Ok(());
        }
        let refusal = Refusal::new(cause, detail).with_retry_after(Duration::from_secs(1));
        function.answers().add(refusal.status());
        Err(refusal)
    }
}
