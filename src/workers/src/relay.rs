//! Workers at other nodes.
//!
//! Each node keeps one HTTP/2 connection to every other, through the cluster port. Over it, it
//! asks for that node's workers, and sends their jobs. The answer to the question is held back
//! until there is news, and asking again confirms it. When the connection ends, so do the workers.

mod link;
mod parts;
mod serve;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slimgate_model::Nodes;
use slimgate_store::Store;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub(crate) use self::link::Link;
use crate::Shared;
use crate::job::Kind;

/// The longest that a start or a registration waits for a node that is slow or cut off.
const PATIENCE: Duration = Duration::from_secs(2);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
const LIST_PERIOD: Duration = Duration::from_secs(1);

/// A node that is silent for the sum of these two is taken for dead.
const PING_PERIOD: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const STREAM_WINDOW: u32 = 512 << 10;
/// As large as can be, so that callers who do not read cannot starve the rest.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const FRAME_BYTES: u32 = 256 << 10;

/// The first part of a request between nodes.
#[derive(Serialize, Deserialize)]
enum Question {
    /// The node's workers, once their version is above this.
    Workers { seen: u64 },
    /// Whether a worker would take a sync call now.
    Room { worker: String },
    /// The job's opening follows, and then its body.
    Job {
        worker: String,
        kind: Kind,
        timeout: Duration,
    },
}

/// How far this node and the others have heard from each other.
#[derive(Default)]
pub(crate) struct Mesh(watch::Sender<Contacts>);

#[derive(Default)]
struct Contacts {
    /// The addresses that have yet to be tried for the first time. `None` until they are listed.
    untried: Option<HashSet<String>>,
    /// The node at each address whose workers are known here.
    followed: HashMap<String, u64>,
    /// For each connection from another node: that node, and the version that it has confirmed.
    followers: HashMap<u64, (u64, u64)>,
}

impl Mesh {
    pub(crate) fn has_peers(&self) -> bool {
        !self.0.borrow().followers.is_empty()
    }

    pub(crate) async fn caught_up(&self) {
        self.until(|it| it.untried.as_ref().is_some_and(HashSet::is_empty))
            .await;
    }

    /// Waits until every node that is in touch has confirmed `version` of this node's workers.
    pub(crate) async fn announced(&self, version: u64) {
        self.until(|contacts| {
            let followers = || contacts.followers.values();
            let mut nodes = (contacts.followed.values()).chain(followers().map(|(node, _)| node));
            nodes.all(|wanted| followers().any(|(node, seen)| node == wanted && *seen >= version))
        })
        .await;
    }

    async fn until(&self, holds: impl FnMut(&Contacts) -> bool) {
        let _ = timeout(PATIENCE, self.0.subscribe().wait_for(holds)).await;
    }

    /// Records who, if anyone, has answered at `address`.
    fn note(&self, address: &str, node: Option<u64>) {
        self.0.send_modify(|contacts| {
            (contacts.untried.iter_mut()).for_each(|untried| _ = untried.remove(address));
            match node {
                Some(node) => contacts.followed.insert(address.to_owned(), node),
                None => contacts.followed.remove(address),
            };
        });
    }
}

pub(crate) async fn run(shared: &Arc<Shared>, store: &Store) -> Infallible {
    let mut tunnels = store.tunnels();
    let addresses = store.peer_addresses();
    let is_alone = addresses.is_empty() && !store.has_others();
    (shared.mesh.0).send_modify(|it| it.untried = Some(addresses.into_iter().collect()));
    let answer = async {
        let mut connections = JoinSet::new();
        while let Some((node, tunnel)) = tunnels.recv().await {
            connections.spawn(serve::run(Arc::clone(shared), node, tunnel));
            while connections.try_join_next().is_some() {}
        }
        std::future::pending().await
    };
    tokio::select! {
        never = answer => never,
        never = follow_all(shared, store), if !is_alone => never,
    }
}

async fn follow_all(shared: &Arc<Shared>, store: &Store) -> Infallible {
    let (mut followed, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        while let Some(Ok(address)) = tasks.try_join_next() {
            followed.remove(&address);
        }
        for address in store.peer_addresses() {
            if followed.insert(address.clone()) {
                tasks.spawn(follow(Arc::clone(shared), store.clone(), address));
            }
        }
        sleep(LIST_PERIOD).await;
    }
}

/// Keeps the workers at `address` known, for as long as that is another node's. Gives it back.
async fn follow(shared: Arc<Shared>, store: Store, address: String) -> String {
    while store.peer_addresses().contains(&address) {
        if let Ok((node, tunnel)) = store.tunnel_to(&address).await {
            let learn = |link: &Link, listings| {
                shared.roster.learn(&address, Some((link, listings)));
                shared.mesh.note(&address, Some(node));
            };
            let Err(error) = link::follow(tunnel, learn).await;
            tracing::debug!(address, %error, "lost sight of a node's workers");
            shared.roster.learn(&address, None);
        }
        shared.mesh.note(&address, None);
        sleep(REDIAL_PAUSE).await;
    }
    shared.mesh.note(&address, None);
    address
}
