//! The log's bytes. Numbers are big-endian.
//!
//! | Part | Bytes |
//! |---|---|
//! | Segment, a file named `<number>.wal` | Frames, then perhaps zeros |
//! | Frame, one synced write | Its length (4), a CRC-32 of that and its place (4), records |
//! | Record | Its length (4), a CRC-32 of the body (4), a [`Record`] in MessagePack |
//!
//! A frame's check includes its place, so a stored value that holds a copy of a log is not taken
//! for one.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::raft::{LogId, Payload, Vote};

pub(super) const HEADER_BYTES: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    /// Starts each segment, so that earlier ones can be removed.
    Summary(Summary),
    Identity(Identity),
    Vote(Vote),
    Entry(LogId, Payload),
    Commit(LogId),
    /// Drops the entries after this one.
    Truncate(Option<LogId>),
    /// Drops the entries up to this one.
    Purge(LogId),
}

/// All that the log says, but for its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) identity: Option<Identity>,
    pub(super) vote: Option<Vote>,
    pub(super) committed: Option<LogId>,
    pub(super) purged: Option<LogId>,
    pub(super) last: Option<LogId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) segment: u64,
    pub(super) offset: usize,
}

impl Place {
    pub(super) fn after(self, bytes: usize) -> Self {
        let offset = self.offset + bytes;
        Self { offset, ..self }
    }

    fn header(self, length: usize) -> [u8; HEADER_BYTES] {
        let numbers = [self.segment, self.offset as u64, length as u64];
        header(length, numbers.map(u64::to_be_bytes).as_flattened())
    }

    /// Fills in the header, for which `frame` has left room.
    pub(super) fn seal(self, frame: &mut [u8]) {
        let (header, records) = frame.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&self.header(records.len()));
    }

    /// The length, header included, of the frame that begins here in `segment`.
    pub(super) fn frame_length(self, segment: &[u8]) -> Option<usize> {
        let found = segment.get(self.offset..)?.first_chunk()?;
        let length = length_in(found);
        (length > 0 && *found == self.header(length)).then_some(HEADER_BYTES + length)
    }
}

fn header(length: usize, checked: &[u8]) -> [u8; HEADER_BYTES] {
    ((length as u64) << 32 | u64::from(crc32fast::hash(checked))).to_be_bytes()
}

fn length_in(header: &[u8; HEADER_BYTES]) -> usize {
    (u64::from_be_bytes(*header) >> 32) as usize
}

impl Record {
    pub(super) fn write_to(&self, frame: &mut Vec<u8>) {
        let start = frame.len();
        frame.extend([0; HEADER_BYTES]);
        rmp_serde::encode::write(frame, self).expect("a record can be written to memory");
        let (room, body) = frame[start..].split_at_mut(HEADER_BYTES);
        room.copy_from_slice(&header(body.len(), body));
    }

    /// The first record of `bytes` and its length, if it is whole.
    pub(super) fn read_from(bytes: &[u8]) -> Option<(Self, usize)> {
        let (found, rest) = bytes.split_first_chunk()?;
        let body = rest.get(..length_in(found))?;
        (*found == header(body.len(), body)).then_some(())?;
        Some((rmp_serde::from_slice(body).ok()?, HEADER_BYTES + body.len()))
    }
}

pub(super) fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:020}.wal"))
}

/// An empty file that says that the next segment exists, so that its loss shows.
pub(super) fn continued_path(folder: &Path, number: u64) -> PathBuf {
    segment_path(folder, number).with_extension("continued")
}

pub(super) fn segment_number(path: &Path) -> Option<u64> {
    path.file_name()?
        .to_str()?
        .strip_suffix(".wal")?
        .parse()
        .ok()
}
