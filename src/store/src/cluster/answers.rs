//! What this node does when a peer calls.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use openraft::LogIdOptionExt;
use slimgate_peer::{Handler, Tunnel, Wire};
use tokio::time::timeout;

use super::peers::{LONG_DEADLINE, SHORT_DEADLINE};
use super::transfer;
use crate::message::{Call, Opening, Reply, Report, Request, decode, encode};
use crate::opened::Opened;
use crate::raft::NodeId;

impl Handler for Opened {
    async fn call(&self, from: NodeId, body: Bytes) -> Bytes {
        let reply = match decode(&body) {
            Ok(call) => timeout(LONG_DEADLINE, self.answer(from, call)).await.ok(),
            Err(_) => None,
        };
        encode(&reply.flatten().unwrap_or(Reply::Declined))
    }

    fn tunnel(&self, from: NodeId, tunnel: Tunnel) {
        if let Some(tunnels) = &*self.shared.tunnels.read() {
            drop(tunnels.try_send((from, tunnel)));
        }
    }

    async fn stream(&self, _: NodeId, mut wire: Wire) {
        let Ok(Ok(first)) = timeout(LONG_DEADLINE, wire.receive()).await else {
            return;
        };
        match decode(&first) {
            Ok(Opening::Snapshot(offer)) => {
                if let Err(error) = transfer::receive(self, offer, wire).await {
                    tracing::warn!(%error, "could not receive a snapshot");
                }
            }
            Ok(Opening::Blobs(ask)) => crate::files::port::answer(self, ask, wire).await,
            Err(error) => tracing::warn!(%error, "refused a peer's stream"),
        }
    }
}

impl Opened {
    pub(crate) fn report(&self) -> Report {
        Report {
            node: self.identity.node,
            cluster: self.cluster(),
            listed: self.peers.answering(),
            applied: self.raft_now(|now| now.last_applied.index()),
            had_data: self.had_data,
            volume: self.shared.volumes.own(),
            level: self.shared.known_level.load(Relaxed),
            is_stopping: self.peers.is_stopping.load(Relaxed),
        }
    }

    /// A fresh report of a member, which may be this node.
    pub(crate) async fn report_of(&self, node: NodeId) -> Option<Report> {
        if node == self.identity.node {
            return Some(self.report());
        }
        match self.peers.call(node, Request::Report, SHORT_DEADLINE).await {
            Ok(Reply::Report(report)) => Some(report),
            _ => None,
        }
    }

    /// Whether this node leads and can reach a quorum, however slow their disks are just now.
    fn holds_office(&self) -> bool {
        self.raft_now(|now| now.state.is_leader()) && !self.peers.is_cut_off()
    }

    async fn answer(&self, from: NodeId, (cluster, request): Call) -> Option<Reply> {
        let (raft, clock) = (&self.raft, &self.shared.clock);
        let is_foreign = self.cluster().is_some_and(|ours| Some(ours) != cluster);
        Some(match request {
            Request::Report => {
                self.peers.announced(from);
                Reply::Report(self.report())
            }
            Request::Question(question) => {
                let topical = (self.shared.topics.read().iter())
                    .find(|(topic, _)| question.starts_with(topic.as_bytes()))
                    .map(|(_, answer)| answer.clone());
                let answer = topical.or_else(|| self.shared.answer.read().clone())?;
                Reply::Answer(answer(question))
            }
            _ if is_foreign => return None,
            Request::Append(request, time) => {
                self.join(cluster).await.ok().filter(|&joined| joined)?;
                if !request.entries.is_empty() {
                    self.shared.volumes.before_writing();
                }
                let result = raft.append_entries(request).await.ok()?;
                if result.is_ok() {
                    clock.follow(time);
                }
                Reply::Append(result.into())
            }
            Request::Vote(request) => Reply::Vote(raft.vote(request).await.ok()?, clock.agreed()),
            // A follower that has stalled asks before it reads the heartbeats that wait for it.
            Request::PreVote(_) if self.holds_office() => return None,
            Request::PreVote(request) => {
                Reply::Vote(raft.pre_vote(request).await.ok()?, clock.agreed())
            }
            Request::TakeOver(request) => {
                Reply::TakeOver(raft.handle_transfer_leader(request).await.ok()?)
            }
            Request::Propose(envelope) => Reply::Proposed(self.propose_here(envelope).await?),
            Request::Standing => {
                self.shared.hurry.send_replace(());
                Reply::Standing(self.standing()?)
            }
        })
    }
}
