//! Writes frames to the log's files, and removes the files that were purged.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::{Place, continued_path, segment_path};

/// A sync that grows a file writes its metadata too, and takes up to twice as long. So a small
/// frame that reaches the file's end is followed by this many zeros, for the next to overwrite.
const ZEROS_AHEAD: usize = 512 << 10;
const SMALL_FRAME: usize = ZEROS_AHEAD / 4;
const DRAFT: &str = "next-segment";

pub(super) struct Segments {
    path: PathBuf,
    /// Locked, since a reader may keep an earlier opening alive.
    folder: File,
    first: u64,
    /// The segment that is being written, and its length.
    open: Option<(File, usize)>,
}

/// Keeps every other opening out of `folder`, for as long as the result lives.
pub(super) fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.try_lock().map_err(io::Error::other)?;
    Ok(folder)
}

pub(super) fn remove(folder: &Path, segment: u64) -> io::Result<()> {
    // A crash may have come before the mark was made.
    let _ = fs::remove_file(continued_path(folder, segment));
    fs::remove_file(segment_path(folder, segment))
}

impl Segments {
    pub(super) fn new(path: &Path, folder: File, first: u64) -> Self {
        let (path, open) = (path.to_owned(), None);
        Self {
            path,
            folder,
            first,
            open,
        }
    }

    /// Returns once the frame is durable.
    pub(super) fn write(&mut self, place: Place, frame: &[u8]) -> io::Result<()> {
        let is_first = place.offset == 0;
        let (file, length) = match &mut self.open {
            Some(open) if !is_first => open,
            open if is_first => open.insert((File::create(self.path.join(DRAFT))?, 0)),
            open => {
                let path = segment_path(&self.path, place.segment);
                open.insert((File::options().write(true).open(path)?, place.offset))
            }
        };
        let end = place.offset + frame.len();
        file.write_all_at(frame, place.offset as u64)?;
        if end > *length && frame.len() < SMALL_FRAME {
            // A disk that has no room for them may still have it for the frame.
            let _ = file.write_all_at(&vec![0; ZEROS_AHEAD], end as u64);
            *length = end + ZEROS_AHEAD;
        }
        file.sync_data()?;
        if is_first {
            fs::rename(
                self.path.join(DRAFT),
                segment_path(&self.path, place.segment),
            )?;
            self.folder.sync_all()?;
            if let Some(last) = place.segment.checked_sub(1) {
                File::create(continued_path(&self.path, last))?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_before(&mut self, segment: u64) -> io::Result<()> {
        while self.first < segment {
            remove(&self.path, self.first)?;
            self.first += 1;
        }
        Ok(())
    }
}
