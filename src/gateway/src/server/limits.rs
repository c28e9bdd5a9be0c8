//! What all of a node's connections share: how many there may be, and who gives way at that limit.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, Opts, Registry};
use rustix::process::{Resource, getrlimit};
use slimgate_model::{Peer, Relay};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, timeout};

use crate::settings::{Connections, Settings};

const USUAL_MAX_CONNECTIONS: usize = 50_000;
/// Each holds one of its function's calls, of which there are 10,000 by default.
const MAX_SLOW_UPLOADS: usize = 4096;
/// A caller who has paused for less is likely to be between two requests, or in a handshake.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// Long enough for every connection that is idle or slow to have been listed as such.
const ADMISSION_TIME: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(20);

/// Why the gateway ended a connection or a stream.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    Limit,
    AddressLimit,
    Evicted,
    SlowHead,
    SlowBody,
    SlowReader,
    Resets,
    Handshake,
    ProxyHeader,
}

/// In the order of [`Reason`].
const REASONS: [&str; 9] = [
    "limit",
    "address_limit",
    "evicted",
    "slow_head",
    "slow_body",
    "slow_reader",
    "resets",
    "tls_handshake",
    "proxy_header",
];

pub(super) struct Limits {
    pub(super) settings: Connections,
    /// From a request's first byte, or a connection's start, to the end of the head.
    pub(super) head_timeout: Duration,
    /// From the end of one response to the next request.
    pub(super) idle_timeout: Duration,
    places: Semaphore,
    addresses: Mutex<HashMap<IpAddr, u32>>,
    /// Networks that have no limit for each address.
    unlimited: Vec<IpNet>,
    bench: Mutex<Bench>,
    open: IntGauge,
    dropped: IntCounterVec,
}

/// Whoever keeps the gateway waiting, longest first. Dropping a sender evicts its owner.
#[derive(Default)]
struct Bench {
    /// By [`Wait`].
    rows: [BTreeMap<SeatNumber, oneshot::Sender<()>>; 2],
    seated: u64,
}

type SeatNumber = (Instant, u64);

/// What a caller is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Upload,
    Other,
}

impl Limits {
    pub(super) fn new(settings: &Settings, registry: &Registry) -> prometheus::Result<Self> {
        let open = IntGauge::new(
            "slimgate_connections_open",
            "Callers' connections, tunnels included.",
        )?;
        let help = "Connections and streams that the gateway refused or ended.";
        let dropped = Opts::new("slimgate_connections_dropped_total", help);
        let dropped = IntCounterVec::new(dropped, &["reason"])?;
        for reason in REASONS {
            dropped.with_label_values(&[reason]);
        }
        let most = max_connections(settings.connections.max);
        let limit = IntGauge::new("slimgate_connections_limit", "The most that may be open.")?;
        limit.set(most as i64);
        registry.register(Box::new(open.clone()))?;
        registry.register(Box::new(limit))?;
        registry.register(Box::new(dropped.clone()))?;
        Ok(Self {
            settings: settings.connections.clone(),
            head_timeout: settings.header_timeout,
            idle_timeout: settings.keep_alive,
            places: Semaphore::new(most),
            addresses: Mutex::default(),
            unlimited: [&settings.trusted_proxies[..], &settings.internal_networks].concat(),
            bench: Mutex::default(),
            open,
            dropped,
        })
    }

    pub(super) fn count(&self, reason: Reason) {
        let reason = REASONS[reason as usize];
        self.dropped.with_label_values(&[reason]).inc();
    }

    /// A place for a new connection, taken from an idle or slow one if need be. If there is no such
    /// one, a patient caller waits a moment to see whether the others stay busy.
    pub(super) async fn admit(&'static self, is_patient: bool) -> Option<Place> {
        let end = Instant::now() + ADMISSION_TIME;
        let permit = loop {
            if let Ok(permit) = self.places.try_acquire() {
                break permit;
            }
            if Instant::now() >= end || !(self.evict() || is_patient) {
                return None;
            }
            if let Ok(Ok(permit)) = timeout(RECHECK, self.places.acquire()).await {
                break permit;
            }
        };
        self.open.inc();
        Some(Place {
            limits: self,
            address: None,
            _permit: permit,
        })
    }

    /// Evicts whoever has kept the gateway waiting for longest, if anyone has.
    pub(super) fn evict(&self) -> bool {
        let mut bench = self.bench.lock();
        let firsts = bench.rows.iter_mut().filter_map(BTreeMap::first_entry);
        let longest = firsts.min_by_key(|it| *it.key());
        let longest = longest.filter(|it| it.key().0.elapsed() >= LEAST_PAUSE);
        longest.map(|it| it.remove()).is_some()
    }

    /// Lists a caller as one that may be evicted, until the seat is dropped.
    pub(super) fn seat(&'static self, wait: Wait, since: Instant) -> Seat {
        let (sender, evicted) = oneshot::channel();
        let mut bench = self.bench.lock();
        bench.seated += 1;
        let number = (since, bench.seated);
        let row = &mut bench.rows[wait as usize];
        row.insert(number, sender);
        if wait == Wait::Upload && row.len() > MAX_SLOW_UPLOADS {
            row.pop_first();
        }
        Seat {
            limits: self,
            wait,
            number,
            evicted,
        }
    }
}

/// A quarter of the process's files are kept for connections to functions, and for the store.
fn max_connections(wanted: Option<usize>) -> usize {
    let files = getrlimit(Resource::Nofile).current;
    let room = files.map_or(usize::MAX, |files| files as usize / 4 * 3);
    if wanted.is_some_and(|wanted| wanted > room) {
        tracing::warn!(
            connections = room,
            "the limit on open files (ulimit -n) allows fewer than SlimGate__MaxConnections"
        );
    }
    wanted.unwrap_or(USUAL_MAX_CONNECTIONS).min(room)
}

/// One connection's share of the limits.
pub(super) struct Place {
    limits: &'static Limits,
    address: Option<IpAddr>,
    _permit: SemaphorePermit<'static>,
}

impl Place {
    /// Counts the connection against its caller's address. False if that has too many.
    pub(super) fn claim(&mut self, peer: &Peer) -> bool {
        let Some(most) = self.limits.settings.max_per_address else {
            return true;
        };
        let is_listed = |network: &IpNet| network.contains(&peer.remote);
        if peer.relay == Relay::Unnamed || self.limits.unlimited.iter().any(is_listed) {
            return true;
        }
        let address = match peer.remote {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut addresses = self.limits.addresses.lock();
        let open = addresses.entry(address).or_default();
        if *open < most {
            *open += 1;
            self.address = Some(address);
        }
        self.address.is_some()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.limits.open.dec();
        if let Some(address) = self.address
            && let Entry::Occupied(mut open) = self.limits.addresses.lock().entry(address)
        {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}

/// A caller's entry among those that may be evicted.
pub(super) struct Seat {
    limits: &'static Limits,
    wait: Wait,
    number: SeatNumber,
    evicted: oneshot::Receiver<()>,
}

impl Seat {
    /// Whether the caller must go. If not, `cx` is woken when it must.
    pub(super) fn is_evicted(&mut self, cx: &mut Context<'_>) -> bool {
        self.evicted.is_terminated() || self.evicted.poll_unpin(cx).is_ready()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Or dropping the sender would wake the task for nothing.
        self.evicted.close();
        self.limits.bench.lock().rows[self.wait as usize].remove(&self.number);
    }
}
