//! The state file's bytes, with a checksum on every block.
//!
//! redb trusts what it reads, so a damaged pointer could lead it to a value that was overwritten
//! long ago. Its own check reads the whole file, which would make a start cost more with every
//! value. So each run of 1,024 blocks is preceded by one block of their CRC-32s.
//!
//! A crash cannot part a block from its checksum: redb never overwrites a page that a synced commit
//! uses, and its header, which names the pages, is held back until they are synced. The header's
//! checksum shares a sector with it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use tokio::sync::SetOnce;

use crate::error::{damage, is_damage};

/// redb's pages are multiples of this.
const BLOCK: u64 = 4096;
const CHECKSUM: u64 = 4;
const RUN: u64 = BLOCK / CHECKSUM * BLOCK;
/// With its checksum, the header fills the least that a disk writes whole.
const HEADER: usize = 508;

#[derive(Clone, Debug)]
pub(super) struct Blocks {
    pub(super) file: Arc<File>,
    /// The first damage that any reader met.
    pub(super) alarm: Arc<SetOnce<String>>,
    unwritten_header: Arc<Mutex<Option<Vec<u8>>>>,
}

/// The part of a read or a write that falls in one run.
struct Part {
    bytes: Range<usize>,
    bytes_at: u64,
    checksums_at: u64,
}

fn parts(offset: u64, length: usize) -> impl Iterator<Item = Part> {
    let end = offset + length as u64;
    (offset / RUN..end.div_ceil(RUN)).map(move |run| {
        let (from, to) = (offset.max(run * RUN), end.min((run + 1) * RUN));
        let run_at = run * (BLOCK + RUN);
        Part {
            bytes: (from - offset) as usize..(to - offset) as usize,
            bytes_at: run_at + BLOCK + from % RUN,
            checksums_at: run_at + from % RUN / BLOCK * CHECKSUM,
        }
    })
}

fn checksums(bytes: &[u8]) -> Vec<u8> {
    let blocks = bytes.chunks(BLOCK as usize);
    let checksum = |block| crc32fast::hash(block).to_be_bytes();
    blocks.flat_map(checksum).collect()
}

impl Blocks {
    pub(super) fn new(file: File) -> Self {
        Self {
            file: Arc::new(file),
            alarm: Arc::default(),
            unwritten_header: Arc::default(),
        }
    }

    pub(super) fn note(&self, error: &io::Error) {
        if is_damage(error) {
            drop(self.alarm.set(error.to_string()));
        }
    }

    fn read_header(&self, out: &mut [u8]) -> io::Result<()> {
        let mut sector = [0; HEADER + CHECKSUM as usize];
        self.file.read_exact_at(&mut sector, BLOCK)?;
        out.copy_from_slice(&sector[..out.len()]);
        match checksums(&sector[..HEADER]) == sector[HEADER..] {
            true => Ok(()),
            false => Err(damage("the state file has a damaged header")),
        }
    }

    fn read_part(&self, part: &Part, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, part.bytes_at)?;
        let found = checksums(out);
        let mut stored = vec![0; found.len()];
        self.file.read_exact_at(&mut stored, part.checksums_at)?;
        match found == stored {
            true => Ok(()),
            false => Err(damage(format_args!(
                "the state file has a damaged page at byte {}",
                part.bytes_at
            ))),
        }
    }
}

impl StorageBackend for Blocks {
    fn len(&self) -> Result<u64, BackendError> {
        let length = self.file.metadata()?.len();
        Ok(length.saturating_sub(length.div_ceil(BLOCK + RUN) * BLOCK))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.file.set_len(length + length.div_ceil(RUN) * BLOCK)?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if offset == 0 {
            return Ok(self.read_header(out)?);
        }
        parts(offset, out.len())
            .try_for_each(|part| self.read_part(&part, &mut out[part.bytes.clone()]))
            .inspect_err(|error| self.note(error))
            .map_err(BackendError::Io)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        if offset == 0 {
            let mut sector = bytes.to_vec();
            sector.resize(HEADER, 0);
            sector.extend(checksums(&sector));
            *self.unwritten_header.lock() = Some(sector);
            return Ok(());
        }
        parts(offset, bytes.len()).try_for_each(|part| {
            let bytes = &bytes[part.bytes];
            self.file.write_all_at(bytes, part.bytes_at)?;
            Ok(self
                .file
                .write_all_at(&checksums(bytes), part.checksums_at)?)
        })
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let header = self.unwritten_header.lock().take();
        self.file.sync_data()?;
        if let Some(header) = header {
            self.file.write_all_at(&header, BLOCK)?;
            self.file.sync_data()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::hex;

    fn blocks() -> Blocks {
        Blocks::new(tempfile::tempfile().unwrap())
    }

    #[test]
    fn the_header_is_written_at_a_sync_and_checked_when_read() {
        let (blocks, mut read) = (blocks(), [0; 320]);
        blocks.set_len(BLOCK).unwrap();
        blocks.write(0, &[1; 320]).unwrap();
        blocks.sync_data().unwrap();
        blocks.write(0, &[2; 320]).unwrap();
        blocks.read(0, &mut read).unwrap();
        assert_eq!(read, [1; 320]);
        blocks.file.write_all_at(&[0], BLOCK + 9).unwrap();
        assert!(is_damage(&blocks.read(0, &mut read).unwrap_err().into()));
    }

    #[test]
    fn the_length_is_what_was_set() {
        let blocks = blocks();
        for length in [0, BLOCK, RUN - BLOCK, RUN, RUN + BLOCK, 3 * RUN, BLOCK] {
            blocks.set_len(length).unwrap();
            assert_eq!(blocks.len().unwrap(), length);
        }
    }

    #[test]
    fn a_page_across_two_runs_keeps_its_place_and_each_of_its_bytes_is_checked() {
        let blocks = blocks();
        blocks.set_len(2 * RUN).unwrap();
        let page = [[1; BLOCK as usize], [2; BLOCK as usize]].concat();
        blocks.write(RUN - BLOCK, &page).unwrap();
        let mut read = vec![0; page.len()];
        blocks.read(RUN - BLOCK, &mut read).unwrap();
        assert_eq!(read, page);

        let places = [RUN, BLOCK - 4, RUN + 3 * BLOCK - 4, RUN + BLOCK];
        let four_at = |at| {
            let mut bytes = [0; 4];
            blocks.file.read_exact_at(&mut bytes, at).unwrap();
            bytes
        };
        let golden = ["01010101", "3ad9e426", "02020202", "e7e6ce3e"];
        assert_eq!(places.map(|at| hex(&four_at(at))), golden);
        for at in places {
            let good = four_at(at);
            blocks.file.write_all_at(&[good[0] ^ 1], at).unwrap();
            let error = blocks.read(RUN - BLOCK, &mut read).unwrap_err();
            assert!(is_damage(&error.into()));
            blocks.file.write_all_at(&good, at).unwrap();
        }
        assert!(blocks.alarm.initialized());
    }
}
