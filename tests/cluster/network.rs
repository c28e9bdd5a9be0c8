//! The network between nodes: a relay in front of each, which a test can cut, slow or break.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OnceCell, watch};

use super::MOST_NODES;

type NodeId = [u8; 8];

#[derive(Default)]
struct Rules {
    /// Bytes from the first node to the second are held back, as TCP holds them in an outage.
    held: BTreeSet<(usize, usize)>,
    /// Bytes a second on each connection to a node.
    rates: BTreeMap<usize, u32>,
    /// Connections made before this last grew are closed.
    breaks: u64,
}

#[derive(Default)]
struct Shared {
    rules: watch::Sender<Rules>,
    process_ids: Mutex<BTreeMap<usize, u32>>,
    /// Which node has given each id in a handshake.
    callers: Mutex<BTreeMap<NodeId, usize>>,
    received: Mutex<[usize; MOST_NODES]>,
}

/// Nodes are named by their place in the cluster.
pub(super) struct Network {
    shared: Arc<Shared>,
    /// A thread of its own, so that a busy test delays no heartbeat.
    runtime: Option<Runtime>,
}

impl Network {
    pub(super) fn new() -> Self {
        let mut builder = Builder::new_multi_thread();
        Self {
            shared: Arc::default(),
            runtime: Some(builder.worker_threads(1).enable_all().build().unwrap()),
        }
    }

    /// Opens a relay to `node`, which listens at `target`, and gives the address to list.
    pub(super) fn relay(&self, node: usize, target: SocketAddr) -> SocketAddr {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = self.shared.clone();
        self.runtime.as_ref().unwrap().spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            loop {
                let (socket, _) = listener.accept().await.unwrap();
                tokio::spawn(carry(shared.clone(), socket, node, target));
            }
        });
        address
    }

    pub(super) fn runs_as(&self, node: usize, process_id: u32) {
        let mut process_ids = self.shared.process_ids.lock().unwrap();
        process_ids.insert(node, process_id);
    }

    /// Nothing passes between `node` and any other, and no connection is closed.
    pub(super) fn cut_off(&self, node: usize) {
        for other in (0..MOST_NODES).filter(|&other| other != node) {
            self.hold(node, other);
            self.hold(other, node);
        }
    }

    /// Nothing passes in this one direction.
    pub(super) fn hold(&self, from: usize, to: usize) {
        self.change(|rules| rules.held.extend([(from, to)]));
    }

    pub(super) fn slow(&self, to: usize, bytes_a_second: u32) {
        self.change(|rules| rules.rates.extend([(to, bytes_a_second)]));
    }

    /// Closes every connection. What was held back is lost.
    pub(super) fn break_connections(&self) {
        self.change(|rules| rules.breaks += 1);
    }

    /// Ends every cut and delay. What was held back arrives late.
    pub(super) fn heal(&self) {
        self.change(|rules| {
            rules.held.clear();
            rules.rates.clear();
        });
    }

    /// Bytes that `node` has got on the connections that others made to it.
    pub(super) fn received_by(&self, node: usize) -> usize {
        self.shared.received.lock().unwrap()[node]
    }

    fn change(&self, change: impl FnOnce(&mut Rules)) {
        self.shared.rules.send_modify(change);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn carry(
    shared: Arc<Shared>,
    mut near: TcpStream,
    callee: usize,
    target: SocketAddr,
) -> io::Result<()> {
    let mut rules = shared.rules.subscribe();
    let breaks = rules.borrow().breaks;
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let link = Link {
        shared,
        ports: (near.peer_addr()?.port(), near.local_addr()?.port()),
        id: OnceCell::new(),
        caller: OnceCell::new(),
        callee,
    };
    let ((from_caller, to_caller), (from_callee, to_callee)) = (near.split(), far.split());
    let both_ways = async {
        tokio::try_join!(
            link.pump(from_caller, to_callee, true),
            link.pump(from_callee, to_caller, false)
        )
    };
    tokio::select! {
        biased;
        _ = rules.wait_for(|rules| rules.breaks != breaks) => Ok(()),
        ended = both_ways => ended.map(drop),
    }
}

/// One connection through a relay.
struct Link {
    shared: Arc<Shared>,
    /// The caller's and the relay's.
    ports: (u16, u16),
    /// From the caller's greeting, its second message. Nothing is held before that.
    id: OnceCell<NodeId>,
    /// Looked up when a rule first needs it.
    caller: OnceCell<Option<usize>>,
    callee: usize,
}

impl Link {
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        inward: bool,
    ) -> io::Result<()> {
        let mut rules = self.shared.rules.subscribe();
        let mut buffer = vec![0; 32 << 10];
        let mut reads = 0;
        loop {
            let length = from.read(&mut buffer).await?;
            reads += 1;
            if inward && reads == 2 && length > 0 {
                // It follows a challenge of 16 bytes.
                self.id.set(*buffer[16..].first_chunk().unwrap()).unwrap();
            }
            if self.id.initialized() && !rules.borrow().held.is_empty() {
                let (caller, callee) = (self.caller().await?, self.callee);
                let way = if inward {
                    (caller, callee)
                } else {
                    (callee, caller)
                };
                let open = rules.wait_for(|rules| !rules.held.contains(&way));
                open.await.map_err(io::Error::other)?;
            }
            if length == 0 {
                return to.shutdown().await;
            }
            if inward {
                self.shared.received.lock().unwrap()[self.callee] += length;
                let rate = rules.borrow().rates.get(&self.callee).copied();
                if let Some(rate) = rate {
                    tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
                }
            }
            to.write_all(&buffer[..length]).await?;
        }
    }

    /// Fails if the caller has hung up, since its socket then has no owner.
    async fn caller(&self) -> io::Result<usize> {
        let caller = self.caller.get_or_init(async || {
            // Asking the kernel is slow, and every copy of a file has a new connection.
            let (id, callers) = (*self.id.get()?, &self.shared.callers);
            if let Some(&known) = callers.lock().unwrap().get(&id) {
                return Some(known);
            }
            let process_ids = self.shared.process_ids.lock().unwrap().clone();
            let ports = self.ports;
            // The kernel's table can skip a line while it changes.
            let look = move || (0..2).find_map(|_| owner(ports, &process_ids));
            let found = tokio::task::spawn_blocking(look).await.ok()??;
            callers.lock().unwrap().insert(id, found);
            Some(found)
        });
        caller.await.ok_or(io::ErrorKind::NotConnected.into())
    }
}

/// The node whose socket joins these ports. Every node calls from 127.0.0.1, so only the kernel
/// can tell them apart. Linux only.
fn owner((from, to): (u16, u16), process_ids: &BTreeMap<usize, u32>) -> Option<usize> {
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let ends = format!(":{from:04X} 0100007F:{to:04X} ");
    let line = table.lines().find(|line| line.contains(&ends))?;
    let socket = format!("socket:[{}]", line.split_whitespace().nth(9)?);
    process_ids.iter().find_map(|(&node, id)| {
        let files = fs::read_dir(format!("/proc/{id}/fd")).ok()?;
        let mut targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        targets.any(|it| it.as_os_str() == &*socket).then_some(node)
    })
}
