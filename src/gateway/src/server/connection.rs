//! One caller's connection, in HTTP/1.1 or h2c.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use slimgate_model::{Body, Peer, Response, Tags};
use tokio::net::TcpStream;
use tower::Service;

use super::Worker;
use super::socket::Socket;
use super::watchdog::{Order, Progress, Timeouts, Watchdog};
use crate::settings::Settings;

const MAX_HEADERS: usize = 256;
const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 128 << 10;

pub(super) struct Protocols {
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
    timeouts: Timeouts,
    /// Only in local mode, since each open call then needs the watchdog's tick.
    allows_half_close: bool,
}

impl Protocols {
    pub(super) fn new(settings: &Settings, allows_half_close: bool) -> Self {
        let max_header_bytes = settings.max_header_bytes as usize;
        let mut http1 = http1::Builder::new();
        // The watchdog keeps the time. hyper would set a timer for each request, and would not
        // tell a slow head from an idle connection.
        http1
            .header_read_timeout(None)
            .half_close(allows_half_close)
            .max_headers(MAX_HEADERS)
            .max_header_size(max_header_bytes)
            .max_buf_size(max_header_bytes.max(128 << 10));
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        // The connection's window is the sum of its streams', so that calls which wait with their
        // bodies unread cannot starve those that run.
        http2
            .max_header_list_size(settings.max_header_bytes)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
            .max_send_buf_size(128 << 10);
        let timeouts = Timeouts {
            head: settings.header_timeout,
            idle: settings.keep_alive,
        };
        Self {
            http1,
            http2,
            timeouts,
            allows_half_close,
        }
    }
}

pub(super) async fn serve(worker: Arc<Worker>, stream: TcpStream, remote: SocketAddr) {
    let Ok(local) = stream.local_addr() else {
        return;
    };
    let peer = Peer {
        remote: remote.ip().to_canonical(),
        local: local.ip().to_canonical(),
        port: local.port(),
        is_tls: false,
        relay: slimgate_model::Relay::None,
    };
    let progress = Arc::new(Progress::new(worker.protocols.allows_half_close));
    let mut watchdog = pin!(Watchdog::new(
        progress.clone(),
        worker.protocols.timeouts,
        &worker.shutdown
    ));
    let Some(Ok(is_http2)) = watch(is_http2(&stream), watchdog.as_mut(), |_| {}).await else {
        return;
    };
    let io = TokioIo::new(Socket::new(stream, progress.clone()));
    let service = hyper::service::service_fn(|request| answer(&worker, &progress, peer, request));
    let ended = if is_http2 {
        progress.mark_multiplexed();
        let connection = worker.protocols.http2.serve_connection(io, service);
        Box::pin(watch(connection, watchdog, |it| it.graceful_shutdown())).await
    } else {
        let connection = worker
            .protocols
            .http1
            .serve_connection(io, service)
            .with_upgrades();
        watch(connection, watchdog, |it| it.graceful_shutdown()).await
    };
    match ended {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::debug!(peer = %peer.remote, %error, "a connection failed"),
        None => tracing::debug!(peer = %peer.remote, "a connection timed out"),
    }
}

/// Runs `connection` for as long as the watchdog lets it. `None` if that ended it.
async fn watch<C: Future>(
    connection: C,
    mut watchdog: Pin<&mut Watchdog<'_>>,
    finish: impl Fn(Pin<&mut C>),
) -> Option<C::Output> {
    let mut connection = pin!(connection);
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = connection.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }
            match std::task::ready!(watchdog.as_mut().poll_order(cx)) {
                Order::PollAgain => {}
                Order::Finish => finish(connection.as_mut()),
                Order::Drop => return Poll::Ready(None),
            }
        }
    })
    .await
}

/// Waits for all of HTTP/2's preface, so that half of one runs out of time like half a head.
async fn is_http2(stream: &TcpStream) -> std::io::Result<bool> {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let mut start = [0; PREFACE.len()];
    loop {
        let count = stream.peek(&mut start).await?;
        if count == 0 || count == start.len() || !PREFACE.starts_with(&start[..count]) {
            return Ok(start == PREFACE);
        }
        // Peeking cannot wait for more than is there.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn answer(
    worker: &Arc<Worker>,
    progress: &Arc<Progress>,
    peer: Peer,
    request: http::Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    let mut request = request.map(Body::new);
    Tags::of_mut(&mut request).peer = Some(peer);
    let open_call = progress.begin_call(&mut request);
    let is_http1 = request.version() != Version::HTTP_2;
    let answer = {
        let mut stack = worker.stack.lock();
        let is_ready = stack
            .poll_ready(&mut Context::from_waker(Waker::noop()))
            .is_ready();
        debug_assert!(
            is_ready,
            "the stack holds calls in futures, never in poll_ready"
        );
        stack.call(request)
    };
    let worker = worker.clone();
    answer.map(move |Ok(mut response)| {
        response.body_mut().hold(open_call);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            // This body runs a tunnel or a worker's socket, and carries the call's guards.
            worker
                .tasks
                .spawn(std::mem::take(response.body_mut()).collect());
        } else if is_http1 && worker.shutdown.is_leaving() {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    })
}
