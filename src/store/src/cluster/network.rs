//! Raft's calls to other nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::Stream;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, BasicNode, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::pace::{self, Hurry};
use super::peers::{LONG_DEADLINE, Peers, SHORT_DEADLINE};
use super::transfer;
use crate::message::{Appended, Reply, Request};
use crate::raft::{LogId, NodeId, Snapshot, Types, Vote};
use crate::retention::Holds;
use crate::service::Shared;
use crate::state::Rows;

/// How often a heartbeat that has no answer yet is sent again.
const REPEAT_PERIOD: Duration = Duration::from_millis(200);

type Appending<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) peers: Arc<Peers>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) shared: Arc<Shared>,
    /// The highest commit index that this node has told any follower of.
    pub(crate) announced: Arc<AtomicU64>,
    /// How far each follower had come at its last small append.
    pub(crate) held: Arc<Mutex<BTreeMap<NodeId, u64>>>,
}

pub(crate) struct Client {
    network: Network,
    target: NodeId,
    hurry: Hurry,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, _: &BasicNode) -> Client {
        let network = self.clone();
        let hurry = self.shared.hurry.subscribe();
        Client {
            network,
            target,
            hurry,
        }
    }
}

fn unreachable(why: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(why.to_string()))
}

fn declined() -> RPCError<Types> {
    unreachable("it declined the call").into()
}

impl Client {
    async fn call(&self, request: Request, deadline: Duration) -> Result<Reply, RPCError<Types>> {
        let reply = self.network.peers.call(self.target, request, deadline);
        Ok(reply.await.map_err(unreachable)?)
    }

    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
        deadline: Duration,
    ) -> Result<Reply, RPCError<Types>> {
        let time = self.network.shared.clock.lead();
        self.call(Request::Append(request, time), deadline).await
    }

    /// A follower answers a heartbeat only once its log is synced, and Raft sends the next only
    /// after that. Repeating it meanwhile keeps a follower with a slow disk from calling an election.
    async fn beat(&self, request: AppendEntriesRequest<Types>) -> Result<Reply, RPCError<Types>> {
        let first = self.append(request.clone(), SHORT_DEADLINE);
        let repeat = async {
            sleep(REPEAT_PERIOD).await;
            loop {
                let again = Box::pin(self.append(request.clone(), REPEAT_PERIOD));
                let _ = tokio::join!(again, sleep(REPEAT_PERIOD));
            }
        };
        tokio::select! {
            biased;
            reply = first => reply,
            never = repeat => never,
        }
    }

    /// Notes that the follower has `index`, and says whether a quorum had it first.
    fn is_last_to_have(&self, index: u64) -> bool {
        let Some(opened) = self.network.shared.opened.read().clone() else {
            return false;
        };
        let membership = opened.raft_now(|now| Arc::clone(&now.membership_config));
        let mut held = self.network.held.lock();
        let has_it = |voter: &NodeId| held.get(voter) >= Some(&index);
        let others = membership.voter_ids().filter(has_it).count();
        held.insert(self.target, index);
        others >= membership.voter_ids().count() / 2
    }

    /// A leader that is cut off falls silent. Otherwise a follower that it still reaches would
    /// refuse its vote to the others for ever.
    fn may_lead(&self) -> Result<(), Unreachable<Types>> {
        match self.network.peers.is_cut_off() {
            true => Err(unreachable("this node reaches no quorum")),
            false => Ok(()),
        }
    }

    /// Damage to a follower's last record looks like a torn write, so it drops an entry that it
    /// had acknowledged. Unless told, Raft would never send that entry again.
    async fn resend_if_lost(&self, missing: LogId) {
        let opened = self.network.shared.opened.read().clone();
        if let Some(opened) = opened
            && opened.raft_now(|now| *now.replication.as_ref()?.get(&self.target)?) >= Some(missing)
        {
            let node = format!("{:016x}", self.target);
            tracing::error!(
                node,
                "a follower's log is damaged: sending its lost end again"
            );
            // It fails only if this node no longer leads.
            let _ = opened
                .raft
                .trigger()
                .allow_next_revert(&self.target, true)
                .await;
        }
    }

    async fn canvass(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Reply::Vote(response, time) = self.call(request, LONG_DEADLINE).await? else {
            return Err(declined());
        };
        // A node may win before it has heard from any leader.
        if let Some(time) = time {
            self.network.shared.clock.follow(time);
        }
        Ok(response)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Rows;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.may_lead()?;
        let (announced, committed) = (&self.network.announced, request.leader_commit.index());
        announced.fetch_max(committed.unwrap_or(0), Ordering::SeqCst);
        let end = pace::end_if_small(&request);
        let reply = match request.entries.is_empty() {
            true => self.beat(request).await,
            false => self.append(request, LONG_DEADLINE).await,
        };
        match reply? {
            Reply::Append(result) => {
                if let Appended::Conflict(missing, _) = result {
                    self.resend_if_lost(missing).await;
                } else if end.is_some_and(|end| self.is_last_to_have(end)) {
                    pace::rest(&mut self.hurry).await;
                }
                Ok(result.into())
            }
            _ => Err(declined()),
        }
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<Appending<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = pace::merge_notices(requests, self.hurry.clone());
        stream_append_sequential(self, Box::pin(requests), option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self
            .call(Request::TakeOver(request), SHORT_DEADLINE)
            .await?
        {
            Reply::TakeOver(response) => Ok(response),
            _ => Err(declined()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        self.may_lead()?;
        let (Network { peers, holds, .. }, target) = (&self.network, self.target);
        let link = peers.link(target).map_err(unreachable)?;
        let wire = link.stream(target).await.map_err(unreachable)?;
        let hold = holds.keep_after(target, snapshot.meta.last_log_id.index().unwrap_or(0));
        let sent = tokio::select! {
            closed = cancel => Err(closed.into()),
            _ = hold => Err(unreachable("the log that follows the snapshot is gone").into()),
            sent = transfer::send(wire, peers.local.cluster.get(), vote, snapshot) => {
                sent.map_err(|error| {
                    tracing::warn!(address = link.address(), %error, "could not send a snapshot");
                    unreachable(error).into()
                })
            }
        };
        match &sent {
            Ok(_) => self.network.shared.metrics.snapshots_sent.inc(),
            Err(_) => holds.release(target),
        }
        sent
    }
}
