//! The listening end of the cluster port.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::handshake::{self, Hello, Purpose};
use crate::wire::{Tunnel, Wire};
use crate::{Error, Local};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// Past this the oldest is dropped, so that idle strangers cannot keep a peer out.
const MAX_HANDSHAKES: usize = 64;
/// Each thread of each peer may have one for its reads.
const MAX_CONNECTIONS: usize = 2048;
const MAX_OPEN_CALLS: usize = 256;
/// Peers call far more often, so the other end of such a connection is gone.
const MAX_IDLE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// What a node does for its peers. `from` is the caller's node id.
pub trait Handler: Send + Sync + 'static {
    /// Answers a call. Calls run side by side.
    fn call(&self, from: u64, body: Bytes) -> impl Future<Output = Bytes> + Send;

    /// Takes a connection that [`Link::stream`](crate::Link::stream) opened.
    fn stream(&self, from: u64, wire: Wire) -> impl Future<Output = ()> + Send;

    /// Takes a connection that [`Link::tunnel`](crate::Link::tunnel) opened. By default it is closed.
    fn tunnel(&self, _from: u64, _tunnel: Tunnel) {}
}

/// Serves the cluster port. Dropping the future closes every connection.
pub async fn serve(
    listener: TcpListener,
    local: Arc<Local>,
    handler: Arc<impl Handler>,
) -> Infallible {
    let (mut handshakes, mut connections) = (JoinSet::new(), JoinSet::new());
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    let mut last_warning = None;
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let Ok((socket, address)) = accepted else {
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                oldest_first.retain(|handshake| !handshake.is_finished());
                if oldest_first.len() >= MAX_HANDSHAKES && let Some(oldest) = oldest_first.pop_front() {
                    oldest.abort();
                }
                let local = Arc::clone(&local);
                oldest_first.push_back(handshakes.spawn(async move {
                    (address, timeout(HANDSHAKE_DEADLINE, handshake::accept(&local, socket)).await)
                }));
            }
            Some(done) = handshakes.join_next() => match done {
                Ok((_, Ok(Ok(Some((wire, hello)))))) if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(converse(wire, hello, Arc::clone(&handler)));
                }
                Ok((address, Ok(Err(error)))) => warn(&mut last_warning, address, &error),
                _ => {}
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

fn warn(last: &mut Option<Instant>, address: SocketAddr, error: &Error) {
    if matches!(error, Error::Io(_)) {
        tracing::debug!(%address, %error, "a handshake on the cluster port broke off");
    } else if last.is_none_or(|last| last.elapsed() > WARNING_PERIOD) {
        *last = Some(Instant::now());
        tracing::warn!(%address, %error, "refused a connection to the cluster port");
    }
}

async fn converse(mut wire: Wire, hello: Hello, handler: Arc<impl Handler>) -> io::Result<()> {
    let from = hello.node;
    if hello.purpose == Purpose::Stream {
        handler.stream(from, wire).await;
        return Ok(());
    }
    if hello.purpose == Purpose::Tunnel {
        handler.tunnel(from, wire.into_tunnel());
        return Ok(());
    }
    let (answers, unsent) = mpsc::channel(MAX_OPEN_CALLS);
    let take_calls = async {
        let mut calls = JoinSet::new();
        loop {
            let room = answers.clone().reserve_owned().await;
            let room = room.map_err(io::Error::other)?;
            let (tag, body) = timeout(MAX_IDLE, wire.reader.frame()).await??;
            let handler = Arc::clone(&handler);
            calls.spawn(async move { drop(room.send((tag, handler.call(from, body).await))) });
            while calls.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        result = take_calls => result,
        result = wire.writer.drain(unsent) => result,
    }
}
