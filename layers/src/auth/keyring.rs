//! Keeps one issuer's keys current, at a pace that no caller can force. It has no timer: keys are
//! fetched only while tokens come.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jsonwebtoken::Header;
use quick_cache::sync::Cache;
use slimgate_model::Issuer;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::Fault;
use super::keys::{Fetch, Keys};

/// The least time from the start of one fetch to that of the next.
const FETCH_GAP: Duration = Duration::from_secs(1);
const FETCH_DEADLINE: Duration = Duration::from_secs(5);
/// Keys of this age are fetched again while calls go on.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// Keys of this age, after a quiet time, are fetched again before a call goes on.
const USABLE_FOR: Duration = Duration::from_secs(300);
/// An address whose tokens name keys that do not exist may cause this many fetches in a row, and
/// then one in each `MISS_COST`. That leaves the other addresses able to bring in a new key.
const FREE_MISSES: u32 = 3;
const MISS_COST: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 10_000;
/// Pays for tokens of a key that has just been withdrawn. Honest callers still have those.
/// It is no caller's, since an IPv6 caller is known by its first 64 bits.
const WITHDRAWN: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

pub(super) struct Keyring {
    pub(super) issuer: Issuer,
    fetch: Arc<dyn Fetch>,
    state: ArcSwap<State>,
    /// Held during a fetch. It has the time at which the last one began.
    turn: Arc<Mutex<Option<Instant>>>,
    /// When each address will have paid for its misses.
    debts: Cache<IpAddr, Instant>,
}

#[derive(Default)]
struct State {
    /// The same `Arc` for as long as the issuer lists the same keys, and through an outage.
    keys: Option<Arc<Keys>>,
    /// Those that were listed before them.
    earlier: Option<Arc<Keys>>,
    /// When the last fetch ended, and why if it failed.
    tried: Option<Instant>,
    failure: Option<Arc<str>>,
}

impl Keyring {
    pub(super) fn new(issuer: Issuer, fetch: Arc<dyn Fetch>) -> Self {
        Self {
            issuer,
            fetch,
            state: ArcSwap::default(),
            turn: Arc::default(),
            debts: Cache::new(MAX_ADDRESSES),
        }
    }

    /// Whether what `keys` accepted is still accepted, with no need to wait.
    pub(super) fn still_has(self: &Arc<Self>, keys: &Arc<Keys>) -> bool {
        let state = self.state.load();
        state.keys.as_ref().is_some_and(|it| Arc::ptr_eq(it, keys)) && self.is_usable(&state)
    }

    /// The keys that accept the signature of `token`, which came from `address`.
    ///
    /// A key is called unknown only after a fetch that began once the token was here. So a key
    /// that is used the moment it is published is found, however recent the last fetch.
    pub(super) async fn check(
        self: &Arc<Self>,
        token: &[u8],
        header: &Header,
        address: IpAddr,
    ) -> Result<Arc<Keys>, Fault> {
        let (came, seen) = (Instant::now(), self.state.load_full());
        if self.is_usable(&seen) {
            let payer = || seen.payer(token, header, address);
            match seen.check(token, header) {
                Err(Fault::UnknownKey(_)) if self.may_fetch(payer(), came) => {}
                Err(Fault::NoKeys(_)) => {}
                settled => return settled,
            }
        }
        let turn = self.turn.clone().lock_owned().await;
        let state = self.state.load_full();
        let mut checked = None;
        if turn.is_some_and(|began| began >= came) {
            drop(turn);
        } else {
            // A fetch that was under way may have settled it, or shown that the issuer is down.
            checked = (!Arc::ptr_eq(&state, &seen))
                .then(|| state.check(token, header))
                .filter(|it| !matches!(it, Err(Fault::UnknownKey(None))));
            if checked.is_none() {
                // A task, since others wait for it and this caller may leave.
                let _ = tokio::spawn(self.clone().refresh(turn)).await;
            }
        }
        let checked = checked.unwrap_or_else(|| self.state.load().check(token, header));
        if matches!(checked, Err(Fault::UnknownKey(_))) {
            self.charge(self.state.load().payer(token, header, address));
        }
        checked
    }

    /// Also starts the fetch that keeps keys in use from growing old.
    fn is_usable(self: &Arc<Self>, state: &State) -> bool {
        let age = state.tried.map_or(Duration::MAX, |it| it.elapsed());
        if (FRESH_FOR..USABLE_FOR).contains(&age)
            && let Ok(turn) = self.turn.clone().try_lock_owned()
        {
            tokio::spawn(self.clone().refresh(turn));
        }
        age < USABLE_FOR
    }

    async fn refresh(self: Arc<Self>, mut turn: OwnedMutexGuard<Option<Instant>>) {
        if let Some(began) = *turn {
            sleep_until(began + FETCH_GAP).await;
        }
        *turn = Some(Instant::now());
        let fetched = timeout(FETCH_DEADLINE, Keys::fetch(&*self.fetch, &self.issuer)).await;
        let late = |_| Err(format!("no answer within {FETCH_DEADLINE:?}"));
        let (old, issuer) = (self.state.load_full(), self.issuer.name.as_str());
        let (keys, failure) = match fetched.unwrap_or_else(late) {
            Ok(new) => {
                let same = old.keys.clone().filter(|old| old.is_same(&new));
                (same.or_else(|| Some(Arc::new(new))), None)
            }
            Err(why) => (old.keys.clone(), Some(Arc::<str>::from(why))),
        };
        match &failure {
            _ if failure == old.failure => {}
            Some(why) => tracing::warn!(issuer, why = &**why, "cannot fetch an issuer's keys"),
            None => tracing::info!(issuer, "an issuer's keys can be fetched again"),
        }
        let is_kept = keys.as_ref().map(Arc::as_ptr) == old.keys.as_ref().map(Arc::as_ptr);
        let earlier = if is_kept { &old.earlier } else { &old.keys };
        self.state.store(Arc::new(State {
            keys,
            earlier: earlier.clone(),
            tried: Some(Instant::now()),
            failure,
        }));
    }

    fn may_fetch(&self, address: IpAddr, now: Instant) -> bool {
        let paid = self.debts.get(&address);
        paid.is_none_or(|paid| paid <= now + MISS_COST * (FREE_MISSES - 1))
    }

    fn charge(&self, address: IpAddr) {
        let now = Instant::now();
        let paid = self.debts.get(&address).map_or(now, |paid| paid.max(now));
        let paid = (paid + MISS_COST).min(now + MISS_COST * FREE_MISSES);
        self.debts.insert(address, paid);
    }
}

impl State {
    /// Whose miss it is that no key accepts this token from `address`.
    fn payer(&self, token: &[u8], header: &Header, address: IpAddr) -> IpAddr {
        match &self.earlier {
            Some(earlier) if earlier.check(token, header).is_ok() => WITHDRAWN,
            _ => address,
        }
    }

    fn check(&self, token: &[u8], header: &Header) -> Result<Arc<Keys>, Fault> {
        let Some(keys) = &self.keys else {
            return Err(Fault::NoKeys(self.failure.clone().unwrap_or_default()));
        };
        match keys.check(token, header) {
            Ok(()) => Ok(keys.clone()),
            Err(Fault::UnknownKey(_)) => Err(Fault::UnknownKey(self.failure.clone())),
            Err(fault) => Err(fault),
        }
    }
}
