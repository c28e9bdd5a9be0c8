//! The link between the supervisor and one of its nodes, both ends.
//!
//! The supervisor first hands over the listening sockets themselves. So no relay hides a caller's
//! address, and connections wait in the kernel while a node restarts. It then pushes each change,
//! and answers requests in order. At the end it has the node drain the replicas, so that they
//! can stop while the node still serves its other routes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::io::{self, BufReader, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use slimgate_model::job::{JobRunner, RunError, RunOrder};
use slimgate_model::{
    Catalog, FunctionName, FunctionSpec, Orchestrator, ReplicaInfo, Scale, ScaleError, Workload,
};
use tokio::sync::{Notify, mpsc};

use super::fleet::Fleet;
use super::runner::Runner;
use super::runs::{News, Runs};
use super::wire::{self, Inbox, Outbox};
use crate::ask::{Reply, ask};
use crate::manifest::Job;

/// Room for three ports, each on two addresses, and the cluster port.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(7));
const MAX_UNSENT_REQUESTS: usize = 16;
const DRAIN_RECHECK: Duration = Duration::from_millis(10);
pub(super) const GONE: &str = "the supervisor is gone";

/// What a node is started with.
#[derive(Serialize, Deserialize)]
pub(super) struct Boot {
    pub(super) settings: BTreeMap<String, String>,
    pub(super) data_directory: PathBuf,
    pub(super) logs: PathBuf,
    pub(super) jobs: Vec<Job>,
    /// How many of the listeners are the entrypoint's. They come first.
    pub(super) entrypoints: usize,
    /// The port of those among them that take TLS.
    pub(super) tls_port: Option<u16>,
    /// With this, the last listener is the cluster port.
    pub(super) peers: Option<Peers>,
}

/// The nodes of a local cluster. It has no `Debug`, because it holds a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Peers {
    /// Every node's cluster port, as `host:port`.
    pub addresses: Vec<String>,
    /// Minted for this run. It travels only over the links, where no function can see it.
    pub secret: String,
}

/// One function's whole state.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub(super) name: FunctionName,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) revision: String,
    pub(super) position: u64,
    pub(super) scale: Option<Scale>,
    pub(super) replicas: Vec<ReplicaInfo>,
    pub(super) failure: Option<String>,
    pub(super) is_crashing: bool,
    pub(super) missing_process: Option<String>,
    pub(super) has_process_ended: bool,
    pub(super) is_closed: bool,
}

#[derive(Serialize, Deserialize)]
enum ToNode {
    Function(Listing),
    Runs(News),
    /// The entries of `processes` that run now.
    Processes(BTreeSet<String>),
    Complete,
    Scaled(Result<(), ScaleError>),
    /// The answer to a request about a run.
    Begun(Result<(), RunError>),
    /// Sent once, after the listings that close the functions.
    Drain,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToSupervisor {
    /// Sent once. Until then nothing follows the [`Boot`], so reading that cannot read too far.
    Watch,
    Scale(FunctionName, Scale),
    Start(Box<RunOrder>),
    Remove(String),
    /// No call is open on a replica of a closed function.
    Drained,
}

/// Sends the listeners down a new socket, which has room for them.
pub(super) fn hand_over(socket: &UnixStream, listeners: &[TcpListener]) -> io::Result<()> {
    let listeners: Vec<_> = listeners.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(&listeners)) {
        return Err(io::Error::other("too many listeners"));
    }
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}

