//! Sync calls and events through a WebSocket worker, at its own node and at another.

pub(crate) mod rows;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{FutureExt, SinkExt, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::header::HOST;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::client::connect;
use crate::kv::{Cluster, Scratch};
use crate::process::PATIENCE;
use crate::product::{Builds, WORKER_TOKEN};
use crate::report::{Table, median};
use crate::usage::CpuClock;

const SMALL: usize = 64;
const LARGE: usize = 512 << 10;
const FRAME_HEADER: usize = 42;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// The length of each of the 12 runs
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    for build in options.builds.resolve()? {
        let folder = options.scratch.folder()?;
        let cluster = Cluster::slimgate(&build, folder.path(), 3).await?;
        let socket = register(cluster.nodes[0].port).await?;
        let table = tokio::select! {
            table = measure(&cluster, Duration::from_secs(options.seconds)) => table?,
            ended = tokio::spawn(echo(socket, Arc::default())) => bail!("the worker stopped: {ended:?}"),
        };
        println!("{}\n\n{table}", build.name);
    }
    Ok(())
}

async fn measure(cluster: &Cluster, length: Duration) -> Result<Table> {
    let mut table = Table::new(&[
        "Request",
        "Body",
        "Connections",
        "Node",
        "Each second",
        "Median ms",
        "Nodes' CPU µs",
    ]);
    for (kind, path, is_echoed) in [
        ("Sync echo", "/function/bench", true),
        ("Event", "/publish-event/bench", false),
    ] {
        for (size, connections) in [(SMALL, 1), (SMALL, 32), (LARGE, 4)] {
            for (node, place) in ["The worker's", "Another"].into_iter().enumerate() {
                let posts = Posts {
                    path,
                    body: Bytes::from(vec![b'x'; size]),
                    is_echoed,
                    connections,
                };
                let (times, spent) = posts.run(cluster, node, length).await?;
                let count = times.len() as f64;
                table.row([
                    kind.into(),
                    format!("{size} B"),
                    connections.to_string(),
                    place.into(),
                    format!("{:.0}", count / length.as_secs_f64()),
                    format!("{:.2}", median(times) * 1e3),
                    format!("{:.0}", spent.as_secs_f64() / count * 1e6),
                ]);
            }
        }
    }
    Ok(table)
}

/// One request, repeated on connections that are kept.
#[derive(Clone)]
pub(super) struct Posts {
    pub(super) path: &'static str,
    pub(super) body: Bytes,
    /// Whether the right answer is the body, or else 204.
    pub(super) is_echoed: bool,
    pub(super) connections: usize,
}

impl Posts {
    /// Gives the seconds that each request took, and the CPU time of all nodes.
    pub(super) async fn run(
        &self,
        cluster: &Cluster,
        node: usize,
        length: Duration,
    ) -> Result<(Vec<f64>, Duration)> {
        let clocks = || -> Result<Vec<_>> {
            let nodes = cluster.nodes.iter();
            nodes.map(|it| CpuClock::read(it.process.id())).collect()
        };
        let (before, end) = (clocks()?, Instant::now() + length);
        let callers = (0..self.connections).map(|_| {
            let caller = tokio::spawn(call_until(end, cluster.nodes[node].port, self.clone()));
            caller.map(|done| done?)
        });
        let times = try_join_all(callers).await?.concat();
        let spent = clocks()?.into_iter().zip(&before);
        Ok((times, spent.map(|(now, then)| now.since(then).total).sum()))
    }
}

/// Gives the seconds that each request took. Any wrong answer ends the benchmark.
async fn call_until(end: Instant, port: u16, posts: Posts) -> Result<Vec<f64>> {
    let Posts { path, body, .. } = posts;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(connect(port).await?));
    let (mut sender, connection) = handshake.await?;
    tokio::spawn(connection);
    let mut times = Vec::new();
    while Instant::now() < end {
        let request = Request::post(path).header(HOST, "gateway");
        let call = async {
            sender.ready().await?;
            let response = sender.send_request(request.body(Full::new(body.clone()))?);
            let (head, answer) = response.await?.into_parts();
            anyhow::Ok((head.status, answer.collect().await?.to_bytes()))
        };
        let started = Instant::now();
        let (status, answer) = timeout(PATIENCE, call).await.context("no answer")??;
        times.push(started.elapsed().as_secs_f64());
        let is_right = match posts.is_echoed {
            true => status == 200 && answer == body,
            false => status == 204,
        };
        ensure!(is_right, "{path} answered {status}");
    }
    Ok(times)
}

pub(super) async fn register(port: u16) -> Result<WebSocketStream<TcpStream>> {
    let url = format!("ws://gateway/ws?token={WORKER_TOKEN}");
    let (mut socket, _) = client_async(url, connect(port).await?).await?;
    let configuration =
        json!({ "subscribeEvents": [{ "name": "bench" }], "numberParallelRequestPerPod": 64 });
    let payload = json!({ "functionName": "bench", "configuration": configuration });
    let register = json!({ "type": 0, "payload": payload });
    socket.send(Message::text(register.to_string())).await?;
    let answer = timeout(PATIENCE, socket.next())
        .await?
        .context("no answer")??;
    ensure!(answer.to_text()?.contains(r#""success":true"#), "{answer}");
    Ok(socket)
}

/// Sends each request frame back as the matching response frame, and counts events.
pub(super) async fn echo(
    socket: WebSocketStream<TcpStream>,
    events: Arc<AtomicUsize>,
) -> Result<()> {
    let (writer, reader) = socket.split();
    let answers = reader.inspect(|message| {
        events.fetch_add(
            matches!(message, Ok(Message::Text(_))).into(),
            Ordering::Relaxed,
        );
    });
    let answers = answers.filter_map(async |message| {
        let Ok(Message::Binary(frame)) = message else {
            return message.err().map(Err);
        };
        let mut frame = Vec::from(frame);
        match frame[0] {
            0x10 => drop(frame.splice(FRAME_HEADER - 4.., *b"\0\0\0\x02{}")),
            0x11 | 0x12 => {}
            _ => return None,
        }
        frame[0] += 0x10;
        Some(Ok(Message::binary(frame)))
    });
    Ok(answers.forward(writer).await?)
}
