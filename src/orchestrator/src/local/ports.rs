//! The ports of replicas and processes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::Notify;

use crate::manifest::Placeholders;

/// Every port that a command can be told of.
pub(super) struct Ports {
    pub(super) entrypoint: u16,
    /// Settled before anything starts, and kept through restarts.
    pub(super) of_processes: BTreeMap<String, u16>,
    pub(super) pool: Pool,
}

impl Ports {
    /// The values for a command that has this port, and this index among a function's replicas.
    pub(super) fn placeholders(
        &self,
        port: Option<u16>,
        replica: Option<usize>,
    ) -> Placeholders<'_> {
        Placeholders {
            entrypoint_port: self.entrypoint,
            process_ports: &self.of_processes,
            port,
            replica,
        }
    }
}

pub(super) struct Pool {
    pub(super) range: RangeInclusive<u16>,
    /// Told each time that a port comes back.
    pub(super) returned: Notify,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    leased: HashSet<u16>,
    last_user: HashMap<u16, String>,
}

/// A port that no other replica is given until this is dropped.
pub(super) struct Lease<'a> {
    pub(super) port: u16,
    pool: &'a Pool,
}

impl Pool {
    /// A pool that never gives out one of `reserved`.
    pub(super) fn new(range: RangeInclusive<u16>, reserved: impl Iterator<Item = u16>) -> Self {
        Self {
            range,
            returned: Notify::new(),
            ledger: Mutex::new(Ledger {
                leased: reserved.collect(),
                last_user: HashMap::new(),
            }),
        }
    }

    /// The lowest port that is neither leased nor used by another program.
    pub(super) fn lease(&self, user: &str) -> Option<Lease<'_>> {
        let mut ledger = self.ledger.lock();
        let spare = (self.range.clone()).filter(|port| !ledger.leased.contains(port));
        // Closed connections linger on a port for a minute, and stop a server that does not set
        // SO_REUSEADDR. So another function's leftovers are a last resort.
        let was_anothers = |port| ledger.last_user.get(&port).is_some_and(|it| it != user);
        let port = (spare
            .clone()
            .find(|&port| can_bind(port, !was_anothers(port))))
        .or_else(|| spare.clone().find(|&port| can_bind(port, true)))?;
        ledger.leased.insert(port);
        ledger.last_user.insert(port, user.to_owned());
        Some(Lease { port, pool: self })
    }
}

impl Lease<'_> {
    /// Takes the port out of the pool for good.
    pub(super) fn keep(self) -> u16 {
        std::mem::ManuallyDrop::new(self).port
    }

    pub(super) fn is_free(&self) -> bool {
        can_bind(self.port, true)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.ledger.lock().leased.remove(&self.port);
        self.pool.returned.notify_waiters();
    }
}

fn can_bind(port: u16, reuse_address: bool) -> bool {
    try_bind(port, reuse_address).is_ok()
}

/// Tries each address that a server is likely to bind. Nothing listens, so nothing is exposed.
pub(super) fn try_bind(port: u16, reuse_address: bool) -> io::Result<()> {
    let bind = |socket: io::Result<TcpSocket>, host: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(reuse_address)?;
        socket.bind((host, port).into())
    };
    bind(TcpSocket::new_v4(), Ipv4Addr::LOCALHOST.into())?;
    bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into())?;
    match bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        // Not every host has IPv6.
        _ => Ok(()),
    }
}
