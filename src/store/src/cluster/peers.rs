//! Who is at each address. Raft knows nodes by id, so a member may move without telling anyone.

mod survey;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use slimgate_peer::{Error, Link, Local};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::PeerList;
use crate::message::{Reply, Report, Request, decode, encode};
use crate::raft::{Membership, NodeId};

/// For a call that needs no disk.
pub(crate) const SHORT_DEADLINE: Duration = Duration::from_secs(1);
/// For a call that may wait for a sync.
pub(crate) const LONG_DEADLINE: Duration = Duration::from_secs(5);
const NEWS_DEADLINE: Duration = Duration::from_millis(500);

/// What a node that has yet to catch up can expect of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// A majority of the list has data and answers, so it will bring this node up to date.
    Quorum,
    /// Each other node is empty, is not running, or is not slimgate.
    NoData,
    /// Neither is known.
    Doubtful,
}

pub(crate) struct Peers {
    pub(crate) local: Arc<Local>,
    list: PeerList,
    listed: Mutex<Vec<Arc<Peer>>>,
    /// Members that were not found in the list, where the membership or the orchestrator has them.
    unlisted: Mutex<BTreeMap<NodeId, Arc<Link>>>,
    /// Signalled when a report differs from the last in more than progress.
    pub(crate) changed: Notify,
    is_cut_off: AtomicBool,
    /// Whether this node has been told to stop.
    pub(crate) is_stopping: AtomicBool,
    /// When the list became known.
    began: OnceLock<Instant>,
    /// What the steward last found wrong with this node or its list.
    pub(crate) trouble: Mutex<Option<String>>,
}

/// An entry of the list, for as long as it keeps its address.
pub(crate) struct Peer {
    /// What the membership calls it.
    pub(crate) name: String,
    /// `None` while nothing runs there.
    link: Option<Arc<Link>>,
    report: Mutex<Result<Report, Error>>,
    was_asked: AtomicBool,
    ask_now: Notify,
    retired: Notify,
}

impl Peer {
    fn new(local: &Arc<Local>, name: &str, address: Option<&str>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            link: address.map(|at| Arc::new(Link::new(Arc::clone(local), at.to_owned()))),
            report: Mutex::new(Err(Error::Timeout)),
            was_asked: AtomicBool::new(address.is_none()),
            ask_now: Notify::new(),
            retired: Notify::new(),
        })
    }

    /// What it last answered.
    pub(crate) fn report(&self) -> Result<Report, Error> {
        self.report.lock().clone()
    }

    fn address(&self) -> Option<&str> {
        self.link.as_deref().map(Link::address)
    }
}

impl Peers {
    pub(crate) fn new(local: Arc<Local>, list: PeerList) -> Self {
        let (listed, began) = match &list {
            PeerList::Fixed(addresses) => {
                let peers = addresses
                    .iter()
                    .map(|at| Peer::new(&local, at, Some(at.as_str())));
                (peers.collect(), Instant::now().into())
            }
            // A silent entry, since nothing may be concluded from a list that is not known yet.
            PeerList::Live(_) => (
                vec![Peer::new(&local, "the orchestrator", None)],
                OnceLock::new(),
            ),
        };
        Self {
            listed: Mutex::new(listed),
            list,
            local,
            unlisted: Mutex::default(),
            changed: Notify::new(),
            is_cut_off: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            began,
            trouble: Mutex::default(),
        }
    }

    pub(crate) fn listed(&self) -> Vec<Arc<Peer>> {
        self.listed.lock().clone()
    }

