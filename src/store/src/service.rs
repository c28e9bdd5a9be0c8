//! The store's thread: it opens the folder, runs Raft, and opens it again after a failure.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use prometheus::Registry;
use slimgate_peer::Tls;
use tokio::net::TcpListener;
use tokio::sync::{SetOnce, watch};

use crate::calls::upkeep;
use crate::clock::Clock;
use crate::cluster::{health, steward};
use crate::command::Mutation;
use crate::error::is_damage;
use crate::folder::Folder;
use crate::metrics::Metrics;
use crate::opened::Opened;
use crate::producer::Producer;
use crate::queue::Queue;
use crate::space::{Volumes, relief};
use crate::{BUILD, Id, OpenError, Options, PROTOCOL, Space, retention, state};

const SWEEP_PERIOD: Duration = Duration::from_secs(5);
const QUIET_PERIOD: Duration = Duration::from_secs(3);
const FIRST_REOPEN_PAUSE: Duration = Duration::from_millis(250);
const LAST_REOPEN_PAUSE: Duration = Duration::from_secs(10);

type Answer = Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>;

/// What the handles and the thread share.
pub(crate) struct Shared {
    pub(crate) queue: Queue,
    pub(crate) clock: Clock,
    pub(crate) calls: upkeep::Board,
    pub(crate) schedules: watch::Sender<crate::schedules::Edition>,
    pub(crate) volumes: Volumes,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) admin_token: SetOnce<String>,
    pub(crate) leadership: watch::Sender<bool>,
    /// Tells replication that a follower is reading.
    pub(crate) hurry: watch::Sender<()>,
    pub(crate) may_have_others: bool,
    /// The highest command level that this node reports.
    pub(crate) known_level: AtomicU32,
    pub(crate) answer: RwLock<Option<Answer>>,
    /// Those who answer in its place, each the questions that start with its topic.
    pub(crate) topics: RwLock<Vec<(&'static str, Answer)>>,
    pub(crate) tunnels: RwLock<Option<tokio::sync::mpsc::Sender<(u64, crate::Tunnel)>>>,
    /// `None` while the store is closed.
    pub(crate) opened: RwLock<Option<Arc<Opened>>>,
    /// The same, but only once it has caught up.
    pub(crate) serving: RwLock<Option<Arc<Opened>>>,
    has_consensus: AtomicBool,
}

impl Shared {
    pub(crate) fn has_consensus(&self) -> bool {
        self.has_consensus.load(Ordering::SeqCst)
    }

    pub(crate) fn publish(&self, has_consensus: bool, leads: bool) {
        self.metrics.has_consensus.set(has_consensus.into());
        self.metrics.is_leader.set(leads.into());
        self.has_consensus.store(has_consensus, Ordering::SeqCst);
        let is_news = |led: &mut bool| std::mem::replace(led, leads) != leads;
        self.leadership.send_if_modified(is_news);
    }

    /// Returns whether the store was serving.
    fn close(&self) -> bool {
        self.publish(false, false);
        let closed = [&self.opened, &self.serving].map(|slot| slot.write().take());
        closed[1].is_some()
    }
}

struct Service {
    folder: Folder,
    options: Options,
    tls: Option<Tls>,
    shared: Arc<Shared>,
}

/// The mutation that moves the log's time on and reclaims what has expired.
pub(crate) fn sweep(space: Space) -> Mutation {
    // Twice what a batch can add, so that sweeping outruns writing.
    Mutation::Sweep { space, limit: 1024 }
}

