//! What the runners of processes and of containers share.

use std::io;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use slimgate_model::Body;
use slimgate_model::job::{JobBoard, RunError, RunInfo, RunPhase};
use tokio::time::timeout;

/// Longer than a run that ignores SIGTERM is given.
const REMOVAL_WAIT: Duration = Duration::from_secs(20);

/// Waits for the end of a removal that has begun.
pub(crate) async fn until_forgotten(board: &JobBoard, id: &str) -> Result<(), RunError> {
    let gone = timeout(REMOVAL_WAIT, board.until(id, |it| it.is_none())).await;
    gone.map_err(|_| RunError::Unavailable("the run has not stopped yet".into()))
}

/// The report on a try that has ended just now, with an exit code, a reason or both.
pub(crate) fn ended(run: RunInfo, exit_code: Option<i32>, error: Option<String>) -> RunInfo {
    RunInfo {
        phase: match exit_code {
            Some(0) => RunPhase::Succeeded,
            _ => RunPhase::Failed,
        },
        exit_code,
        error: error.filter(|_| exit_code != Some(0)),
        ended_at: Some(jiff::Timestamp::now().as_millisecond().unsigned_abs()),
        ..run
    }
}

/// A log as the body of an answer.
pub(crate) fn body(log: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(log.map_ok(Frame::data)))
}
