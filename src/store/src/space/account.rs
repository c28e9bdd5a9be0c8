//! What the stored data costs on disk, by kind, and whether more may come.

use serde::{Deserialize, Serialize};

/// The state file's page, and the block of common file systems.
const PAGE: u64 = 4096;
/// A row's checksum, its two offsets in the page, and its part of the pages above.
const ROW_FRAMING: u64 = 16;

/// What takes space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Sets and hashsets.
    Sets,
    Files,
    /// Queued calls, with their results and dead letters, and jobs' schedules.
    Queues,
}

/// What the leader stamps into each entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) quota: u64,
    /// What one function's queue may take.
    pub(crate) queue_share: u64,
    /// Whether disks are nearly full, as they can be below the quota if they hold other things.
    pub(crate) is_disk_full: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            quota: u64::MAX,
            queue_share: u64::MAX,
            is_disk_full: false,
        }
    }
}

impl Limits {
    /// How many of `wanted` values one mutation removes. Each removal writes pages, and a full disk
    /// has room for few.
    pub(crate) fn at_once(&self, wanted: u32) -> u32 {
        if self.is_disk_full {
            wanted.min(16)
        } else {
            wanted
        }
    }
}

/// Why nothing more may be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Full {
    /// The write would pass the quota, which is this many bytes.
    #[error(
        "The write would pass the store's quota of {0} bytes. Nothing was changed. \
         Delete data, or raise SlimGate__QuotaBytes."
    )]
    Quota(u64),
    /// A volume has too little room left.
    #[error(
        "The disk that holds the store is full. Nothing was changed. \
         Delete data, or free space on the volume."
    )]
    Disk,
    /// A space of the gateway's own is at its limit, which is this many bytes.
    #[error("The gateway's own records are at their limit of {0} bytes. Nothing was changed.")]
    Own(u64),
    /// Jobs' schedules are at their limit, in number or in these bytes.
    #[error(
        "Schedules are at their limit of {most}, or {0} bytes. Outsiders can fill half of that. \
         Nothing was changed. Delete some.",
        most = crate::schedules::MAX_SCHEDULES
    )]
    Schedules(u64),
}

/// The bytes in use, and the limits of the last entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    used: [u64; 3],
    pub(crate) limits: Limits,
    /// The part of what is used that gives way to any write: results, dead letters and their like.
    pub(crate) reclaimable: u64,
}

impl Account {
    /// The check before a mutation that adds `added` bytes and frees `freed`. At the quota, one
    /// that frees as much as it adds passes. On a full disk it does not, since the new bytes are
    /// written before the old are freed. It changes nothing: [`add`](Self::add) what is stored.
    pub(crate) fn admit(&self, added: u64, freed: u64) -> Result<(), Full> {
        match added.saturating_sub(freed) {
            growth if growth > self.room() => Err(Full::Quota(self.limits.quota)),
            _ if self.limits.is_disk_full && added > 0 => Err(Full::Disk),
            _ => Ok(()),
        }
    }

    /// Never refuses, since some mutations must pass at the quota too.
    pub(crate) fn add(&mut self, kind: Kind, bytes: u64) {
        self.used[kind as usize] += bytes;
    }

    /// Gives back exactly what was added.
    pub(crate) fn release(&mut self, kind: Kind, bytes: u64) {
        self.used[kind as usize] -= bytes;
    }

    /// Adds all that `other` has in use.
    pub(crate) fn merge(&mut self, other: &Self) {
        (self.used.iter_mut().zip(other.used)).for_each(|(used, more)| *used += more);
    }

    pub(crate) fn used(&self, kind: Kind) -> u64 {
        self.used[kind as usize]
    }

    /// What is left below the quota, or can be reclaimed.
    pub(crate) fn room(&self) -> u64 {
        let needed = self.used.iter().sum::<u64>() - self.reclaimable;
        self.limits.quota.saturating_sub(needed)
    }

    /// Whether the quota has been passed, and something can give way.
    pub(crate) fn must_reclaim(&self) -> bool {
        self.reclaimable > self.room()
    }
}

/// What a row of the state takes, if its key and body are `bytes` long together.
pub(crate) fn row_cost(bytes: usize) -> u64 {
    match bytes as u64 + ROW_FRAMING {
        // A full page is split in two, and keys that come in order never fill the first half.
        small if small <= PAGE / 4 => 2 * small,
        large => large.next_power_of_two().max(PAGE),
    }
}

/// What a file of `size` bytes takes in a folder: whole blocks, an inode and a name.
pub(crate) fn file_cost(size: u64) -> u64 {
    size.div_ceil(PAGE)
        .max(1)
        .saturating_mul(PAGE)
        .saturating_add(512)
}
