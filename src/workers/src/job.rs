//! Work for one worker, already in the form that its socket takes. The node that took the request
//! encodes it and reads the answer, so the worker's node only moves bytes.

use std::time::Duration;

use bytes::Bytes;
use slimgate_model::{Body, Cause, Refusal};

pub(crate) struct Job {
    pub(crate) kind: Kind,
    /// A sync call's opening payload, or the whole text message of a try or an event.
    pub(crate) opening: Bytes,
    /// The longest that the worker, or the caller's body, may be silent.
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Kind {
    Sync,
    /// With the id that its callback names.
    Try(String),
    Event,
}

pub(crate) struct Answer {
    /// The JSON of a response's head.
    pub(crate) head: Bytes,
    pub(crate) body: Body,
}

impl Answer {
    pub(crate) fn of_status(status: i64) -> Self {
        Self {
            head: format!(r#"{{"statusCode":{status}}}"#).into(),
            body: Body::empty(),
        }
    }
}

/// Why a job has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Failure {
    /// The worker has as many calls as it takes. Nothing was sent.
    Full,
    /// The worker has left, is leaving or cannot be reached. Nothing was sent.
    Gone,
    Disconnected,
    Cancelled,
    Silent,
    /// The caller's body broke off or stalled.
    Upload,
    /// The caller held up the worker's other calls by not reading its answer.
    Unread,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let (cause, detail) = match failure {
            Failure::Full => {
                let detail = "Every worker has numberParallelRequestPerPod calls open.";
                return Self::new(Cause::WorkersBusy, detail)
                    .with_retry_after(Duration::from_secs(1));
            }
            Failure::Gone => (Cause::Unreachable, "The worker has disconnected."),
            Failure::Disconnected => (
                Cause::NoAnswer,
                "The worker, or its node, went away before it had answered.",
            ),
            Failure::Cancelled => (Cause::NoAnswer, "The worker cancelled the call."),
            Failure::Silent => (
                Cause::NoAnswer,
                "The worker was silent for its whole HttpTimeout.",
            ),
            Failure::Upload => (Cause::SlowBody, "The request's body stopped coming."),
            Failure::Unread => (Cause::NoAnswer, "The answer was not read in time."),
        };
        Self::new(cause, detail)
    }
}
