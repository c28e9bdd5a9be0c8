//! Reading bodies whole, under a limit that all of them share.

use std::sync::Arc;
use std::time::Duration;

use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;

use crate::{Body, Cause, Refusal};

/// How long a caller has to send a body.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection's own buffer holds this much anyway, so large bodies cannot starve small ones.
const FREE_BYTES: usize = 8 << 10;

/// The memory that one kind of body may take. Clones share it.
#[derive(Clone, Debug)]
pub struct Budget {
    what: &'static str,
    bytes: Arc<Semaphore>,
}

impl Budget {
    /// A budget for bodies that refusals call `what`, such as `event`.
    pub fn new(what: &'static str, bytes: usize) -> Self {
        let bytes = Arc::new(Semaphore::new(bytes));
        Self { what, bytes }
    }

    /// Gives `body` back in memory, holding its share of the budget until it is dropped.
    ///
    /// It refuses a body that is over `limit` (413) or too slow (408), and any large one while the
    /// budget is spent (503).
    pub async fn read(&self, body: Body, limit: u32) -> Result<Body, Refusal> {
        let read = tokio::time::timeout(READ_TIMEOUT, self.gather(body, limit as usize));
        read.await.map_err(|_| {
            let (what, seconds) = (self.what, READ_TIMEOUT.as_secs());
            Refusal::new(
                Cause::SlowBody,
                format!("The {what} took over {seconds} s."),
            )
        })?
    }

    /// Charges for bytes as they come, so that a length alone reserves nothing.
    async fn gather(&self, mut body: Body, limit: usize) -> Result<Body, Refusal> {
        let charge = |bytes: usize| {
            let charged = self.bytes.clone().try_acquire_many_owned(bytes as u32);
            charged.map_err(|_| {
                let detail = format!("Too many large {}s are in memory.", self.what);
                Refusal::new(Cause::NodeBusy, detail).with_retry_after(Duration::from_secs(1))
            })
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(Refusal::too_large(limit as u64));
        }
        let (mut whole, mut charged) = (Vec::new(), charge(0)?);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else {
                continue;
            };
            let total = whole.len() + data.len();
            if total > limit {
                return Err(Refusal::too_large(limit as u64));
            }
            charged.merge(charge(
                total.saturating_sub(FREE_BYTES) - charged.num_permits(),
            )?);
            whole.extend_from_slice(&data);
        }
        body.set_bytes(whole.into());
        body.hold(charged);
        Ok(body)
    }
}
