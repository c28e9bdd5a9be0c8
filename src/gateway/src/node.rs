//! One gateway node: starts its parts, runs them, and drains them at a signal.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use prometheus::Registry;
use slimgate_control::Scaler;
use slimgate_model::{Catalog, Orchestrator};
use slimgate_orchestrator::open_files;
use slimgate_store::{Options, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::server::{Server, Shutdown};
use crate::settings::Settings;
use crate::{cpu, stack};

/// What a command decides before a node starts.
pub(crate) struct Plan {
    pub(crate) settings: Settings,
    pub(crate) orchestrator: Arc<dyn Orchestrator>,
    pub(crate) listeners: Vec<std::net::TcpListener>,
    pub(crate) data_directory: PathBuf,
    /// Whether this is a developer's machine, where loopback callers are internal.
    pub(crate) local: bool,
}

/// Handles on the parts that the stack and the routes use.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) catalog: Catalog,
    pub(crate) scaler: Scaler,
    pub(crate) store: Store,
    pub(crate) registry: Registry,
    pub(crate) admin_token: Arc<OnceLock<String>>,
    pub(crate) overloaded: Arc<AtomicBool>,
    pub(crate) is_local: bool,
    has_caught_up: Arc<AtomicBool>,
    shutdown: Arc<Shutdown>,
}

impl Node {
    /// True from when the node has first caught up until it is told to stop.
    pub(crate) fn is_serving(&self) -> bool {
        self.has_caught_up.load(Ordering::Acquire) && !self.shutdown.is_leaving()
    }
}

/// Runs a node until SIGTERM or SIGINT has drained it, or its orchestrator is gone.
pub(crate) fn run(plan: Plan) -> anyhow::Result<()> {
    if let Err(error) = open_files::raise_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let registry = Registry::new();
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    let store = Store::open(store_options(&plan), &registry)?;
    // Known before the first request, which would otherwise carry it on to a function.
    let minted = || slimgate_store::read_admin_token(&plan.data_directory).ok();
    let admin_token = plan.settings.admin_token.clone().or_else(minted);
    let catalog = Catalog::default();
    let node = Node {
        scaler: Scaler::new(catalog.clone(), plan.orchestrator.clone(), &registry)?,
        catalog,
        store,
        registry,
        admin_token: Arc::new(admin_token.map(OnceLock::from).unwrap_or_default()),
        overloaded: Arc::default(),
        is_local: plan.local,
        has_caught_up: Arc::default(),
        shutdown: Arc::default(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let ended = runtime.block_on(async {
        let Plan { settings, orchestrator, listeners, .. } = plan;
        // The background work goes on during the drain: a waiting call still needs its function.
        tokio::select! {
            biased;
            error = orchestrator.watch(&node.catalog) => Err(error).context("the orchestrator is gone"),
            never = background(&settings, &node) => match never {},
            served = serve(&settings, &node, listeners) => served,
        }
    });
    runtime.block_on(node.store.shutdown());
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}

fn store_options(plan: &Plan) -> Options {
    Options {
        directory: plan.data_directory.clone(),
        snapshot_interval_entries: plan.settings.snapshot_interval_entries,
        snapshot_interval_bytes: plan.settings.snapshot_interval_bytes,
        small_caches: plan.settings.small_store_caches,
        cluster: None,
    }
}

/// Runs the loops, and marks the node as serving once it has caught up.
async fn background(settings: &Settings, node: &Node) -> std::convert::Infallible {
    let mut loops = tokio::task::JoinSet::new();
    let scaler = node.scaler.clone().run(settings.awake_at_start);
    loops.spawn(async { match scaler.await {} });
    if let Some(limit) = settings.cpu_limit.clone() {
        loops.spawn(cpu::watch(limit, node.overloaded.clone()));
    }
    let minted = node.store.admin_token().await;
    node.admin_token.get_or_init(|| minted);
    while node.catalog.complete().await.is_err() {}
    node.has_caught_up.store(true, Ordering::Release);
    std::future::pending().await
}

async fn serve(
    settings: &Settings,
    node: &Node,
    listeners: Vec<std::net::TcpListener>,
) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let server = Arc::new(Server::start(
        settings,
        node.shutdown.clone(),
        stack::builder(settings, node)?,
    )?);
    let mut accepting = tokio::task::JoinSet::new();
    for listener in listeners {
        listener.set_nonblocking(true)?;
        let (server, listener) = (server.clone(), TcpListener::from_std(listener)?);
        tracing::info!(address = %listener.local_addr()?, "listening");
        accepting.spawn(async move { server.accept(listener).await });
    }

    signals.next().await;
    tracing::info!("draining");
    node.shutdown.leave();
    let drain = async {
        // Load balancers learn late that a node is leaving, and go on sending to it.
        sleep(settings.shutdown_delay).await;
        accepting.shutdown().await;
        let _ = timeout(settings.shutdown_timeout, server.drain()).await;
    };
    tokio::select! {
        () = drain => {}
        () = signals.next() => {}
    }
    match server.open_connections() {
        0 => tracing::info!("stopped"),
        connections => tracing::warn!(connections, "stopped before every call had ended"),
    }
    Ok(())
}

/// SIGTERM and SIGINT. The first drains the node, and a second stops it at once.
struct Signals([Signal; 2]);

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
