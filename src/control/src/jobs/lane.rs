//! The task of one job: claims its runs in order, while a slot is free and the next can start.

use std::collections::BTreeMap;
use std::sync::Arc;

use slimgate_model::job::JobName;
use slimgate_store::Error;
use slimgate_store::calls::{RunsView, Summary};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;

use super::needs::{Needs, is_met};
use super::term::RunName;
use super::{STORE_PAUSE, Shared, request_of};

/// The most queued runs that one pass reads.
const LOOK_AHEAD: usize = 64;

struct Lane {
    shared: Arc<Shared>,
    job: JobName,
    /// Told of each run whose claim has opened or closed.
    keepers: UnboundedSender<RunName>,
    /// The ids of the claimed runs, by number.
    claimed: BTreeMap<u64, String>,
    needs: Needs,
}

enum Next {
    Claim {
        limit: u32,
        last: u64,
    },
    Wait,
    /// A run that has no claim holds a slot, so only a report tells of its end.
    WaitForReport,
}

pub(super) async fn run(shared: Arc<Shared>, job: JobName, keepers: UnboundedSender<RunName>) {
    let Some(mut commits) = shared.runs.watch(&job) else {
        return;
    };
    let mut definitions = shared.board().subscribe();
    let mut lane = Lane {
        shared: shared.clone(),
        job,
        keepers,
        claimed: BTreeMap::new(),
        needs: Needs::default(),
    };
    loop {
        commits.mark_unchanged();
        let report = shared.board().next_report();
        match lane.look() {
            Ok(Next::Claim { limit, last }) => {
                if shared.runs.claim(&lane.job, limit, last).await.is_err() {
                    sleep(STORE_PAUSE).await;
                }
            }
            Ok(next) => tokio::select! {
                _ = commits.changed() => {}
                _ = definitions.changed() => {}
                () = lane.needs.changed() => {}
                () = report, if matches!(next, Next::WaitForReport) => {}
            },
            Err(_) => sleep(STORE_PAUSE).await,
        }
    }
}

impl Lane {
    fn look(&mut self) -> Result<Next, Error> {
        let view = self.shared.runs.local(&self.job)?;
        let queue = view.summary()?;
        self.follow_claims(&view, &queue)?;
        // The runs of a job that was removed wait for it to come back.
        let job = self.shared.definition(&self.job);
        let Some(job) = job.filter(|_| queue.ready() > 0) else {
            self.needs = Needs::default();
            return Ok(Next::Wait);
        };
        let limit = self.shared.slots(&job, &queue);
        let mut next = Vec::new();
        for number in view.queued(queue.room(limit).min(LOOK_AHEAD))? {
            let request = request_of(&view, number)?.unwrap_or_default();
            next.push((number, job.dependencies(&request)));
        }
        let all: Vec<_> = next.iter().flat_map(|it| it.1.clone()).collect();
        self.needs.hold(&self.shared, &all);
        let catalog = &self.shared.catalog;
        let ready = (next.iter()).take_while(|it| it.1.iter().all(|it| is_met(catalog, it)));
        Ok(match ready.last() {
            Some(&(last, _)) => Next::Claim { limit, last },
            None if limit < job.parallelism => Next::WaitForReport,
            None => Next::Wait,
        })
    }

    fn follow_claims(&mut self, view: &RunsView, queue: &Summary) -> Result<(), Error> {
        let tell = |id| drop(self.keepers.send((self.job.clone(), id)));
        let closed = (self.claimed).extract_if(.., |&number, _| !queue.is_claimed(number));
        closed.for_each(|(_, id)| tell(id));
        for number in queue.claimed() {
            if !self.claimed.contains_key(&number)
                && let Some(run) = view.get(number)?
            {
                self.claimed.insert(number, run.status.id.to_string());
                tell(run.status.id.to_string());
            }
        }
        Ok(())
    }
}
