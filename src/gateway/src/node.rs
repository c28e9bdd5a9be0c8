//! One gateway node: starts its parts, runs them, and drains them at a signal.

mod start;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use futures_util::FutureExt;
use prometheus::Registry;
use slimgate_control::{DispatchOptions, Dispatcher, Events, Jobs, Kafka, LoadTls, Scaler, cron};
use slimgate_layers::auth::Auth;
use slimgate_layers::rate_limit::RateLimitLayer;
use slimgate_mcp::servers::{self, Servers};
use slimgate_model::trace::Tracer;
use slimgate_model::{Alone, Catalog, NodeList, Nodes, Orchestrator};
use slimgate_orchestrator::{local, open_files};
use slimgate_store::{ClusterOptions, Membership, Options, PeerList, Store, TlsFiles};
use slimgate_workers::Workers;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{SetOnce, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::routes::jobs::status::JobStatuses;
use crate::routes::{all_metrics, minted_worker_token};
use crate::server::{self, Server, Shutdown};
use crate::settings::Settings;
use crate::status::{Recorder, Status};
use crate::telemetry::Telemetry;
use crate::tls::Tls;
use crate::{client, cpu, stack};

/// What a command decides before a node starts.
pub(crate) struct Plan {
    pub(crate) settings: Settings,
    pub(crate) telemetry: Telemetry,
    pub(crate) orchestrator: Arc<dyn Orchestrator>,
    /// For the listeners whose port is that of the TLS settings.
    pub(crate) tls: Option<Tls>,
    pub(crate) listeners: Vec<std::net::TcpListener>,
    /// Sockets on which other nodes accept too. This one takes from them only while it is serving.
    pub(crate) shared_listeners: Vec<std::net::TcpListener>,
    /// The port, among those of `listeners`, that takes workers. In local mode every port does.
    pub(crate) worker_port: Option<u16>,
    /// The cluster port, if the settings or the orchestrator list peers.
    pub(crate) cluster_listener: Option<std::net::TcpListener>,
    pub(crate) data_directory: PathBuf,
    /// Whether this is a developer's machine, where loopback callers are internal.
    pub(crate) local: bool,
}

/// Handles on the parts that the stack and the routes use.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) catalog: Catalog,
    pub(crate) auth: Auth,
    pub(crate) rate_limit: RateLimitLayer,
    pub(crate) scaler: Scaler,
    pub(crate) namespace: Arc<str>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) events: Events,
    pub(crate) jobs: Jobs,
    pub(crate) job_statuses: JobStatuses,
    pub(crate) mcp_servers: Servers,
    /// Set with the stack, through which its tools call.
    pub(crate) mcp: Arc<OnceLock<&'static slimgate_mcp::Endpoint>>,
    /// Never freed: every call clones the stack, and a count that all threads share would slow it.
    pub(crate) workers: &'static Workers,
    pub(crate) worker_port: Option<u16>,
    pub(crate) worker_token: Arc<OnceLock<String>>,
    /// Never freed, for the same reason.
    pub(crate) status: &'static Status,
    /// The supervisor's, in local mode.
    pub(crate) log_folder: Option<PathBuf>,
    pub(crate) store: Store,
    pub(crate) registry: Registry,
    pub(crate) tracer: Tracer,
    pub(crate) admin_token: Arc<OnceLock<String>>,
    pub(crate) overloaded: Arc<AtomicBool>,
    pub(crate) is_local: bool,
    /// The orchestrator's, if the peers come from there.
    node_list: Option<watch::Receiver<NodeList>>,
    has_started: Arc<SetOnce<()>>,
    shutdown: Arc<Shutdown>,
}

impl Node {
    /// True from when the node has started up until it is told to stop.
    pub(crate) fn is_serving(&self) -> bool {
        self.has_started.initialized() && !self.shutdown.is_leaving()
    }

    /// Whether the nodes that the store needs will come only while this one says that it is ready.
    pub(crate) fn is_awaited(&self) -> bool {
        (self.node_list.as_ref()).is_some_and(|list| list.borrow().is_awaited)
    }
}

