//! The blobs of which this node has no good copy, and when to try for each.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::Hash;
use crate::metrics::Gauge;

/// The wait before the first try too, since an upload's copy may be on its way.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LAST_PAUSE: Duration = Duration::from_secs(16);

#[derive(Default)]
pub(super) struct Wants {
    list: Mutex<List>,
    added: Notify,
    gauge: OnceLock<Gauge>,
    /// How many of the state's changes the list reflects.
    pub(super) changes_seen: AtomicU64,
}

#[derive(Default)]
struct List {
    wants: BTreeMap<Hash, Want>,
    /// Those that are not being fetched.
    line: BTreeSet<(Instant, Hash)>,
}

#[derive(Clone, Copy)]
pub(super) struct Want {
    /// Whether there is a file, which must not be taken for a good one.
    pub(super) is_damaged: bool,
    pub(super) failures: u32,
    due: Instant,
}

impl Wants {
    /// From now on `gauge` has their number.
    pub(super) fn count_in(&self, gauge: &Gauge) {
        let gauge = self.gauge.get_or_init(|| gauge.clone());
        gauge.set(self.list.lock().wants.len() as u64);
    }

    fn publish(&self, count: usize) {
        self.gauge.get().inspect(|gauge| gauge.set(count as u64));
    }

    pub(super) fn note_missing(&self, hash: Hash) {
        self.note(hash, false);
    }

    /// Returns whether that is news.
    pub(super) fn note_damaged(&self, hash: Hash) -> bool {
        self.note(hash, true)
    }

    fn note(&self, hash: Hash, is_damaged: bool) -> bool {
        let List { wants, line } = &mut *self.list.lock();
        let want = wants.entry(hash).or_insert_with(|| {
            let due = Instant::now() + FIRST_PAUSE;
            line.insert((due, hash));
            self.added.notify_waiters();
            Want {
                is_damaged: false,
                failures: 0,
                due,
            }
        });
        let is_news = is_damaged && !want.is_damaged;
        want.is_damaged |= is_damaged;
        self.publish(wants.len());
        is_news
    }

    pub(super) fn forget(&self, hash: &Hash) {
        let mut list = self.list.lock();
        if let Some(want) = list.wants.remove(hash) {
            list.line.remove(&(want.due, *hash));
            self.publish(list.wants.len());
        }
    }

    /// Puts back what [`next`](Self::next) gave, if it is still wanted. The longer a try has
    /// taken to fail, the later comes the next, so that a large blob cannot keep the disk busy.
    pub(super) fn put_off(&self, hash: Hash, failed_after: Option<Duration>) {
        let List { wants, line } = &mut *self.list.lock();
        if let Some(want) = wants.get_mut(&hash) {
            line.remove(&(want.due, hash));
            want.failures += u32::from(failed_after.is_some());
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(want.failures));
            let rest = failed_after.unwrap_or_default() * 2_u32.pow(want.failures.min(6) / 2);
            want.due = Instant::now() + pause.min(LAST_PAUSE).max(rest);
            line.insert((want.due, hash));
            self.added.notify_waiters();
        }
    }

    /// Waits until one is due. With none, no timer runs.
    pub(super) async fn next(&self) -> (Hash, Want) {
        loop {
            let added = pin!(self.added.notified());
            let first = {
                let mut list = self.list.lock();
                match list.line.first().copied() {
                    Some((due, hash)) if due <= Instant::now() => {
                        list.line.pop_first();
                        return (hash, list.wants[&hash]);
                    }
                    first => first,
                }
            };
            match first {
                Some((due, _)) => drop(timeout_at(due, added).await),
                None => added.await,
            }
        }
    }

    /// All of them, unless there are more than `limit`.
    pub(super) fn all(&self, limit: usize) -> Option<Vec<Hash>> {
        let wants = &self.list.lock().wants;
        (wants.len() <= limit).then(|| wants.keys().copied().collect())
    }
}
