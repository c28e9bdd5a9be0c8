//! Founds the cluster, and on the leader brings its membership in line with the peer list.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, Instant as _, LogIdOptionExt};
use tokio::time::{Instant, sleep, timeout};

use super::plan::{self, Absences, Members, Seat, Step};
use crate::Membership;
use crate::opened::Opened;
use crate::raft::{LEASE, NodeId};

/// The least time between two passes that count towards a removal.
const CYCLE: Duration = Duration::from_secs(1);
const PASS_PERIOD: Duration = Duration::from_millis(100);
/// A learner this many entries behind holds up no commit for long.
const MAX_LAG: u64 = 64;
const FIRST_COMPLAINT: Duration = Duration::from_secs(3);
const HAND_OVER_DEADLINE: Duration = Duration::from_secs(3);
const LEAVING_DEADLINE: Duration = Duration::from_secs(20);
/// The orchestrator kills the node long before this, which costs less than the quorum would.
const NEEDED_DEADLINE: Duration = Duration::from_secs(600);

pub(crate) async fn run(opened: &Opened, pace: Membership) -> io::Result<Infallible> {
    let me = opened.identity.node;
    let mut complain_at = Instant::now() + FIRST_COMPLAINT;
    let mut absences = Absences::default();
    let mut has_old_copies = opened.folder.has_set_aside()?;
    let mut is_marked = opened.folder.is_replaced(opened.cluster())?;
    loop {
        if !is_marked && opened.is_replaced() {
            is_marked = true;
            mark_replaced(opened).await?;
        }
        if has_old_copies && opened.shared.has_consensus() {
            has_old_copies = false;
            let folder = opened.folder.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(error) = folder.keep_newest_set_aside() {
                    tracing::warn!(%error, "could not remove older copies of set-aside data");
                }
            });
        }
        let mut seats = seats(opened);
        let outdated = plan::unseat_outdated(&mut seats, opened.state.view().level()?);
        let mut trouble = outdated.or_else(|| trouble(opened, &seats));
        if opened.cluster().is_none() {
            trouble = match plan::founders(me, &seats) {
                Ok(_) if opened.peers.has_leavers() => {
                    Some("a node that is leaving may have data".into())
                }
                Ok(founders) => opened.found(founders).await.map(|()| None)?,
                Err(why) => Some(why),
            };
        }
        opened.peers.trouble.lock().clone_from(&trouble);
        match trouble {
            Some(why) if Instant::now() >= complain_at => {
                tracing::warn!(why, "the cluster is not as the peer list describes it");
                complain_at = Instant::now() + pace.announcement_timeout;
            }
            Some(_) => {}
            None => complain_at = Instant::now() + FIRST_COMPLAINT,
        }
        let leads = *opened.shared.leadership.borrow() && opened.may_act();
        let may_step = leads && !finish_joint_change(opened, pace).await;
        let (members, now) = (members(opened), Instant::now());
        absences.note(me, &seats, &members, now);
        let patience = CYCLE * pace.removal_missing_cycles.saturating_sub(1);
        let step = may_step.then(|| plan::next_step(me, &seats, &members));
        if let Some(step) = step
            .flatten()
            .filter(|it| absences.allow(it, patience, now))
        {
            match attempt(opened, &step, pace).await {
                Ok(()) => continue,
                Err(error) => tracing::warn!(%error, "a membership change failed"),
            }
            sleep(CYCLE).await;
        }
        let _ = timeout(PASS_PERIOD, opened.peers.changed.notified()).await;
    }
}

/// Keeps an old member from serving when it next starts while the new cluster is down.
async fn mark_replaced(opened: &Opened) -> io::Result<()> {
    let (folder, cluster) = (opened.folder.clone(), opened.cluster().unwrap_or(0));
    if let Err(error) = tokio::task::spawn_blocking(move || folder.mark_replaced(cluster)).await? {
        tracing::warn!(%error, "could not note in the data folder that it has been replaced");
    }
    Ok(())
}

fn trouble(opened: &Opened, seats: &[Seat]) -> Option<String> {
    if opened.is_replaced() {
        let why = "another cluster was recovered from this node's, so this node serves no \
                   data; stop it, move its data folder away, and start it again";
        Some(why.into())
    } else if opened.is_rival() {
        let why = "this node has data from running alone, and serves only once every listed peer \
                   has answered that it has none of its own";
        Some(why.into())
    } else if let Some(address) = plan::repeated(seats) {
        Some(format!(
            "{address} repeats an entry, or has a copy of another node's data folder"
        ))
    } else {
        let why = "this node is not a voter: it is catching up, or the leader does not list it";
        (!opened.is_settled_voter()).then(|| why.into())
    }
}

fn seats(opened: &Opened) -> Vec<Seat> {
    let seats = opened.peers.listed().into_iter().map(|peer| Seat {
        address: peer.name.clone(),
        report: peer.report().ok(),
    });
    seats.collect()
}

fn members(opened: &Opened) -> Members {
    opened.raft_now(|now| {
        let answers = |node: &NodeId| {
            let heard = now.heartbeat.as_ref().and_then(|heard| *heard.get(node)?);
            heard.is_some_and(|at| at.elapsed() < LEASE)
        };
        let least = now.last_applied.next_index().saturating_sub(MAX_LAG).max(1);
        let caught_up = now.replication.iter().flatten();
        let caught_up =
            caught_up.filter(|(node, held)| answers(node) && held.next_index() >= least);
        let addresses = now.membership_config.nodes();
        Members {
            addresses: addresses
                .map(|(&node, at)| (node, at.addr.clone()))
                .collect(),
            voters: now.membership_config.voter_ids().collect(),
            caught_up: caught_up.map(|(&node, _)| node).collect(),
        }
    })
}

