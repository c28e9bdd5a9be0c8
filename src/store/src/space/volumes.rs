//! The members' volumes, and the limits that follow from them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::Limits;
use crate::VolumeStatus;
use crate::folder::{Folder, private_file};

/// More than the changes that may wait in memory take once they are in the state file.
const MAX_RESERVE_BYTES: u64 = 32 << 20;
/// No disk takes a reserve's worth of writes in this time.
const FRESH_FOR: Duration = Duration::from_millis(5);

/// The limits that the operator has set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quotas {
    /// For all stored data. `None` is half of the smallest member's volume.
    pub store_bytes: Option<u64>,
    /// For one function's queue. `None` is a quarter of the above.
    pub queue_bytes: Option<u64>,
}

/// The file system of a node's data folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Volume {
    /// 0 if the file system does not say.
    pub(super) size: u64,
    /// With the node's reserve.
    pub(super) free: u64,
}

impl Volume {
    /// The room that a file keeps for deletes, should something else take all the rest.
    pub(super) fn reserve(self) -> u64 {
        (self.size / 8).min(MAX_RESERVE_BYTES)
    }

    pub(super) fn without(self, bytes: u64) -> Self {
        let free = self.free.saturating_sub(bytes);
        Self { free, ..self }
    }

    /// Writes stop a reserve's worth before the reserve, so that those under way still fit.
    pub(crate) fn is_full(self) -> bool {
        self.free < 2 * self.reserve()
    }
}

/// It looks at the disk only when asked, so an idle node does not.
pub(crate) struct Volumes {
    folder: PathBuf,
    reserve: PathBuf,
    quotas: Quotas,
    listed: AtomicUsize,
    known: Mutex<Known>,
    was_full: AtomicBool,
    /// Whether the store has just closed to compact its state file.
    pub(super) was_compacted: AtomicBool,
    /// The size of the last blob that found no room.
    pub(super) refused: AtomicU64,
    /// Signalled when this node's volume is found full, or a blob finds no room.
    pub(super) filled: Notify,
}

#[derive(Default)]
struct Known {
    own: Volume,
    reserved: u64,
    measured: Option<Instant>,
    /// What each other listed node last reported, by address.
    others: BTreeMap<String, Volume>,
}

impl Volumes {
    pub(crate) fn new(folder: &Folder, quotas: Quotas) -> Self {
        let reserve = folder.reserve();
        let known = Known {
            reserved: fs::metadata(&reserve).map_or(0, |file| allocated(&file)),
            ..Known::default()
        };
        Self {
            folder: folder.path().to_owned(),
            reserve,
            quotas,
            listed: AtomicUsize::new(1),
            known: Mutex::new(known),
            was_full: AtomicBool::new(false),
            was_compacted: AtomicBool::new(false),
            refused: AtomicU64::new(0),
            filled: Notify::new(),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        let mut known = self.known.lock();
        if known.measured.is_none_or(|at| at.elapsed() >= FRESH_FOR) {
            known.own = statvfs(&self.folder).map_or(known.own, |it| Volume {
                size: it.f_blocks.saturating_mul(it.f_frsize),
                free: (it.f_bavail.saturating_mul(it.f_frsize)).saturating_add(known.reserved),
            });
            known.measured = Some(Instant::now());
            if known.own.is_full() {
                self.was_full.store(true, Relaxed);
                self.filled.notify_one();
            }
        }
        known
    }

    pub(crate) fn own(&self) -> Volume {
        self.known().own
    }

    /// Refuses a blob's next `bytes` if they would eat into the room that the log needs.
    pub(crate) fn check_room(&self, bytes: u64) -> io::Result<()> {
        let left = self.own().without(bytes);
        if !left.is_full() {
            return Ok(());
        }
        self.refused.store(bytes, Relaxed);
        self.filled.notify_one();
        Err(io::ErrorKind::StorageFull.into())
    }

    /// Counts these nodes from now on, and forgets the volumes of all others.
    pub(crate) fn relist(&self, names: &[&str]) {
        self.listed.store(names.len().max(1), Relaxed);
        let others = &mut self.known.lock().others;
        others.retain(|name, _| names.contains(&name.as_str()));
    }

    pub(crate) fn note(&self, address: &str, volume: Volume) {
        self.known.lock().others.insert(address.to_owned(), volume);
        self.was_full.fetch_or(volume.is_full(), Relaxed);
    }

    /// What this node stamps while it leads.
    pub(crate) fn limits(&self) -> Limits {
        self.known().limits(self.quotas, self.listed.load(Relaxed))
    }

    /// Whether a write would be refused whoever leads, so that it need not take room in the log.
    pub(crate) fn leave_no_room(&self) -> bool {
        if !self.was_full.load(Relaxed) {
            return false;
        }
        let full = self.known().full();
        self.was_full.store(full > 0, Relaxed);
        leaves_no_majority(full, self.listed.load(Relaxed))
    }

    /// The snapshot interval within which the log leaves a small volume to the data.
    pub(crate) fn bound_interval(&self, bytes: u64) -> u64 {
        match self.own().size / 32 {
            0 => bytes,
            most => bytes.min(most),
        }
    }

    /// Gives up the reserve if the disk has nothing else left. That waits for a write of ours,
    /// since whatever has filled the disk may take the reserve too.
    pub(crate) fn before_writing(&self) {
        let mut known = self.known();
        let is_spent = known.own.free.saturating_sub(known.reserved) < known.own.reserve() / 2;
        if known.reserved > 0 && is_spent && fs::remove_file(&self.reserve).is_ok() {
            (known.reserved, known.measured) = (0, None);
        }
    }

    /// Takes as much of the reserve as leaves room to write.
    pub(super) fn hold_reserve(&self) {
        let mut known = self.known();
        let whole = known.own.reserve();
        let wanted = whole.min(known.own.free.saturating_sub(whole / 4 * 3));
        let mut take = || {
            if known.reserved >= wanted {
                return Ok(());
            }
            let file = private_file(&self.reserve)?;
            let taken = fallocate(&file, FallocateFlags::empty(), 0, wanted);
            (known.reserved, known.measured) = (allocated(&file.metadata()?), None);
            io::Result::Ok(taken?)
        };
        // Not every file system can.
        if let Err(error) = take() {
            tracing::debug!(%error, "cannot keep room in reserve");
        }
    }

    pub(super) fn statuses(&self) -> Vec<VolumeStatus> {
        let known = self.known();
        let others = known.others.iter().map(|(at, it)| (Some(at.clone()), *it));
        let status = |(address, volume): (_, Volume)| VolumeStatus {
            address,
            size_bytes: volume.size,
            free_bytes: volume.free,
            is_full: volume.is_full(),
        };
        let all = [(None, known.own)].into_iter().chain(others);
        all.map(status).collect()
    }
}

impl Known {
    fn all(&self) -> impl Iterator<Item = Volume> {
        self.others.values().copied().chain([self.own])
    }

