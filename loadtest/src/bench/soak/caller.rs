//! Requests to any of the nodes, on connections that are kept, and the ways in which they fail.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;

/// Longer than a fault, and than any of the store's deadlines.
const PATIENCE: Duration = Duration::from_secs(15);
/// Short, so that the connections which a fault called for do not stay on as the node's.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// Why a request had no right answer.
#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    /// 429 or 503.
    Refused(String),
    /// No whole answer came.
    Broken(String),
    /// No fault or load excuses this.
    Wrong(String),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(format!("{:#}", error.into()))
    }
}

impl Failure {
    pub(super) fn of(status: StatusCode, body: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&body[..body.len().min(300)]);
        let text = format!("{} {start}", status.as_u16());
        match status.as_u16() {
            429 | 503 => Self::Refused(text),
            _ => Self::Wrong(text),
        }
    }

    pub(super) fn text(&self) -> &str {
        let (Self::Refused(text) | Self::Broken(text) | Self::Wrong(text)) = self;
        text
    }
}

/// Gives up on `exchange` as a patient caller would.
pub(super) async fn in_time<T>(
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(PATIENCE, exchange).await?
}

/// The answer, if it has that status.
pub(super) fn expect(status: u16, answer: Response<Bytes>) -> Result<Response<Bytes>, Failure> {
    match answer.status() == status {
        true => Ok(answer),
        false => Err(Failure::of(answer.status(), answer.body())),
    }
}

pub(super) struct Caller {
    ports: [u16; 3],
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Caller {
    pub(super) fn new(ports: [u16; 3]) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .pool_idle_timeout(MAX_IDLE)
            .pool_timer(TokioTimer::new())
            .build(connector);
        Self { ports, client }
    }

    /// Of any node, a struck one too.
    pub(super) fn port(&self) -> u16 {
        self.ports[fastrand::usize(..self.ports.len())]
    }

    pub(super) fn request(&self, method: &str, path: &str) -> Builder {
        let url = format!("http://127.0.0.1:{}{path}", self.port());
        Request::builder().method(method).uri(url)
    }

    pub(super) async fn open(
        &self,
        head: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, Failure> {
        Ok(self.client.request(head.body(Full::new(body))?).await?)
    }

    pub(super) async fn send(
        &self,
        head: Builder,
        body: Bytes,
    ) -> Result<Response<Bytes>, Failure> {
        let (head, body) = self.open(head, body).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    pub(super) async fn call(&self, method: &str, path: &str) -> Result<Response<Bytes>, Failure> {
        self.send(self.request(method, path), Bytes::new()).await
    }

    /// The body of a 200.
    pub(super) async fn get(&self, path: &str) -> Result<Bytes, Failure> {
        Ok(expect(200, self.call("GET", path).await?)?.into_body())
    }

    pub(super) async fn post(&self, path: &str, body: Bytes) -> Result<Response<Bytes>, Failure> {
        self.send(self.request("POST", path), body).await
    }

    /// Posts JSON that makes something, and gives its `Id`.
    pub(super) async fn make(
        &self,
        path: &str,
        json: String,
        status: u16,
    ) -> Result<String, Failure> {
        let head = self.request("POST", path);
        let answer = self.send(head.header("content-type", "application/json"), json.into());
        let answer = expect(status, answer.await?)?;
        let made: serde_json::Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let id = made["Id"].as_str().map(String::from);
        id.ok_or_else(|| Failure::of(answer.status(), answer.body()))
    }
}
