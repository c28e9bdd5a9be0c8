//! Load that wrk cannot make: server-sent events, WebSocket and gRPC, with every byte checked.

mod server;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;

pub(super) use self::server::upstream;
use super::PREFIX;
use crate::cores::Core;
use crate::process::PATIENCE;
use crate::wrk::{Answers, Generator};
use crate::{client, pattern};

/// Each has one message under way, so that no proxy can gain by holding some back.
const CONNECTIONS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Events,
    WebSocket,
    GrpcCall,
    GrpcStream,
}

impl Kind {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Events => "A server-sent event",
            Self::WebSocket => "A WebSocket echo",
            Self::GrpcCall => "A unary gRPC echo",
            Self::GrpcStream => "A streamed gRPC echo",
        }
    }
}

/// Messages of one kind and size. It runs on the caller's thread.
pub(super) struct Stream {
    pub(super) kind: Kind,
    pub(super) bytes: usize,
}

impl Generator for Stream {
    async fn run(&self, _: Core, port: u16, seconds: u32) -> Result<Answers> {
        let (began, length) = (Instant::now(), Duration::from_secs(seconds.into()));
        let (end, text) = (began + length, pattern::text(self.bytes));
        // Not compressed, then the length.
        let framed = [
            &[0][..],
            &(self.bytes as u32).to_be_bytes(),
            text.as_bytes(),
        ];
        let framed = Bytes::from(framed.concat());
        let callers = (0..CONNECTIONS).map(async |_| match self.kind {
            Kind::Events => events(port, &text, end).await,
            Kind::WebSocket => websocket(port, text.clone().into(), end).await,
            Kind::GrpcCall => grpc_calls(port, &framed, end).await,
            Kind::GrpcStream => grpc_stream(port, &framed, end).await,
        });
        let counts = timeout(length + PATIENCE, try_join_all(callers)).await;
        Ok(Answers {
            right: counts.context("no answer")??.iter().sum(),
            failed: 0,
            failure: String::new(),
            elapsed: began.elapsed(),
        })
    }
}

/// How many exchanges ended, when the last began before `end`.
async fn repeat(end: Instant, mut exchange: impl AsyncFnMut() -> Result<()>) -> Result<u64> {
    let mut count = 0;
    while Instant::now() < end {
        exchange().await?;
        count += 1;
    }
    Ok(count)
}

/// Reads exactly these bytes.
async fn expect(body: &mut Incoming, mut rest: &[u8]) -> Result<()> {
    while !rest.is_empty() {
        let frame = body.frame().await.context("the answer ended early")??;
        let piece = frame.into_data().unwrap_or_default();
        rest = rest.strip_prefix(&piece[..]).context("wrong bytes")?;
    }
    Ok(())
}

async fn events(port: u16, text: &str, end: Instant) -> Result<u64> {
    let (id, source) = server::event_source();
    let request = Request::get(format!("{PREFIX}/events/{id}")).body(Body::empty())?;
    let event = Bytes::from(format!("data: {text}\n\n"));
    // A proxy may keep the head until the body begins.
    source.send(event.clone()).await?;
    let mut body = client::send(port, request).await?;
    repeat(end, async || {
        expect(&mut body, &event).await?;
        Ok(source.send(event.clone()).await?)
    })
    .await
}

async fn websocket(port: u16, message: Bytes, end: Instant) -> Result<u64> {
    let url = format!("ws://127.0.0.1:{port}{PREFIX}/socket");
    let (mut socket, _) = client_async(url, client::connect(port).await?).await?;
    repeat(end, async || {
        socket.send(Message::Binary(message.clone())).await?;
        let answer = socket.next().await.context("the socket was closed")??;
        ensure!(answer.into_data() == message, "wrong bytes");
        Ok(())
    })
    .await
}

struct Channel {
    sender: SendRequest<Body>,
    url: String,
}

impl Channel {
    async fn open(port: u16) -> Result<Self> {
        let socket = TokioIo::new(client::connect(port).await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
        tokio::spawn(connection);
        let url = format!("http://127.0.0.1:{port}{PREFIX}/grpc.Bench/Echo");
        Ok(Self { sender, url })
    }

    async fn call(&mut self, body: Body) -> Result<Incoming> {
        let request = Request::post(&self.url)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        self.sender.ready().await?;
        let response = self.sender.send_request(request.body(body)?).await?;
        let status = response.status();
        ensure!(status == StatusCode::OK, "answered {status}");
        Ok(response.into_body())
    }
}

/// Nothing is left of the answer but a good status.
async fn expect_end(body: Incoming) -> Result<()> {
    let rest = body.collect().await?;
    let status = rest.trailers().and_then(|it| it.get("grpc-status"));
    ensure!(status.is_some_and(|it| it == "0"), "status {status:?}");
    ensure!(rest.to_bytes().is_empty(), "the answer is too long");
    Ok(())
}

async fn grpc_calls(port: u16, message: &Bytes, end: Instant) -> Result<u64> {
    let mut channel = Channel::open(port).await?;
    repeat(end, async || {
        let mut body = channel.call(message.clone().into()).await?;
        expect(&mut body, message).await?;
        expect_end(body).await
    })
    .await
}

async fn grpc_stream(port: u16, message: &Bytes, end: Instant) -> Result<u64> {
    let (source, messages) = mpsc::channel(1);
    source.send(message.clone()).await?;
    let mut channel = Channel::open(port).await?;
    let mut body = channel.call(body_of(messages)).await?;
    let count = repeat(end, async || {
        expect(&mut body, message).await?;
        Ok(source.send(message.clone()).await?)
    });
    let count = count.await?;
    expect(&mut body, message).await?;
    drop(source);
    expect_end(body).await?;
    Ok(count + 1)
}

fn body_of(mut pieces: mpsc::Receiver<Bytes>) -> Body {
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    Body::from_stream(pieces.map(anyhow::Ok))
}