/// A leader that dies in the middle of a change leaves two sets of voters. Returns whether so.
async fn finish_joint_change(opened: &Opened, pace: Membership) -> bool {
    let membership = opened.raft_now(|now| now.membership_config.clone());
    let [_, .., goal] = &membership.membership().get_joint_config()[..] else {
        return false;
    };
    let change = ChangeMembers::ReplaceAllVoters(goal.clone());
    // The next pass tries again.
    let _ = timeout(
        pace.change_timeout,
        opened.raft.change_membership(change, false),
    )
    .await;
    true
}

/// A change that times out may still commit. The next pass plans from whatever it finds.
pub(super) async fn attempt(opened: &Opened, step: &Step, pace: Membership) -> io::Result<()> {
    timeout(pace.change_timeout, take(opened, step)).await?
}

async fn take(opened: &Opened, step: &Step) -> io::Result<()> {
    let at = |node, address: &String| BTreeMap::from([(node, BasicNode::new(address))]);
    let mut voters = members(opened).voters;
    let (node, done, change) = match *step {
        Step::HandOver(heir) => return pass_to(opened, heir).await,
        Step::AddLearner(node, ref address) => (
            node,
            "added a learner",
            ChangeMembers::AddNodes(at(node, address)),
        ),
        // Safe, since a call reaches only the node whose id it names.
        Step::Move(node, ref address) => (
            node,
            "noted a member's new address",
            ChangeMembers::SetNodes(at(node, address)),
        ),
        Step::Promote(node, old) => {
            voters.retain(|&voter| Some(voter) != old);
            voters.insert(node);
            (
                node,
                "made a learner a voter",
                ChangeMembers::ReplaceAllVoters(voters),
            )
        }
        Step::Remove(node) if voters.remove(&node) => (
            node,
            "removed a voter",
            ChangeMembers::ReplaceAllVoters(voters),
        ),
        Step::Remove(node) => (
            node,
            "removed a learner",
            ChangeMembers::RemoveNodes(BTreeSet::from([node])),
        ),
    };
    if let ChangeMembers::ReplaceAllVoters(voters) = &change
        && !crate::files::voters::may_take_over(opened, voters).await?
    {
        return Ok(());
    }
    let changed = opened.raft.change_membership(change, false).await;
    let changed = changed.map_err(io::Error::other)?.log_id;
    // The next pass must not plan from the membership as it was.
    let wait = opened.raft.wait(None);
    let seen = wait
        .metrics(|now| now.last_applied >= Some(changed), "change")
        .await;
    seen.map_err(io::Error::other)?;
    tracing::info!(node = format!("{node:016x}"), "{done}");
    Ok(())
}

async fn pass_to(opened: &Opened, heir: NodeId) -> io::Result<()> {
    let (raft, me) = (&opened.raft, opened.identity.node);
    raft.trigger()
        .transfer_leader(heir)
        .await
        .map_err(io::Error::other)?;
    let wait = raft.wait(Some(HAND_OVER_DEADLINE));
    let passed = wait.metrics(
        |now| now.current_leader.is_some_and(|it| it != me),
        "hand over",
    );
    passed
        .await
        .map_err(|_| io::Error::other("no other node took over in time"))?;
    tracing::info!("handed leadership over");
    Ok(())
}

/// Prepares to stop: passes leadership on, and if the others no longer list this node, goes on
/// voting until they have removed it.
pub(crate) async fn leave(opened: &Opened) {
    let me = opened.identity.node;
    opened.peers.is_stopping.store(true, Relaxed);
    opened.raft.runtime_config().elect(false);
    // An orchestrator stops a node as it unlists it, before the others' reports can say so.
    let staying = match opened.peers.is_leaving() {
        true => Some(opened.peers.answering().into_iter().flatten().collect()),
        false => plan::successors(me, &seats(opened)),
    };
    let Members {
        voters, caught_up, ..
    } = members(opened);
    let heirs = voters.intersection(&caught_up).filter(|&&node| node != me);
    let heir = heirs.max_by_key(|&node| {
        let held = opened.raft_now(|now| *now.replication.as_ref()?.get(node)?);
        (
            staying
                .as_ref()
                .is_some_and(|staying| staying.contains(node)),
            held,
        )
    });
    if let Some(&heir) = heir
        && let Err(error) = pass_to(opened, heir).await
    {
        tracing::warn!(%error, "could not hand leadership over");
    }
    // The signal may come a moment before the news that this node is unlisted.
    let is_leaving = opened.peers.will_leave().await;
    let is_wanted = || {
        let now = opened.raft_now(|now| now.membership_config.clone());
        let goal = now.membership().get_joint_config().last();
        goal.is_some_and(|voters| voters.contains(&me))
    };
    // The leader stops calling a member once its removal commits, which ends its readiness. So does
    // a stall, and several nodes that left during one would take the quorum with them.
    let removed = async {
        while (is_leaving && is_wanted())
            || ((is_leaving || staying.is_some()) && opened.shared.has_consensus())
        {
            sleep(PASS_PERIOD).await;
        }
    };
    let _ = timeout(LEAVING_DEADLINE, removed).await;
    let needed = async {
        while opened.peers.is_leaving() && is_wanted() {
            sleep(PASS_PERIOD).await;
        }
    };
    let _ = timeout(NEEDED_DEADLINE, needed).await;
}
