//! The store's thread: it opens the folder, runs Raft, and opens it again after a failure.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::TryStreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{BasicNode, LogIdOptionExt, RaftLogReader, ReadPolicy, ServerState};
use parking_lot::RwLock;
use prometheus::Registry;
use tokio::sync::{SetOnce, watch};

use crate::clock::Clock;
use crate::command::Mutation;
use crate::error::damage;
use crate::folder::Folder;
use crate::log::{Identity, Log};
use crate::machine::{Machine, SnapshotInterval};
use crate::metrics::Metrics;
use crate::producer::Producer;
use crate::queue::Queue;
use crate::raft::{self, NoPeers, Raft};
use crate::state::{self, State};
use crate::{Id, OpenError, Options, PROTOCOL, Space};

// Small, since the system's page cache stands behind it.
const CACHE_BYTES: usize = 4 << 20;
const SMALL_CACHE_BYTES: usize = 1 << 20;
const SWEEP_PERIOD: Duration = Duration::from_secs(5);
const QUIET_PERIOD: Duration = Duration::from_secs(3);
const FIRST_REOPEN_PAUSE: Duration = Duration::from_millis(250);
const LAST_REOPEN_PAUSE: Duration = Duration::from_secs(10);

/// What the handles and the thread share.
pub(crate) struct Shared {
    pub(crate) queue: Queue,
    pub(crate) clock: Clock,
    pub(crate) admin_token: SetOnce<String>,
    pub(crate) leadership: watch::Sender<bool>,
    /// `None` while the store is closed.
    pub(crate) serving: RwLock<Option<Arc<Opened>>>,
}

/// What lasts from an opening of the folder until a failure or the end.
pub(crate) struct Opened {
    pub(crate) raft: Raft,
    pub(crate) machine: Machine,
    pub(crate) state: Arc<State>,
    log: Log,
    identity: Identity,
}

struct Service {
    folder: Folder,
    options: Options,
    shared: Arc<Shared>,
    metrics: Arc<Metrics>,
}

/// The mutation that moves the log's time on and reclaims what has expired.
pub(crate) fn sweep(space: Space) -> Mutation {
    // Twice what a batch can add, so that sweeping outruns writing.
    Mutation::Sweep { space, limit: 1024 }
}

/// Starts the thread, and waits until the store serves.
pub(crate) fn start(
    options: Options,
    registry: &Registry,
    mut stop: watch::Receiver<bool>,
) -> Result<Arc<Shared>, OpenError> {
    let path = options.directory.clone();
    let folder = Folder::claim(&path)?;
    let metrics = Arc::new(Metrics::register(registry)?);
    let shared = Arc::new(Shared {
        queue: Queue::new(Arc::clone(&metrics)),
        clock: Clock::new(),
        admin_token: SetOnce::new(),
        leadership: watch::Sender::new(false),
        serving: RwLock::default(),
    });
    let service = Service {
        folder,
        options,
        shared: Arc::clone(&shared),
        metrics,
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
    /// Serves until told to stop. Fails only if the store never got as far as serving.
    fn run(&self, stop: &mut watch::Receiver<bool>, started: impl Fn()) -> io::Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            // A runtime for each opening: dropping it ends every task that holds a file.
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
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
            let served = self.set_serving(None);
            match result {
                Ok(()) => return Ok(()),
                Err(error) if !self.shared.admin_token.initialized() => return Err(error),
                Err(error) => {
                    let error = OpenError::in_folder(self.folder.path(), error);
                    tracing::error!(%error, "the store has stopped, and will try to reopen");
                }
            }
            pause = if served { Duration::ZERO } else { pause * 2 };
            pause = pause.clamp(FIRST_REOPEN_PAUSE, LAST_REOPEN_PAUSE);
        }
    }

    async fn serve(&self, pause: Duration, started: impl Fn()) -> io::Result<Infallible> {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let opened = Arc::new(self.open().await?);
        lead(&opened).await?;
        let time = opened.state.view().progress()?.time;
        self.shared.clock.at_least(time);
        let mut producer = Producer::new(&opened.raft, &self.shared.clock, opened.identity);
        let token = admin_token(&opened.state, &mut producer).await?;
        self.folder.mirror_admin_token(&token)?;
        // After a reopening it is already set, to the same token.
        let _ = self.shared.admin_token.set(token);
        self.set_serving(Some(Arc::clone(&opened)));
        tracing::info!(
            folder = %self.folder.path().display(),
            protocol = PROTOCOL,
            build = env!("CARGO_PKG_VERSION"),
            "the store is ready"
        );
        started();
        tokio::select! {
            result = producer.run(&self.shared.queue) => result,
            result = opened.machine.keep_flushing() => result,
            result = release_memory(&opened) => result,
            result = take_snapshots(&opened) => result,
            result = self.sweep_expired(&opened.state) => result,
            error = stopped(&opened.raft) => Err(error),
        }
    }

    async fn open(&self) -> io::Result<Opened> {
        let options = &self.options;
        let cache_bytes = match options.small_caches {
            true => SMALL_CACHE_BYTES,
            false => CACHE_BYTES,
        };
        let mut log = Log::open(&self.folder.log(), Arc::clone(&self.metrics))?;
        let is_founded = self.folder.is_founded()?;
        if is_founded && log.is_new() {
            return Err(damage("the log is missing"));
        }
        let state = Arc::new(State::open(&self.folder.state(), cache_bytes)?);
        let applied = state.view().progress()?.applied;
        let held = log.get_log_state().await?;
        // The only voter applies nothing that it has not synced.
        if applied > held.last_log_id {
            return Err(damage("the log has lost entries that the state has seen"));
        }
        if applied < held.last_purged_log_id {
            return Err(damage("the state file is missing, or older than the log"));
        }
        let identity = log.next_generation().await?;
        if !is_founded {
            self.folder.found()?;
        }
        let interval = SnapshotInterval {
            entries: options.snapshot_interval_entries,
            bytes: options.snapshot_interval_bytes,
        };
        let machine = Machine::new(Arc::clone(&state), interval, Arc::clone(&self.metrics))?;
        replay(&mut log, &machine, &state).await?;
        let config = Arc::new(raft::config());
        let raft = Raft::new(identity.node, config, NoPeers, log.clone(), machine.clone()).await;
        let raft = raft.map_err(io::Error::other)?;
        Ok(Opened {
            raft,
            machine,
            state,
            log,
            identity,
        })
    }

    /// Returns whether the store was serving before.
    fn set_serving(&self, opened: Option<Arc<Opened>>) -> bool {
        self.metrics.has_consensus.set(opened.is_some().into());
        self.metrics.is_leader.set(opened.is_some().into());
        self.shared.leadership.send_replace(opened.is_some());
        let before = std::mem::replace(&mut *self.shared.serving.write(), opened);
        before.is_some()
    }

    /// Reclaims expired values that nobody reads. With none, it writes nothing.
    async fn sweep_expired(&self, state: &State) -> io::Result<Infallible> {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            for space in Space::ALL {
                let now = self.shared.clock.now();
                let first = || state::first_expiry_after(&state.view(), space, 0);
                while first()?.is_some_and(|expiry| expiry <= now)
                    && self.shared.queue.submit(sweep(space)).await.is_ok()
                {}
            }
        }
    }
}

