//! The schedules as a job's status shows them.

use std::collections::BTreeMap;

use serde::Serialize;
use slimgate_model::job::{JobBoard, JobName, JobRequest, Resources};
use slimgate_store::Store;
use slimgate_store::schedules::Origin;
use utoipa::ToSchema;

use super::{Expressions, PAGE, configured, job_of, now};

/// One schedule of a job.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ScheduleStatus {
    /// Eight hex digits, if it is configured.
    id: String,
    /// The cron expression.
    schedule: String,
    /// The expression's zone, if it is not UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_zone: Option<String>,
    /// Empty means the job's own.
    image: String,
    /// In Unix seconds. Null if it never occurs.
    next_execution_timestamp: Option<i64>,
    resources: Option<Resources>,
    /// What its runs wait for, in the place of the job's list.
    pub depends_on: Option<Vec<String>>,
}

/// The schedules of each job that is open to such a caller: the configured ones, and then the
/// API's, oldest first. It reads this node's copy of the store, and does without if that is closed.
pub fn statuses(
    store: &Store,
    board: &JobBoard,
    is_internal: bool,
) -> BTreeMap<JobName, Vec<ScheduleStatus>> {
    let (mut expressions, now) = (Expressions::default(), now());
    let mut status = |id, request: JobRequest, last: i64| {
        let cron = expressions.of(&request).ok();
        ScheduleStatus {
            id,
            next_execution_timestamp: cron.and_then(|it| it.next_after(now.max(last))),
            schedule: request.schedule.unwrap_or_default(),
            time_zone: request.time_zone,
            image: request.image,
            resources: request.resources,
            depends_on: request.depends_on,
        }
    };
    let mut all = BTreeMap::new();
    for job in board.definitions().values() {
        if job.is_open_to(is_internal) {
            let own = configured::of(job).map(|(id, request)| status(id, request.clone(), now));
            all.insert(job.name.clone(), Vec::from_iter(own));
        }
    }
    let (schedules, mut from) = (store.schedules(), 0);
    while !all.is_empty() {
        let page = schedules.page(from, PAGE).unwrap_or_default();
        let is_last = page.len() < PAGE;
        for (number, schedule) in page {
            from = number + 1;
            if schedule.origin != Origin::Configured
                && let Some(listed) = job_of(board, &schedule).and_then(|it| all.get_mut(&it.name))
                && let Ok(request) = JobRequest::parse(&schedule.body)
            {
                listed.push(status(schedule.id, request, schedule.last));
            }
        }
        if is_last {
            break;
        }
    }
    all
}
