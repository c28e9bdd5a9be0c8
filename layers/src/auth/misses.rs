//! Decides which unknown keys are worth a fetch.
//!
//! Only a fetch tells a new key from an invented one, and any caller can invent keys. The pace of
//! fetches is bounded anyway. This spares the issuer, and the waiting calls, even that pace during
//! a flood, and still lets a new key through: unlike an invented one, it is named again.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep};

/// A key or a sender may cause this many fetches in vain, and then one after each `REST`.
const FREE_FETCHES: u32 = 3;
const REST: Duration = Duration::from_secs(5);
/// A sender that has named no other unknown key for this long is not flooding.
const PAUSE: Duration = Duration::from_millis(250);
/// How long a call from a flooding sender waits for another one to name its key.
const GRACE: Duration = Duration::from_millis(25);
const REMEMBERED: usize = 10_000;

/// Who answers for a key that turns out not to exist.
#[derive(Clone, Copy, Hash)]
pub(super) enum Sender {
    Address(IpAddr),
    /// It signed with a key that is listed under another name, so it has no new one.
    KnownSigner,
}

pub(super) struct Misses {
    hasher: RandomState,
    keys: Records,
    senders: Records,
}

/// By keyed hash, so a long name costs no more memory than a short one.
type Records = Cache<u64, Arc<Mutex<Record>>>;

#[derive(Default)]
struct Record {
    calls: u32,
    last_call: Option<Instant>,
    vain_fetches: u32,
    last_vain_fetch: Option<Instant>,
}

/// One call's search for a key.
pub(super) struct Search {
    key: Arc<Mutex<Record>>,
    sender: Arc<Mutex<Record>>,
}

impl Misses {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            keys: Cache::new(REMEMBERED),
            senders: Cache::new(REMEMBERED),
        }
    }

    pub(super) fn search(&self, key: &[u8], sender: Sender) -> Search {
        Search {
            key: self.record(&self.keys, key),
            sender: self.record(&self.senders, sender),
        }
    }

    fn record(&self, records: &Records, name: impl Hash) -> Arc<Mutex<Record>> {
        let name = self.hasher.hash_one(name);
        let Ok(record) = records.get_or_insert_with(&name, || Ok::<_, Infallible>(Arc::default()));
        record
    }
}

impl Search {
    pub(super) async fn deserves_fetch(&self) -> bool {
        {
            let mut key = self.key.lock();
            key.calls = key.calls.saturating_add(1);
            // It answers for itself now. Honest callers keep sending a key that was withdrawn.
            if key.vain_fetches > 0 {
                return key.may_fetch();
            }
            let mut sender = self.sender.lock();
            let last_call = sender.last_call.replace(Instant::now());
            let has_paused = last_call.is_none_or(|it| it.elapsed() >= PAUSE);
            if key.calls > 1 || has_paused || sender.may_fetch() {
                return true;
            }
        }
        sleep(GRACE).await;
        self.key.lock().calls > 1
    }

    /// Notes that the fetch which ended at `fetched` did not bring the key.
    pub(super) fn missed(&self, fetched: Instant) {
        let mut key = self.key.lock();
        if key.vain_fetches == 0 {
            let mut sender = self.sender.lock();
            sender.charge(fetched);
            // To wait for a fetch is not to pause.
            sender.last_call = Some(Instant::now());
        }
        key.charge(fetched);
    }
}

impl Record {
    fn may_fetch(&self) -> bool {
        self.vain_fetches < FREE_FETCHES
            || self.last_vain_fetch.is_none_or(|it| it.elapsed() >= REST)
    }

    /// Calls that shared a fetch pay for it once.
    fn charge(&mut self, fetched: Instant) {
        if self.last_vain_fetch.replace(fetched) != Some(fetched) {
            self.vain_fetches = self.vain_fetches.saturating_add(1);
        }
    }
}
