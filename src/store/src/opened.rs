//! What lasts from an opening of the folder until a failure or the end.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures_util::TryStreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{BasicNode, LogIdOptionExt, RaftLogReader, RaftMetrics, ReadPolicy, ServerState};
use slimgate_peer::{Local, Tls, lineage};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::cluster::network::Network;
use crate::cluster::peers::Peers;
use crate::error::damage;
use crate::files::shelf::Shelf;
use crate::folder::Folder;
use crate::key::random;
use crate::log::{Identity, Log};
use crate::machine::{Machine, SnapshotInterval};
use crate::raft::{self, NodeId, Raft, Types};
use crate::reads::Reads;
use crate::retention::Holds;
use crate::service::Shared;
use crate::state::State;
use crate::{BUILD, Options, PROTOCOL};

// Small, since the system's page cache stands behind it.
const CACHE_BYTES: usize = 4 << 20;
// Every member looks up every key that is written, so a miss costs several times over.
const MEMBER_CACHE_BYTES: usize = 12 << 20;
const SMALL_CACHE_BYTES: usize = 1 << 20;

pub(crate) struct Opened {
    pub(crate) raft: Raft,
    pub(crate) machine: Machine,
    pub(crate) state: Arc<State>,
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) log: Log,
    pub(crate) identity: Identity,
    /// Whether it is the only member and lists no other. That holds for the whole opening.
    pub(crate) is_alone: bool,
    pub(crate) peers: Arc<Peers>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) announced: Arc<AtomicU64>,
    pub(crate) reads: Reads,
    pub(crate) shared: Arc<Shared>,
    pub(crate) folder: Folder,
    /// The store's own, where every connection to a peer lives.
    pub(crate) runtime: Handle,
    pub(crate) had_data: bool,
    /// Whether every listed peer has answered, as empty or as one of this cluster.
    has_met_all: AtomicBool,
    joining: Mutex<()>,
    restore: Semaphore,
}

impl Opened {
    pub(crate) async fn open(
        folder: &Folder,
        options: &Options,
        tls: Option<Tls>,
        shared: &Arc<Shared>,
    ) -> io::Result<Self> {
        shared.volumes.before_writing();
        folder.prepare()?;
        let cache_bytes = match options.small_caches {
            true => SMALL_CACHE_BYTES,
            false if shared.may_have_others => MEMBER_CACHE_BYTES,
            false => CACHE_BYTES,
        };
        let (mut log, state) = open_files(folder, cache_bytes, Arc::clone(&shared.metrics)).await?;
        let identity = log.next_generation().await?;
        if !folder.is_founded()? {
            folder.found()?;
        }
        let interval = SnapshotInterval {
            entries: options.snapshot_interval_entries,
            bytes: shared
                .volumes
                .bound_interval(options.snapshot_interval_bytes),
        };
        let machine = Machine::new(Arc::clone(&state), interval, Arc::clone(&shared.metrics))?;
        replay(&mut log, &machine, &state).await?;
        shared.clock.at_least(state.view().progress()?.time);

        let cluster = options.cluster.as_ref();
        let list = options.peers();
        let local = Arc::new(Local {
            protocol: PROTOCOL,
            build: BUILD,
            node: identity.node,
            cluster: Arc::default(),
            secret: cluster.and_then(|cluster| cluster.secret.clone()),
            admits: Box::new(move |source| list.admits(source)),
            tls,
        });
        local.cluster.set(identity.cluster);
        if folder.is_replaced(identity.cluster)? {
            local.cluster.note_replaced();
        }
        let network = Network {
            peers: Arc::new(Peers::new(local, options.peers())),
            holds: Arc::default(),
            announced: Arc::default(),
            held: Arc::default(),
            shared: Arc::clone(shared),
        };
        let Network {
            peers,
            holds,
            announced,
            ..
        } = network.clone();
        let config = Arc::new(raft::config(cluster.is_some()));
        let raft = Raft::new(identity.node, config, network, log.clone(), machine.clone()).await;
        let raft = raft.map_err(io::Error::other)?;
        let me = identity.node;
        let has_others = raft.with_raft_state(move |now| {
            let members = &now.membership_state;
            let mut nodes = members
                .effective()
                .nodes()
                .chain(members.committed().nodes());
            nodes.any(|(&node, _)| node != me)
        });
        let has_others = has_others.await.map_err(io::Error::other)?;
        if has_others && cluster.is_none() {
            return Err(io::Error::other(
                "it belongs to a cluster of several nodes, and no peers are set; list them in \
                 SlimGate__Peers__<i>, or move the folder away to start empty",
            ));
        }
        Ok(Self {
            is_alone: !has_others && !shared.may_have_others,
            raft,
            machine,
            state,
            shelf: Arc::new(Shelf::open(folder.path(), &options.files)?),
            log,
            identity,
            peers,
            holds,
            announced,
            reads: Reads::default(),
            shared: Arc::clone(shared),
            folder: folder.clone(),
            runtime: Handle::current(),
            had_data: folder.has_set_aside()?,
            // Whoever recovers a cluster knows that the others are gone.
            has_met_all: AtomicBool::new(
                !shared.may_have_others || identity.cluster.is_some_and(lineage::is_recovered),
            ),
            joining: Mutex::new(()),
            restore: Semaphore::new(1),
        })
    }

    /// `None` while the node is empty.
    pub(crate) fn cluster(&self) -> Option<u64> {
        self.peers.local.cluster.get()
    }

