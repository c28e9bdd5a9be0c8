//! What a node does about a full volume: it purges its log, lets another lead, and gives the free
//! pages of its state file back to the file system.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::volumes::allocated;
use super::{Account, Kind, Volume, Volumes};
use crate::Use;
use crate::folder::Folder;
use crate::metrics::Trigger;
use crate::opened::Opened;
use crate::state;

const PERIOD: Duration = Duration::from_secs(1);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(10);
/// Compacting closes the store for a moment, so it waits this many periods for deletes to end.
const MAX_BUSY_PERIODS: u32 = 15;

/// Ends an opening of the store, since only a closed state file can be compacted.
#[derive(Debug, thiserror::Error)]
#[error("the state file is to be compacted")]
struct Compact;

/// Paces the syncs of the state while the disk is full. Even a delete writes new pages, and the
/// old ones can be used again only after a sync, so many deletes at once would not fit.
#[derive(Default)]
pub(crate) struct Pace {
    /// The most that was in use since the last sync that this asked for.
    peak: AtomicU64,
}

impl Pace {
    pub(crate) fn wants_sync(&self, account: &Account) -> bool {
        const FREED_BYTES: u64 = 128 << 10;
        let used = Use::of(account).total();
        let peak = self.peak.load(Relaxed).max(used);
        let is_due = account.limits.is_disk_full && peak - used >= FREED_BYTES;
        self.peak.store(if is_due { used } else { peak }, Relaxed);
        is_due
    }
}

/// The state file at a moment when it had nothing to give back.
#[derive(Clone, Copy, Default)]
struct Packed {
    file_bytes: u64,
    used_bytes: u64,
}

impl Packed {
    /// With `is_known`, the file was just compacted. Otherwise the account says what it needs.
    fn at(file_bytes: u64, account: &Account, is_known: bool) -> Self {
        Self {
            file_bytes: if is_known {
                file_bytes
            } else {
                file_bytes.min(row_bytes(account))
            },
            used_bytes: Use::of(account).total(),
        }
    }

    /// Whether compacting would probably end the shortage.
    fn is_worth_it(self, now: Self, volume: Volume) -> bool {
        let gain =
            (now.file_bytes + self.used_bytes).saturating_sub(self.file_bytes + now.used_bytes);
        let gain = gain.min(now.file_bytes);
        let free = volume.free + gain;
        gain >= volume.reserve() / 4 && !Volume { free, ..volume }.is_full()
    }
}

/// What is certain to be in the state file, and not in blobs.
fn row_bytes(account: &Account) -> u64 {
    account.used(Kind::Sets) + account.used(Kind::Queues)
}

/// Compacts the state file if that is why the store closed, and returns `Ok` if so.
pub(crate) fn compact_if_asked(
    folder: &Folder,
    volumes: &Volumes,
    why: io::Error,
) -> io::Result<()> {
    why.downcast::<Compact>()?;
    tracing::warn!("the disk is full: the store pauses to compact its state file");
    volumes.was_compacted.store(true, Relaxed);
    volumes.before_writing();
    state::compact(&folder.state(), || volumes.own().is_full())
}

pub(crate) async fn run(opened: &Opened) -> io::Result<Infallible> {
    let volumes = &opened.shared.volumes;
    let mut packed = match volumes.was_compacted.swap(false, Relaxed) {
        true => Some(measure(opened, true)?),
        false => None,
    };
    let rows_now = || {
        let used_bytes = row_bytes(&opened.machine.progress().account);
        measure(opened, true).map(|now| Packed { used_bytes, ..now })
    };
    let packed_rows = packed.map_or(Ok(Packed::default()), |_| rows_now())?;
    loop {
        if volumes.own().is_full() {
            let folder = opened.folder.path().display();
            tracing::warn!(%folder, "the disk is full: delete data, or free space on the volume");
            let packed = packed.map_or_else(|| measure(opened, false), Ok)?;
            until_there_is_room(opened, packed).await?;
            tracing::info!("the disk has room again");
        }
        // A refused blob leaves the volume short of full, and so would never get the free pages.
        let left = volumes.own().without(volumes.refused.swap(0, Relaxed));
        if left.is_full() && packed_rows.is_worth_it(rows_now()?, left) {
            opened.machine.sync().await?;
            return Err(io::Error::other(Compact));
        }
        packed = None;
        volumes.hold_reserve();
        volumes.filled.notified().await;
    }
}

fn measure(opened: &Opened, is_known: bool) -> io::Result<Packed> {
    let file_bytes = allocated(&fs::metadata(opened.folder.state())?);
    let account = opened.machine.progress().account;
    Ok(Packed::at(file_bytes, &account, is_known))
}

async fn until_there_is_room(opened: &Opened, packed: Packed) -> io::Result<()> {
    let volumes = &opened.shared.volumes;
    let (mut purged, mut last_use, mut busy_periods) = (None, None, 0);
    while volumes.own().is_full() {
        hand_over(opened).await;
        let now = opened.machine.progress();
        if purged.replace(now.applied) != Some(now.applied) {
            purge(opened).await;
        }
        let is_quiet = last_use.replace(Use::of(&now.account)) == last_use;
        busy_periods += u32::from(!is_quiet);
        let volume = volumes.own();
        if (is_quiet || busy_periods > MAX_BUSY_PERIODS)
            && volume.is_full()
            && packed.is_worth_it(measure(opened, true)?, volume)
        {
            opened.machine.sync().await?;
            return Err(io::Error::other(Compact));
        }
        volumes.hold_reserve();
        sleep(PERIOD).await;
    }
    Ok(())
}

/// Takes two snapshots, since a member keeps the log of one interval. Each also lets the state
/// file use again the pages that it has freed.
async fn purge(opened: &Opened) {
    let mut due = opened.machine.snapshot_due();
    for _ in 0..2 {
        opened.shared.volumes.before_writing();
        opened.machine.request_snapshot(Trigger::Bytes);
        let _ = timeout(SNAPSHOT_PATIENCE, due.wait_for(Option::is_none)).await;
    }
}

/// A leader without room refuses writes that the others could take.
async fn hand_over(opened: &Opened) {
    let leads = *opened.shared.leadership.borrow();
    if !leads || opened.shared.volumes.leave_no_room() {
        return;
    }
    let members = opened.raft_now(|now| now.membership_config.clone());
    let reports = (opened.peers.listed().into_iter()).filter_map(|peer| peer.report().ok());
    let heir = reports
        .filter(|it| !it.volume.is_full() && members.voter_ids().any(|voter| voter == it.node))
        .max_by_key(|it| it.applied);
    if let Some(heir) = heir {
        // The next period tries again.
        let _ = opened.raft.trigger().transfer_leader(heir.node).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_compacted_only_if_that_may_end_the_shortage() {
        let at = |file: u64, used: u64| Packed {
            file_bytes: file << 20,
            used_bytes: used << 20,
        };
        let (size, free) = (1 << 30, 10 << 20);
        for (now, is_worth_it) in [
            (at(500, 800), false),
            (at(500, 780), false),
            (at(500, 700), true),
            (at(600, 800), true),
            (at(600, 900), false),
        ] {
            let found = at(500, 800).is_worth_it(now, Volume { size, free });
            assert_eq!(found, is_worth_it);
        }
    }
}
