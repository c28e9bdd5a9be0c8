//! One spell as the leader: a lane for each job, and a keeper for each run that needs one.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use slimgate_model::job::JobName;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::keeper::Keeper;
use super::{Shared, lane, until_known};

/// A run's job and id.
pub(super) type RunName = (JobName, String);

/// Dropping it ends every lane and keeper.
pub(super) async fn serve(shared: &Arc<Shared>) -> Infallible {
    let board = shared.board();
    // Until then, a dependency would look unknown, and a run that exists would look lost.
    until_known(&shared.catalog).await;
    let mut reports = board.follow();
    let mut news: Vec<RunName> = reports.next().await;

    // It holds no more than two names for each claim, and is emptied at once.
    let (claims, mut claimed) = mpsc::unbounded_channel();
    let mut additions = shared.runs.additions();
    additions.mark_changed();
    let (mut known, mut lanes) = (HashSet::new(), JoinSet::new());
    let mut bells = HashMap::<RunName, watch::Sender<()>>::new();
    let mut keepers = JoinSet::new();
    loop {
        for run in news.drain(..) {
            let bell = bells.entry(run.clone()).or_default();
            if bell.send(()).is_err() {
                keepers.spawn(Keeper::new(shared.clone(), run, bell.subscribe()).run());
            }
        }
        tokio::select! {
            runs = reports.next() => news = runs,
            1.. = claimed.recv_many(&mut news, 256) => {}
            Some(ended) = keepers.join_next() => {
                let Ok((run, bell)) = ended else { continue };
                // News may have come between its last look and now.
                let has_news = bell.has_changed().unwrap_or(false);
                bells.remove(&run);
                news.extend(has_news.then_some(run));
            }
            Ok(()) = additions.changed() => {
                for job in shared.runs.jobs() {
                    if known.insert(job.clone()) {
                        lanes.spawn(lane::run(shared.clone(), job, claims.clone()));
                    }
                }
            }
        }
    }
}
