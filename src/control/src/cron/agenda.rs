//! The leader's list of what is due when. It holds two numbers for each schedule, and reads the
//! rest from the store when that is due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use slimgate_model::job::JobRequest;
use slimgate_model::{Catalog, Cron};
use slimgate_store::Error;
use slimgate_store::calls::{Order, QueueName, Runs};
use slimgate_store::schedules::{Firing, Origin, Put, Schedule, Schedules};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::decide::{Need, need};
use super::{Expressions, PAGE, configured, job_of, now};

/// A timer does not see the wall clock jump, or the machine sleep. So the clock is read this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// Seconds until a run that found no room is offered again.
const NO_ROOM_PAUSE: i64 = 10;
/// The bounds on one command.
const MOST_FIRINGS: usize = 512;
const MOST_BYTES: usize = 1 << 20;

pub(super) struct Agenda<'a> {
    schedules: Schedules,
    catalog: &'a Catalog,
    /// By job and stored id.
    configured: HashMap<(String, String), JobRequest>,
    /// The numbers of their marks.
    marks: HashSet<u64>,
    /// Whether one of those is gone. A former leader with other definitions can remove it late.
    lacks_mark: bool,
    /// Times and numbers. That of a removed schedule stays until it is due.
    due: BinaryHeap<Reverse<(i64, u64)>>,
    /// The first number that has not been read.
    unread: u64,
    expressions: Expressions,
}

/// A firing that was sent.
struct Sent {
    number: u64,
    mark: i64,
    next: Option<i64>,
}

impl<'a> Agenda<'a> {
    /// Fires schedules until the agenda has to be made anew.
    pub(super) async fn follow(schedules: Schedules, catalog: &'a Catalog) -> Result<(), Error> {
        let (mut editions, mut definitions) = (schedules.editions(), catalog.jobs().subscribe());
        let first = *editions.borrow();
        schedules.catch_up().await?;
        let mut agenda = Self {
            schedules,
            catalog,
            configured: HashMap::new(),
            marks: HashSet::new(),
            lacks_mark: false,
            due: BinaryHeap::new(),
            unread: 0,
            expressions: Expressions::default(),
        };
        let mut before = now();
        agenda.take_configured().await?;
        loop {
            let edition = *editions.borrow_and_update();
            let removed = edition.removed.saturating_sub(first.removed) as usize;
            let went_back = std::mem::replace(&mut before, now()) > before;
            if went_back
                || agenda.lacks_mark
                || !edition.continues(&first)
                || removed > PAGE + agenda.due.len() / 2
                || definitions.has_changed().unwrap_or(false)
            {
                return Ok(());
            }
            if edition.added > agenda.unread {
                agenda.read_new().await?;
                agenda.unread = agenda.unread.max(edition.added);
            }
            let wait = agenda.wait();
            if wait == Some(Duration::ZERO) {
                agenda.fire().await?;
                continue;
            }
            agenda.expressions = Expressions::default();
            tokio::select! {
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                _ = editions.changed() => {}
                _ = definitions.changed() => return Ok(()),
            }
        }
    }

    fn wait(&self) -> Option<Duration> {
        let Reverse((time, _)) = self.due.peek()?;
        let left = time.saturating_mul(1000) - Timestamp::now().as_millisecond();
        Some(Duration::from_millis(left.max(0).unsigned_abs()).min(LONGEST_SLEEP))
    }

    /// Gives a mark to each configured schedule that has none.
    async fn take_configured(&mut self) -> Result<(), Error> {
        let mut new = Vec::new();
        for job in self.catalog.jobs().definitions().values() {
            for (id, request) in configured::of(job) {
                let (name, text) = (job.name.as_str(), request.schedule.as_deref());
                match self.expressions.of(request) {
                    Ok(cron) if cron.ever_occurs() => {}
                    Ok(_) => {
                        tracing::warn!(job = name, schedule = text, "this schedule never occurs");
                        continue;
                    }
                    Err(error) => {
                        tracing::warn!(job = name, %error, "a schedule is left out");
                        continue;
                    }
                }
                let id = configured::stored_id(&id);
                if self.schedules.find(name, &id)?.is_none() {
                    new.push(Schedule {
                        job: name.into(),
                        id: id.clone(),
                        origin: Origin::Configured,
                        body: Bytes::new(),
                        last: now(),
                        takes_default: false,
                    });
                }
                self.configured.insert((name.into(), id), request.clone());
            }
        }
        for page in new.chunks(PAGE) {
            let put = |it: &Schedule| self.schedules.put(it.clone(), Put::Add);
            try_join_all(page.iter().map(put)).await?;
        }
        Ok(())
    }

