//! Asks each listed address who is there, for as long as it is listed.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use slimgate_model::ListedNode;
use slimgate_peer::Error;
use tokio::time::{Instant, timeout};

use super::{Peer, Peers};
use crate::PeerList;
use crate::message::{Reply, Report, Request};
use crate::space::Volumes;

/// Longer than a connection may take, so that a slow one is not begun again for ever.
const REPORT_DEADLINE: Duration = Duration::from_millis(2500);
const REPORT_PERIOD: Duration = Duration::from_secs(1);
const EAGER_REPORT_PERIOD: Duration = Duration::from_millis(100);

impl Peers {
    /// Follows the list, and keeps every listed peer's report fresh.
    pub(crate) async fn survey(&self, volumes: &Volumes) -> io::Result<Infallible> {
        let watch = |peer: Arc<Peer>| async move {
            tokio::select! {
                biased;
                () = peer.retired.notified() => {}
                () = self.watch(&peer, volumes) => {}
            }
        };
        let (mut list, mut watches) = (self.list.clone(), FuturesUnordered::new());
        let mut new = self.listed();
        loop {
            if let PeerList::Live(list) = &mut list {
                let nodes = list.borrow_and_update().listed.clone();
                new = self.relist(&nodes);
            }
            let listed = self.listed();
            volumes.relist(&Vec::from_iter(listed.iter().map(|it| it.name.as_str())));
            watches.extend(new.drain(..).map(watch));
            let change = async {
                if let PeerList::Live(list) = &mut list
                    && list.changed().await.is_ok()
                {
                    return;
                }
                std::future::pending().await
            };
            tokio::select! {
                () = change => {}
                Some(()) = watches.next() => {}
            }
        }
    }

    /// Takes the orchestrator's list, and gives the entries that are new.
    fn relist(&self, nodes: &[ListedNode]) -> Vec<Arc<Peer>> {
        let (mut listed, mut new) = (self.listed.lock(), Vec::new());
        if nodes.is_empty() {
            return new;
        }
        let mut before = std::mem::take(&mut *listed);
        for ListedNode { name, address, .. } in nodes {
            let is_same =
                |peer: &Arc<Peer>| peer.name == *name && peer.address() == address.as_deref();
            listed.push(match before.iter().position(is_same) {
                Some(at) => before.swap_remove(at),
                None => {
                    let peer = Peer::new(&self.local, name, address.as_deref());
                    new.push(Arc::clone(&peer));
                    peer
                }
            });
        }
        before.iter().for_each(|peer| peer.retired.notify_one());
        self.began.get_or_init(Instant::now);
        self.changed.notify_one();
        new
    }

    async fn watch(&self, peer: &Peer, volumes: &Volumes) {
        let Some(link) = &peer.link else {
            return;
        };
        let (address, mut last_error) = (link.address(), None);
        loop {
            let reply = self.call_at(link, None, Request::Report, REPORT_DEADLINE);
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
                volumes.note(&peer.name, report.volume);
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
            // Another program may hold the address for long, and log each request.
            let is_eager =
                ours.is_none() && !matches!(last_error, Some(Error::Stranger | Error::Protocol));
            let period = if is_eager {
                EAGER_REPORT_PERIOD
            } else {
                REPORT_PERIOD
            };
            tokio::time::sleep(EAGER_REPORT_PERIOD).await;
            let _ = timeout(period - EAGER_REPORT_PERIOD, peer.ask_now.notified()).await;
        }
    }
}