    pub(crate) fn raft_now<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Binds an empty node to `cluster`, durably and before it takes any entry. Returns whether
    /// the node belongs to that cluster.
    pub(crate) async fn join(&self, cluster: Option<u64>) -> io::Result<bool> {
        if self.cluster().is_none() {
            let _joining = self.joining.lock().await;
            if self.cluster().is_none() {
                let identity = Identity {
                    cluster,
                    ..self.identity
                };
                self.log.save_identity(identity).await?;
                self.peers.local.cluster.set(cluster);
            }
        }
        Ok(cluster.is_some() && self.cluster() == cluster)
    }

    /// Starts a new cluster, unless this node has just been taken into one.
    pub(crate) async fn found(&self, members: BTreeMap<NodeId, String>) -> io::Result<()> {
        let cluster = lineage::founded(random());
        if self.join(Some(cluster)).await? {
            let nodes = members.len();
            let members = members.into_iter().map(|(id, at)| (id, BasicNode::new(at)));
            let members: BTreeMap<_, _> = members.collect();
            self.raft
                .initialize(members)
                .await
                .map_err(io::Error::other)?;
            tracing::debug!(
                cluster = format!("{cluster:016x}"),
                nodes,
                "founded a cluster"
            );
        }
        Ok(())
    }

    /// Founds the cluster of one or wins its election, and waits until the whole log is applied.
    pub(crate) async fn lead_alone(&self) -> io::Result<()> {
        let raft = &self.raft;
        // With nobody to hear from, no timer need wake an idle node.
        raft.runtime_config().tick(false);
        raft.runtime_config().heartbeat(false);
        raft.runtime_config().elect(false);
        if self.cluster().is_some() {
            raft.trigger()
                .elect(false)
                .await
                .map_err(io::Error::other)?;
        } else {
            let name = self.peers.listed().first().map(|peer| peer.name.clone());
            let me = (self.identity.node, name.unwrap_or_default());
            self.found(BTreeMap::from([me])).await?;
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
            error = self.stopped() => Err(error),
        }
    }

    /// Whether this node votes, and no change under way is about its own vote.
    pub(crate) fn is_settled_voter(&self) -> bool {
        self.raft_now(|now| {
            let sets = now
                .committed_membership_config
                .membership()
                .get_joint_config();
            !sets.is_empty() && sets.iter().all(|voters| voters.contains(&now.id))
        })
    }

    /// Whether this node has ever met a cluster that was recovered from its own.
    pub(crate) fn is_replaced(&self) -> bool {
        !self.is_alone && self.peers.local.cluster.is_replaced()
    }

    /// Whether this node may act for its cluster. A restarted leader resumes without an election,
    /// so a majority of old members would otherwise serve before they hear of their successor.
    pub(crate) fn may_act(&self) -> bool {
        (self.is_alone || self.peers.has_looked_around()) && !self.is_rival()
    }

    /// Whether this node is a cluster by itself, and a listed peer is or may be in another.
    /// Serving would give callers two different stores behind one list.
    pub(crate) fn is_rival(&self) -> bool {
        if self.is_replaced() {
            return true;
        }
        if !self.has_met_all.load(Relaxed) && !self.peers.answering().contains(&None) {
            self.has_met_all.store(true, Relaxed);
        }
        let is_in_doubt = !self.has_met_all.load(Relaxed)
            || self
                .peers
                .any_fails_with(&slimgate_peer::Error::OtherCluster);
        is_in_doubt && self.raft_now(|now| now.membership_config.voter_ids().eq([now.id]))
    }

    pub(crate) fn begin_restore(&self) -> io::Result<SemaphorePermit<'_>> {
        let permit = self.restore.try_acquire();
        permit.map_err(|_| io::Error::other("another is still being received"))
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.restore.available_permits() == 0
    }

    /// Waits for Raft to halt, as it does at any storage error, and says why.
    pub(crate) async fn stopped(&self) -> io::Error {
        let mut changes = self.raft.server_metrics();
        while changes.changed().await.is_ok() {}
        match self.raft.is_initialized().await {
            Err(fatal) => io::Error::other(fatal),
            Ok(_) => io::Error::other("Raft has halted"),
        }
    }
}

/// Opens the log and the state, and checks that they belong together.
pub(crate) async fn open_files(
    folder: &Folder,
    cache_bytes: usize,
    metrics: Arc<crate::metrics::Metrics>,
) -> io::Result<(Log, Arc<State>)> {
    let mut log = Log::open(&folder.log(), metrics)?;
    if folder.is_founded()? && log.is_new() {
        return Err(damage("the log is missing"));
    }
    let state = match State::open(&folder.state(), cache_bytes) {
        // The very first start was cut short while it made the file.
        Err(error) if crate::error::is_damage(&error) && log.is_new() => {
            std::fs::write(folder.state(), [])?;
            State::open(&folder.state(), cache_bytes)
        }
        state => state,
    };
    let state = Arc::new(state?);
    let ahead = log.clone();
    state.before_each_sync(move || ahead.sync_blocking());
    let applied = state.view().progress()?.applied;
    let held = log.get_log_state().await?;
    // The log is synced before the state, so only a leader's snapshot can be ahead of it.
    if applied > held.last_log_id && (log.is_new() || applied != state.view().installed()?) {
        return Err(damage("the log has lost entries that the state has seen"));
    }
    if applied < held.last_purged_log_id {
        return Err(damage("the state file is missing, or older than the log"));
    }
    if applied > held.last_log_id
        && let Some(installed) = applied
    {
        log.purge(installed).await?;
    }
    Ok((log, state))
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