/// Runs a node until SIGTERM or SIGINT has drained it, or its orchestrator is gone.
pub(crate) fn run(mut plan: Plan) -> anyhow::Result<()> {
    if let Err(error) = open_files::raise_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let registry = Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    let has_fixed_peers = !plan.settings.cluster.peers.is_empty();
    let node_list = plan.orchestrator.nodes().filter(|_| !has_fixed_peers);
    let store = Store::open(store_options(&mut plan, node_list.clone()), &registry)?;
    // Known before the first request, which would otherwise carry it on to a function.
    let minted = slimgate_store::read_admin_token(&plan.data_directory).ok();
    let was_member = minted.is_some();
    let worker_token =
        (plan.settings.worker_token.clone()).or(minted.as_deref().map(minted_worker_token));
    let admin_token = plan.settings.admin_token.clone().or(minted.clone());
    let catalog = Catalog::default();
    let nodes: Arc<dyn Nodes> = match has_fixed_peers || node_list.is_some() {
        true => Arc::new(store.clone()),
        false => Arc::new(Alone),
    };
    let scaler = Scaler::new(
        catalog.clone(),
        plan.orchestrator.clone(),
        nodes.clone(),
        Some(store.queues()),
        &registry,
    )?;
    let workers = Box::leak(Box::new(Workers::new(
        catalog.clone(),
        plan.settings.workers,
    )));
    let name = name(&plan, node_list.is_some());
    let recorder = Recorder::new(plan.settings.status, &name, catalog.clone());
    let status = &*Box::leak(Box::new(Status::new(recorder)));
    let deliver = stack::entrance(&plan.settings, &scaler, workers, &status.recorder);
    // Past the limit of any call, an event would be accepted and then reach nobody.
    let max_body_bytes = u32::try_from(plan.settings.max_body_bytes).unwrap_or(u32::MAX);
    let max_event_bytes = plan.settings.max_event_bytes.min(max_body_bytes);
    let dispatch = DispatchOptions {
        store: store.clone(),
        catalog: catalog.clone(),
        scaler: scaler.clone(),
        deliver: deliver.clone(),
        tracer: plan.telemetry.tracer.clone(),
        max_result_bytes: plan.settings.max_result_bytes,
    };
    let rate_limit = RateLimitLayer::new(catalog.clone());
    let (waker, limit) = (scaler.clone(), rate_limit.clone());
    let mcp_servers = Servers::new(servers::Options {
        catalog: catalog.clone(),
        store: store.clone(),
        nodes: nodes.clone(),
        deliver: deliver.clone(),
        direct: stack::direct(&plan.settings, workers),
        wake: Box::new(move |function| waker.wake(function)),
        count: Box::new(move |function, tags| {
            (limit.count(function, tags.caller(), tags.token.as_deref())).is_ok()
        }),
        minted_token: minted,
    });
    catalog.jobs().configure(plan.settings.jobs.clone());
    let runner = plan.orchestrator.runner();
    let node = Node {
        jobs: Jobs::new(&store, catalog.clone(), scaler.clone(), runner),
        job_statuses: JobStatuses::default(),
        mcp_servers,
        mcp: Arc::default(),
        auth: Auth::new(
            catalog.clone(),
            plan.settings.auth.clone(),
            crate::issuer::get,
        ),
        rate_limit,
        dispatcher: Dispatcher::new(dispatch, &registry)?,
        events: Events::new(catalog.clone(), deliver, scaler.clone(), max_event_bytes)?,
        workers,
        status,
        log_folder: local::state::logs_beside(&plan.data_directory).filter(|_| plan.local),
        worker_port: plan.worker_port,
        worker_token: Arc::new(worker_token.map(OnceLock::from).unwrap_or_default()),
        scaler,
        namespace: plan.settings.scraping.namespace.as_str().into(),
        catalog,
        store,
        registry,
        tracer: plan.telemetry.tracer.clone(),
        admin_token: Arc::new(admin_token.map(OnceLock::from).unwrap_or_default()),
        overloaded: Arc::default(),
        is_local: plan.local,
        node_list,
        has_started: Arc::default(),
        shutdown: Arc::default(),
    };
    let metered = node.clone();
    (plan.telemetry).watch(&node.registry, move || all_metrics(&metered))?;
    let runtime = server::runtime()?;
    let ended = runtime.block_on(async {
        let Plan { settings, orchestrator, tls, listeners, shared_listeners, .. } = plan;
        tokio::spawn(crate::hosts::report(node.catalog.clone(), &node.registry)?);
        let (catalog, scaler) = (node.catalog.clone(), node.scaler.clone());
        let load_tls: LoadTls = |it| {
            let tls = client::tls_from(it.authority.as_deref(), it.identity.as_ref());
            tls.map_err(std::io::Error::other)
        };
        let kafka = Kafka::new(settings.kafka.clone(), load_tls, catalog, scaler, &node.registry)?;
        tokio::spawn(kafka.run(nodes));
        // The background work goes on during the drain: a waiting call still needs its function.
        tokio::select! {
            biased;
            error = orchestrator.watch(&node.catalog) => Err(error).context("the orchestrator is gone"),
            never = background(&settings, &node, was_member) => match never {},
            served = serve(&settings, &node, tls, listeners, shared_listeners) => served,
        }
    });
    // First, since the last metrics are read from the store.
    drop(plan.telemetry);
    runtime.block_on(node.store.shutdown());
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}

