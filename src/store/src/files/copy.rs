//! A blob on one disk: its bytes, then a big-endian CRC-32 for each block of them.
//!
//! Each checksum is mixed with the start of the blob's hash, so that another blob's file fails too.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::task::spawn_blocking;

use super::Blob;
use crate::error::damage;

/// Large enough to make system calls cheap, and small enough to stay in a core's cache.
pub(super) const BLOCK_BYTES: usize = 256 << 10;
const BLOCK: u64 = BLOCK_BYTES as u64;

pub(super) fn stored_checksum(blob: &Blob, checksum: u32) -> [u8; 4] {
    let [a, b, c, d, ..] = blob.hash.0;
    (checksum ^ u32::from_be_bytes([a, b, c, d])).to_be_bytes()
}

/// An open file that any thread may drop. The last close of a removed file frees its blocks, which
/// can take seconds.
pub(super) struct OpenFile {
    file: Option<File>,
    evicts: bool,
}

impl OpenFile {
    pub(super) fn new(file: File, evicts: bool) -> Arc<Self> {
        let file = Some(file);
        Arc::new(Self { file, evicts })
    }

    /// Fills `buffer` from the system's cache, or says that it would have to wait for the disk.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        #[cfg(target_os = "linux")]
        {
            let (length, flags) = (buffer.len(), rustix::io::ReadWriteFlags::NOWAIT);
            let buffers = &mut [io::IoSliceMut::new(buffer)];
            rustix::io::preadv2(&**self, buffers, offset, flags) == Ok(length)
        }
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Only a read that must wait for the disk leaves the caller's thread.
    pub(super) async fn fill(
        self: &Arc<Self>,
        mut buffer: BytesMut,
        offset: u64,
    ) -> io::Result<BytesMut> {
        if self.read_cached(&mut buffer, offset) {
            return Ok(buffer);
        }
        let file = Arc::clone(self);
        spawn_blocking(move || file.read_exact_at(&mut buffer, offset).map(|()| buffer)).await?
    }
}

impl Deref for OpenFile {
    type Target = File;

    fn deref(&self) -> &File {
        self.file.as_ref().expect("it is open until it is dropped")
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if (self.evicts || self.metadata().is_ok_and(|it| it.nlink() == 0))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let file = self.file.take();
            runtime.spawn_blocking(move || file.iter().for_each(evict));
        }
    }
}

/// Drops the file's clean pages from the system's cache.
fn evict(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Reads a blob's file, and gives out no byte that it has not checked.
pub(crate) struct Copy {
    file: Arc<OpenFile>,
    blob: Blob,
    /// The last two blocks. One is on its way out while the other is filled again.
    lent: [Bytes; 2],
}

impl Copy {
    /// Blocks the thread.
    pub(crate) fn open(path: &Path, blob: Blob, evicts: bool) -> io::Result<Self> {
        Self::of(File::open(path)?, blob, evicts)
    }

    /// Opens it only if the system finds the whole path in its cache.
    pub(super) fn open_cached(path: &Path, blob: Blob, evicts: bool) -> Option<io::Result<Self>> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?;
            Some(Self::of(file.into(), blob, evicts))
        }
        #[cfg(not(target_os = "linux"))]
        None
    }

    fn of(file: File, blob: Blob, evicts: bool) -> io::Result<Self> {
        let file = OpenFile::new(file, evicts);
        if file.metadata()?.len() != blob.size + 4 * blob.size.div_ceil(BLOCK) {
            return Err(damage("it has the wrong length"));
        }
        let lent = Default::default();
        Ok(Self { file, blob, lent })
    }

    /// The start of `range`, up to the end of a block. The range is within the blob.
    pub(crate) async fn read(&mut self, range: &Range<u64>) -> io::Result<Bytes> {
        let number = range.start / BLOCK;
        let start = number * BLOCK;
        let length = BLOCK.min(self.blob.size - start);
        self.lent.swap(0, 1);
        let spare = std::mem::take(&mut self.lent[0]).try_into_mut();
        let mut block = spare.unwrap_or_default();
        block.resize(length as usize, 0);
        let block = self.file.fill(block, start).await?.freeze();
        let at = self.blob.size + 4 * number;
        let stored = self.file.fill(BytesMut::zeroed(4), at).await?;
        if stored[..] != stored_checksum(&self.blob, crc32fast::hash(&block)) {
            return Err(damage(format_args!("block {number} fails its checksum")));
        }
        self.lent[0] = block.clone();
        let end = length.min(range.end - start);
        Ok(block.slice((range.start - start) as usize..end as usize))
    }
}
