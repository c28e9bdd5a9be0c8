//! Single HTTP calls to loopback, each on a new connection.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::process::PATIENCE;

/// A socket that sends at once what it is given.
pub(crate) async fn connect(port: u16) -> Result<TcpStream> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// The body of a 200 answer, still streaming. The request's body uploads meanwhile.
pub(crate) async fn send(port: u16, request: Request<Body>) -> Result<Incoming> {
    expect(StatusCode::OK, port, request).await
}

/// As [`send`], for an answer with another status.
pub(crate) async fn expect(
    status: StatusCode,
    port: u16,
    mut request: Request<Body>,
) -> Result<Incoming> {
    let socket = connect(port).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    request
        .headers_mut()
        .insert(HOST, format!("127.0.0.1:{port}").try_into()?);
    let uri = request.uri().clone();
    let response = timeout(PATIENCE, sender.send_request(request))
        .await
        .context("no answer")??;
    ensure!(
        response.status() == status,
        "{uri} answered {}",
        response.status()
    );
    Ok(response.into_body())
}

/// As [`get`], from a process that is starting, and as soon as it can answer.
pub(crate) async fn first_answer(port: u16, path: &str) -> Result<Bytes> {
    // Well below the timer's millisecond, so that a quick start is not made to look slow.
    const ASK_EVERY: Duration = Duration::from_micros(100);
    let began = Instant::now();
    loop {
        match get(port, path).await {
            Err(_) if began.elapsed() < PATIENCE => thread::sleep(ASK_EVERY),
            answer => return answer,
        }
    }
}

/// The whole body of a 200 answer.
pub(crate) async fn get(port: u16, path: &str) -> Result<Bytes> {
    let body = send(port, Request::get(path).body(Body::empty())?).await?;
    Ok(timeout(PATIENCE, body.collect())
        .await
        .context("the body stalled")??
        .to_bytes())
}
