//! Keeps readiness, leadership and their metrics true.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use slimgate_peer::Error;
use tokio::time::{sleep, timeout};

use crate::opened::Opened;
use crate::raft::LEASE;

const CHECK_PERIOD: Duration = Duration::from_millis(50);
const PROBE_PERIOD: Duration = Duration::from_millis(250);
const MAX_QUIET_SKEW_SECONDS: f64 = 2.0;

pub(crate) async fn run(opened: &Arc<Opened>) -> io::Result<Infallible> {
    tokio::select! {
        never = probe(opened) => Ok(never),
        never = publish(opened) => Ok(never),
    }
}

/// A read's round shows at once that there is a leader, that it has a quorum, and that this node
/// has caught up.
async fn probe(opened: &Arc<Opened>) -> Infallible {
    loop {
        let _ = opened.confirm_read().await;
        sleep(PROBE_PERIOD).await;
    }
}

async fn publish(opened: &Opened) -> Infallible {
    let (shared, metrics) = (&opened.shared, &opened.shared.metrics);
    let mut changes = opened.raft.server_metrics();
    let (mut last_leader, mut was_skewed) = (None, false);
    loop {
        let (leader, leads, membership) = opened.raft_now(|now| {
            let is_backed = now.last_quorum_acked.is_some_and(|at| at.elapsed() < LEASE);
            let is_own_quorum = now.membership_config.voter_ids().eq([now.id]);
            let leads = now.state == ServerState::Leader && (is_backed || is_own_quorum);
            (now.current_leader, leads, now.membership_config.clone())
        });
        // Neither moves by itself when the node restarts idle, or takes a snapshot from the leader.
        let held = opened.raft_now(|now| now.last_log_index.unwrap_or(0));
        let applied = metrics.applied_index.get();
        for (gauge, least) in [
            (&metrics.last_index, held),
            (&metrics.committed_index, applied),
        ] {
            gauge.set(gauge.get().max(least));
        }
        opened.peers.learn(&membership);
        opened.peers.judge_reach(&membership, leads);
        if let Some(leader) = leader.filter(|_| leader != last_leader) {
            last_leader = Some(leader);
            metrics.leader_changes.inc();
            let is_this_node = leader == opened.identity.node;
            tracing::info!(
                leader = format!("{leader:016x}"),
                is_this_node,
                "there is a new leader"
            );
        }
        let has_consensus =
            opened.reads.is_fresh() && opened.is_settled_voter() && !opened.is_rival();
        shared.publish(has_consensus && !opened.is_restoring(), leads);
        let is_shut_out = !has_consensus && opened.peers.any_fails_with(&Error::Protocol);
        metrics.protocol_compatible.set((!is_shut_out).into());
        metrics
            .restore_in_progress
            .set(opened.is_restoring().into());

        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let seconds = (wall.as_millis() as f64 - shared.clock.now() as f64) / 1000.0;
        metrics.clock_skew.set(seconds);
        let is_skewed = seconds.abs() > MAX_QUIET_SKEW_SECONDS;
        if is_skewed && !was_skewed {
            tracing::warn!(
                seconds,
                "clock skew: this machine's time differs from the store's"
            );
        }
        was_skewed = is_skewed;
        if let Ok(Err(_)) = timeout(CHECK_PERIOD, changes.changed()).await {
            sleep(CHECK_PERIOD).await;
        }
    }
}
