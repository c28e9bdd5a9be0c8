//! The supervisor: takes the state folder and the ports, then runs the nodes, the processes and
//! the fleet.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use futures_util::future::join_all;
use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::child::Launcher;
use super::console::Console;
use super::fleet::Fleet;
use super::link::{Boot, Peers};
use super::node::Node;
use super::ports::{self, Pool, Ports};
use super::process;
use super::runs::Runs;
use super::state::{self, State, StateError};
use crate::manifest::{Cluster, Manifest, ProcessPort};

/// How long a supervisor that was just killed, and its node, get to let go of what they held.
const PREDECESSOR_WAIT: Duration = Duration::from_secs(1);
/// How many connections can wait while the node restarts.
const BACKLOG: i32 = 4096;
const MAX_SPARE_KEEPERS: usize = 4;

/// Local mode, ready to run.
pub struct Supervisor {
    manifest: Manifest,
    state: Arc<State>,
    entrypoint: SocketAddr,
    tls_port: Option<u16>,
    ports: Ports,
    /// The entrypoint's sockets.
    shared: Vec<TcpListener>,
    /// Each node's own sockets. The last is its cluster port, unless it is alone.
    own: Vec<Vec<TcpListener>>,
}

/// Why local mode cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The state folder is not to be had.
    #[error("cannot use the state folder {}: {cause}", folder.display())]
    State {
        /// The folder.
        folder: PathBuf,
        /// What is wrong with it.
        cause: StateError,
    },
    /// A port is busy or forbidden.
    #[error("cannot listen on 127.0.0.1:{port} ({key}): {cause}")]
    Port {
        /// The manifest's key for it.
        key: String,
        /// The port.
        port: u16,
        /// What the system said.
        cause: io::Error,
    },
    /// Other programs hold the whole pool.
    #[error("processes.{0}.port is auto, and every port of processPorts is in use")]
    NoPort(String),
}

impl Supervisor {
    /// Takes the state folder and binds the ports. A port of 0 is any free one. With `clean`,
    /// the project's stored data and logs are deleted.
    pub fn new(manifest: Manifest, clean: bool) -> Result<Self, StartError> {
        let state =
            patiently(|| State::open(&manifest, clean)).map_err(|cause| StartError::State {
                folder: (manifest.state_directory.clone()).unwrap_or_else(env::temp_dir),
                cause,
            })?;
        let cluster = &manifest.cluster;
        let listen = |key: &str, port, listeners: &mut _| {
            patiently(|| listen_on_loopback(port, listeners)).map_err(busy(key, port))
        };
        let mut shared = Vec::new();
        let port = cluster.entrypoint_port;
        let entrypoint = listen("cluster.entrypointPort", port, &mut shared)?;
        let mut own = Vec::new();
        for index in 0..cluster.nodes {
            let mut listeners = Vec::new();
            let port = cluster.node_http_port + index;
            listen("cluster.nodeHttpPortBase", port, &mut listeners)?;
            if cluster.nodes > 1 {
                let address = cluster_address(cluster, index);
                let listener = patiently(|| TcpListener::bind(address));
                listeners.push(listener.map_err(busy("cluster.raftPortBase", address.port()))?);
            }
            own.push(listeners);
        }
        Ok(Self {
            ports: allot_ports(&manifest, entrypoint.port())?,
            manifest,
            state: Arc::new(state),
            entrypoint,
            tls_port: None,
            shared,
            own,
        })
    }

    /// Gives the entrypoint a second port, on which the nodes take TLS.
    pub fn listen_for_tls(&mut self, port: u16) -> Result<SocketAddr, StartError> {
        let address = patiently(|| listen_on_loopback(port, &mut self.shared));
        let address = address.map_err(busy("SlimGate__Tls__Port", port))?;
        self.tls_port = Some(address.port());
        Ok(address)
    }

    /// The address that callers use.
    pub fn entrypoint(&self) -> SocketAddr {
        self.entrypoint
    }

