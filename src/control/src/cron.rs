//! Jobs' schedules: the leader fires them, and every node can show them and keep a copy.

mod agenda;
mod backup;
mod configured;
mod decide;
mod status;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use slimgate_model::job::{JobBoard, JobDefinition, JobRequest};
use slimgate_model::{Catalog, Cron, InvalidCron, Nodes};
use slimgate_store::Store;
use slimgate_store::schedules::Schedule;
use tokio::time::{Instant, sleep};

use self::agenda::Agenda;
pub use self::backup::keep_backup;
pub use self::status::{ScheduleStatus, Timetable};

/// How many schedules are read between two yields, and written at once.
const PAGE: usize = 128;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(10);

/// The wall clock, in Unix seconds.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// The job that a schedule runs. The default does not stand in for one that was removed.
pub fn job_of(board: &JobBoard, schedule: &Schedule) -> Option<Arc<JobDefinition>> {
    let job = board.resolve(&schedule.job);
    (schedule.takes_default || job.name.as_str() == schedule.job).then_some(job)
}

/// Fires the schedules whenever this node leads.
pub async fn run(store: Store, catalog: Catalog) -> Infallible {
    let mut leadership = store.leadership();
    // Before that, the marks of configured schedules would look unneeded, and functions unknown.
    crate::jobs::until_known(&catalog).await;
    loop {
        // The store holds the sender, so neither wait fails.
        let _ = leadership.wait_for(|&leads| leads).await;
        tokio::select! {
            biased;
            () = async { drop(leadership.wait_for(|&leads| !leads).await) } => {}
            never = lead(&store, &catalog) => match never {},
        }
    }
}

async fn lead(store: &Store, catalog: &Catalog) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let Err(error) = Agenda::follow(store.schedules(), catalog).await else {
            continue;
        };
        if began.elapsed() > LAST_PAUSE {
            pause = FIRST_PAUSE;
        }
        // The first few are an election, or the start.
        if pause > LAST_PAUSE / 10 {
            tracing::warn!(%error, "schedules cannot fire now, and will catch up");
        }
        sleep(pause).await;
        pause = (pause * 2).min(LAST_PAUSE);
    }
}

/// Reads each expression once, since many schedules share a few.
#[derive(Default)]
struct Expressions(HashMap<(String, Option<String>), Arc<Cron>>);

impl Expressions {
    fn of(&mut self, request: &JobRequest) -> Result<Arc<Cron>, InvalidCron> {
        let text = request.schedule.as_deref().unwrap_or_default();
        self.read(text, request.time_zone.as_deref())
    }

    fn read(&mut self, text: &str, zone: Option<&str>) -> Result<Arc<Cron>, InvalidCron> {
        const MOST_KEPT: usize = 2048;
        let key = (text.to_owned(), zone.map(str::to_owned));
        if let Some(known) = self.0.get(&key) {
            return Ok(known.clone());
        }
        let cron = Arc::new(Cron::parse(text, zone)?);
        if self.0.len() < MOST_KEPT {
            self.0.insert(key, cron.clone());
        }
        Ok(cron)
    }
}