/// Applies what was committed after the state's last sync. Raft would do it, but with many
/// entries in memory at once, and would then take the unsynced result for a snapshot.
async fn replay(log: &mut Log, machine: &Machine, state: &State) -> io::Result<()> {
    let start = state.view().progress()?.applied.next_index();
    let end = log.read_committed().await?.next_index();
    if start < end {
        let entries = log.entries_stream(start..end).await;
        let entries = pin!(entries.map_ok(|entry| (entry, None)));
        machine.clone().apply(entries).await?;
        machine.sync().await?;
    }
    Ok(())
}

/// Founds the cluster of one or wins its election, and waits until the whole log is applied.
async fn lead(opened: &Opened) -> io::Result<()> {
    let raft = &opened.raft;
    if raft.is_initialized().await.map_err(io::Error::other)? {
        let elected = raft.trigger().elect(false).await;
        elected.map_err(io::Error::other)?;
    } else {
        let members = BTreeMap::from([(opened.identity.node, BasicNode::default())]);
        raft.initialize(members).await.map_err(io::Error::other)?;
    }
    let caught_up = async {
        raft.wait(None)
            .state(ServerState::Leader, "lead")
            .await
            .ok();
        raft.ensure_linearizable(ReadPolicy::ReadIndex).await
    };
    tokio::select! {
        Ok(_) = caught_up => Ok(()),
        error = stopped(raft) => Err(error),
    }
}

async fn admin_token(state: &State, producer: &mut Producer<'_>) -> io::Result<String> {
    loop {
        if let Some(token) = state.view().admin_token()? {
            return Ok(token);
        }
        let candidate = format!("{}{}", Id::generate(), Id::generate());
        let mint = Mutation::MintAdminToken { candidate };
        producer.send(vec![mint]).await?;
    }
}

/// Asks Raft for a snapshot whenever one is due. Raft then purges the log.
async fn take_snapshots(opened: &Opened) -> io::Result<Infallible> {
    let (raft, mut due) = (&opened.raft, opened.machine.snapshot_due());
    loop {
        drop(due.wait_for(Option::is_some).await);
        let applied = opened.state.view().progress()?.applied;
        raft.trigger().snapshot().await.map_err(io::Error::other)?;
        // Raft ignores a request while it has not finished with the last.
        let wait = raft.wait(None);
        if wait
            .metrics(|now| now.snapshot >= applied, "snapshot")
            .await
            .is_err()
        {
            return Err(stopped(raft).await);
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

/// Waits for Raft to halt, as it does at any storage error, and says why.
async fn stopped(raft: &Raft) -> io::Error {
    let mut changes = raft.server_metrics();
    while changes.changed().await.is_ok() {}
    match raft.is_initialized().await {
        Err(fatal) => io::Error::other(fatal),
        Ok(_) => io::Error::other("Raft has halted"),
    }
}