/// What the status stream calls this node. Outsiders see it, so it is never a machine's name.
fn name(plan: &Plan, is_pod: bool) -> String {
    match (plan.data_directory.file_name(), std::env::var("HOSTNAME")) {
        (Some(folder), _) if plan.local => folder.display().to_string(),
        (_, Ok(pod)) if is_pod => pod,
        _ if plan.settings.cluster.peers.is_empty() => "slimfaas-0".into(),
        _ => format!("slimfaas-{:06x}", fastrand::u32(..1 << 24)),
    }
}

fn store_options(plan: &mut Plan, node_list: Option<watch::Receiver<NodeList>>) -> Options {
    let cluster = plan.settings.cluster.clone();
    let cluster = plan.cluster_listener.take().map(|listener| ClusterOptions {
        listener,
        peers: node_list.map_or(PeerList::Fixed(cluster.peers), PeerList::Live),
        secret: cluster.secret,
        tls: cluster.tls.map(|[certificate, key, authority]| TlsFiles {
            certificate,
            key,
            authority,
        }),
        membership: Membership {
            change_timeout: cluster.change_timeout,
            announcement_timeout: cluster.announcement_timeout,
            removal_missing_cycles: cluster.removal_missing_cycles,
        },
    });
    Options {
        cluster,
        ..lone_store_options(&plan.settings, plan.data_directory.clone())
    }
}

/// For a store that has no cluster port.
pub(crate) fn lone_store_options(settings: &Settings, directory: PathBuf) -> Options {
    Options {
        cluster: None,
        directory,
        quotas: settings.quotas,
        snapshot_interval_entries: settings.snapshot_interval_entries,
        snapshot_interval_bytes: settings.snapshot_interval_bytes,
        small_caches: settings.small_store_caches,
        files: settings.files,
        retention: settings.retention,
    }
}

