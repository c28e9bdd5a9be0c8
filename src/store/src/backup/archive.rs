//! The archive's format.
//!
//! A line that names the format, then parts. Each part is its length in four big-endian bytes, a
//! [`Part`] in MessagePack, and the start of the BLAKE3 hash of all parts up to here. So no part is
//! used before it is checked, and none can be left out or moved.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::message::encode;
use crate::state::{Progress, Row};
use crate::{Blob, Use};

const NAME: &[u8] = b"slimgate backup ";
const FORMAT: &[u8] = b"1\n";
const CHECKSUM_BYTES: usize = 16;
/// Far above any part, and within what one batch of the log holds.
const MAX_PART_BYTES: usize = 3 << 20;
const PART_DEADLINE: Duration = Duration::from_secs(60);

/// In this order: a summary, the rows, each blob with its bytes, and the end.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Part {
    Summary(Box<Summary>),
    Rows(Bytes),
    Blob(Blob),
    Bytes(Bytes),
    /// In place of the rest of a blob's bytes, of which no good copy was found.
    Lost,
    End,
}

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// The cluster that it was taken from.
    pub cluster: u64,
    /// The release that took it.
    pub build: String,
    /// About how long the archive is.
    pub approximate_bytes: u64,
    pub(crate) progress: Progress,
}

impl Summary {
    /// The last log entry in it.
    pub fn index(&self) -> u64 {
        self.progress.applied.map_or(0, |applied| applied.index)
    }

    /// The term and the leader that wrote that entry. Of two logs, the one in which this pair is
    /// higher is ahead, even if it is shorter: the other's end was never agreed.
    pub fn author(&self) -> (u64, u64) {
        let author = self.progress.applied.map(|applied| applied.leader_id);
        author.map_or((0, 0), |it| (it.term, it.node_id))
    }

    /// The time of the last write, in milliseconds since the Unix epoch.
    pub fn last_write(&self) -> u64 {
        self.progress.time
    }

    /// How many sets, hashsets and files there are.
    pub fn values(&self) -> u64 {
        self.progress.values
    }

    /// Whether a store in this state takes a restore.
    pub fn may_be_restored_over(&self) -> bool {
        self.progress.may_restore()
    }

    /// What it takes of a quota.
    pub fn used(&self) -> Use {
        Use::of(&self.progress.account)
    }
}

/// Why an archive cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// It does not start as an archive does.
    #[error("it is not a slimgate backup")]
    Foreign,
    /// Its checksums hold, or cannot be tried, and this release does not understand it.
    #[error("it has a format that this release does not read; use the release that wrote it")]
    Format,
    /// Its end is missing.
    #[error("it is cut short, after {0} good bytes")]
    Cut(u64),
    /// Its bytes are not those that were written.
    #[error("it is damaged or altered: a checksum fails after {0} good bytes")]
    Altered(u64),
    /// Its bytes did not come.
    #[error("{0}")]
    Io(io::Error),
}

/// Turns parts into the archive's bytes.
#[derive(Default)]
pub(super) struct Writer(blake3::Hasher);

impl Writer {
    pub(super) fn write(&mut self, part: &Part) -> Bytes {
        let start: &[u8] = match self.0.count() {
            0 => &[NAME, FORMAT].concat(),
            _ => &[],
        };
        let body = encode(part);
        let length = (body.len() as u32).to_be_bytes();
        let checksum = chain(&mut self.0, length, &body);
        [start, &length, &body, &checksum].concat().into()
    }
}

fn chain(hasher: &mut blake3::Hasher, length: [u8; 4], body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut checksum = [0; CHECKSUM_BYTES];
    let hasher = hasher.update(&length).update(body);
    hasher.finalize_xof().fill(&mut checksum);
    checksum
}

/// An archive that is being read.
pub struct Archive<R> {
    /// Its first part, which has passed its checksum.
    pub summary: Summary,
    pub(super) parts: Parts<R>,
}

pub(super) struct Parts<R> {
    reader: R,
    hasher: blake3::Hasher,
    good_bytes: u64,
}

impl<R: AsyncRead + Unpin> Archive<R> {
    /// Reads as far as the summary.
    pub async fn open(reader: R) -> Result<Self, ArchiveError> {
        let mut parts = Parts {
            reader,
            hasher: blake3::Hasher::new(),
            good_bytes: 0,
        };
        let mut line = [0; NAME.len() + FORMAT.len()];
        parts.fill(&mut line).await?;
        match line.strip_prefix(NAME) {
            None => return Err(ArchiveError::Foreign),
            Some(FORMAT) => parts.good_bytes = line.len() as u64,
            Some(_) => return Err(ArchiveError::Format),
        }
        match parts.next().await? {
            Part::Summary(summary) => Ok(Self {
                summary: *summary,
                parts,
            }),
            _ => Err(ArchiveError::Format),
        }
    }

    /// Reads and checks all the rest. Returns how many stored files it lacks the bytes of.
    pub async fn check(mut self) -> Result<u64, ArchiveError> {
        let mut lost = 0;
        loop {
            match self.parts.next().await? {
                Part::End => return Ok(lost),
                Part::Lost => lost += 1,
                _ => {}
            }
        }
    }
}

impl<R: AsyncRead + Unpin> Parts<R> {
    pub(super) async fn next(&mut self) -> Result<Part, ArchiveError> {
        let (mut length, mut checksum) = ([0; 4], [0; CHECKSUM_BYTES]);
        self.fill(&mut length).await?;
        let size = u32::from_be_bytes(length) as usize;
        if size > MAX_PART_BYTES {
            return Err(ArchiveError::Altered(self.good_bytes));
        }
        let mut body = vec![0; size];
        self.fill(&mut body).await?;
        self.fill(&mut checksum).await?;
        if checksum != chain(&mut self.hasher, length, &body) {
            return Err(ArchiveError::Altered(self.good_bytes));
        }
        self.good_bytes += (length.len() + size + CHECKSUM_BYTES) as u64;
        let part = rmp_serde::from_slice(&body).map_err(|_| ArchiveError::Format)?;
        match &part {
            // A row that `apply` cannot read would halt every node.
            Part::Rows(rows) => Row::all_in(&rows[..])
                .try_for_each(|row| row?.check())
                .map_err(|_| ArchiveError::Format)?,
            Part::End => match self.fill(&mut [0]).await {
                Ok(()) => return Err(ArchiveError::Altered(self.good_bytes)),
                Err(ArchiveError::Cut(_)) => {}
                Err(error) => return Err(error),
            },
            _ => {}
        }
        Ok(part)
    }

    async fn fill(&mut self, buffer: &mut [u8]) -> Result<(), ArchiveError> {
        let read = timeout(PART_DEADLINE, self.reader.read_exact(buffer)).await;
        match read.unwrap_or_else(|_| Err(io::Error::other("nothing came for a minute"))) {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(ArchiveError::Cut(self.good_bytes))
            }
            Err(error) => Err(ArchiveError::Io(error)),
        }
    }
}
