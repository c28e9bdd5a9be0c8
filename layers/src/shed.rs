//! Turns requests away while the node is overloaded, before any work is spent on them.
//!
//! - **Reads:** a flag that something else keeps current, and the path.
//! - **Refuses:** with 429 and `Retry-After`, except on the exempt paths. An async call's callback
//!   passes too: refusing it would have finished work done again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use slimgate_model::{Cause, Refusal, Request};

use crate::Check;
use crate::check::check_layer;
use crate::resolve::strip_word;

/// Builds [`Shed`]. The default one never refuses.
#[derive(Clone, Debug, Default)]
pub struct ShedLayer {
    /// Requests are refused while this is set.
    pub overloaded: Arc<AtomicBool>,
    /// When a refused caller may try again.
    pub retry_after: Duration,
    /// Whole paths, in any case, that are never refused.
    pub exempt_paths: Arc<[String]>,
}

check_layer!(ShedLayer builds Shed);

impl Check for ShedLayer {
    fn check(&self, request: &mut Request) -> Result<(), Refusal> {
        let is_exempt = |exempt: &String| exempt.eq_ignore_ascii_case(request.uri().path());
        if !self.overloaded.load(Ordering::Relaxed)
            || self.exempt_paths.iter().any(is_exempt)
            || strip_word(request.uri().path(), "/async-function-callback/").is_some()
        {
            return Ok(());
        }
        let detail = "Service temporarily overloaded. Please retry later.";
        Err(Refusal::new(Cause::Overloaded, detail).with_retry_after(self.retry_after))
    }
}
