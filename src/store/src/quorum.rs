//! Learns how much of the log a read must see. No clock is trusted for that.
//!
//! The leader names an index that covers all that any caller has seen. It counts only if a quorum,
//! asked after the read began, has voted for no later leader. The reading node and the leader are
//! part of that quorum, so among three nodes a read costs one call, wherever it arrives.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::ServerState;
use serde::{Deserialize, Serialize};
use slimgate_peer::Link;

use crate::cluster::peers::SHORT_DEADLINE;
use crate::message::{Reply, Request};
use crate::opened::Opened;
use crate::raft::{NodeId, Vote};

/// How long the fewest nodes that can make a quorum have, before the rest are asked too.
const PATIENCE: Duration = Duration::from_millis(10);

/// Whom a node follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) vote: Vote,
    /// Only from a leader that has applied an entry of its own term, and so every earlier one.
    pub(crate) lead: Option<Lead>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lead {
    pub(crate) index: u64,
    /// Two sets while the membership changes. A quorum is a majority of each.
    pub(crate) voters: Vec<BTreeSet<NodeId>>,
}

/// Connections to the other voters. Those that last made a quorum come first.
#[derive(Default)]
pub(crate) struct Witnesses(Vec<(NodeId, Arc<Link>)>);

/// The index, if these answers prove it.
fn proven(heard: &[(NodeId, Standing)]) -> Option<u64> {
    heard.iter().find_map(|(_, leader)| {
        let lead = leader.lead.as_ref()?;
        let backs = |voter: &&NodeId| {
            let same = |standing: &Standing| standing.vote.leader_id() == leader.vote.leader_id();
            heard.iter().any(|(node, it)| node == *voter && same(it))
        };
        let is_won = |set: &BTreeSet<_>| 2 * set.iter().filter(backs).count() > set.len();
        lead.voters.iter().all(is_won).then_some(lead.index)
    })
}

impl Opened {
    pub(crate) fn standing(&self) -> Option<Standing> {
        // From the log, which has a vote before any candidate hears of it.
        let vote = self.log.vote()?;
        let voters = self.raft_now(|now| {
            let leads =
                now.state == ServerState::Leader && now.vote.leader_id() == vote.leader_id();
            leads.then(|| {
                now.membership_config
                    .membership()
                    .get_joint_config()
                    .clone()
            })
        });
        let applied = self.machine.last_applied();
        let applied = applied.filter(|last| last.committed_leader_id() == vote.leader_id());
        let lead = voters.zip(applied).map(|(voters, applied)| Lead {
            // A follower may apply an entry, and show it, before the leader does.
            index: applied.index.max(self.announced.load(Ordering::SeqCst)),
            voters,
        });
        Some(Standing { vote, lead })
    }

    /// Tries once to learn the index of the last entry that a read must see.
    pub(crate) async fn read_index(&self, leader: NodeId, known: &mut Witnesses) -> Option<u64> {
        let mut heard = vec![(self.identity.node, self.standing()?)];
        let enough = self.line_up(leader, known);
        let ask = |(node, link): &(NodeId, Arc<Link>)| self.ask_standing(*node, Arc::clone(link));
        let mut asking: FuturesUnordered<_> = known.0.iter().take(enough).map(ask).collect();
        let mut rest = known.0.iter().skip(enough).peekable();
        let mut patience = pin!(tokio::time::sleep(PATIENCE));
        let index = loop {
            if let Some(index) = proven(&heard) {
                break index;
            } else if asking.is_empty() && rest.peek().is_none() {
                return None;
            }
            tokio::select! {
                biased;
                answer = asking.next() => match answer {
                    Some(answer) => heard.extend(answer),
                    None => asking.extend(rest.by_ref().map(ask)),
                },
                () = &mut patience, if rest.peek().is_some() => asking.extend(rest.by_ref().map(ask)),
            }
        };
        let was_silent = |node| heard.iter().all(|(spoke, _)| *spoke != node);
        known.0.sort_by_key(|&(node, _)| was_silent(node));
        Some(index)
    }

    /// Brings `known` up to date with the leader first, and says how many of them make a quorum.
    fn line_up(&self, leader: NodeId, Witnesses(known): &mut Witnesses) -> usize {
        let membership = self.raft_now(|now| Arc::clone(&now.membership_config));
        let voters: Vec<_> = membership.voter_ids().collect();
        let is_wanted =
            |node| node != self.identity.node && (node == leader || voters.contains(&node));
        let address = |node| Some(self.peers.link(node).ok()?.address().to_owned());
        known.retain(|(node, link)| {
            is_wanted(*node) && address(*node).is_some_and(|now| now == link.address())
        });
        for &node in voters.iter().chain([&leader]) {
            if is_wanted(node)
                && known.iter().all(|(known, _)| *known != node)
                && let Some(address) = address(node)
            {
                let link = Link::new(Arc::clone(&self.peers.local), address);
                known.push((node, Arc::new(link)));
            }
        }
        known.sort_by_key(|&(node, _)| node != leader);
        voters.len() / 2
    }

    async fn ask_standing(&self, node: NodeId, link: Arc<Link>) -> Option<(NodeId, Standing)> {
        let request = Request::Standing;
        match self
            .peers
            .call_at(&link, Some(node), request, SHORT_DEADLINE)
            .await
        {
            Ok(Reply::Standing(standing)) => Some((node, standing)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `node` backs `leader` in `term`.
    fn backs(node: NodeId, term: u64, leader: NodeId) -> (NodeId, Standing) {
        let (vote, lead) = (Vote::new(term, leader), None);
        (node, Standing { vote, lead })
    }

    fn node_1_leads(voters: &[&[NodeId]]) -> (NodeId, Standing) {
        let voters = voters.iter().map(|set| set.iter().copied().collect());
        let (index, voters) = (70, voters.collect());
        let (vote, lead) = (Vote::new_committed(5, 1), Some(Lead { index, voters }));
        (1, Standing { vote, lead })
    }

    #[test]
    fn an_index_counts_only_with_a_majority_of_each_set_behind_its_leader() {
        let three = || node_1_leads(&[&[1, 2, 3]]);
        let joint = || node_1_leads(&[&[1, 2, 3], &[3, 4, 5]]);
        for (heard, expected) in [
            (vec![node_1_leads(&[&[1]])], Some(70)),
            (vec![three()], None),
            (vec![backs(2, 5, 1), three()], Some(70)),
            (vec![backs(2, 5, 1), backs(3, 5, 1)], None),
            (vec![three(), backs(2, 6, 3)], None),
            (vec![three(), backs(2, 5, 3)], None),
            (vec![three(), backs(9, 5, 1)], None),
            (vec![joint(), backs(3, 5, 1)], None),
            (vec![joint(), backs(3, 5, 1), backs(5, 5, 1)], Some(70)),
        ] {
            assert_eq!(proven(&heard), expected, "{heard:?}");
        }
    }
}
