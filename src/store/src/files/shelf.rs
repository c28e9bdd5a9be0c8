//! This node's blobs: `blobs/<first two digits>/<hash>`, and drafts in `blobs/drafts`.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::copy::Copy;
use super::draft::Draft;
use super::line::Line;
use super::wants::Wants;
use super::{Blob, FileOptions, Hash};
use crate::key::random;
use crate::state::{State, blobs};

const FOLDER: &str = "blobs";
const DRAFTS: &str = "drafts";
/// No less than the buffers of one transfer.
const TRANSFER_BYTES: u64 = 4 << 20;
/// Each holds two blocks.
const MAX_DOWNLOADS: usize = 1024;
/// Leaves room on the cluster port for Raft's connections.
const MAX_PEER_STREAMS: usize = 192;

pub(crate) struct Shelf {
    folder: PathBuf,
    evicts: bool,
    /// Held from a look at the state to the change of a name that it allows.
    names: Mutex<()>,
    /// The tickets of the uploads whose bytes are coming to this node.
    arriving: Mutex<HashMap<u64, Weak<()>>>,
    pauses: Arc<()>,
    pub(super) wants: Wants,
    /// Uploads, and downloads from a peer.
    pub(super) transfers: Line,
    pub(super) downloads: Line,
    pub(super) peer_streams: Semaphore,
}

impl Shelf {
    /// Opens the blobs of the data folder `data`, and removes the drafts that a crash left.
    pub(crate) fn open(data: &Path, options: &FileOptions) -> io::Result<Self> {
        let folder = data.join(FOLDER);
        create_folder(&folder)?;
        create_folder(&folder.join(DRAFTS))?;
        for draft in fs::read_dir(folder.join(DRAFTS))? {
            absent_is_none(fs::remove_file(draft?.path()))?;
        }
        let transfers = (options.max_in_flight_bytes / TRANSFER_BYTES).max(1);
        Ok(Self {
            folder,
            evicts: options.drop_page_cache,
            names: Mutex::new(()),
            arriving: Mutex::default(),
            pauses: Arc::default(),
            wants: Wants::default(),
            transfers: Line::new(transfers.try_into().unwrap_or(usize::MAX), options),
            downloads: Line::new(MAX_DOWNLOADS, options),
            peer_streams: Semaphore::new(MAX_PEER_STREAMS),
        })
    }

    fn subfolder(&self, first_byte: u8) -> PathBuf {
        self.folder.join(format!("{first_byte:02x}"))
    }

    /// The file has checksums after the bytes, so read it through [`Copy`](struct@Copy).
    pub(crate) fn path(&self, hash: &Hash) -> PathBuf {
        self.subfolder(hash.0[0]).join(hash.to_string())
    }

    pub(crate) async fn copy(&self, blob: Blob) -> io::Result<Copy> {
        let (path, evicts) = (self.path(&blob.hash), self.evicts);
        match Copy::open_cached(&path, blob, evicts) {
            Some(copy) => copy,
            None => spawn_blocking(move || Copy::open(&path, blob, evicts)).await?,
        }
    }

    pub(crate) async fn draft(&self) -> io::Result<Draft> {
        let path = self.folder.join(DRAFTS).join(format!("{:016x}", random()));
        let evicts = self.evicts;
        spawn_blocking(move || Draft::create(path, evicts)).await?
    }

    /// Durably gives a sealed draft its name, if `is_held`. Returns whether so. Blocks the thread.
    pub(crate) fn shelve(
        &self,
        draft: Draft,
        hash: &Hash,
        is_held: impl FnOnce() -> io::Result<bool>,
    ) -> io::Result<bool> {
        let (subfolder, path) = (self.subfolder(hash.0[0]), self.path(hash));
        let names = self.names.lock();
        if !is_held()? {
            return Ok(false);
        }
        create_folder(&subfolder)?;
        // Its blocks are freed when it closes, which is not under the lock.
        let _replaced = File::open(&path);
        fs::rename(&draft.path, &path)?;
        drop(names);
        File::open(subfolder)?.sync_all()?;
        self.wants.forget(hash);
        Ok(true)
    }

    /// Seals and shelves an ended draft, unless nothing holds the blob any more.
    pub(super) async fn keep(
        self: &Arc<Self>,
        mut draft: Draft,
        blob: Blob,
        state: Arc<State>,
    ) -> io::Result<bool> {
        let shelf = Arc::clone(self);
        let keep = move || {
            draft.seal(&blob)?;
            shelf.shelve(draft, &blob.hash, || is_held(&state, &blob.hash))
        };
        spawn_blocking(keep).await?
    }

    /// Removes a blob's file unless something holds it. Returns `false` if that must be tried
    /// again later. Blocks the thread.
    pub(super) fn collect(&self, hash: &Hash, state: &State) -> io::Result<bool> {
        let path = self.path(hash);
        let _removed = File::open(&path);
        let _names = self.names.lock();
        if !is_held(state, hash)? {
            if Arc::strong_count(&self.pauses) > 1 {
                return Ok(false);
            }
            absent_is_none(fs::remove_file(&path))?;
        }
        Ok(true)
    }

    /// Until the guard is dropped, no blob of a view that is taken after this call is removed.
    pub(crate) fn pause_collection(&self) -> Arc<()> {
        Arc::clone(&self.pauses)
    }

    /// The files whose hashes start with `first_byte`. Blocks the thread.
    pub(super) fn list(&self, first_byte: u8) -> io::Result<Vec<Hash>> {
        let mut hashes = Vec::new();
        let entries = absent_is_none(fs::read_dir(self.subfolder(first_byte)))?;
        for entry in entries.into_iter().flatten() {
            hashes.extend(entry?.file_name().to_str().and_then(Hash::from_hex));
        }
        Ok(hashes)
    }

    /// Until the guard is dropped, the upload's blob is not fetched a second time.
    pub(super) fn expect(&self, ticket: u64) -> Arc<()> {
        let (guard, mut arriving) = (Arc::new(()), self.arriving.lock());
        arriving.retain(|_, guard| guard.strong_count() > 0);
        arriving.insert(ticket, Arc::downgrade(&guard));
        guard
    }

    pub(super) fn is_expected(&self, ticket: u64) -> bool {
        let arriving = self.arriving.lock();
        (arriving.get(&ticket)).is_some_and(|guard| guard.strong_count() > 0)
    }

    /// Notes that this node's copy could not be read, so that it is fetched again.
    pub(super) fn report(&self, hash: Hash, error: &io::Error) -> Fault {
        match error.kind() {
            io::ErrorKind::NotFound => {
                self.wants.note_missing(hash);
                Fault::Missing
            }
            _ if !crate::error::is_damage(error) && !is_disk_fault(error) => {
                tracing::warn!(%hash, %error, "cannot open or read a stored file now");
                Fault::Unavailable
            }
            _ => {
                if self.wants.note_damaged(hash) {
                    let file = self.path(&hash);
                    tracing::error!(
                        file = %file.display(),
                        cause = %error,
                        "a stored file is damaged; it is repaired from a peer, if one has it"
                    );
                }
                Fault::Damaged
            }
        }
    }
}

/// Why a node gave no bytes. Of several, the greatest tells the caller most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum Fault {
    Missing,
    Damaged,
    Unavailable,
}

fn is_disk_fault(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::IO)
}

fn is_held(state: &State, hash: &Hash) -> io::Result<bool> {
    Ok(blobs::held(&state.view(), hash)?.is_some())
}

fn create_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => File::open(path.join(".."))?.sync_all(),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
