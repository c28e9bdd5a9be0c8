//! Reads the log at start, and tells a write that a crash tore from damage to what was synced.
//!
//! A frame is synced before the next is written, and a segment gets its name only once its first
//! frame is synced. So only the last frame of the last segment can be torn.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use openraft::LogIdOptionExt;

use super::format::{HEADER_BYTES, Place, Record, continued_path, segment_number, segment_path};
use super::index::Index;
use super::segments;
use crate::error::damage;

/// What the log holds, the number of its first segment, and where it goes on.
pub(super) fn recover(folder: &Path) -> io::Result<(Index, u64, Place)> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let paths = paths.collect::<io::Result<Vec<_>>>()?;
    let mut numbers: Vec<_> = paths.iter().filter_map(|it| segment_number(it)).collect();
    numbers.sort_unstable();
    // A crash may bring back a purged segment and not the one after it.
    let Some(run) = numbers.chunk_by(|a, b| a + 1 == *b).next_back() else {
        return Ok(Default::default());
    };
    let (mut index, mut end, mut is_torn) = (Index::default(), Place::default(), false);
    let (mut bytes, mut last_frame) = (Vec::new(), 0);
    for &segment in run {
        if is_torn {
            return Err(bad_frame(folder, end));
        }
        bytes = fs::read(segment_path(folder, segment))?;
        (last_frame, end) = read_segment(&mut index, &bytes, segment, segment == run[0])?;
        is_torn = bytes[end.offset..].iter().any(|&byte| byte != 0);
        if end.offset == 0 || is_torn && has_later_frame(&bytes, end) {
            return Err(bad_frame(folder, end));
        }
    }
    let summary = index.summary;
    let first = index
        .first()
        .map_or(summary.last.next_index(), |it| it.id.index);
    let lacks_start = run[0] > 0 && first > summary.purged.next_index();
    if lacks_start || continued_path(folder, end.segment).try_exists()? {
        return Err(damage("a file of the log is missing"));
    }
    let path = segment_path(folder, end.segment);
    if is_torn {
        tracing::warn!(file = %path.display(), "dropped the torn end of the log");
    }
    let file = File::options().write(true).open(path)?;
    file.set_len(end.offset as u64)?;
    // The last frame may be only in the system's cache, and after a failed sync not even as dirty.
    file.write_all_at(&bytes[last_frame..end.offset], last_frame as u64)?;
    file.sync_data()?;
    File::open(folder)?.sync_all()?;
    for &leftover in &numbers[..numbers.len() - run.len()] {
        segments::remove(folder, leftover)?;
    }
    Ok((index, run[0], end))
}

/// Applies whole frames, and returns where the last starts and ends.
fn read_segment(
    index: &mut Index,
    bytes: &[u8],
    segment: u64,
    is_first: bool,
) -> io::Result<(usize, Place)> {
    let (mut start, mut end) = (0, Place { segment, offset: 0 });
    while let Some((records, next)) = read_frame(bytes, end) {
        for (record, place, length) in records {
            if !is_first && matches!(record, Record::Summary(it) if it != index.summary) {
                return Err(damage("a file of the log has lost its end"));
            }
            index.apply(record, place, length).map_err(damage)?;
        }
        (start, end) = (end.offset, next);
        index.shrink(0, end);
    }
    Ok((start, end))
}

type Placed = (Record, Place, usize);

fn read_frame(bytes: &[u8], start: Place) -> Option<(Vec<Placed>, Place)> {
    let end = start.after(start.frame_length(bytes)?);
    let (mut records, mut place) = (Vec::new(), start.after(HEADER_BYTES));
    while place < end {
        let (record, length) = Record::read_from(bytes.get(place.offset..end.offset)?)?;
        records.push((record, place, length));
        place = place.after(length);
    }
    Some((records, end))
}

fn has_later_frame(bytes: &[u8], bad: Place) -> bool {
    let skipped = bad.frame_length(bytes).unwrap_or(1);
    (skipped..bytes.len() - bad.offset).any(|by| read_frame(bytes, bad.after(by)).is_some())
}

fn bad_frame(folder: &Path, at: Place) -> io::Error {
    let (path, offset) = (segment_path(folder, at.segment), at.offset);
    damage(format_args!(
        "{} has a bad record at byte {offset}",
        path.display()
    ))
}