    fn full(&self) -> usize {
        self.all().filter(|volume| volume.is_full()).count()
    }

    fn limits(&self, quotas: Quotas, listed: usize) -> Limits {
        let smallest = self.all().map(|it| it.size).filter(|&size| size > 0).min();
        let quota = (quotas.store_bytes).unwrap_or(smallest.unwrap_or(u64::MAX) / 2);
        Limits {
            quota,
            queue_share: quotas.queue_bytes.unwrap_or(quota / 4),
            is_disk_full: self.own.is_full() || leaves_no_majority(self.full(), listed),
        }
    }
}

/// One member's full disk is one member's fault, and must not stop the others.
fn leaves_no_majority(full: usize, listed: usize) -> bool {
    2 * full >= listed
}

/// What a file takes on disk, which its holes do not.
pub(super) fn allocated(file: &fs::Metadata) -> u64 {
    file.blocks() * 512
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// The first volume is the leader's own.
    fn limits(volumes: &[(u64, u64)], quotas: Quotas) -> Limits {
        let mut volumes = volumes.iter().map(|&(size, free)| Volume { size, free });
        let known = Known {
            own: volumes.next().unwrap(),
            others: (0..).map(|at: u8| at.to_string()).zip(volumes).collect(),
            ..Known::default()
        };
        known.limits(quotas, known.others.len() + 1)
    }

    #[test]
    fn the_quota_is_half_of_the_smallest_volume_unless_it_is_set() {
        let volumes = [(8 * GIB, GIB), (2 * GIB, GIB), (0, 0)];
        let found = limits(&volumes, Quotas::default());
        assert_eq!((found.quota, found.queue_share), (GIB, GIB / 4));
        let (store_bytes, queue_bytes) = (Some(5 * GIB), Some(7));
        let found = limits(
            &volumes,
            Quotas {
                store_bytes,
                queue_bytes,
            },
        );
        assert_eq!((found.quota, found.queue_share), (5 * GIB, 7));
    }

    #[test]
    fn writes_stop_when_the_leader_or_a_majority_has_no_room() {
        let (roomy, full, unknown) = ((GIB, GIB / 2), (GIB, 60 << 20), (0, 0));
        for (volumes, is_full) in [
            (&[roomy][..], false),
            (&[unknown], false),
            (&[full], true),
            (&[roomy, full], true),
            (&[roomy, roomy, full], false),
            (&[roomy, full, full], true),
            (&[full, roomy, roomy], true),
        ] {
            let found = limits(volumes, Quotas::default());
            assert_eq!(found.is_disk_full, is_full, "{volumes:?}");
        }
    }
}
