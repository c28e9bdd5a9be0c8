//! Ports that no other test can take.

use std::fs::{self, File};
use std::net::Ipv4Addr;

use tokio::net::{TcpListener, TcpSocket};

/// A run of free ports, for programs that must be told a number. Keep it while they run.
///
/// The run lies below the ports that the kernel hands out by itself, and a file lock keeps other
/// tests off it, in this process or any other.
pub(crate) struct Ports {
    pub(crate) first: u16,
    pub(crate) last: u16,
    _lock: File,
}

impl Ports {
    const COUNT: u16 = 32;

    pub(crate) fn reserve() -> Self {
        Self::among(21_000..29_000, Self::COUNT)
    }

    /// A longer run, for a project with many functions.
    pub(crate) fn reserve_many() -> Self {
        Self::among(29_100..29_800, 4 * Self::COUNT)
    }

    fn among(range: std::ops::Range<u16>, count: u16) -> Self {
        let user = rustix::process::getuid().as_raw();
        let locks = std::env::temp_dir().join(format!("slimgate-test-ports-{user}"));
        fs::create_dir_all(&locks).unwrap();
        let mut runs = range.step_by(count.into());
        runs.find_map(|first: u16| {
            let lock = File::create(locks.join(first.to_string())).unwrap();
            lock.try_lock().ok()?;
            let last = first + count - 1;
            (first..=last).all(is_free).then_some(Self {
                first,
                last,
                _lock: lock,
            })
        })
        .expect("some run of ports is free")
    }
}

/// Binds without listening: a child forked just now holds a copy of the socket until it executes,
/// and a listening copy would keep the port's real user from binding it.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}

/// A port that refuses connections until it is opened.
pub(crate) struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self(socket)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    pub(crate) fn open(self) -> TcpListener {
        self.0.listen(4096).unwrap()
    }
}
