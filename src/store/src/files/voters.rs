//! Keeps every blob on a majority of the voters while they change.
//!
//! The leader first announces the next voters in the log. An upload whose hash is pinned after
//! that sees them, and reaches a majority of them too. For the blobs from before, the leader asks
//! the nodes, and changes nothing until they have fetched enough.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::port::{Ask, Stream};
use super::{Hash, pin};
use crate::opened::Opened;
use crate::raft::NodeId;
use crate::state::View;
use crate::state::blobs::{self, Change};

/// A node that lacks more is taken to lack everything.
const MAX_LACKING: usize = 4096;
const ANSWER_DEADLINE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What each node that has answered lacks.
type Lacks = BTreeMap<NodeId, BTreeSet<Hash>>;

/// Sets of nodes, of each of which a majority must have a blob.
pub(super) struct Quorum(Vec<BTreeSet<NodeId>>);

impl Quorum {
    pub(super) fn of(view: &View) -> io::Result<Self> {
        let mut sets = view.membership()?.membership().get_joint_config().clone();
        sets.extend(blobs::next_voters(view)?.map(|next| next.voters));
        Ok(Self(sets))
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().flatten().copied()
    }

    pub(super) fn is_met_by(&self, has: impl Fn(&NodeId) -> bool) -> bool {
        self.0.iter().all(|set| is_majority(set, &has))
    }
}

fn is_majority(set: &BTreeSet<NodeId>, has: impl Fn(&NodeId) -> bool) -> bool {
    set.iter().filter(|node| has(node)).count() > set.len() / 2
}

impl Opened {
    /// Voters and learners. Those that answered of late come first.
    pub(super) fn other_members(&self) -> Vec<NodeId> {
        if self.is_alone {
            return Vec::new();
        }
        let members = self.raft_now(|now| now.membership_config.clone());
        let others = members.nodes().map(|(&node, _)| node);
        let mut others: Vec<_> = others.filter(|&it| it != self.identity.node).collect();
        let answering = self.peers.answering();
        others.sort_by_key(|&node| !answering.contains(&Some(node)));
        others
    }
}

/// The blobs that this node lacks, or `None` if it has not looked at that many `changes` yet.
pub(super) fn lacking(opened: &Opened, changes: u64) -> Option<Vec<Hash>> {
    let wants = &opened.shelf.wants;
    let has_looked = wants.changes_seen.load(Ordering::SeqCst) >= changes;
    wants.all(MAX_LACKING).filter(|_| has_looked)
}

/// Whether `voters` may take over now. If not, it has paused, and should be asked again.
pub(crate) async fn may_take_over(opened: &Opened, voters: &BTreeSet<NodeId>) -> io::Result<bool> {
    let may = hold_every_blob(opened, voters).await?;
    if !may {
        sleep(RETRY_PAUSE).await;
    }
    Ok(may)
}

async fn hold_every_blob(opened: &Opened, voters: &BTreeSet<NodeId>) -> io::Result<bool> {
    let is_news = blobs::next_voters(&opened.state.view())?.is_none();
    let announce = Change::NextVoters(voters.clone());
    if pin::submit(&opened.shared, announce).await.is_err() {
        return Ok(false);
    }
    let next = blobs::next_voters(&opened.state.view())?;
    let Some(next) = next.filter(|next| next.voters == *voters) else {
        return Ok(false);
    };
    if blobs::all_held(&opened.state.view(), None, 1)?.is_empty() {
        return Ok(true);
    }
    let changes = next.changes;
    let ask = |node: NodeId| async move {
        if node == opened.identity.node {
            return Some((node, lacking(opened, changes)?));
        }
        let answer = async {
            let stream = Stream::open(&opened.peers, node, Ask::Lacking { changes });
            stream.await?.hear::<Option<Vec<Hash>>>().await
        };
        Some((node, timeout(ANSWER_DEADLINE, answer).await.ok()?.ok()??))
    };
    let answers = join_all(voters.union(&next.instead_of).copied().map(ask)).await;
    let view = opened.state.view();
    let (mut lacks, mut arriving) = (Lacks::new(), BTreeSet::new());
    for (node, hashes) in answers.into_iter().flatten() {
        let lacked = lacks.entry(node).or_default();
        for hash in hashes {
            if let Some(held) = blobs::held(&view, &hash)?.filter(|held| held.since < changes) {
                lacked.insert(hash);
                arriving.extend((held.pins > 0).then_some(hash));
            }
        }
    }
    let is_safe = is_safe(voters, &lacks, &arriving);
    if is_news && !is_safe {
        tracing::info!("a change of voters waits until a majority of the new ones has every file");
    }
    Ok(is_safe)
}

/// A blob that no node has is lost already, and must not keep the cluster from mending for ever.
/// That does not hold for those still `arriving`, whose uploads know only the old voters.
fn is_safe(voters: &BTreeSet<NodeId>, lacks: &Lacks, arriving: &BTreeSet<Hash>) -> bool {
    let all_answered = voters.iter().all(|node| lacks.contains_key(node));
    let is_lost = |hash| {
        all_answered
            && !arriving.contains(hash)
            && lacks.values().all(|lacked| lacked.contains(hash))
    };
    let has = |node: &NodeId, hash| lacks.get(node).is_some_and(|it| !it.contains(hash));
    let is_spread = |hash| is_majority(voters, |node| has(node, hash));
    is_majority(voters, |node| lacks.contains_key(node))
        && (lacks.values().flatten()).all(|hash| is_spread(hash) || is_lost(hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn voters_take_over_only_with_every_blob_on_a_majority_of_them() {
        type Answers<'a> = &'a [(NodeId, &'a [u8])];
        let cases: [(Answers, bool); 9] = [
            (&[(1, &[]), (2, &[])], true),
            (&[(1, &[7]), (2, &[8]), (3, &[9])], true),
            (&[(1, &[])], false),
            (&[(1, &[]), (2, &[7])], false),
            (&[(1, &[]), (2, &[7]), (3, &[7])], false),
            // Only the node that leaves has it, or one that is silent may.
            (&[(1, &[7]), (2, &[7]), (3, &[7]), (4, &[])], false),
            (&[(1, &[7]), (2, &[7])], false),
            // Nobody has it.
            (&[(1, &[7]), (2, &[7]), (3, &[7]), (4, &[7])], true),
            // Nobody has it yet.
            (&[(1, &[5]), (2, &[5]), (3, &[5]), (4, &[5])], false),
        ];
        for (answers, expected) in cases {
            let hashes = |bytes: &[u8]| bytes.iter().map(|&byte| Hash([byte; 32])).collect();
            let lacks = answers.iter().map(|&(node, lacked)| (node, hashes(lacked)));
            let voters = BTreeSet::from([1, 2, 3]);
            let found = is_safe(&voters, &lacks.collect(), &hashes(&[5]));
            assert_eq!(found, expected, "{answers:?}");
        }
    }
}
