//! The data folder of a node that does not run, opened to back it up or to recover from it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryFutureExt, TryStreamExt, stream};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{BasicNode, LogIdOptionExt, RaftLogReader};
use prometheus::Registry;
use slimgate_peer::lineage;

use crate::backup::take::{Source, survey};
use crate::files::shelf::Shelf;
use crate::folder::Folder;
use crate::key::random;
use crate::log::{Identity, Log};
use crate::metrics::Metrics;
use crate::opened::open_files;
use crate::raft::{Entry, LogId, Payload, Vote};
use crate::space::Volumes;
use crate::state::{State, View};
use crate::{Backup, Blob, Error, FileOptions, OpenError, Quotas, Summary};

const CACHE_BYTES: usize = 4 << 20;

/// A data folder that this process has locked.
///
/// Its data is all that its log holds. The node may not know of the last entries that they were
/// committed, and yet they may have been acknowledged.
pub struct Stopped {
    /// Those entries are applied in memory only, since the node may still go back to its cluster.
    view: Arc<View>,
    identity: Identity,
    cluster: u64,
    shelf: Shelf,
    log: Log,
    _state: Arc<State>,
    folder: Folder,
}

/// What a folder holds.
#[derive(Debug)]
pub struct Holdings {
    /// Its data.
    pub summary: Summary,
    /// The addresses of the other members of its cluster.
    pub other_members: Vec<String>,
    /// How many stored files and bodies it knows of and has no copy of.
    pub missing_blobs: usize,
    /// Whether its data is only a part of a backup.
    pub is_restoring: bool,
    /// Whether the node has met a cluster that was recovered from its own.
    pub is_replaced: bool,
}

impl Stopped {
    /// Fails if a node runs on the folder, or none ever has.
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        let folder = Folder::claim_existing(path)?;
        let metrics = Arc::new(Metrics::register(&Registry::new())?);
        let opened = Self::replay(folder, metrics).await;
        let opened = opened.map_err(|error| OpenError::in_folder(path, error))?;
        opened.ok_or_else(|| OpenError::NoData(path.to_owned()))
    }

    async fn replay(folder: Folder, metrics: Arc<Metrics>) -> io::Result<Option<Self>> {
        Volumes::new(&folder, Quotas::default()).before_writing();
        let (mut log, state) = open_files(&folder, CACHE_BYTES, metrics).await?;
        let start = state.view().progress()?.applied.next_index();
        {
            let mut entries = pin!(log.entries_stream(start..).await);
            while let Some(entry) = entries.try_next().await? {
                state.apply(&entry)?;
            }
        }
        let view = state.view();
        let identity = log
            .identity()
            .filter(|_| view.progress().is_ok_and(|it| it.applied.is_some()));
        let Some((identity, cluster)) = identity.and_then(|it| Some((it, it.cluster?))) else {
            return Ok(None);
        };
        Ok(Some(Self {
            view,
            identity,
            cluster,
            shelf: Shelf::open(folder.path(), &FileOptions::default())?,
            log,
            _state: state,
            folder,
        }))
    }

    /// Looks at what it holds. Blocks the thread.
    pub fn holdings(&self) -> Result<Holdings, OpenError> {
        let (summary, blobs) = survey(self.cluster, &self.view).map_err(|it| self.failed(it))?;
        let members = self.view.membership().map_err(|it| self.failed(it))?;
        let others = members
            .nodes()
            .filter(|(node, _)| **node != self.identity.node);
        let is_missing = |blob: &&Blob| !self.shelf.path(&blob.hash).exists();
        Ok(Holdings {
            other_members: others.map(|(_, member)| member.addr.clone()).collect(),
            missing_blobs: blobs.iter().filter(is_missing).count(),
            is_replaced: (self.folder.is_replaced(Some(self.cluster)))
                .map_err(|it| self.failed(it))?,
            is_restoring: summary.progress.is_restoring(),
            summary,
        })
    }

    /// Starts a backup. The folder stays locked until it has ended.
    pub fn backup(self) -> Backup {
        Backup::start(self.cluster, Arc::clone(&self.view), self)
    }

    /// Makes the node the only member of a new cluster, and returns that cluster's id. If it is
    /// interrupted, it can be done again.
    pub async fn recover(mut self) -> Result<u64, OpenError> {
        let cluster = lineage::successor(self.cluster, random());
        let recovered = self.lead_alone(cluster).await;
        recovered.map(|()| cluster).map_err(|it| self.failed(it))
    }

    async fn lead_alone(&mut self, cluster: u64) -> io::Result<()> {
        let (node_id, log) = (self.identity.node, &mut self.log);
        // First: an entry that the old cluster never agreed to must not reach it.
        let identity = Identity {
            cluster: Some(cluster),
            ..self.identity
        };
        log.save_identity(identity).await?;

        let last = log.get_log_state().await?.last_log_id;
        let voted = log.read_vote().await?.map(|vote| vote.leader_id.term);
        let term = 1 + voted.max(last.map(|it| it.leader_id.term)).unwrap_or(0);
        log.save_vote(&Vote::new(term, node_id)).await?;

        let old = self.view.membership()?;
        let own = old.nodes().find(|(node, _)| **node == node_id);
        let own = own.map_or_else(|| BasicNode::new(""), |(_, own)| own.clone());
        let members = openraft::Membership::new(
            vec![BTreeSet::from([node_id])],
            BTreeMap::from([(node_id, own)]),
        );
        let log_id = LogId::new(LeaderId { term, node_id }, last.next_index());
        let payload = Payload::Membership(members.map_err(io::Error::other)?);
        (log.blocking_append([Entry { log_id, payload }]).await).map_err(io::Error::other)?;
        log.save_committed(Some(log_id)).await?;
        // The commit rides on this sync.
        log.save_identity(identity).await
    }

    fn failed(&self, error: io::Error) -> OpenError {
        OpenError::in_folder(self.folder.path(), error)
    }
}

impl Source for Stopped {
    fn read(&self, blob: Blob) -> impl Stream<Item = Result<Bytes, Error>> + Send {
        let chunks = move |copy| {
            stream::try_unfold(
                (copy, 0),
                move |(mut copy, at): (crate::files::copy::Copy, u64)| async move {
                    if at == blob.size {
                        return Ok(None);
                    }
                    let bytes = copy.read(&(at..blob.size)).await?;
                    let at = at + bytes.len() as u64;
                    io::Result::Ok(Some((bytes, (copy, at))))
                },
            )
        };
        let copy = self.shelf.copy(blob).map_ok(chunks);
        copy.try_flatten_stream().map_err(Error::unreadable)
    }
}
