//! The schedules as a job's status shows them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use slimgate_model::job::{Definitions, JobBoard, JobName, JobRequest, Resources};
use slimgate_store::schedules::{Edition, Origin, Schedules};
use slimgate_store::{Error, Store};
use utoipa::ToSchema;

use super::decide::upcoming;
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

impl ScheduleStatus {
    /// `last` is its mark.
    fn new(id: String, request: JobRequest, last: i64, moment: &mut Moment) -> Self {
        let mut status = Self {
            id,
            schedule: request.schedule.unwrap_or_default(),
            time_zone: request.time_zone,
            image: request.image,
            next_execution_timestamp: None,
            resources: request.resources,
            depends_on: request.depends_on,
        };
        status.look_ahead(last, moment);
        status
    }

    fn look_ahead(&mut self, last: i64, moment: &mut Moment) {
        let cron = (moment.expressions).read(&self.schedule, self.time_zone.as_deref());
        self.next_execution_timestamp = cron.ok().and_then(|it| upcoming(&it, last, moment.now));
    }
}

/// What one refresh shares.
struct Moment {
    now: i64,
    expressions: Expressions,
}

/// The schedules of every job. Each is parsed when it is new and after each occurrence, so that
/// asking every second costs little.
#[derive(Default)]
pub struct Timetable {
    /// What the rows were read from, if all of them were.
    source: Option<(Edition, Arc<Definitions>)>,
    refreshed_at: i64,
    /// The API's come with their numbers.
    rows: BTreeMap<JobName, Vec<(Option<u64>, ScheduleStatus)>>,
}

impl Timetable {
    /// A job's configured schedules, and then the API's, oldest first.
    pub fn of(&self, job: &JobName) -> impl Iterator<Item = &ScheduleStatus> {
        self.rows.get(job).into_iter().flatten().map(|it| &it.1)
    }

    /// Catches up with this node's copy of the store, and does without if that is closed. It may
    /// read every schedule, so a serving thread must not call it.
    pub fn refresh(&mut self, store: &Store, board: &JobBoard) {
        let (now, expressions) = (now(), Expressions::default());
        let (mut moment, schedules) = (Moment { now, expressions }, store.schedules());
        let source = schedules.edition().ok().map(|it| (it, board.definitions()));
        let went_back = std::mem::replace(&mut self.refreshed_at, now) > now;
        match self.source.take().zip(source.as_ref()) {
            Some((old, new)) if !went_back && new.0.continues(&old.0) => {
                self.source = (old.0 == new.0 && Arc::ptr_eq(&old.1, &new.1)).then_some(old);
            }
            _ => self.rows.clear(),
        }
        if self.source.is_none() && self.read(&schedules, board, &mut moment).is_ok() {
            self.source = source;
        }
        for (_, status) in self.rows.values_mut().flatten() {
            if status.next_execution_timestamp.is_some_and(|it| it <= now) {
                status.look_ahead(now, &mut moment);
            }
        }
    }

    fn read(&mut self, store: &Schedules, board: &JobBoard, at: &mut Moment) -> Result<(), Error> {
        let known = std::mem::take(&mut self.rows).into_values().flatten();
        let mut known: HashMap<_, _> = known.collect();
        for job in board.definitions().values() {
            let own = configured::of(job)
                .map(|(id, it)| (None, ScheduleStatus::new(id, it.clone(), at.now, at)));
            self.rows.insert(job.name.clone(), own.collect());
        }
        let mut page = store.page(0, PAGE)?;
        while let Some(&(last, _)) = page.last() {
            for (number, stored) in page {
                let job = job_of(board, &stored).filter(|_| stored.origin != Origin::Configured);
                let Some(rows) = job.and_then(|it| self.rows.get_mut(&it.name)) else {
                    continue;
                };
                let status = known.remove(&Some(number)).or_else(|| {
                    let request = JobRequest::parse(&stored.body).ok()?;
                    Some(ScheduleStatus::new(stored.id, request, stored.last, at))
                });
                rows.extend(status.map(|it| (Some(number), it)));
            }
            page = store.page(last + 1, PAGE)?;
        }
        Ok(())
    }
}
