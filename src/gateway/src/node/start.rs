//! How long a starting node waits for its store before it takes calls.
//!
//! An orchestrator stops the next node of a rollout as soon as this one serves. So a node that can
//! catch up must do so first, or the rollout would take the quorum away.

use std::future::pending;
use std::time::Duration;

use slimgate_store::Outlook;
use tokio::time::{Instant, sleep};

use super::Node;

/// How long a node looks for a leader before it serves without one. That is several elections.
const LEADER_PATIENCE: Duration = Duration::from_secs(3);
/// How long a member waits for peers that seem to have a quorum. They may be unable to write.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(120);
const LOOK_PERIOD: Duration = Duration::from_millis(50);

/// A node with a new disk has the data a moment before it has replaced its old self as a voter.
pub(super) async fn has_vote(node: &Node) {
    while node.node_list.is_some() && !node.store.has_consensus() {
        sleep(LOOK_PERIOD).await;
    }
}

/// Ends when waiting on would keep functions down, which need no quorum, or hold up the very nodes
/// that the store is waiting for.
pub(super) async fn must_do_without_store(node: &Node, was_member: bool) {
    if node.node_list.is_none() {
        if !was_member {
            return pending().await;
        }
        sleep(LEADER_PATIENCE).await;
        while node.store.status().await.leader.is_some() {
            sleep(LEADER_PATIENCE).await;
        }
        return;
    }
    // The list of nodes comes with the first catalog.
    while node.catalog.complete().await.is_err() {}
    let (began, mut hoped) = (Instant::now(), Instant::now());
    loop {
        match node.store.outlook() {
            Outlook::NoData if node.is_awaited() && !was_member => return,
            Outlook::Quorum if !was_member || began.elapsed() < CATCH_UP_PATIENCE => {
                hoped = Instant::now();
            }
            _ if hoped.elapsed() >= LEADER_PATIENCE && (was_member || node.is_awaited()) => return,
            _ => {}
        }
        sleep(LOOK_PERIOD).await;
    }
}