/// Serves one node until it is gone.
pub(super) async fn serve(
    socket: UnixStream,
    boot: &Boot,
    fleet: &Arc<Fleet>,
    runs: &Arc<Runs>,
) -> io::Result<Infallible> {
    let (mut inbox, mut outbox) = wire::split(socket)?;
    outbox.send(boot).await?;
    let (mut changed, mut sent) = (fleet.changed.subscribe(), None);
    let (mut has_calls, mut is_draining) = (None, false);
    let (mut follower, mut told) = (None, None);
    loop {
        let answer = tokio::select! {
            _ = changed.changed(), if sent.is_some() => None,
            request = inbox.receive() => match request? {
                ToSupervisor::Watch => {
                    has_calls = Some(fleet.callers.token());
                    Some(ToNode::Complete)
                }
                ToSupervisor::Scale(name, to) => Some(ToNode::Scaled(fleet.scale(&name, to))),
                ToSupervisor::Start(order) => Some(ToNode::Begun(runs.start(&order))),
                ToSupervisor::Remove(id) => {
                    runs.remove(&id);
                    Some(ToNode::Begun(Ok(())))
                }
                ToSupervisor::Drained => has_calls.take().and(None),
            },
        };
        let must_drain = fleet.is_stopping() && !std::mem::replace(&mut is_draining, true);
        // Changes go first, so the node's catalog is current when it reads an answer.
        let changes = fleet
            .changes_since(&mut sent)
            .into_iter()
            .map(ToNode::Function);
        let running = fleet.running_processes();
        let is_new = told.replace(running.clone()).as_ref() != Some(&running);
        for message in changes
            .chain(is_new.then_some(ToNode::Processes(running)))
            .chain(runs.news(&mut follower).into_iter().map(ToNode::Runs))
            .chain(answer)
            .chain(must_drain.then_some(ToNode::Drain))
        {
            outbox.send(&message).await?;
        }
    }
}

/// All that the supervisor gives a new node.
pub struct Handover {
    /// The manifest's settings.
    pub settings: BTreeMap<String, String>,
    /// Where the store is.
    pub data_directory: PathBuf,
    /// The sockets on which only this node accepts: its own port, and the entrypoint if it is alone.
    pub listeners: Vec<TcpListener>,
    /// The entrypoint, if other nodes accept on it too.
    pub shared_listeners: Vec<TcpListener>,
    /// The port of the entrypoint's sockets that take TLS.
    pub tls_port: Option<u16>,
    /// The cluster port and the peers, unless it is alone.
    pub cluster: Option<(TcpListener, Peers)>,
    /// The orchestrator.
    pub link: Link,
}

impl Handover {
    /// Reads it from standard input.
    pub fn receive() -> io::Result<Self> {
        let socket = wire::to_supervisor()?;
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let mut data = [IoSliceMut::new(&mut byte)];
        rustix::net::recvmsg(&socket, &mut data, &mut control, RecvFlags::empty())?;
        let Some(RecvAncillaryMessage::ScmRights(listeners)) = control.drain().next() else {
            return Err(io::Error::other("the supervisor sent no listener"));
        };
        let mut listeners: Vec<_> = listeners.map(TcpListener::from).collect();
        let boot: Boot = wire::read(&mut BufReader::new(&socket))?;
        let cluster = (boot.peers).and_then(|peers| Some((listeners.pop()?, peers)));
        let shared = cluster.as_ref().map_or(0, |_| boot.entrypoints);
        let shared_listeners = listeners.drain(..shared.min(listeners.len())).collect();
        let (requests, queue) = mpsc::channel(MAX_UNSENT_REQUESTS);
        Ok(Self {
            settings: boot.settings,
            data_directory: boot.data_directory,
            listeners,
            shared_listeners,
            tls_port: boot.tls_port,
            cluster,
            link: Link {
                runner: Arc::new(Runner {
                    requests: requests.clone(),
                    logs: boot.logs,
                    catalog: OnceLock::new(),
                }),
                jobs: boot.jobs,
                requests,
                unwatched: Mutex::new(Some((socket, queue))),
            },
        })
    }
}

pub(super) type Request = (ToSupervisor, Option<Waiter>);

/// Whoever waits for the answer to a request.
pub(super) enum Waiter {
    Scale(Reply<Result<(), ScaleError>>),
    Run(Reply<Result<(), RunError>>),
}

/// A node's view of its supervisor.
pub struct Link {
    requests: mpsc::Sender<Request>,
    jobs: Vec<Job>,
    runner: Arc<Runner>,
    unwatched: Mutex<Option<(UnixStream, mpsc::Receiver<Request>)>>,
}