/// Starts the thread. Waits until the store serves or, if that needs peers, until it is open.
pub(crate) fn start(
    options: Options,
    registry: &Registry,
    mut stop: watch::Receiver<bool>,
) -> Result<Arc<Shared>, OpenError> {
    let files = options.cluster.as_ref().and_then(|it| it.tls.as_ref());
    let tls = files.map(|files| Tls::load(&files.certificate, &files.key, &files.authority));
    let tls = tls.transpose().map_err(OpenError::Tls)?;
    let path = options.directory.clone();
    let folder = Folder::claim(&path)?;
    let metrics = Arc::new(Metrics::register(registry)?);
    let shared = Arc::new(Shared {
        queue: Queue::new(Arc::clone(&metrics)),
        clock: Clock::new(),
        volumes: Volumes::new(&folder, options.quotas),
        calls: upkeep::Board::default(),
        schedules: watch::Sender::default(),
        metrics,
        admin_token: SetOnce::new(),
        leadership: watch::Sender::new(false),
        hurry: watch::Sender::new(()),
        may_have_others: options.peers().may_have_others(),
        known_level: crate::levels::KNOWN.into(),
        answer: RwLock::default(),
        topics: RwLock::default(),
        tunnels: RwLock::default(),
        opened: RwLock::default(),
        serving: RwLock::default(),
        has_consensus: AtomicBool::new(false),
    });
    crate::space::register_gauges(registry, &shared)?;
    crate::metrics::pulled::register(registry, &shared)?;
    let service = Service {
        folder,
        options,
        tls,
        shared: Arc::clone(&shared),
    };
    let (started, outcome) = mpsc::channel();
    let run = move || {
        let result = service.run(&mut stop, || drop(started.send(Ok(()))));
        // The folder is free before anyone hears that we are done.
        drop(service);
        drop(started.send(result));
    };
    std::thread::Builder::new()
        .name("store".into())
        .spawn(run)
        .and_then(|_| outcome.recv().map_err(io::Error::other)?)
        .map_err(|error| OpenError::in_folder(&path, error))?;
    Ok(shared)
}

impl Service {
    /// Serves until told to stop. Fails only if the store never started.
    fn run(&self, stop: &mut watch::Receiver<bool>, started: impl Fn()) -> io::Result<()> {
        let (mut pause, has_started) = (Duration::ZERO, AtomicBool::new(false));
        let started = || {
            has_started.store(true, Ordering::Relaxed);
            started();
        };
        loop {
            // A runtime for each opening: dropping it ends every task that holds a file.
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("store-sync")
                .build()?;
            let session = AssertUnwindSafe(|| {
                runtime.block_on(async {
                    tokio::select! {
                        _ = stop.wait_for(|&stop| stop) => Ok(()),
                        result = self.serve(pause, &started) => result.map(|never| match never {}),
                    }
                })
            });
            let result = catch_unwind(session)
                .unwrap_or_else(|_| Err(io::Error::other("the store panicked")));
            let served = self.shared.close();
            drop(runtime);
            let Err(error) = result else {
                return Ok(());
            };
            let compacted = relief::compact_if_asked(&self.folder, &self.shared.volumes, error);
            match compacted.or_else(|error| self.set_aside_if_damaged(error)) {
                Ok(()) => {}
                Err(error) if !has_started.load(Ordering::Relaxed) && !self.lacks_room(&error) => {
                    return Err(error);
                }
                Err(error) => {
                    if !has_started.load(Ordering::Relaxed) {
                        started();
                    }
                    let error = OpenError::in_folder(self.folder.path(), error);
                    if let OpenError::Damaged { .. } = error {
                        tracing::error!(%error, "the store has stopped");
                        return Ok(());
                    }
                    tracing::error!(%error, "the store has stopped, and will try to reopen");
                }
            }
            pause = if served { Duration::ZERO } else { pause * 2 };
            pause = pause.clamp(FIRST_REOPEN_PAUSE, LAST_REOPEN_PAUSE);
        }
    }

    /// A full disk must not keep a node that has run from starting: its functions need no store.
    /// Raft hides the kind of an error, so this asks the volume.
    fn lacks_room(&self, error: &io::Error) -> bool {
        let has_run = self.folder.is_founded().unwrap_or(false);
        has_run && !is_damage(error) && self.shared.volumes.own().is_full()
    }

    /// A node with peers can get its data back from them. Any other error is handed back.
    fn set_aside_if_damaged(&self, error: io::Error) -> io::Result<()> {
        if !is_damage(&error) || !self.shared.may_have_others {
            return Err(error);
        }
        let kept_in = self.folder.set_aside()?;
        tracing::error!(
            cause = %error,
            kept_in = %kept_in.display(),
            "the data folder is damaged; this node set it aside, and rejoins as a new one"
        );
        Ok(())
    }

