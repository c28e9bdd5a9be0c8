//! Bounds the calls that wait for a replica, so that a stuck function cannot fill the node.
//!
//! - **Reads:** the lines that the wake layer keeps. A call that need not wait always passes.
//! - **Refuses:** with 429 when the function's line is full, and with 503 when the node's lines
//!   are, both with `Retry-After`. Threads do not lock each other out, so each can add one call
//!   beyond a bound.

use std::time::Duration;

use slimgate_model::{Cause, FunctionCall, Refusal, Request};

use crate::Check;
use crate::check::check_layer;

/// Builds [`Backpressure`].
#[derive(Clone, Copy, Debug)]
pub struct BackpressureLayer {
    /// The most calls that may wait for one function.
    pub per_function: usize,
    /// The most calls that may wait for all functions together.
    pub per_node: usize,
}

check_layer!(BackpressureLayer builds Backpressure);

impl Check for BackpressureLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let Some(call) = FunctionCall::of(request) else {
            return Ok(());
        };
        let function = &call.function;
        let (cause, limit, whom) = if function.waiting_calls() >= self.per_function {
            (
                Cause::FunctionBusy,
                self.per_function,
                function.name().as_str(),
            )
        } else if function.waiting_calls_on_node() >= self.per_node {
            (Cause::NodeBusy, self.per_node, "this gateway's functions")
        } else {
            return Ok(());
        };
        if !function.would_wait() || call.is_probe(request) {
            return Ok(());
        }
        let detail = format!("{limit} calls are already waiting for {whom}.");
        let refusal = Refusal::new(cause, detail).with_retry_after(Duration::from_secs(1));
        function.answers().add(refusal.status());
        Err(refusal)
    }
}
