//! A replica's open connections.
//!
//! Each thread keeps its own, so a call takes no contended lock and its sockets stay on its own
//! event loop. pingora's pool is not used, because it spawns a task at every release.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pingora_core::connectors::http::v2::ConnectionRef;
use pingora_core::protocols::Stream;
use slimgate_model::Replica;
use thread_local::ThreadLocal;
use tokio::io::{AsyncRead, ReadBuf};

use crate::ramp::Ramp;

const MAX_IDLE_CONNECTIONS: usize = 1024;
const MAX_IDLE: Duration = Duration::from_secs(30);
/// A call that cannot be sent twice must not race the function's own idle timer, which is as short
/// as two seconds in common servers.
const MAX_IDLE_WITHOUT_RETRY: Duration = Duration::from_millis(1500);
/// A server with one thread serves nobody else, not even a probe, while one connection is open.
const MAX_IDLE_ALONE: Duration = Duration::from_secs(1);
const SWEEP_PERIOD: Duration = Duration::from_millis(250);

/// What the proxy keeps for a replica.
#[derive(Default)]
pub(crate) struct Pools {
    by_thread: ThreadLocal<Arc<Pool>>,
    pub(crate) ramp: Ramp,
}

impl Pools {
    pub(crate) fn of(replica: &Replica) -> &Self {
        replica.connections(Self::default)
    }
}

/// One thread's connections to one replica.
#[derive(Default)]
pub(crate) struct Pool {
    connections: Mutex<Connections>,
    is_tls: bool,
    /// Held while an HTTP/2 connection is opened, so that a burst of calls shares it.
    pub(crate) opening: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Connections {
    /// With the time of their last use. The newest is last.
    http1: VecDeque<(Stream, Instant)>,
    http2: Vec<(ConnectionRef, Instant)>,
    is_swept: bool,
}

impl Pool {
    pub(crate) fn of(replica: &Replica) -> &Arc<Self> {
        let new = || Self {
            is_tls: replica.endpoint().is_tls(),
            ..Self::default()
        };
        Pools::of(replica).by_thread.get_or(|| Arc::new(new()))
    }

    /// The most recently used HTTP/1 connection that is still open.
    pub(crate) fn take(&self, can_retry: bool) -> Option<Stream> {
        loop {
            let (mut stream, since) = self.connections.lock().http1.pop_back()?;
            if (can_retry || since.elapsed() < MAX_IDLE_WITHOUT_RETRY) && is_quiet(&mut stream) {
                return Some(stream);
            }
        }
    }

    /// Keeps an HTTP/1 connection whose request and response are both complete.
    pub(crate) fn put(self: &Arc<Self>, stream: Stream) {
        let mut connections = self.connections.lock();
        if connections.http1.len() == MAX_IDLE_CONNECTIONS {
            connections.http1.pop_front();
        }
        connections.http1.push_back((stream, Instant::now()));
        self.keep_swept(&mut connections);
    }

    /// An HTTP/2 connection with room for another stream.
    pub(crate) fn shared(&self) -> Option<ConnectionRef> {
        let mut connections = self.connections.lock();
        let mut all = connections.http2.iter_mut();
        let (connection, used) = all.find(|(it, _)| it.can_accept_streams(1))?;
        *used = Instant::now();
        Some(connection.clone())
    }

    pub(crate) fn share(self: &Arc<Self>, connection: ConnectionRef) {
        let mut connections = self.connections.lock();
        connections.http2.push((connection, Instant::now()));
        self.keep_swept(&mut connections);
    }

    fn keep_swept(self: &Arc<Self>, connections: &mut Connections) {
        if !std::mem::replace(&mut connections.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

/// Runs while the pool has connections, so that an idle node has no timer.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(pool) = pool.upgrade() else { return };
        let Connections {
            http1,
            http2,
            is_swept,
        } = &mut *pool.connections.lock();
        let max_idle = if http1.len() == 1 && !pool.is_tls {
            MAX_IDLE_ALONE
        } else {
            MAX_IDLE
        };
        http1.retain_mut(|(stream, since)| since.elapsed() < max_idle && is_quiet(stream));
        // Streams that are open keep their connection alive after it has left the pool.
        http2.retain(|(it, used)| {
            used.elapsed() < MAX_IDLE && !it.is_closed() && !it.is_shutting_down()
        });
        if http1.is_empty() && http2.is_empty() {
            *is_swept = false;
            return;
        }
    }
}

/// Whether the function has neither closed the connection nor sent bytes that nobody asked for.
/// The event loop already knows, so this makes no system call.
fn is_quiet(stream: &mut Stream) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    Pin::new(stream)
        .poll_read(&mut context, &mut ReadBuf::new(&mut [0]))
        .is_pending()
}