impl Orchestrator for Link {
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let Some((socket, queue)) = self.unwatched.lock().take() else {
                return io::Error::other("the supervisor is already watched");
            };
            self.runner.catalog.get_or_init(|| catalog.clone());
            (catalog.jobs()).define(self.jobs.iter().map(Job::definition).collect());
            let Err(error) =
                async { self.follow(wire::split(socket)?, queue, catalog).await }.await;
            io::Error::new(error.kind(), format!("{GONE}: {error}"))
        })
    }

    fn scale<'a>(
        &'a self,
        function: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        Box::pin(async move {
            let request = ToSupervisor::Scale(function.clone(), to);
            let answer = ask(&self.requests, |it| (request, Some(Waiter::Scale(it)))).await;
            answer.ok_or_else(|| ScaleError::Failed(GONE.into()))?
        })
    }

    fn runner(&self) -> Option<Arc<dyn JobRunner>> {
        Some(self.runner.clone())
    }
}

impl Link {
    /// It reads while it writes: a run's order can fill the socket while the supervisor writes too.
    async fn follow(
        &self,
        (mut inbox, mut outbox): (Inbox, Outbox),
        mut queue: mpsc::Receiver<Request>,
        catalog: &Catalog,
    ) -> io::Result<Infallible> {
        let (waiters, must_drain) = (Mutex::new(VecDeque::new()), Notify::new());
        let write = async {
            outbox.send(&ToSupervisor::Watch).await?;
            while let Some((request, waiter)) = queue.recv().await {
                waiters.lock().extend(waiter);
                outbox.send(&request).await?;
            }
            Err(io::ErrorKind::BrokenPipe.into())
        };
        let read = async {
            loop {
                match inbox.receive().await? {
                    ToNode::Drain => must_drain.notify_one(),
                    ToNode::Function(listing) => update(catalog, listing)?,
                    ToNode::Runs(News::All(runs)) => catalog.jobs().list_runs(runs),
                    ToNode::Runs(News::Changed(run)) => catalog.jobs().report(run),
                    ToNode::Runs(News::Gone(id)) => catalog.jobs().forget(&id),
                    ToNode::Processes(names) => catalog.jobs().set_running_processes(names),
                    ToNode::Complete => catalog.mark_complete(),
                    answer => match (answer, waiters.lock().pop_front()) {
                        (ToNode::Scaled(it), Some(Waiter::Scale(to))) => drop(to.send(it)),
                        (ToNode::Begun(it), Some(Waiter::Run(to))) => drop(to.send(it)),
                        _ => return Err(io::ErrorKind::InvalidData.into()),
                    },
                }
            }
        };
        let leave = async {
            must_drain.notified().await;
            drain(catalog).await;
            let _ = self.requests.send((ToSupervisor::Drained, None)).await;
            std::future::pending().await
        };
        tokio::select! {
            failure = write => failure,
            failure = read => failure,
            never = leave => never,
        }
    }
}

async fn drain(catalog: &Catalog) {
    let closed = catalog
        .list()
        .into_iter()
        .filter(|it| it.workload().is_closed);
    let replicas: Vec<_> = closed.flat_map(|it| it.replicas()).collect();
    // A call that found one ready just before it was closed is either counted or turned away.
    replicas.iter().for_each(|it| it.set_draining(true));
    while replicas.iter().any(|it| it.open_calls() > 0) {
        tokio::time::sleep(DRAIN_RECHECK).await;
    }
}

fn update(catalog: &Catalog, listing: Listing) -> io::Result<()> {
    let annotations = (listing.annotations.iter()).map(|(name, value)| (&**name, &**value));
    let mut spec =
        FunctionSpec::from_annotations(annotations).map_err(|_| io::ErrorKind::InvalidData)?;
    if listing.scale.is_some() {
        // The fleet has ports for no more.
        spec.scale.replica_max = Some(spec.scale.replica_max.unwrap_or(spec.awake_replicas()));
    }
    let workload = Workload {
        spec,
        revision: listing.revision,
        created: listing.position,
        scale: listing.scale,
        replicas: listing.replicas,
        failure: listing.failure,
        is_crashing: listing.is_crashing,
        missing_process: listing.missing_process,
        has_process_ended: listing.has_process_ended,
        is_closed: listing.is_closed,
        ..Workload::default()
    };
    catalog.update(&listing.name, workload);
    Ok(())
}