/// Runs the loops, and marks the node as serving once it has caught up.
async fn background(
    settings: &Settings,
    node: &Node,
    was_member: bool,
) -> std::convert::Infallible {
    let mut loops = JoinSet::new();
    let scaler = node.scaler.clone().run(settings.awake_at_start);
    loops.spawn(async { match scaler.await {} });
    let fetch = crate::scraping::fetch(!settings.allow_unsecure_ssl);
    let sampler = node.scaler.clone().sample(settings.scraping.clone(), fetch);
    loops.spawn(async { match sampler.await {} });
    let workers = node.workers.clone().run(node.store.clone());
    loops.spawn(async { match workers.await {} });
    let dispatcher = node.dispatcher.clone().run();
    loops.spawn(async { match dispatcher.await {} });
    let jobs = node.jobs.clone().run();
    loops.spawn(async { match jobs.await {} });
    let firing = cron::run(node.store.clone(), node.catalog.clone());
    loops.spawn(async { match firing.await {} });
    if let Some(folder) = settings.backup_directory.clone() {
        let copying = cron::keep_backup(node.store.clone(), folder, settings.backup_interval);
        loops.spawn(async { match copying.await {} });
    }
    let mcp_servers = node.mcp_servers.clone().run();
    loops.spawn(async { match mcp_servers.await {} });
    let status = node.status.run(node.clone());
    loops.spawn(async { match status.await {} });
    if let Some(limit) = settings.cpu_limit.clone() {
        loops.spawn(cpu::watch(limit, node.overloaded.clone()));
    }
    let (store, tokens) = (
        node.store.clone(),
        [&node.admin_token, &node.worker_token].map(Arc::clone),
    );
    let learn_tokens = async move {
        let (minted, [admin, worker]) = (store.admin_token().await, &tokens);
        let _ = worker.set(minted_worker_token(&minted));
        let _ = admin.set(minted);
    };
    // Here, so that they are known before the first call, and apart for a node that serves earlier.
    let learn_tokens = learn_tokens.shared();
    loops.spawn(learn_tokens.clone());
    tokio::select! {
        () = async { tokio::join!(learn_tokens, start::has_vote(node)).0 } => {}
        () = start::must_do_without_store(node, was_member) => {
            tracing::warn!("there is no leader: serving functions without the store");
        }
    }
    while node.catalog.complete().await.is_err() {}
    node.workers.caught_up().await;
    let _ = node.has_started.set(());
    std::future::pending().await
}

async fn serve(
    settings: &Settings,
    node: &Node,
    tls: Option<Tls>,
    listeners: Vec<std::net::TcpListener>,
    shared_listeners: Vec<std::net::TcpListener>,
) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let server = Arc::new(Server::start(
        settings,
        &node.registry,
        node.is_local,
        node.shutdown.clone(),
        stack::builder(settings, node)?,
    )?);
    let tls = tls.map(|tls| &*Box::leak(Box::new(tls)));
    if let Some(tls) = tls {
        tls.announce(&node.registry)?;
    }
    let tls_port = settings.tls.as_ref().map(|tls| tls.port);
    let accept = |listeners: Vec<std::net::TcpListener>, is_shared: bool| {
        let mut accepting = JoinSet::new();
        for listener in listeners {
            let (server, listener) = (server.clone(), server::prepare(listener, settings)?);
            let address = listener.local_addr()?;
            let tls = tls.filter(|_| Some(address.port()) == tls_port);
            match tls {
                Some(_) => tracing::info!(%address, "listening for TLS"),
                None => tracing::info!(%address, "listening"),
            }
            let has_started = node.has_started.clone();
            accepting.spawn(async move {
                if is_shared {
                    has_started.wait().await;
                }
                server.accept(listener, tls).await;
            });
        }
        std::io::Result::Ok(accepting)
    };
    let (mut accepting, mut sharing) = (accept(listeners, false)?, accept(shared_listeners, true)?);

    let signal = signals.next().await;
    tracing::info!("draining");
    node.shutdown.leave();
    node.dispatcher.leave();
    node.jobs.leave();
    let calls = async {
        sharing.shutdown().await;
        // Load balancers learn late that a node is leaving, and go on sending to it.
        sleep(settings.shutdown_delay).await;
        accepting.shutdown().await;
        // Only now, since a worker reconnects at once and must not come back here.
        node.workers.leave();
        node.mcp_servers.leave();
        node.status.leave();
        let open_calls = async {
            server.drain().await;
            // Second, since a call that was being accepted may have come with a claim.
            node.dispatcher.drain().await;
        };
        let _ = timeout(settings.shutdown_timeout, open_calls).await;
    };
    let leadership = async {
        // That is how the supervisor stops all its nodes at once, so none is left to take over.
        if !(node.is_local && signal == SignalKind::interrupt()) {
            node.store.hand_over().await;
        }
    };
    let drain = async { tokio::join!(calls, leadership).0 };
    tokio::select! {
        () = drain => {}
        _ = signals.next() => {}
    }
    match server.open_connections() {
        0 => tracing::info!("stopped"),
        connections => tracing::warn!(connections, "stopped before every call had ended"),
    }
    Ok(())
}

/// SIGTERM and SIGINT. The first drains the node, and a second stops it at once.
pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    pub(crate) async fn next(&mut self) -> SignalKind {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    }
}
