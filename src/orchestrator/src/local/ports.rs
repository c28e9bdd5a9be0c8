//! The pool of ports for replicas.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use parking_lot::Mutex;
use slimgate_model::FunctionName;
use tokio::net::TcpSocket;
use tokio::sync::Notify;

pub(super) struct Pool {
    pub(super) range: RangeInclusive<u16>,
    /// Told each time that a port comes back.
    pub(super) returned: Notify,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    leased: HashSet<u16>,
    last_user: HashMap<u16, FunctionName>,
}

/// A port that no other replica is given until this is dropped.
pub(super) struct Lease<'a> {
    pub(super) port: u16,
    pool: &'a Pool,
}

impl Pool {
    pub(super) fn new(range: RangeInclusive<u16>) -> Self {
        Self {
            range,
            returned: Notify::new(),
            ledger: Mutex::default(),
        }
    }

    /// The lowest port that is neither leased nor used by another program.
    pub(super) fn lease(&self, function: &FunctionName) -> Option<Lease<'_>> {
        let mut ledger = self.ledger.lock();
        let spare = (self.range.clone()).filter(|port| !ledger.leased.contains(port));
        // Closed connections linger on a port for a minute, and stop a server that does not set
        // SO_REUSEADDR. So another function's leftovers are a last resort.
        let was_anothers = |port| ledger.last_user.get(&port).is_some_and(|it| it != function);
        let port = (spare
            .clone()
            .find(|&port| can_bind(port, !was_anothers(port))))
        .or_else(|| spare.clone().find(|&port| can_bind(port, true)))?;
        ledger.leased.insert(port);
        ledger.last_user.insert(port, function.clone());
        Some(Lease { port, pool: self })
    }
}

impl Lease<'_> {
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

/// Tries each address that a server is likely to bind. Nothing listens, so nothing is exposed.
fn can_bind(port: u16, reuse_address: bool) -> bool {
    let bind = |socket: io::Result<TcpSocket>, host: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(reuse_address)?;
        socket.bind((host, port).into())
    };
    bind(TcpSocket::new_v4(), Ipv4Addr::LOCALHOST.into()).is_ok()
        && bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into()).is_ok()
        && !bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into())
            .is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}
