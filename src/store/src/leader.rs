//! Reaches the leader from any node.

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;

use crate::cluster::peers::LONG_DEADLINE;
use crate::command::Verdict;
use crate::message::{Reply, Request};
use crate::opened::Opened;
use crate::raft::{NodeId, Proposal};

impl Opened {
    /// Tries once to have a batch applied. After `None` it may or may not be.
    pub(crate) async fn propose(&self, envelope: Bytes) -> Option<Verdict> {
        self.with_leader(|leader| async move {
            if leader == self.identity.node {
                return self.propose_here(envelope).await;
            }
            match self
                .peers
                .call(leader, Request::Propose(envelope), LONG_DEADLINE)
                .await
            {
                Ok(Reply::Proposed(verdict)) => Some(verdict),
                _ => None,
            }
        })
        .await
    }

    pub(crate) async fn propose_here(&self, envelope: Bytes) -> Option<Verdict> {
        // The follower that asks may not have met the successor.
        if self.is_replaced() {
            return None;
        }
        let time = self.shared.clock.now();
        self.shared.volumes.before_writing();
        let limits = self.shared.volumes.limits();
        let proposal = Proposal {
            time,
            envelope,
            limits,
        };
        let written = self.raft.client_write(proposal).await;
        Some(written.ok()?.data)
    }

    /// Gives up as soon as another node leads, rather than wait for a dead one.
    pub(crate) async fn with_leader<T, F>(&self, ask: impl FnOnce(NodeId) -> F) -> Option<T>
    where
        F: Future<Output = Option<T>>,
    {
        let mut changes = self.raft.server_metrics();
        let leader = changes.borrow_and_update().current_leader;
        let leader = leader.filter(|_| self.may_act())?;
        let deposed = async {
            while changes.changed().await.is_ok()
                && changes.borrow_watched().current_leader == Some(leader)
            {}
        };
        tokio::select! {
            biased;
            answer = ask(leader) => answer,
            () = deposed => None,
        }
    }
}
