//! WebSocket tunnels.
//!
//! No other upgrade is passed on: through a tunnel to `h2c`, a caller could ask the function for
//! any path without the gateway seeing it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, ready, select};
use futures_util::{FutureExt, StreamExt};
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use slimgate_model::{Body, Request, Response, headers};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::read::poll_read;

/// Once one side has hung up, how long the other has to do the same.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// Whether the request asks for a WebSocket.
pub(crate) fn is_asked(request: &Request) -> bool {
    request.headers().contains_key(UPGRADE)
        && (request.method(), request.version()) == (&Method::GET, Version::HTTP_11)
        && request.body().is_end_stream()
        && lists(request.headers(), &UPGRADE, b"websocket")
        && lists(request.headers(), &CONNECTION, b"upgrade")
}

/// Whether the function was asked for a WebSocket, and switched to one.
pub(crate) fn is_granted(session: &HttpSession) -> bool {
    session.was_upgraded()
        && (session.resp_header()).is_some_and(|it| lists(&it.headers, &UPGRADE, b"websocket"))
}

fn lists(message: &HeaderMap, name: &HeaderName, item: &[u8]) -> bool {
    headers::items(message, name).any(|it| it.eq_ignore_ascii_case(item))
}

/// Completes the function's 101 for the caller. The body that it gets runs the tunnel.
pub(crate) fn open(
    request: &mut Request,
    mut response: Response,
    mut session: HttpSession,
) -> Response {
    let headers = response.headers_mut();
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    // Frames that came with the 101 are in the session's buffer.
    let early = session
        .read_body_bytes()
        .now_or_never()
        .and_then(Result::ok)
        .flatten();
    let tunnel = run(
        hyper::upgrade::on(request),
        early.unwrap_or_default(),
        session.into_inner(),
    );
    let no_frames = tunnel
        .into_stream()
        .filter_map(|()| ready(None::<Result<Frame<Bytes>, Infallible>>));
    response.map(|_| Body::new(StreamBody::new(no_frames)))
}

async fn run(caller: OnUpgrade, early: Bytes, function: Stream) {
    let Ok(caller) = caller.await else { return };
    let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_function, to_function) = tokio::io::split(function);
    let up = pin!(relay(from_caller, to_function));
    let down = pin!(relay((&early[..]).chain(from_function), to_caller));
    let other = match select(up, down).await {
        Either::Left(((), down)) => Either::Left(down),
        Either::Right(((), up)) => Either::Right(up),
    };
    let _ = tokio::time::timeout(CLOSING_TIME, other).await;
}

/// An error on either side ends the direction just as a close does.
async fn relay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    while let Some(bytes) = poll_fn(|cx| poll_read(&mut from, cx, u64::MAX)).await {
        if to.write_all(&bytes).await.is_err() || to.flush().await.is_err() {
            break;
        }
    }
    let _ = to.shutdown().await;
}
