//! Listeners, and the threads that serve their connections.
//!
//! Each thread has an event loop and a stack of its own, and a connection stays on one thread. So
//! a request crosses no thread, and most of what it touches belongs to its core alone.

mod connection;
mod half_close;
mod socket;
mod watchdog;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::connection::Protocols;
use crate::settings::Settings;
use crate::stack::Stack;

/// Connections that may wait to be accepted. The kernel caps it further.
const BACKLOG: i32 = 4096;

/// Listens on `address`. `[::]` takes IPv4 too, and means `0.0.0.0` on a host without IPv6.
pub(crate) fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let is_any = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if is_any => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        socket => socket?,
    };
    if is_any {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted connections inherit these. The last two end a connection whose caller has vanished
    // or stopped reading, which would otherwise keep a function awake for ever.
    socket.set_tcp_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
    socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(15)))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(Duration::from_secs(300)))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// How far the node's shutdown has come.
#[derive(Debug, Default)]
pub(crate) struct Shutdown {
    is_leaving: AtomicBool,
    closing: CancellationToken,
}

impl Shutdown {
    /// The first step: readiness fails and answers ask callers to reconnect, but all is served.
    pub(crate) fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }
}

/// The serving threads.
pub(crate) struct Server {
    workers: Vec<Arc<Worker>>,
    shutdown: Arc<Shutdown>,
}

struct Worker {
    runtime: Handle,
    /// Only this worker's thread takes the lock, and only to start a request.
    stack: parking_lot::Mutex<Stack>,
    protocols: Protocols,
    shutdown: Arc<Shutdown>,
    /// Connections and tunnels.
    tasks: TaskTracker,
}

impl Server {
    /// Starts the threads. The caller's runtime is the first, so one core means one thread.
    pub(crate) fn start(
        settings: &Settings,
        allows_half_close: bool,
        shutdown: Arc<Shutdown>,
        stack: impl Fn() -> Stack,
    ) -> io::Result<Self> {
        let threads = settings
            .threads
            .map_or_else(std::thread::available_parallelism, Ok)?;
        let mut runtimes = vec![Handle::current()];
        for index in 1..threads.get() {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            runtimes.push(runtime.handle().clone());
            // These threads hold nothing that outlives a request, so they end with the process.
            std::thread::Builder::new()
                .name(format!("serve-{index}"))
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        }
        let worker = |runtime| Worker {
            runtime,
            stack: stack().into(),
            protocols: Protocols::new(settings, allows_half_close),
            shutdown: shutdown.clone(),
            tasks: TaskTracker::new(),
        };
        let workers = runtimes.into_iter().map(worker).map(Arc::new).collect();
        Ok(Self { workers, shutdown })
    }

    /// Gives each new connection to the thread with the fewest, until it is dropped.
    pub(crate) async fn accept(&self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => self.hand_over(stream, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually out of descriptors. The connection waits in the backlog meanwhile.
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    fn hand_over(&self, stream: TcpStream, peer: SocketAddr) {
        let least_busy = self.workers.iter().min_by_key(|worker| worker.tasks.len());
        let worker = least_busy.expect("there is always one worker");
        if Arc::ptr_eq(worker, &self.workers[0]) {
            worker
                .tasks
                .spawn(connection::serve(worker.clone(), stream, peer));
        } else if let Ok(stream) = stream.into_std() {
            let owner = worker.clone();
            let serve = async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connection::serve(owner, stream, peer).await;
                }
            };
            worker.tasks.spawn_on(serve, &worker.runtime);
        }
    }

    /// Closes idle connections, and waits for the calls on the others to end.
    pub(crate) async fn drain(&self) {
        self.shutdown.leave();
        self.shutdown.closing.cancel();
        for worker in &self.workers {
            worker.tasks.close();
            worker.tasks.wait().await;
        }
    }

    /// How many connections and tunnels are open.
    pub(crate) fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.tasks.len()).sum()
    }
}
