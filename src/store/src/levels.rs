//! Keeps a command of a later release out of the log until every member knows it.
//!
//! Each command has a level, and each node reports the highest that it knows. Once all members
//! have reported more than the cluster's level, the leader raises that through the log. So the
//! level holds on every node, and also while a member is down.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;

use crate::Error;
use crate::command::Mutation;
use crate::opened::Opened;
use crate::service::Shared;

/// The commands that every release knows.
pub(crate) const FIRST: u32 = 1;
/// The commands that this release knows. A release that adds some adds one to this.
pub(crate) const KNOWN: u32 = FIRST;

const ASKING_PERIOD: Duration = Duration::from_millis(500);

/// Refuses a command of `level` if some member may not know it.
pub(crate) fn admit(shared: &Shared, level: u32) -> Result<(), Error> {
    if level == FIRST {
        return Ok(());
    }
    let opened = shared.serving.read().clone().ok_or(Error::Unavailable)?;
    let agreed = opened.state.view().level().map_err(Error::unreadable)?;
    (level <= agreed).then_some(()).ok_or(Error::NotUpgraded)
}

/// Raises the cluster's level whenever this node leads, until it is this release's.
pub(crate) async fn raise(opened: &Opened) -> io::Result<Infallible> {
    let (shared, agreed) = (&opened.shared, || opened.state.view().level());
    while agreed()? < shared.known_level.load(Relaxed) {
        if *shared.leadership.borrow()
            && let Some(to) = lowest(opened).await
            && to > agreed()?
            && shared
                .queue
                .submit(Mutation::RaiseLevel { to })
                .await
                .is_ok()
        {
            tracing::info!(to, "every member is upgraded: raised the command level");
        } else {
            tokio::time::sleep(ASKING_PERIOD).await;
        }
    }
    std::future::pending().await
}

/// The lowest level among the members, learners too. `None` if one does not answer.
pub(crate) async fn lowest(opened: &Opened) -> Option<u32> {
    let members = opened.raft_now(|now| now.membership_config.clone());
    let reports = members.nodes().map(|(&node, _)| opened.report_of(node));
    let reports = join_all(reports).await.into_iter();
    reports.map(|report| Some(report?.level)).min()?
}
