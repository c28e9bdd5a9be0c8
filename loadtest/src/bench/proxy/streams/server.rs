//! An upstream inside this process, for what nginx cannot answer or check.

use std::collections::BTreeMap;
use std::future::ready;
use std::net::Ipv4Addr;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::header::{
    CONNECTION, CONTENT_TYPE, HeaderValue, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE,
};
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::task::AbortOnDropHandle;

use super::body_of;
use crate::bench::proxy::servers::Upstream;
use crate::pattern::{self, Checker};

/// Streams of events that have not been asked for yet.
static SOURCES: Mutex<BTreeMap<u64, mpsc::Receiver<Bytes>>> = Mutex::new(BTreeMap::new());

/// `/events/{id}` will answer with what is sent here.
pub(super) fn event_source() -> (u64, mpsc::Sender<Bytes>) {
    let (id, (source, events)) = (fastrand::u64(..), mpsc::channel(1));
    let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
    sources.insert(id, events);
    (id, source)
}

pub(crate) async fn upstream() -> Result<Upstream> {
    let chunked = async |Path(length): Path<u64>| pattern::body(length);
    let routes = Router::new()
        .route("/small", get(async || ()))
        .route("/upload", post(upload))
        .route("/chunked/{length}", get(chunked))
        .route("/events/{id}", get(events))
        .route("/socket", get(socket))
        .route("/grpc.Bench/Echo", post(grpc));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    let serving = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let _ = socket.set_nodelay(true);
            let (socket, routes) = (
                TokioIo::new(socket),
                TowerToHyperService::new(routes.clone()),
            );
            tokio::spawn(async move {
                let server = auto::Builder::new(TokioExecutor::new());
                server.serve_connection_with_upgrades(socket, routes).await
            });
        }
    });
    Ok(Upstream::new(AbortOnDropHandle::new(serving), port))
}

/// Answers with the body's length, if its bytes are the pattern's.
async fn upload(body: Body) -> Result<String, StatusCode> {
    let (mut checker, mut length) = (Checker::default(), 0);
    let pieces = body.into_data_stream().err_into().try_for_each(|piece| {
        length += piece.len();
        ready(checker.check(&piece))
    });
    pieces.await.or(Err(StatusCode::UNPROCESSABLE_ENTITY))?;
    Ok(length.to_string())
}

async fn events(Path(id): Path<u64>) -> Result<Response, StatusCode> {
    let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
    let events = sources.remove(&id).ok_or(StatusCode::NOT_FOUND)?;
    Ok(([(CONTENT_TYPE, "text/event-stream")], body_of(events)).into_response())
}

async fn socket(request: Request) -> Result<Response, StatusCode> {
    let key = request.headers().get(SEC_WEBSOCKET_KEY);
    let accept = derive_accept_key(key.ok_or(StatusCode::BAD_REQUEST)?.as_bytes());
    tokio::spawn(async move {
        let socket = TokioIo::new(hyper::upgrade::on(request).await?);
        let socket = WebSocketStream::from_raw_socket(socket, Role::Server, None).await;
        let (writer, reader) = socket.split();
        anyhow::Ok(reader.forward(writer).await?)
    });
    let headers = [
        (CONNECTION, "upgrade"),
        (UPGRADE, "websocket"),
        (SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// Sends each message back as it arrives.
async fn grpc(body: Body) -> Response {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    // As a stream, so that the answer has no `Content-Length`, like a gRPC server's.
    let messages = Body::from_stream(body.into_data_stream());
    let body = Body::new(messages.with_trailers(ready(Some(Ok(trailers)))));
    ([(CONTENT_TYPE, "application/grpc")], body).into_response()
}
