//! Async calls on one node, and what the tests of clusters and of local mode share with them.

mod access;
mod control;
mod delivery;
mod following;
mod space;

use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::support::{
    Call, Client, ClosedPort, Function, Gateway, Reply, Setup, Upstream, eventually, wait_for,
};

const OUTSIDER: &str = "127.0.0.100";

/// A function whose path says what it does:
///
/// - `/hold` waits for a permit, then echoes.
/// - `/slow/12` takes that many seconds, then echoes.
/// - `/status/500,200` gives those statuses on its tries, and the last from then on.
/// - Any other echoes.
pub(crate) struct App {
    pub(crate) upstream: Upstream,
    permits: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new() -> Self {
        Self::on(ClosedPort::new())
    }

    fn on(port: ClosedPort) -> Self {
        let permits = Arc::new(Semaphore::new(0));
        let held = permits.clone();
        let handler = async move |uri: Uri, headers: HeaderMap, body: axum::body::Body| {
            let body: Bytes = axum::body::to_bytes(body, usize::MAX)
                .await
                .unwrap_or_default();
            let mut status = StatusCode::OK;
            if uri.path() == "/hold" {
                held.acquire().await.unwrap().forget();
            } else if let Some(seconds) = uri.path().strip_prefix("/slow/") {
                tokio::time::sleep(Duration::from_secs(seconds.parse().unwrap())).await;
            } else if let Some(list) = uri.path().strip_prefix("/status/") {
                let tries = headers["slimfaas-try-number"].to_str().unwrap();
                let statuses = list.split(',').take(tries.parse().unwrap());
                status = statuses.last().unwrap().parse().unwrap();
            }
            let headers = [("content-type", "text/x-echo"), ("set-cookie", "a=b")];
            (status, headers, body).into_response()
        };
        let upstream = Upstream::on(port, None, handler);
        Self { upstream, permits }
    }

    /// Its manifest entry, with this timeout and these pauses in seconds.
    pub(crate) fn function(&self, name: &str, timeout: u32, pauses: &[u32]) -> Function {
        let policy =
            json!({ "DefaultAsync": { "HttpTimeout": timeout, "TimeoutRetries": pauses } });
        Function::new(name, self.upstream.url())
            .annotation("SlimFaas/Configuration", &policy.to_string())
    }

    pub(crate) fn release(&self, calls: usize) {
        self.permits.add_permits(calls);
    }

    /// The try numbers with which a call has arrived.
    pub(crate) fn tries_of(&self, call: &Queued) -> Vec<u32> {
        let seen = self.upstream.seen().into_iter();
        let own = seen.filter(|head| head.headers["slimfaas-element-id"] == call.id);
        own.map(|head| {
            head.headers["slimfaas-try-number"]
                .to_str()
                .unwrap()
                .parse()
                .unwrap()
        })
        .collect()
    }

    pub(crate) async fn until_called(&self, times: usize) {
        let what = format!("{times} deliveries");
        eventually(&what, async || self.upstream.seen().len() >= times).await;
    }
}

/// A gateway at which 127.0.0.1 is internal.
fn gateway(functions: impl IntoIterator<Item = Function>) -> Setup {
    Gateway::with(functions).setting("SlimGate__InternalNetworks", "127.0.0.1")
}

/// A call that was answered with 202.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Queued {
    pub(crate) id: String,
    pub(crate) location: String,
}

pub(crate) async fn queue(call: Call) -> Queued {
    let reply = call.send().await;
    assert_eq!(reply.status, 202, "{reply:?}");
    Queued::of(&reply)
}

impl Queued {
    pub(crate) fn of(reply: &Reply) -> Self {
        let header = |name| reply.header(name).unwrap().to_owned();
        let [id, location] = ["slimfaas-element-id", "location"].map(header);
        Self { id, location }
    }

    pub(crate) fn at(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.location)
    }

    /// Its `state`, `tries` and `lastStatus`, as in `failed 2 500`.
    pub(crate) async fn brief(&self, client: &Client) -> String {
        let reply = client.get(&self.location).send().await;
        match reply.status {
            200 => brief(&reply.json()),
            status => status.to_string(),
        }
    }

    pub(crate) async fn until(&self, client: &Client, expected: &str) {
        eventually(expected, async || self.brief(client).await == expected).await;
    }

    /// Its [`brief`](Self::brief) once it has ended.
    pub(crate) async fn ended(&self, client: &Client) -> String {
        wait_for("the call ends", async || {
            let reply = client.get(&self.at("?wait=10")).send().await;
            assert!(matches!(reply.status, 200 | 503), "{self:?}: {reply:?}");
            let call = reply.json();
            call["endedAt"].is_string().then(|| brief(&call))
        })
        .await
    }
}

fn brief(call: &Value) -> String {
    let state = call["state"].as_str().unwrap();
    format!("{state} {} {}", call["tries"], call["lastStatus"])
}

async fn list(client: &Client, query: &str) -> Value {
    let reply = client.get(&format!("/async-calls/{query}")).send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}

async fn gauge(client: &Client, name: &str) -> f64 {
    client.metric(name, &[("function", "app")]).await
}
