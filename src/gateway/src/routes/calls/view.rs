//! A call as JSON. Nothing of its request is shown, so no credential is.

use jiff::Timestamp;
use serde::Serialize;
use slimgate_control::status_of;
use slimgate_store::calls::{Stage, State, Status};

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Call)]
pub(super) struct CallView {
    id: String,
    state: State,
    tries: u32,
    #[schema(required)]
    last_status: Option<u16>,
    #[schema(format = DateTime)]
    created_at: String,
    /// The start of the latest try.
    #[schema(required, format = DateTime)]
    started_at: Option<String>,
    #[schema(required, format = DateTime)]
    next_try_at: Option<String>,
    #[schema(required, format = DateTime)]
    ended_at: Option<String>,
}

impl CallView {
    pub(super) fn of(status: &Status) -> Self {
        let state = status.state();
        let is_timed = matches!(status.stage, Stage::Delayed | Stage::Resting);
        Self {
            id: status.id.to_string(),
            state,
            tries: status.tries,
            last_status: status.last_code.map(|code| status_of(code).as_u16()),
            created_at: time(status.accepted_at),
            started_at: status.started_at.map(time),
            next_try_at: is_timed.then(|| time(status.stage_time)),
            ended_at: state.has_ended().then(|| time(status.stage_time)),
        }
    }
}

/// Always with three decimals, so that times sort as text.
fn time(milliseconds: u64) -> String {
    let time = Timestamp::from_millisecond(milliseconds as i64);
    format!("{:.3}", time.unwrap_or(Timestamp::MAX))
}