    /// Takes in the schedules that were added, and removes the marks that no definition needs.
    async fn read_new(&mut self) -> Result<(), Error> {
        loop {
            let (page, mut unneeded) = (self.schedules.page(self.unread, PAGE)?, Vec::new());
            for (number, schedule) in &page {
                self.unread = number + 1;
                let is_configured = schedule.origin == Origin::Configured;
                match self.read(schedule) {
                    Some((_, cron)) => {
                        self.marks.extend(is_configured.then_some(*number));
                        self.plan(*number, need(&cron, schedule.last, now()));
                    }
                    None if is_configured => unneeded.push(*number),
                    None => {
                        let Schedule { job, id, .. } = schedule;
                        tracing::warn!(
                            job,
                            id,
                            "a stored schedule cannot be read, and never fires"
                        );
                    }
                }
            }
            try_join_all(unneeded.into_iter().map(|it| self.schedules.remove(it))).await?;
            if page.len() < PAGE {
                return Ok(());
            }
            yield_now().await;
        }
    }

    fn read(&mut self, schedule: &Schedule) -> Option<(JobRequest, Arc<Cron>)> {
        let request = match schedule.origin {
            Origin::Configured => {
                let key = (schedule.job.clone(), schedule.id.clone());
                self.configured.get(&key)?.clone()
            }
            _ => JobRequest::parse(&schedule.body).ok()?,
        };
        let cron = self.expressions.of(&request).ok()?;
        Some((request, cron))
    }

    fn plan(&mut self, number: u64, need: Need) {
        let time = match need {
            Need::Wait(time) | Need::Run(time) => time,
            Need::Rewind => 0,
            Need::Never => return,
        };
        self.due.push(Reverse((time, number)));
    }

    /// Fires as many of those that are due as one command holds.
    async fn fire(&mut self) -> Result<(), Error> {
        let (now, mut bytes) = (now(), 0);
        let (mut firings, mut sent, mut refused) = (Vec::new(), Vec::new(), BTreeMap::new());
        for _ in 0..MOST_FIRINGS {
            let first = self.due.peek().filter(|it| it.0.0 <= now);
            let Some(&Reverse((_, number))) = first.filter(|_| bytes < MOST_BYTES) else {
                break;
            };
            self.due.pop();
            let Some(schedule) = self.schedules.get(number)? else {
                self.lacks_mark |= self.marks.contains(&number);
                continue;
            };
            let Some((request, cron)) = self.read(&schedule) else {
                continue;
            };
            let (mark, run) = match need(&cron, schedule.last, now) {
                Need::Rewind => (now, None),
                Need::Run(occurrence) => match self.order(&schedule, request) {
                    Ok(order) => (occurrence, Some(order)),
                    // Only another definition can help, and that brings a new agenda.
                    Err(why) => {
                        refused.insert(schedule.job, (schedule.id, why));
                        continue;
                    }
                },
                later => {
                    self.plan(number, later);
                    continue;
                }
            };
            let (firing, next) = (
                Firing::new(number, schedule.last, mark, run),
                cron.next_after(mark),
            );
            bytes += firing.size();
            firings.push(firing);
            sent.push(Sent { number, mark, next });
        }
        for (job, (id, cause)) in refused {
            tracing::warn!(job, id, %cause, "a schedule is held until its job allows it");
        }
        if firings.is_empty() {
            yield_now().await;
            return Ok(());
        }
        let fired = self.schedules.fire(firings).await?;
        self.plan_again(sent, fired)
    }

    fn order(
        &self,
        schedule: &Schedule,
        mut request: JobRequest,
    ) -> Result<(QueueName, Order), String> {
        let job = job_of(self.catalog.jobs(), schedule).ok_or("The job has no definition.")?;
        // The job may have been closed to outsiders since one of them made this.
        let admitted = job.admit(&request, schedule.origin != Origin::Outside);
        admitted.map_err(|why| why.to_string())?;
        if schedule.origin == Origin::Outside {
            job.confine(&mut request, self.catalog);
        }
        Ok(Runs::order(&job.name, &request))
    }

    fn plan_again(&mut self, sent: Vec<Sent>, fired: u64) -> Result<(), Error> {
        let (are_all_fired, mut stuck) = (fired == sent.len() as u64, None);
        for Sent { number, mark, next } in sent {
            let stored = match are_all_fired {
                true => None,
                false => self.schedules.get(number)?,
            };
            let time = match stored.filter(|it| it.last < mark) {
                Some(schedule) => {
                    stuck = Some(schedule.job);
                    Some(now() + NO_ROOM_PAUSE)
                }
                None => next,
            };
            self.due.extend(time.map(|time| Reverse((time, number))));
        }
        if let Some(job) = stuck {
            tracing::warn!(
                job,
                "a schedule's run has no room in its queue, and will catch up"
            );
        }
        Ok(())
    }
}
