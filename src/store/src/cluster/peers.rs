//! Who is at each address. Raft knows nodes by id, so a member may move without telling anyone.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use slimgate_peer::{Error, Link, Local};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::message::{Reply, Report, Request, decode, encode};
use crate::raft::{Membership, NodeId};
use crate::space::Volumes;

/// For a call that needs no disk.
pub(crate) const SHORT_DEADLINE: Duration = Duration::from_secs(1);
/// For a call that may wait for a sync.
pub(crate) const LONG_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than a connection may take, so that a slow one is not begun again for ever.
const REPORT_DEADLINE: Duration = Duration::from_millis(2500);
const REPORT_PERIOD: Duration = Duration::from_secs(1);
const EAGER_REPORT_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Peers {
    pub(crate) local: Arc<Local>,
    pub(crate) listed: Vec<Peer>,
    /// Members that were not found in the list, at the addresses that the membership gives.
    unlisted: Mutex<BTreeMap<NodeId, Arc<Link>>>,
    /// Signalled when a report differs from the last in more than progress.
    pub(crate) changed: Notify,
    is_cut_off: AtomicBool,
    began: Instant,
    /// What the steward last found wrong with this node or its list.
    pub(crate) trouble: Mutex<Option<String>>,
}

pub(crate) struct Peer {
    pub(crate) link: Arc<Link>,
    report: Mutex<Result<Report, Error>>,
    was_asked: AtomicBool,
    ask_now: Notify,
}

impl Peer {
    /// What it last answered.
    pub(crate) fn report(&self) -> Result<Report, Error> {
        self.report.lock().clone()
    }
}

impl Peers {
    pub(crate) fn new(local: Arc<Local>, addresses: &[String]) -> Self {
        let peer = |address: &String| Peer {
            link: Arc::new(Link::new(Arc::clone(&local), address.clone())),
            report: Mutex::new(Err(Error::Timeout)),
            was_asked: AtomicBool::new(false),
            ask_now: Notify::new(),
        };
        Self {
            listed: addresses.iter().map(peer).collect(),
            local,
            unlisted: Mutex::default(),
            changed: Notify::new(),
            is_cut_off: AtomicBool::new(false),
            began: Instant::now(),
            trouble: Mutex::default(),
        }
    }

    /// Who answers at each listed address.
    pub(crate) fn answering(&self) -> Vec<Option<NodeId>> {
        let node = |peer: &Peer| peer.report.lock().as_ref().ok().map(|report| report.node);
        self.listed.iter().map(node).collect()
    }

    /// Whether every listed address has been tried once, or has had its time to answer.
    pub(crate) fn has_looked_around(&self) -> bool {
        let was_asked = |peer: &Peer| peer.was_asked.load(Relaxed);
        self.listed.iter().all(was_asked) || self.began.elapsed() >= SHORT_DEADLINE
    }

    pub(crate) fn any_fails_with(&self, error: &Error) -> bool {
        let fails = |peer: &Peer| peer.report.lock().as_ref().err() == Some(error);
        self.listed.iter().any(fails)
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
        let listed = self.listed.iter().map(|peer| &peer.link);
        listed
            .chain(elsewhere.map(|(_, link)| link))
            .cloned()
            .collect()
    }

    /// Notes the members' addresses, for those that this node's list lacks.
    pub(crate) fn learn(&self, membership: &Membership) {
        let mut unlisted = self.unlisted.lock();
        let mut before = std::mem::take(&mut *unlisted);
        for (&node, member) in membership.nodes() {
            let address = &member.addr;
            if self
                .listed
                .iter()
                .all(|peer| peer.link.address() != address)
            {
                let kept = before
                    .remove(&node)
                    .filter(|link| link.address() == address);
                let new = || Arc::new(Link::new(Arc::clone(&self.local), address.clone()));
                unlisted.insert(node, kept.unwrap_or_else(new));
            }
        }
    }

    pub(crate) fn link(&self, node: NodeId) -> Result<Arc<Link>, Error> {
        let found = self
            .listed
            .iter()
            .filter(|peer| peer.link.node() == Some(node));
        // A node that has moved is still the last that was seen at its old address.
        let found = found.min_by_key(|peer| peer.report.lock().is_err());
        let link = found.map(|peer| Arc::clone(&peer.link));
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
            let silent = self
                .listed
                .iter()
                .filter(|peer| peer.report.lock().is_err());
            silent.for_each(|peer| peer.ask_now.notify_one());
        }
    }

    /// Keeps every listed peer's report fresh.
    pub(crate) async fn survey(&self, volumes: &Volumes) -> io::Result<Infallible> {
        join_all(self.listed.iter().map(|peer| self.watch(peer, volumes))).await;
        std::future::pending().await
    }

    async fn watch(&self, peer: &Peer, volumes: &Volumes) {
        let (address, mut last_error) = (peer.link.address(), None);
        loop {
            let reply = self.call_at(&peer.link, None, Request::Report, REPORT_DEADLINE);
            let reply = reply.await;
            let ours = self.local.cluster.get();
            let report = match reply {
                Ok(Reply::Report(report)) => {
                    self.local.cluster.admit(report.cluster).map(|()| report)
                }
                Ok(_) => Err(Error::Protocol),
                Err(error) => Err(error),
            };
            if let Some(report) = report.as_ref().ok().filter(|it| it.node != self.local.node) {
                volumes.note(address, report.volume);
            }
            let error = report.as_ref().err().cloned();
            match &error {
                _ if error == last_error => {}
                Some(error) => tracing::warn!(address, %error, "cannot reach a peer"),
                None => tracing::info!(address, "reached a peer"),
            }
            last_error = error;
            let gist = |report: Result<Report, Error>| {
                report.map(|report| (report.node, report.cluster, report.listed))
            };
            let before = std::mem::replace(&mut *peer.report.lock(), report.clone());
            peer.was_asked.store(true, Relaxed);
            if gist(before) != gist(report) {
                self.changed.notify_one();
            }
            let period = ours.map_or(EAGER_REPORT_PERIOD, |_| REPORT_PERIOD);
            tokio::time::sleep(EAGER_REPORT_PERIOD).await;
            let _ = timeout(period - EAGER_REPORT_PERIOD, peer.ask_now.notified()).await;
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
            tls: None,
        });
        let start = || Peers::new(Arc::clone(&local), &["a:1".into(), "b:1".into()]);
        let (answered, silent) = (start(), start());
        for peer in &answered.listed {
            assert!(!answered.has_looked_around());
            peer.was_asked.store(true, Relaxed);
        }
        assert!(answered.has_looked_around() && !silent.has_looked_around());
        tokio::time::advance(SHORT_DEADLINE).await;
        assert!(silent.has_looked_around());
    }
}
