//! What the store tells the rest of the node about the cluster.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use slimgate_model::Nodes;
use tokio::sync::watch;

use crate::cluster::peers::SHORT_DEADLINE;
use crate::cluster::steward;
use crate::message::{Reply, Request};
use crate::opened::Opened;
use crate::raft::NodeId;
use crate::service::Shared;
use crate::{BUILD, ClusterStatus, MemberStatus, Outlook, PROTOCOL, Role, Store};

impl Store {
    /// The members, and how far each has come. It needs no quorum.
    pub async fn status(&self) -> ClusterStatus {
        let status = on_store_thread(self.shared(), |opened| async move { status(&opened).await });
        status.await.unwrap_or_else(unknown)
    }

    /// What the other listed nodes can do for this one, as far as they have answered.
    pub fn outlook(&self) -> Outlook {
        let opened = self.shared().opened.read().clone();
        opened.map_or(Outlook::Doubtful, |opened| opened.peers.outlook())
    }

    /// As [`Nodes::answer_with`], for only the questions that start with `topic`.
    pub fn answer_topic(
        &self,
        topic: &'static str,
        answer: Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>,
    ) {
        self.shared().topics.write().push((topic, answer));
    }

    /// Prepares to stop, in bounded time. A leader passes leadership on, and a node that its peers
    /// no longer list goes on voting until they have removed it.
    pub async fn hand_over(&self) {
        on_store_thread(self.shared(), |opened| async move {
            steward::leave(&opened).await
        })
        .await;
    }
}

impl Nodes for Store {
    fn has_others(&self) -> bool {
        self.shared().may_have_others
    }

    fn leadership(&self) -> watch::Receiver<bool> {
        self.shared().leadership.subscribe()
    }

    fn ask_others(&self, question: Bytes) -> BoxFuture<'static, Vec<io::Result<Bytes>>> {
        let shared = Arc::clone(self.shared());
        Box::pin(async move {
            if !shared.may_have_others {
                return Vec::new();
            }
            let ask = |opened: Arc<Opened>| async move { ask_others(&opened, question).await };
            let closed = || vec![Err(io::Error::other("this node's store is closed"))];
            let answers = on_store_thread(&shared, ask).await;
            answers.unwrap_or_else(closed)
        })
    }

    fn answer_with(&self, answer: Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>) {
        *self.shared().answer.write() = Some(answer);
    }
}

/// `None` if the store is closed, or closes meanwhile.
pub(crate) async fn on_store_thread<F>(
    shared: &Shared,
    task: impl FnOnce(Arc<Opened>) -> F,
) -> Option<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let opened = shared.opened.read().clone()?;
    let runtime = opened.runtime.clone();
    runtime.spawn(task(opened)).await.ok()
}

async fn ask_others(opened: &Opened, question: Bytes) -> Vec<io::Result<Bytes>> {
    let (peers, me) = (&opened.peers, Some(opened.identity.node));
    // A member that is on its way out of the list still takes calls.
    let others = peers
        .everyone()
        .into_iter()
        .filter(|link| link.node() != me);
    let asked = others.map(|link| {
        let request = Request::Question(question.clone());
        async move {
            let reply = peers.call_at(&link, None, request, SHORT_DEADLINE).await;
            (link, reply)
        }
    });
    let replies = join_all(asked).await.into_iter();
    // The call may have been the one to show that an address is this node's own.
    let replies = replies.filter(|(link, _)| link.node() != me);
    let answers = replies.map(|(link, reply)| {
        let failed = |why| io::Error::other(format!("{}: {why}", link.address()));
        match reply {
            Ok(Reply::Answer(answer)) => Ok(answer),
            Ok(_) => Err(failed("it is still starting".into())),
            Err(error) => Err(failed(error.to_string())),
        }
    });
    answers.collect()
}

fn unknown() -> ClusterStatus {
    ClusterStatus {
        cluster_id: None,
        protocol: PROTOCOL.into(),
        build: BUILD.into(),
        node: None,
        leader: None,
        trouble: None,
        members: Vec::new(),
        space: None,
        is_restoring: false,
    }
}

async fn status(opened: &Opened) -> ClusterStatus {
    let (me, hex) = (opened.identity.node, |id: u64| format!("{id:016x}"));
    let (leader, membership) =
        opened.raft_now(|now| (now.current_leader, now.membership_config.clone()));
    let applied =
        |node: NodeId| async move { Some(opened.report_of(node).await?.applied.unwrap_or(0)) };
    let nodes: Vec<NodeId> = membership.nodes().map(|(&node, _)| node).collect();
    let applied = join_all(nodes.into_iter().map(applied)).await;
    let furthest = applied.iter().flatten().copied().max().unwrap_or(0);
    // Raft remembers a leader until it hears of another, however long that one has been gone.
    let leader = leader.filter(|_| opened.shared.has_consensus());
    let members = membership.nodes().zip(applied);
    let members = members.map(|((&node, member), applied_index)| MemberStatus {
        id: hex(node),
        address: member.addr.clone(),
        role: match membership.voter_ids().any(|voter| voter == node) {
            _ if leader == Some(node) => Role::Leader,
            true => Role::Follower,
            false => Role::Learner,
        },
        applied_index,
        lag: applied_index.map(|applied| furthest - applied),
    });
    let mut members: Vec<_> = members.collect();
    members.sort_by(|a, b| a.address.cmp(&b.address));
    ClusterStatus {
        cluster_id: opened.cluster().map(hex),
        node: Some(hex(me)),
        leader: leader.map(hex),
        trouble: opened.peers.trouble.lock().clone(),
        members,
        space: opened.shared.space(),
        is_restoring: opened.machine.progress().is_restoring(),
        ..unknown()
    }
}