    /// Whether the orchestrator no longer wants this node.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(&self.list, PeerList::Live(list) if list.borrow().is_leaving)
    }

    /// Whether any node still runs that the orchestrator no longer wants.
    pub(crate) fn has_leavers(&self) -> bool {
        matches!(&self.list, PeerList::Live(list) if !list.borrow().leaving.is_empty())
    }

    /// As [`is_leaving`](Self::is_leaving), after a short wait for the orchestrator to say so.
    pub(crate) async fn will_leave(&self) -> bool {
        if let PeerList::Live(mut list) = self.list.clone() {
            let _ = timeout(NEWS_DEADLINE, list.wait_for(|it| it.is_leaving)).await;
        }
        self.is_leaving()
    }

    /// Who answers at each listed address.
    pub(crate) fn answering(&self) -> Vec<Option<NodeId>> {
        let node = |peer: &Arc<Peer>| peer.report.lock().as_ref().ok().map(|report| report.node);
        self.listed.lock().iter().map(node).collect()
    }

    /// Whether every listed address has been tried once, or has had its time to answer.
    pub(crate) fn has_looked_around(&self) -> bool {
        let were_asked = || {
            self.listed
                .lock()
                .iter()
                .all(|it| it.was_asked.load(Relaxed))
        };
        (self.began.get()).is_some_and(|began| began.elapsed() >= SHORT_DEADLINE || were_asked())
    }

    pub(crate) fn any_fails_with(&self, error: &Error) -> bool {
        let fails = |peer: &Arc<Peer>| peer.report.lock().as_ref().err() == Some(error);
        self.listed.lock().iter().any(fails)
    }

    pub(crate) fn outlook(&self) -> Outlook {
        let listed = self.listed();
        let has_data = |peer: &Peer| match peer.report() {
            Ok(report) => Some(report.cluster.is_some() && report.node != self.local.node),
            Err(Error::Stranger | Error::Protocol) => Some(false),
            Err(_) => peer.link.is_none().then_some(false),
        };
        let count = |answer| {
            listed
                .iter()
                .filter(|it| has_data(it) == Some(answer))
                .count()
        };
        if 2 * count(true) > listed.len() {
            Outlook::Quorum
        } else if count(false) == listed.len() && self.began.get().is_some() {
            Outlook::NoData
        } else {
            Outlook::Doubtful
        }
    }

    /// Whether no quorum answered even a request for a report, which waits for no disk.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Relaxed)
    }

    /// Decides [`is_cut_off`](Self::is_cut_off). `is_backed` says that Raft hears from a quorum.
    pub(crate) fn judge_reach(&self, membership: &Membership, is_backed: bool) {
        let (answering, unlisted) = (self.answering(), self.unlisted.lock());
        // Nobody asks an unlisted member for reports, so it gets the benefit of the doubt.
        let is_there = |&&node: &&NodeId| {
            node == self.local.node
                || answering.contains(&Some(node))
                || unlisted.contains_key(&node)
        };
        let mut sets = membership.membership().get_joint_config().iter();
        let has_quorum =
            sets.all(|voters| voters.iter().filter(is_there).count() > voters.len() / 2);
        self.is_cut_off.store(!is_backed && !has_quorum, Relaxed);
    }

    /// Every listed address, and every member that is at none of them.
    pub(crate) fn everyone(&self) -> Vec<Arc<Link>> {
        let (answering, unlisted) = (self.answering(), self.unlisted.lock());
        let elsewhere = unlisted
            .iter()
            .filter(|&(&node, _)| node != self.local.node && !answering.contains(&Some(node)));
        let listed = self.listed();
        let listed = listed.iter().filter_map(|peer| peer.link.as_ref());
        let links = listed.chain(elsewhere.map(|(_, link)| link));
        links.cloned().collect()
    }

    /// Notes the members' addresses, for those that this node's list lacks.
    pub(crate) fn learn(&self, membership: &Membership) {
        let (listed, mut unlisted) = (self.listed(), self.unlisted.lock());
        let mut before = std::mem::take(&mut *unlisted);
        for (&node, member) in membership.nodes() {
            if listed.iter().all(|peer| peer.name != member.addr)
                && let Some(address) = self.address_of_unlisted(&member.addr)
            {
                let kept = before.remove(&node).filter(|it| it.address() == address);
                let new = || Arc::new(Link::new(Arc::clone(&self.local), address));
                unlisted.insert(node, kept.unwrap_or_else(new));
            }
        }
    }

    fn address_of_unlisted(&self, name: &str) -> Option<String> {
        let PeerList::Live(list) = &self.list else {
            return Some(name.to_owned());
        };
        let list = list.borrow();
        let node = list.leaving.iter().find(|node| node.name == name);
        node?.address.clone()
    }

    pub(crate) fn link(&self, node: NodeId) -> Result<Arc<Link>, Error> {
        let link = {
            let listed = self.listed.lock();
            let is_there =
                |peer: &&Arc<Peer>| peer.link.as_ref().is_some_and(|it| it.node() == Some(node));
            // A node that has moved is still the last that was seen at its old address.
            let found = listed
                .iter()
                .filter(is_there)
                .min_by_key(|peer| peer.report.lock().is_err());
            found.and_then(|peer| peer.link.clone())
        };
        link.or_else(|| self.unlisted.lock().get(&node).cloned())
            .ok_or_else(|| Error::Io("it has not been found at any address".into()))
    }

    pub(crate) async fn call(
        &self,
        node: NodeId,
        request: Request,
        deadline: Duration,
    ) -> Result<Reply, Error> {
        self.call_at(&*self.link(node)?, Some(node), request, deadline)
            .await
    }

    pub(crate) async fn call_at(
        &self,
        link: &Link,
        node: Option<NodeId>,
        request: Request,
        deadline: Duration,
    ) -> Result<Reply, Error> {
        let call = encode(&(self.local.cluster.get(), request));
        Ok(decode(&link.call(node, call, deadline).await?)?)
    }

    /// A node has announced itself. If it is news, looks for it at once.
    pub(crate) fn announced(&self, node: NodeId) {
        if !self.answering().contains(&Some(node)) {
            let listed = self.listed();
            let silent = listed.iter().filter(|peer| peer.report.lock().is_err());
            silent.for_each(|peer| peer.ask_now.notify_one());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_starting_node_waits_for_each_peer_and_not_long_for_a_silent_one() {
        let local = Arc::new(Local {
            protocol: "",
            build: "",
            node: 1,
            cluster: Arc::default(),
            secret: None,
            admits: Box::new(|_| false),
            tls: None,
        });
        let list = PeerList::Fixed(vec!["a:1".into(), "b:1".into()]);
        let start = || Peers::new(Arc::clone(&local), list.clone());
        let (answered, silent) = (start(), start());
        for peer in answered.listed() {
            assert!(!answered.has_looked_around());
            peer.was_asked.store(true, Relaxed);
        }
        assert!(answered.has_looked_around() && !silent.has_looked_around());
        tokio::time::advance(SHORT_DEADLINE).await;
        assert!(silent.has_looked_around());
    }
}
