//! A blob's file while it is being written. Unless it is shelved, nothing of it stays.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::copy::{BLOCK_BYTES, OpenFile, stored_checksum};
use super::{Blob, Hash};

/// The disk works while bytes arrive, and the log's syncs never queue behind more than twice this.
const SYNC_BYTES: u64 = 16 << 20;
const MAX_UNWRITTEN_CHUNKS: usize = 8;

/// Every method blocks the thread.
pub(crate) struct Draft {
    pub(super) path: PathBuf,
    pub(super) file: Arc<OpenFile>,
    /// The start of the next block.
    partial: Vec<u8>,
    checksums: Vec<u32>,
    /// How many bytes are in the file.
    pub(super) written: u64,
    hasher: Option<blake3::Hasher>,
    syncing: Option<thread::JoinHandle<io::Result<()>>>,
}

impl Draft {
    pub(super) fn create(path: PathBuf, evicts: bool) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(0o600);
        Ok(Self {
            file: OpenFile::new(options.open(&path)?, evicts),
            path,
            partial: Vec::new(),
            checksums: Vec::new(),
            written: 0,
            hasher: Some(blake3::Hasher::new()),
            syncing: None,
        })
    }

    /// For bytes that another node has hashed. [`Draft::digest`] shows that they are the same.
    pub(super) fn unhashed(mut self) -> Self {
        self.hasher = None;
        self
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let room = BLOCK_BYTES - self.partial.len();
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            bytes = rest;
            if part.len() == BLOCK_BYTES {
                self.write_block(part)?;
                continue;
            }
            self.partial.extend_from_slice(part);
            if part.len() == room {
                self.write_partial()?;
            }
        }
        Ok(())
    }

    /// Writes the last block.
    pub(crate) fn end(&mut self) -> io::Result<()> {
        match self.partial.is_empty() {
            true => Ok(()),
            false => self.write_partial(),
        }
    }

    /// What an ended draft holds, if it was hashed.
    pub(crate) fn blob(&self) -> Option<Blob> {
        let hash = Hash(self.hasher.as_ref()?.finalize().into());
        let size = self.written;
        Some(Blob { hash, size })
    }

    /// A checksum of all the blocks' checksums.
    pub(super) fn digest(&self) -> u32 {
        let mut digest = crc32fast::Hasher::new();
        (self.checksums.iter()).for_each(|one| digest.update(&one.to_be_bytes()));
        digest.finalize()
    }

    /// Completes an ended draft as the file of `blob`, durably.
    pub(crate) fn seal(&mut self, blob: &Blob) -> io::Result<()> {
        let stored = |&checksum| stored_checksum(blob, checksum);
        let checksums: Vec<u8> = self.checksums.iter().flat_map(stored).collect();
        (&**self.file).write_all(&checksums)?;
        self.finish_sync()?;
        self.file.sync_data()
    }

    fn write_partial(&mut self) -> io::Result<()> {
        let mut block = std::mem::take(&mut self.partial);
        self.write_block(&block)?;
        block.clear();
        self.partial = block;
        Ok(())
    }

    fn write_block(&mut self, block: &[u8]) -> io::Result<()> {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(block);
        }
        self.checksums.push(crc32fast::hash(block));
        (&**self.file).write_all(block)?;
        self.written += block.len() as u64;
        if self.written.is_multiple_of(SYNC_BYTES) {
            self.finish_sync()?;
            let file = Arc::clone(&self.file);
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
        }
        Ok(())
    }

    /// The system reports a failed write only once, so no sync's result may be dropped.
    fn finish_sync(&mut self) -> io::Result<()> {
        let syncing = self.syncing.take();
        syncing.map_or(Ok(()), |it| it.join().expect("a sync does not panic"))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Writes a draft on a thread of its own.
pub(super) struct Scribe {
    chunks: mpsc::Sender<Bytes>,
    ended: JoinHandle<io::Result<Draft>>,
}

impl Scribe {
    /// Calls `grown` whenever the file may have become longer.
    pub(super) fn start(mut draft: Draft, grown: impl Fn(u64) + Send + 'static) -> Self {
        let (chunks, mut unwritten) = mpsc::channel::<Bytes>(MAX_UNWRITTEN_CHUNKS);
        let ended = spawn_blocking(move || {
            while let Some(chunk) = unwritten.blocking_recv() {
                draft.append(&chunk)?;
                grown(draft.written);
            }
            draft.end()?;
            grown(draft.written);
            Ok(draft)
        });
        Self { chunks, ended }
    }

    pub(super) async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        match self.chunks.send(chunk).await {
            Ok(()) => Ok(()),
            // The thread has stopped, which it does only at an error.
            Err(_) => (&mut self.ended).await?.map(drop),
        }
    }

    pub(super) async fn end(self) -> io::Result<Draft> {
        drop(self.chunks);
        self.ended.await?
    }
}
