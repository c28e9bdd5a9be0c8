//! Keeps one issuer's keys current, at a pace that no caller can force. It has no timer: keys are
//! fetched only while tokens come.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jsonwebtoken::Header;
use slimgate_model::Issuer;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::Fault;
use super::keys::{Fetch, Keys};
use super::misses::{Misses, Search, Sender};

/// The least time from the start of one fetch to that of the next.
const FETCH_GAP: Duration = Duration::from_secs(1);
const FETCH_DEADLINE: Duration = Duration::from_secs(5);
/// Keys of this age are fetched again while calls go on.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// Keys of this age, after a quiet time, are fetched again before a call goes on.
const USABLE_FOR: Duration = Duration::from_secs(300);

pub(super) struct Keyring {
    pub(super) issuer: Issuer,
    fetch: Arc<dyn Fetch>,
    state: ArcSwap<State>,
    /// Held during a fetch. It has the time at which the last one began.
    turn: Arc<Mutex<Option<Instant>>>,
    misses: Misses,
}

#[derive(Default)]
struct State {
    /// The same `Arc` for as long as the issuer lists the same keys, and through an outage.
    keys: Option<Arc<Keys>>,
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
            misses: Misses::new(),
        }
    }

    /// Whether what `keys` accepted is still accepted, with no need to wait.
    pub(super) fn still_has(self: &Arc<Self>, keys: &Arc<Keys>) -> bool {
        let state = self.state.load();
        state.keys.as_ref().is_some_and(|it| Arc::ptr_eq(it, keys)) && self.is_usable(&state)
    }

    /// The keys that accept the signature of `token`, which came from `address`.
    ///
    /// Outside a flood, a key is called unknown only after a fetch that began once the token was
    /// here. So a key that is used the moment it is published is found, however recent the last one.
    pub(super) async fn check(
        self: &Arc<Self>,
        token: &[u8],
        header: &Header,
        address: IpAddr,
    ) -> Result<Arc<Keys>, Fault> {
        let (came, seen) = (Instant::now(), self.state.load_full());
        let mut search = None;
        if self.is_usable(&seen) {
            match seen.check(token, header) {
                Err(unknown @ Fault::UnknownKey(_)) => {
                    let search = search.insert(self.search(&seen, token, header, address));
                    if !search.deserves_fetch().await {
                        return Err(unknown);
                    }
                }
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
        let state = self.state.load();
        let checked = checked.unwrap_or_else(|| state.check(token, header));
        if let (Err(Fault::UnknownKey(_)), Some(fetched)) = (&checked, state.tried) {
            let search = search.unwrap_or_else(|| self.search(&state, token, header, address));
            search.missed(fetched);
        }
        checked
    }

    fn search(&self, state: &State, token: &[u8], header: &Header, address: IpAddr) -> Search {
        let Some(name) = &header.kid else {
            return self.misses.search(token, Sender::Address(address));
        };
        let sender = match state.check(token, &Header::new(header.alg)) {
            Ok(_) => Sender::KnownSigner,
            Err(_) => Sender::Address(address),
        };
        self.misses.search(name.as_bytes(), sender)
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
        self.state.store(Arc::new(State {
            keys,
            tried: Some(Instant::now()),
            failure,
        }));
    }
}

impl State {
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
