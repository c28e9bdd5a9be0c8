//! A caller's connection in HTTP/2.

mod frames;
mod streams;
mod wire;

use std::future::poll_fn;
use std::pin::Pin;

use futures_util::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use self::streams::{Answer, Streams};
use self::wire::Wire;
use super::connection::Connection;
use super::conversation::Conversation;
use super::limits::Limits;
use super::socket::Socket;
use super::watchdog::{Order, Watchdog};
use crate::settings::Settings;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 128 << 10;

pub(super) type Builder = hyper::server::conn::http2::Builder<Streams>;

pub(super) fn builder(settings: &Settings, limits: &'static Limits) -> Builder {
    let mut builder = Builder::new(Streams(limits));
    builder
        .max_header_list_size(settings.max_header_bytes)
        .max_concurrent_streams(MAX_STREAMS)
        // A browser that leaves a page cancels all its streams at once. `frames` bounds the rate.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_stream_window_size(STREAM_WINDOW)
        // The sum of its streams', so that calls which wait with their bodies unread cannot starve
        // those that run.
        .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
        .max_send_buf_size(128 << 10);
    builder
}

pub(super) async fn serve(
    connection: &Connection<'_>,
    socket: Socket,
    mut watchdog: Pin<&mut Watchdog<'_>>,
) -> hyper::Result<()> {
    connection.progress.mark_multiplexed();
    let wire = Wire::new(socket, connection.progress.clone(), connection.peer.remote);
    let service = service_fn(|mut request: http::Request<Incoming>| {
        let conversation = slimgate_proxy::is_grpc(&request).then(Conversation::default);
        if let Some(conversation) = &conversation {
            request.extensions_mut().insert(conversation.clone());
        }
        let answer = connection.answer(request, conversation.clone());
        answer.map_ok(|response| {
            response.map(|body| Answer {
                body,
                _answering: conversation.map(Conversation::begin_answer),
            })
        })
    });
    let mut served =
        (connection.worker.http2).serve_connection(TokioIo::new(wire.clone()), service);
    loop {
        let work = poll_fn(|cx| {
            let ended = served.poll_unpin(cx);
            match wire.send(cx) {
                Ok(()) => ended,
                Err(_) => Ok(()).into(),
            }
        });
        match watchdog.as_mut().run(work).await {
            Ok(ended) => return ended,
            Err(Order::Finish) => Pin::new(&mut served).graceful_shutdown(),
            Err(Order::Rest | Order::Drop) => return Ok(()),
        }
    }
}
