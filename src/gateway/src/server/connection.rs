//! One caller's connection, in HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Waker};

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, StatusCode, Version};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use slimgate_model::{Body, Peer, Relay, Response, Tags};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tower::Service;

use super::conversation::Conversation;
use super::greeting::greet;
use super::limits::Place;
use super::pace::PacedBody;
use super::progress::Progress;
use super::socket::Socket;
use super::watchdog::{Order, Watchdog};
use super::{Endless, Worker, http2};
use crate::settings::Settings;
use crate::tls::Tls;

const MAX_HEADERS: usize = 256;

pub(super) fn http1_builder(settings: &Settings) -> http1::Builder {
    let max_header_bytes = settings.max_header_bytes as usize;
    let mut builder = http1::Builder::new();
    // The watchdog keeps the time. hyper would set a timer for each request, and would not
    // tell a slow head from an idle connection.
    builder
        .header_read_timeout(None)
        .max_headers(MAX_HEADERS)
        .max_header_size(max_header_bytes)
        .max_buf_size(max_header_bytes.max(128 << 10));
    builder
}

/// What a listener knows of a connection that it has admitted.
pub(super) struct Arrival {
    pub(super) remote: IpAddr,
    pub(super) place: Place,
    pub(super) tls: Option<&'static Tls>,
}

/// A connection that has come as far as HTTP.
pub(super) struct Connection<'a> {
    pub(super) worker: &'a Arc<Worker>,
    pub(super) progress: &'a Arc<Progress>,
    pub(super) peer: Peer,
}

/// Whatever is large here is boxed, so that an idle connection's task is small.
pub(super) async fn serve(worker: Arc<Worker>, stream: TcpStream, mut arrival: Arrival) {
    let Ok(local) = stream.local_addr() else {
        return;
    };
    let mut peer = Peer {
        remote: arrival.remote,
        local: local.ip().to_canonical(),
        port: local.port(),
        is_tls: arrival.tls.is_some(),
        relay: Relay::None,
    };
    // Probing a half-closed caller writes bytes that TLS would not understand.
    let allows_half_close = worker.allows_half_close && !peer.is_tls;
    let progress = Arc::new(Progress::new(worker.limits, allows_half_close));
    let mut watchdog = pin!(Watchdog::new(progress.clone(), &worker.shutdown));
    let transport = {
        let place = &mut arrival.place;
        let greeting = pin!(greet(stream, &mut peer, place, worker.limits, arrival.tls));
        let Ok(Some(transport)) = watchdog.as_mut().run(greeting).await else {
            return;
        };
        transport
    };
    let mut socket = Socket::new(transport, progress.clone(), arrival.place);
    // The preface decides, with or without TLS. Half of one runs out of time like half a head.
    while socket.unread.len() < http2::PREFACE.len() && http2::PREFACE.starts_with(&socket.unread) {
        let more = poll_fn(|cx| socket.poll_read_ahead(cx));
        if watchdog.as_mut().run(more).await != Ok(true) {
            return;
        }
    }
    let connection = Connection {
        worker: &worker,
        progress: &progress,
        peer,
    };
    let served = match socket.unread.starts_with(http2::PREFACE) {
        true => Box::pin(http2::serve(&connection, socket, watchdog)).await,
        false => connection.serve_http1(socket, watchdog).await,
    };
    if let Err(error) = served {
        tracing::debug!(peer = %connection.peer.remote, %error, "a connection failed");
    }
}

impl Connection<'_> {
    /// hyper keeps 16 KiB or more for a connection, so it has the socket only while that is in use.
    async fn serve_http1(
        &self,
        mut socket: Socket,
        mut watchdog: Pin<&mut Watchdog<'_>>,
    ) -> hyper::Result<()> {
        loop {
            let service = service_fn(|request| self.answer(request, None));
            let mut served = Box::new(
                (self.worker.http1.clone())
                    .half_close(self.progress.allows_half_close())
                    .serve_connection(TokioIo::new(socket), service)
                    .with_upgrades(),
            );
            watchdog.as_mut().allow_rest();
            loop {
                match watchdog.as_mut().run(&mut *served).await {
                    Ok(ended) => return ended,
                    Err(Order::Rest) => break,
                    Err(Order::Finish) => Pin::new(&mut *served).graceful_shutdown(),
                    Err(Order::Drop) => return Ok(()),
                }
            }
            socket = {
                // Moved, so that the box is freed here too.
                let served = served;
                let parts = served.into_parts();
                let parts = parts.expect("a connection that was upgraded has ended");
                let mut socket = parts.io.into_inner();
                // Some clients end a body with a line break that starts nothing.
                if !parts.read_buf.iter().all(|byte| b"\r\n".contains(byte)) {
                    socket.unread = parts.read_buf.to_vec();
                    self.progress.note_head(true);
                }
                socket
            };
            self.progress.forget_body();
            let more = poll_fn(|cx| socket.poll_read_ahead(cx));
            match watchdog.as_mut().run(more).await {
                Ok(true) => {}
                Err(Order::Finish) => {
                    let _ = watchdog.run(pin!(socket.shutdown())).await;
                    return Ok(());
                }
                Ok(false) | Err(_) => return Ok(()),
            }
        }
    }

    pub(super) fn answer(
        &self,
        request: http::Request<Incoming>,
        conversation: Option<Conversation>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let has_body = !request.body().is_end_stream();
        let open_call = self.progress.begin_call(request.version(), has_body);
        let mut request = request.map(|body| match has_body {
            true => Body::new(PacedBody::new(
                body,
                self.progress.open_call(),
                conversation,
            )),
            false => Body::empty(),
        });
        Tags::of_mut(&mut request).peer = Some(self.peer);
        let is_http1 = request.version() != Version::HTTP_2;
        let answer = {
            let mut stack = self.worker.stack.lock();
            let is_ready = stack
                .poll_ready(&mut Context::from_waker(Waker::noop()))
                .is_ready();
            debug_assert!(
                is_ready,
                "the stack holds calls in futures, never in poll_ready"
            );
            stack.call(request)
        };
        let worker = self.worker.clone();
        answer.map(move |Ok(mut response)| {
            match response.extensions().get::<Endless>() {
                None => response.body_mut().hold(open_call),
                Some(Endless) => response.body_mut().hold(open_call.endless()),
            }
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
}
