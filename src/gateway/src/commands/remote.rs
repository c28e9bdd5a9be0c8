//! Asking a server that runs: a gateway, or the SlimFaas that is imported from.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;
use slimgate_model::{Body, Endpoint};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::output::plain;
use super::{Failure, refused, token};
use crate::cli::{Place, Remote};
use crate::client::{self, Client};

/// For an answer that needs no long upload first.
const PATIENCE: Duration = Duration::from_secs(15);
/// Longer than any wait of a gateway for its peers and disks.
pub(super) const MAX_STALL: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 64 << 20;
pub(super) const NOT_A_GATEWAY: &str = "the answer is not that of a slimgate gateway";
pub(super) const TOKEN_ADVICE: &str =
    "give --token or SLIMGATE_TOKEN the token that `slimgate token` prints";

/// An address, and the tokens to show there.
pub(super) struct Server {
    endpoint: Endpoint,
    /// Where the user gave it.
    option: &'static str,
    pub(super) authorizations: Vec<HeaderValue>,
    client: Client,
}

/// What is backed up, or restored into.
pub(super) enum Holder<'a> {
    Cluster(Box<Server>),
    Folder(&'a Path),
}

impl Place {
    pub(super) fn holder(&self) -> Result<Holder<'_>, Failure> {
        Ok(match &self.data {
            Some(folder) => Holder::Folder(folder),
            None => Holder::Cluster(self.gateway.gateway_as_admin()?.into()),
        })
    }
}

impl Remote {
    pub(super) fn gateway(&self) -> Result<Server, Failure> {
        Server::at("--url", &self.url)?.with_tokens(&self.token)
    }

    /// For a route that no address opens. A gateway on this machine has its token on this machine.
    fn gateway_as_admin(&self) -> Result<Server, Failure> {
        let server = Server::at("--url", &self.url)?;
        let host = &server.endpoint;
        let is_here = host
            .ip()
            .map_or(host.host() == "localhost", |ip| ip.is_loopback());
        let server = server.with_tokens(&self.token)?;
        match is_here && server.authorizations.is_empty() {
            true => server.with_tokens(token::of_this_machine().as_slice()),
            false => Ok(server),
        }
    }
}

impl Server {
    pub(super) fn at(option: &'static str, url: &str) -> Result<Self, Failure> {
        let endpoint: Endpoint =
            (url.trim().parse()).map_err(|error| refused(format_args!("{option}: {error}")))?;
        let client = client::new(endpoint.is_tls()).context("cannot set up TLS")?;
        Ok(Self {
            endpoint,
            option,
            authorizations: Vec::new(),
            client,
        })
    }

    fn with_tokens(mut self, tokens: &[String]) -> Result<Self, Failure> {
        // As from a variable that is set and empty.
        for token in tokens
            .iter()
            .map(|it| it.trim())
            .filter(|it| !it.is_empty())
        {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let bad = |_| refused("--token has a character that no token has");
            self.authorizations.push(value.map_err(bad)?);
        }
        Ok(self)
    }

    pub(super) fn name(&self) -> &str {
        self.endpoint.authority()
    }

    pub(super) fn request(&self, method: Method, path: &str) -> request::Builder {
        let (scheme, base) = (self.endpoint.scheme(), self.endpoint.base_path());
        let uri = format!("{scheme}://{}{base}{path}", self.name());
        let request = Request::builder().method(method).uri(uri);
        (self.authorizations.iter()).fold(request, |request, it| request.header(AUTHORIZATION, it))
    }

    /// Waits for as long as the upload moves, and then for the answer.
    pub(super) async fn send(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        let moved = Arc::new(Notify::new());
        let note = Arc::clone(&moved);
        let request = request.map(|body| Body::new(body.inspect_frame(move |_| note.notify_one())));
        tokio::select! {
            response = self.client.request(request) => response.map_err(|it| self.blame(it)),
            () = async { while timeout(MAX_STALL, moved.notified()).await.is_ok() {} } => {
                Err(anyhow!("{} took and answered nothing for {MAX_STALL:?}", self.name()))
            }
        }
    }

    fn blame(&self, error: hyper_util::client::legacy::Error) -> anyhow::Error {
        let (is_connect, error) = (error.is_connect(), anyhow!(error));
        let (name, option, cause) = (self.name(), self.option, error.root_cause());
        match is_connect {
            true => anyhow!("cannot reach {name}: {cause}. Does it run, and is {option} right?"),
            false => anyhow!("the request to {name} broke off: {cause}"),
        }
    }

    /// The head of the answer to a request with no body, whatever its status.
    pub(super) async fn ask(
        &self,
        method: Method,
        path: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        in_time(self.send(self.request(method, path).body(Body::empty())?)).await
    }

    /// The head of a successful answer to a `GET` of one of a gateway's private routes.
    pub(super) async fn open(&self, path: &str) -> anyhow::Result<Response<Incoming>> {
        success(self.ask(Method::GET, path).await?).await
    }

    /// Like [`open`](Self::open), for a short body.
    pub(super) async fn get(&self, path: &str) -> anyhow::Result<Bytes> {
        let body = async { short_body(self.open(path).await?).await };
        (body.await).with_context(|| format!("cannot get {path} from {}", self.name()))
    }
}

/// Turns a gateway's refusal into an error that has its cause.
pub(super) async fn success(response: Response<Incoming>) -> anyhow::Result<Response<Incoming>> {
    Err(match response.status() {
        status if status.is_success() => return Ok(response),
        StatusCode::NOT_FOUND => anyhow!("404, as an outsider gets: {TOKEN_ADVICE}"),
        StatusCode::FORBIDDEN => anyhow!("403, since it needs the admin token: {TOKEN_ADVICE}"),
        _ => refusal(response).await,
    })
}

/// The status, and the cause that the gateway gives.
pub(super) async fn refusal(response: Response<Incoming>) -> anyhow::Error {
    let status = response.status();
    let body = short_body(response).await.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    // A job's bad name is answered with a bare string.
    match body["detail"].as_str().or(body.as_str()) {
        Some(detail) => anyhow!("{status}: {}", plain(detail)),
        None => anyhow!("{status}"),
    }
}

/// What `--header` gives. The error does not quote it, since it may hold a key.
pub(super) fn headers(lines: &[String]) -> Result<HeaderMap, Failure> {
    let header = |line: &String| {
        let (name, value) = line.split_once(':')?;
        let name = HeaderName::try_from(name.trim()).ok()?;
        Some((name, HeaderValue::try_from(value.trim()).ok()?))
    };
    let headers: Option<HeaderMap> = lines.iter().map(header).collect();
    headers.ok_or_else(|| refused("--header takes `Name: value`"))
}

pub(super) async fn short_body(response: Response<Incoming>) -> anyhow::Result<Bytes> {
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect();
    in_time(async { Ok(body.await.map_err(|error| anyhow!(error))?.to_bytes()) }).await
}

async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let done = timeout(PATIENCE, work).await;
    done.unwrap_or_else(|_| Err(anyhow!("no answer within {PATIENCE:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_upload_to_a_frozen_server_ends() {
        let frozen = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", frozen.local_addr().unwrap());
        let server = Server::at("--url", &url).ok().unwrap();
        let request = server
            .request(Method::POST, "/")
            .body(Bytes::from("x").into());
        let (sent, _open) = tokio::join!(server.send(request.unwrap()), async {
            let (socket, _) = frozen.accept().await.unwrap();
            socket.readable().await.unwrap();
            tokio::time::pause();
            socket
        });
        let error = sent.unwrap_err().to_string();
        assert!(error.ends_with("answered nothing for 600s"), "{error}");
    }
}
