//! Listeners, and the threads that serve their connections.
//!
//! Each thread has an event loop and a stack of its own, and a connection stays on one thread. So
//! a request crosses no thread, and most of what it touches belongs to its core alone.

mod connection;
mod conversation;
mod greeting;
mod half_close;
mod http2;
mod limits;
mod pace;
mod progress;
mod proxy_protocol;
mod socket;
mod transport;
mod watchdog;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use prometheus::{PullingGauge, Registry};
use slimgate_layers::reply;
use slimgate_model::{Cause, Refusal};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::connection::Arrival;
pub(crate) use self::conversation::Conversation;
use self::limits::{Limits, Reason};
use crate::settings::Settings;
use crate::stack::Stack;
use crate::tls::Tls;

/// Connections that may wait to be accepted. The kernel caps it further.
const BACKLOG: i32 = 4096;
/// How long the kernel keeps bytes that the other end does not take.
const UNACKNOWLEDGED: Duration = Duration::from_secs(300);
/// How many idle or slow callers give way when the process has run out of files.
const EVICTED_FOR_FILES: usize = 64;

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
    tune(&socket, UNACKNOWLEDGED)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Takes a listener, which another process may have bound, into the current runtime.
pub(crate) fn prepare(
    listener: std::net::TcpListener,
    settings: &Settings,
) -> io::Result<TcpListener> {
    let patience = UNACKNOWLEDGED.max(settings.connections.send_timeout);
    tune(&SockRef::from(&listener), patience)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Accepted connections inherit these options. The last two end a connection whose caller has
/// vanished or stopped reading, which would otherwise keep a function awake for ever.
fn tune(listener: &Socket, patience: Duration) -> io::Result<()> {
    listener.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    listener.set_tcp_user_timeout(Some(patience))?;
    #[cfg(not(target_os = "linux"))]
    let _ = patience;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
    listener.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(15)))
}

/// The event loop of a serving thread.
pub(crate) fn runtime() -> io::Result<Runtime> {
    // By default a task that another thread has woken gets one turn in 31, so on a busy thread new
    // connections and the store's answers would pile up.
    (Builder::new_current_thread().global_queue_interval(2))
        .enable_all()
        .build()
}

fn count_tasks(registry: &Registry, runtimes: Vec<Handle>) -> prometheus::Result<()> {
    let count = move || {
        let counts = runtimes.iter().map(|it| it.metrics().num_alive_tasks());
        counts.sum::<usize>() as f64
    };
    let help = "Tasks alive on the serving threads.";
    let gauge = PullingGauge::new("slimgate_tasks", help, Box::new(count))?;
    registry.register(Box::new(gauge))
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

/// Marks an answer that only the gateway would end, and whose end is not worth waiting for. When
/// the node closes, a caller who does not take the rest of it is cut off.
#[derive(Clone, Copy)]
pub(crate) struct Endless;

/// The serving threads.
pub(crate) struct Server {
    workers: Vec<Arc<Worker>>,
    limits: &'static Limits,
    shutdown: Arc<Shutdown>,
}

struct Worker {
    runtime: Handle,
    /// Only this worker's thread takes the lock, and only to start a request.
    stack: parking_lot::Mutex<Stack>,
    http1: http1::Builder,
    http2: http2::Builder,
    /// Only in local mode, since each open call then needs the watchdog's tick.
    allows_half_close: bool,
    /// Never freed: a count that all threads share would slow every call.
    limits: &'static Limits,
    shutdown: Arc<Shutdown>,
    /// Connections and tunnels.
    tasks: TaskTracker,
}

impl Server {
    /// Starts the threads. The caller's runtime is the first, so one core means one thread.
    pub(crate) fn start(
        settings: &Settings,
        registry: &Registry,
        allows_half_close: bool,
        shutdown: Arc<Shutdown>,
        stack: impl Fn() -> Stack,
    ) -> anyhow::Result<Self> {
        let limits = &*Box::leak(Box::new(Limits::new(settings, registry)?));
        let threads = settings
            .threads
            .map_or_else(std::thread::available_parallelism, Ok)?;
        let mut runtimes = vec![Handle::current()];
        for index in 1..threads.get() {
            let runtime = runtime()?;
            runtimes.push(runtime.handle().clone());
            // These threads hold nothing that outlives a request, so they end with the process.
            std::thread::Builder::new()
                .name(format!("serve-{index}"))
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        }
        count_tasks(registry, runtimes.clone())?;
        let worker = |runtime| Worker {
            runtime,
            stack: stack().into(),
            http1: connection::http1_builder(settings),
            http2: http2::builder(settings, limits),
            allows_half_close,
            limits,
            shutdown: shutdown.clone(),
            tasks: TaskTracker::new(),
        };
        let workers = runtimes.into_iter().map(worker).map(Arc::new).collect();
        Ok(Self {
            workers,
            limits,
            shutdown,
        })
    }

    /// Gives each new connection to the thread with the fewest, until it is dropped.
    pub(crate) async fn accept(&self, listener: TcpListener, tls: Option<&'static Tls>) {
        // Once one caller has waited for a place in vain, the next are refused at once.
        let mut is_patient = true;
        loop {
            match listener.accept().await {
                Ok((stream, remote)) => {
                    let remote = remote.ip().to_canonical();
                    let place = self.limits.admit(is_patient).await;
                    is_patient = place.is_some();
                    match place {
                        Some(place) => self.hand_over(stream, Arrival { remote, place, tls }),
                        None => self.refuse(&stream, remote, tls.is_some()),
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually out of descriptors. The connection waits in the backlog meanwhile.
                    let evicted = (0..EVICTED_FOR_FILES).take_while(|_| self.limits.evict());
                    if evicted.count() > 0 {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                        continue;
                    }
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    fn refuse(&self, stream: &TcpStream, remote: IpAddr, is_tls: bool) {
        self.limits.count(Reason::Limit);
        let reason = "the node is at SlimGate__MaxConnections, and every connection is in use";
        reply::warn(remote, reason);
        if !is_tls {
            let detail = "The gateway has as many connections as it can take.";
            greeting::turn_away(stream, &Refusal::new(Cause::NodeBusy, detail));
        }
    }

    fn hand_over(&self, stream: TcpStream, arrival: Arrival) {
        let least_busy = self.workers.iter().min_by_key(|worker| worker.tasks.len());
        let worker = least_busy.expect("there is always one worker");
        if Arc::ptr_eq(worker, &self.workers[0]) {
            worker
                .tasks
                .spawn(connection::serve(worker.clone(), stream, arrival));
        } else if let Ok(stream) = stream.into_std() {
            let owner = worker.clone();
            let serve = async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connection::serve(owner, stream, arrival).await;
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