    /// Prints `greeting` and runs until SIGINT or SIGTERM. Then open calls get `grace` to end.
    /// The runs and functions stop next, while all that they use still runs; then the processes, and last
    /// the nodes. A second signal kills them all at once.
    pub fn run(self, greeting: &str, grace: Duration) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (console, written) = Console::open(state::logs(&self.state.folder));
        // A temporary state folder must outlive all that writes to it.
        let _state = self.state.clone();
        let outcome = runtime.block_on(self.supervise(console, greeting, grace));
        // That closes each child's socket, at which any that is left ends at once.
        runtime.shutdown_background();
        let _ = patiently(reap_children);
        let _ = written.recv_timeout(Duration::from_secs(1));
        outcome
    }

    async fn supervise(self, console: Console, greeting: &str, grace: Duration) -> io::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut signalled = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        console.say(greeting);
        let launcher = Launcher::new(console.clone(), self.ports)?;
        let fleet = Fleet::start(&self.manifest, launcher);
        let runs = Runs::new(fleet.clone(), &self.manifest.jobs, &self.state.folder);
        let peers = peers(&self.manifest.cluster)?;
        let mut nodes = Vec::new();
        for (index, own) in (0..).zip(self.own) {
            let shared = self.shared.iter().map(TcpListener::try_clone);
            nodes.push(Node {
                index,
                boot: Boot {
                    settings: self.manifest.settings.clone(),
                    data_directory: state::data_directory(&self.state.folder, index),
                    logs: state::logs(&self.state.folder),
                    jobs: self.manifest.jobs.clone(),
                    entrypoints: self.shared.len(),
                    tls_port: self.tls_port,
                    peers: peers.clone(),
                },
                listeners: (shared.chain(own.into_iter().map(Ok))).collect::<Result<_, _>>()?,
                fleet: fleet.clone(),
                runs: runs.clone(),
                grace,
            });
        }
        // The entrypoint must close with the last node's copy.
        drop(self.shared);
        let [stop, stop_processes, stop_nodes] = [(); 3].map(|()| CancellationToken::new());
        let processes: JoinSet<()> = (self.manifest.processes.iter())
            .map(|it| process::run(it.clone(), fleet.clone(), stop_processes.clone()))
            .collect();
        let nodes = join_all(nodes.into_iter().map(async |node| {
            let _stop = stop.drop_guard_ref();
            node.run(&stop_nodes).await
        }));
        // One call can start a chain of functions, each right after the last.
        let links = self
            .manifest
            .functions
            .iter()
            .flat_map(|it| it.spec.function_dependencies());
        let spares = MAX_SPARE_KEEPERS.min(1 + links.count());
        let others = async {
            fleet.launcher.keep_spares(spares, &stop).await;
            // The runs first, so that none fails for want of a function.
            tokio::join!(biased; runs.stop(), fleet.stop(grace));
            stop_processes.cancel();
            processes.join_all().await;
            stop_nodes.cancel();
        };
        let run = async { tokio::join!(nodes, others).0.into_iter().collect() };
        let hurry = async {
            signalled().await;
            console.say("Stopping. Press Ctrl-C again to stop at once.");
            stop.cancel();
            signalled().await;
        };
        tokio::select! {
            outcome = run => outcome,
            // Every child ends when its socket closes.
            () = hurry => Ok(()),
        }
    }
}

/// Settles each process's port, so that any command can be told of it.
fn allot_ports(manifest: &Manifest, entrypoint: u16) -> Result<Ports, StartError> {
    let pool = Pool::new(manifest.process_ports.clone(), manifest.reserved_ports());
    let mut of_processes = BTreeMap::new();
    for process in &manifest.processes {
        let name = process.name.clone();
        let port = match process.port {
            None => continue,
            Some(ProcessPort::Auto) => match pool.lease(&name) {
                Some(lease) => lease.keep(),
                None => return Err(StartError::NoPort(name)),
            },
            Some(ProcessPort::Fixed(port)) => patiently(|| ports::try_bind(port, true))
                .map(|()| port)
                .map_err(busy(&format!("processes.{name}.port"), port))?,
        };
        of_processes.insert(name, port);
    }
    Ok(Ports {
        entrypoint,
        of_processes,
        pool,
    })
}

fn busy(key: &str, port: u16) -> impl FnOnce(io::Error) -> StartError + use<> {
    let key = key.to_owned();
    move |cause| StartError::Port { key, port, cause }
}

fn cluster_address(cluster: &Cluster, index: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, cluster.raft_port + index).into()
}

fn peers(cluster: &Cluster) -> io::Result<Option<Peers>> {
    if cluster.nodes == 1 {
        return Ok(None);
    }
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    let address = |index| cluster_address(cluster, index).to_string();
    Ok(Some(Peers {
        addresses: (0..cluster.nodes).map(address).collect(),
        secret: format!("{:032x}", u128::from_ne_bytes(secret)),
    }))
}

fn listen_on_loopback(port: u16, listeners: &mut Vec<TcpListener>) -> io::Result<SocketAddr> {
    let mut listen = |host: IpAddr, port| {
        let listener = TcpListener::bind((host, port))?;
        rustix::net::listen(&listener, BACKLOG)?;
        let address = listener.local_addr();
        listeners.push(listener);
        address
    };
    let address = listen(Ipv4Addr::LOCALHOST.into(), port)?;
    // For clients that take `localhost` to mean ::1. Not every host has it.
    let _ = listen(Ipv6Addr::LOCALHOST.into(), address.port());
    Ok(address)
}

/// Fails while a child is still running.
fn reap_children() -> Result<(), ()> {
    while let Ok(ended) = wait(WaitOptions::NOHANG) {
        ended.ok_or(())?;
    }
    Ok(())
}

fn patiently<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < PREDECESSOR_WAIT => {
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}