    async fn serve(&self, pause: Duration, started: impl Fn()) -> io::Result<Infallible> {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let opened = Opened::open(&self.folder, &self.options, self.tls.clone(), &self.shared);
        let opened = Arc::new(opened.await?);
        *self.shared.opened.write() = Some(Arc::clone(&opened));
        tracing::info!(
            folder = %self.folder.path().display(),
            node = format!("{:016x}", opened.identity.node),
            protocol = PROTOCOL,
            build = BUILD,
            "the store is open"
        );
        let port = self.listen()?;
        if opened.is_alone {
            opened.lead_alone().await?;
        } else {
            started();
        }
        let local = Arc::clone(&opened.peers.local);
        let port = async {
            match port {
                Some(port) => Ok(slimgate_peer::serve(port, local, Arc::clone(&opened)).await),
                None => pending().await,
            }
        };
        let writes = async {
            let producer = self.catch_up(Arc::clone(&opened)).await?;
            if opened.is_alone {
                started();
            }
            // A task, so that waking it does not poll all the other loops.
            tokio::spawn(producer.run()).await?
        };
        tokio::select! {
            biased;
            // First, since damage makes the others fail too, with less to say.
            result = opened.machine.find_damage() => result,
            result = port => result,
            result = writes => result,
            result = self.tend_cluster(&opened) => result,
            result = opened.machine.keep_flushing() => result,
            result = crate::levels::raise(&opened) => result,
            result = upkeep::run(Arc::clone(&opened), self.options.retention) => result,
            result = release_memory(&opened) => result,
            result = retention::take_snapshots(&opened) => result,
            result = sweep_expired(&opened) => result,
            result = relief::run(&opened) => result,
            result = crate::files::tend::run(&opened) => result,
            error = opened.stopped() => Err(error),
        }
    }

    fn listen(&self) -> io::Result<Option<TcpListener>> {
        let Some(cluster) = &self.options.cluster else {
            return Ok(None);
        };
        cluster.listener.set_nonblocking(true)?;
        TcpListener::from_std(cluster.listener.try_clone()?).map(Some)
    }

    async fn tend_cluster(&self, opened: &Arc<Opened>) -> io::Result<Infallible> {
        let Some(cluster) = self.options.cluster.as_ref().filter(|_| !opened.is_alone) else {
            return pending().await;
        };
        tokio::select! {
            result = opened.peers.survey(&self.shared.volumes) => result,
            result = steward::run(opened, cluster.membership) => result,
            result = health::run(opened) => result,
        }
    }

    /// Waits until the node has the cluster's data and token, and opens it to callers.
    async fn catch_up(&self, opened: Arc<Opened>) -> io::Result<Producer> {
        let mut producer = Producer::new(Arc::clone(&opened));
        let token = loop {
            if !opened.is_alone && opened.confirm_read().await.is_err() {
                continue;
            }
            if let Some(token) = opened.state.view().admin_token()? {
                break token;
            }
            let candidate = format!("{}{}", slimgate_model::MINTED_TOKEN_PREFIX, Id::generate());
            let mint = Mutation::MintAdminToken { candidate };
            producer.send(vec![mint]).await?;
        };
        self.folder.mirror_admin_token(&token)?;
        if opened.is_alone {
            self.shared.publish(true, true);
        }
        *self.shared.serving.write() = Some(opened);
        // After a reopening it is already set, to the same token.
        let _ = self.shared.admin_token.set(token);
        tracing::info!("the store is ready");
        Ok(producer)
    }
}

/// On the leader, reclaims expired values that nobody reads. With none, it writes nothing.
async fn sweep_expired(opened: &Opened) -> io::Result<Infallible> {
    let shared = &opened.shared;
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        for space in Space::ALL {
            let now = shared.clock.now();
            let first = || state::first_expiry_after(&opened.state.view(), space, 0);
            while *shared.leadership.borrow()
                && first()?.is_some_and(|expiry| expiry <= now)
                && shared.queue.submit(sweep(space)).await.is_ok()
            {}
        }
    }
}

/// Gives back what replaying the log or a burst of writes took, whenever the store is quiet.
async fn release_memory(opened: &Opened) -> io::Result<Infallible> {
    let applied = || opened.state.view().progress().map(|now| now.applied);
    let mut before = applied()?;
    loop {
        if before == applied()? {
            opened.log.shrink_cache();
            // The allocator returns freed pages only in the course of later work.
            mimalloc::collect(true);
        }
        before = applied()?;
        tokio::time::sleep(QUIET_PERIOD).await;
    }
}
