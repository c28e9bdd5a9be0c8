//! Nodes whose releases or peer lists differ.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use openraft::{ChangeMembers, LogIdOptionExt, RaftMetrics};
use slimgate_model::{Cause, Nodes, Refusal};

use super::nodes::{Cluster, eventually};
use crate::cluster::plan::Step;
use crate::cluster::steward::attempt;
use crate::raft::Types;
use crate::{Error, levels};

const NEXT: u32 = levels::KNOWN + 1;

/// Has a running node act as a release that knows one more level.
fn upgrade(cluster: &Cluster, at: usize) {
    let opened = cluster.opened(at);
    opened.shared.known_level.store(NEXT, Relaxed);
    let runtime = opened.runtime.clone();
    runtime.spawn(async move { levels::raise(&opened).await });
}

async fn lowest(cluster: &Cluster) -> Option<u32> {
    let opened = cluster.opened(0);
    let runtime = opened.runtime.clone();
    let lowest = runtime.spawn(async move { levels::lowest(&opened).await });
    lowest.await.unwrap()
}

#[tokio::test]
async fn a_new_command_is_held_back_until_every_member_knows_it() {
    let mut cluster = Cluster::of(3).await;
    let admit = |cluster: &Cluster, at| levels::admit(cluster.store(at).shared(), NEXT);
    upgrade(&cluster, 0);
    upgrade(&cluster, 1);
    eventually(async || lowest(&cluster).await == Some(levels::KNOWN)).await;
    assert_eq!(cluster.count(2).await, 1);
    cluster.stop(2).await;
    assert_eq!(lowest(&cluster).await, None, "silence is not consent");
    assert_eq!(admit(&cluster, 0), Err(Error::NotUpgraded));
    assert_eq!(
        Refusal::from(Error::NotUpgraded).cause(),
        Cause::StoreUnavailable
    );

    cluster.start(2, &[0, 1, 2]);
    upgrade(&cluster, 2);
    eventually(async || (0..3).all(|at| admit(&cluster, at).is_ok())).await;
    cluster.stop(2).await;
    assert_eq!(admit(&cluster, 0), Ok(()), "the level outlasts an outage");
}

#[tokio::test]
async fn an_unlisted_member_is_still_asked_and_is_removed_only_after_its_passes() {
    let mut cluster = Cluster::stopped(3);
    cluster.pace.removal_missing_cycles = 4;
    cluster.start_all(&[0, 1, 2]).await;
    cluster.store(2).answer_with(Arc::new(|_| "leaving".into()));
    for at in 0..2 {
        cluster.stop(at).await;
    }
    let unlisted = Instant::now();
    (0..2).for_each(|at| cluster.start(at, &[0, 1]));
    let is_asked = async || {
        let answers = cluster.store(0).ask_others(Bytes::new()).await;
        answers.iter().flatten().any(|answer| answer == "leaving")
    };
    eventually(is_asked).await;
    cluster.settle(&[0, 1]).await;
    assert!(unlisted.elapsed() >= Duration::from_secs(3));
    eventually(async || !is_asked().await).await;
}

#[tokio::test]
async fn a_change_that_cannot_commit_times_out() {
    let mut cluster = Cluster::of(1).await;
    let opened = cluster.opened(0);
    let absent = Step::AddLearner(7, String::new());
    attempt(&opened, &absent, cluster.pace).await.unwrap();
    cluster.pace.change_timeout = Duration::from_millis(100);
    let promoted = attempt(&opened, &Step::Promote(7, None), cluster.pace).await;
    assert_eq!(promoted.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_later_pass_finishes_a_change_that_was_given_up_half_way() {
    let cluster = Cluster::of(3).await;
    let mut before = None;
    eventually(async || {
        let at = cluster.leader().await;
        let leader = cluster.opened(at);
        let changed_at = leader.raft_now(|now| now.membership_config.log_id().index());
        if *before.get_or_insert(changed_at) != changed_at {
            return true;
        }
        // The first poll asks for both sets of voters, and no second asks for the new one alone.
        let other = cluster.opened((at + 1) % 3).identity.node;
        let change = ChangeMembers::RemoveVoters([other].into());
        drop(leader.raft.change_membership(change, false).now_or_never());
        false
    })
    .await;
    let is_whole = |now: &RaftMetrics<Types>| {
        let members = &now.committed_membership_config;
        let sets = members.membership().get_joint_config();
        members.log_id().index() > before.flatten() && matches!(&sets[..], [all] if all.len() == 3)
    };
    eventually(async || (0..3).all(|at| cluster.opened(at).raft_now(is_whole))).await;
    assert_eq!(cluster.count(0).await, 1);
}
