//! Three slimgate nodes with a function behind them, and the ways in which its queue is driven.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use hyper::{Request, StatusCode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::NODES;
use crate::kv::{Cluster, Connection, Load, System, Values};
use crate::process::{PATIENCE, Process, free_ports};
use crate::product::Build;
use crate::{client, function};

pub(super) struct Queue {
    pub(super) cluster: Cluster,
    /// How many calls have been accepted, and how many of those are known to have succeeded.
    accepted: u64,
    succeeded: u64,
    /// The length of the latest calls' bodies.
    body_bytes: usize,
    /// When each call reaches `probe`, a function inside this process.
    arrivals: mpsc::UnboundedReceiver<Instant>,
    _probe: JoinSet<std::io::Result<()>>,
    _function: Process,
    _folder: TempDir,
}

impl Queue {
    pub(super) async fn start(build: &Build, folder: TempDir, parallel: usize) -> Result<Self> {
        let port = free_ports(1)?;
        let mut function = Process::spawn(&mut function::command(port, folder.path())?)?;
        function
            .until(async || client::get(port, "/health").await)
            .await?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let manifest = json!({ "functions": {
            "bench": {
                "urls": [format!("http://127.0.0.1:{port}")],
                "annotations": {
                    "SlimFaas/NumberParallelRequest": parallel.to_string(),
                    "SlimFaas/NumberParallelRequestPerPod": parallel.to_string(),
                },
            },
            "probe": { "urls": [format!("http://{}", listener.local_addr()?)] },
        }});
        let ((arrived, arrivals), mut probe) = (mpsc::unbounded_channel(), JoinSet::new());
        let note = async move |_: bytes::Bytes| {
            let _ = arrived.send(Instant::now());
        };
        probe.spawn(axum::serve(listener, Router::new().fallback(note)).into_future());
        Ok(Self {
            cluster: Cluster::slimgate_with(build, folder.path(), NODES, &manifest).await?,
            accepted: 0,
            succeeded: 0,
            body_bytes: 0,
            arrivals,
            _probe: probe,
            _function: function,
            _folder: folder,
        })
    }

    /// Pauses the queue and adds to it. Gives the calls accepted a second.
    pub(super) async fn fill(&mut self, load: Load) -> Result<f64> {
        let port = self.cluster.leader_port().await?;
        control(port, "pause").await?;
        self.accept(port, load).await
    }

    /// Resumes the queue. Gives the calls completed a second until it is empty.
    pub(super) async fn drain(&mut self) -> Result<f64> {
        let (port, began) = (self.cluster.leader_port().await?, Instant::now());
        control(port, "resume").await?;
        self.completed_since(port, began).await
    }

    /// Adds to a running queue. Gives the calls accepted a second, and those completed.
    pub(super) async fn flow(&mut self, load: Load) -> Result<[f64; 2]> {
        let (port, began) = (self.cluster.leader_port().await?, Instant::now());
        Ok([
            self.accept(port, load).await?,
            self.completed_since(port, began).await?,
        ])
    }

    /// Pairs of the time of a set, and of a call from its request to its arrival at the function.
    pub(super) async fn latencies(
        &mut self,
        node: usize,
        count: usize,
    ) -> Result<Vec<[Duration; 2]>> {
        // Long enough for the last call to be recorded, and for every thread to sleep.
        const IDLE: Duration = Duration::from_millis(5);
        let port = self.cluster.nodes[node].port;
        let mut sets = Connection::open(System::Slimgate, port).await?;
        let mut calls = Connection::open(System::Queue("probe"), port).await?;
        let mut pairs = Vec::new();
        for number in 0..count {
            let (key, value) = (number.to_string(), Values::Small.of(number));
            sleep(IDLE).await;
            let began = Instant::now();
            timeout(PATIENCE, sets.write(&key, value)).await??;
            let set = began.elapsed();
            sleep(IDLE).await;
            let began = Instant::now();
            timeout(PATIENCE, calls.write(&key, value)).await??;
            let arrived = timeout(PATIENCE, self.arrivals.recv()).await?;
            pairs.push([set, arrived.context("the probe has ended")? - began]);
        }
        Ok(pairs)
    }

    async fn accept(&mut self, port: u16, load: Load) -> Result<f64> {
        let tally = load
            .run(System::Queue("bench"), &[port])
            .await?
            .all_right()?;
        self.accepted += tally.latencies.len() as u64;
        self.body_bytes = load.values.of(0).len();
        Ok(tally.rate())
    }

    /// Waits until every accepted call has succeeded and has its result kept.
    async fn completed_since(&mut self, port: u16, began: Instant) -> Result<f64> {
        let calls = self.accepted - self.succeeded;
        let mut moved = Instant::now();
        while self.succeeded < self.accepted {
            sleep(Duration::from_millis(10)).await;
            let list = get(port, "?state=failed").await?;
            let succeeded = list["counts"]["succeeded"].as_u64().context("no count")?;
            if std::mem::replace(&mut self.succeeded, succeeded) < succeeded {
                moved = Instant::now();
            }
            ensure!(
                list["counts"]["failed"] == 0 && moved.elapsed() < PATIENCE,
                "the queue is stuck: {list}"
            );
        }
        let rate = calls as f64 / began.elapsed().as_secs_f64();
        let last = get(port, &format!("?after={}", self.accepted - 1)).await?;
        let id = last["items"][0]["id"]
            .as_str()
            .context("the last call is not listed")?;
        let result = client::get(port, &format!("/async-calls/bench/{id}/result")).await?;
        ensure!(
            result.len() == self.body_bytes,
            "the last result is not its call's body"
        );
        Ok(rate)
    }
}

async fn get(port: u16, query: &str) -> Result<Value> {
    let list = client::get(port, &format!("/async-calls/bench{query}")).await?;
    Ok(serde_json::from_slice(&list)?)
}

async fn control(port: u16, word: &str) -> Result<()> {
    let request = Request::post(format!("/async-calls/bench/{word}")).body(Body::empty())?;
    client::expect(StatusCode::NO_CONTENT, port, request)
        .await
        .map(drop)
}
