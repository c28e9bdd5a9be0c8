//! Asking a running gateway.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use slimgate_model::{Body, Endpoint};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Failure, refused, unsupported};
use crate::cli::Remote;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

impl Remote {
    /// The body of the answer to a `GET` of a private route.
    pub(super) fn get(&self, path: &str) -> Result<Bytes, Failure> {
        let gateway: Endpoint =
            (self.url.trim().parse()).map_err(|error| refused(format_args!("--url: {error}")))?;
        if gateway.is_tls() {
            return Err(unsupported("an https --url"));
        }
        let mut request = Request::get(format!("{}{path}", gateway.base_path()))
            .header(HOST, gateway.authority());
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let request = (request.body(Body::empty()))
            .map_err(|_| refused("--token has a character that no token has"))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let answer = runtime.block_on(async { timeout(PATIENCE, send(&gateway, request)).await });
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer within {PATIENCE:?}")));
        Ok(answer.with_context(|| format!("cannot get {path} from {}", gateway.authority()))?)
    }
}

async fn send(gateway: &Endpoint, request: Request<Body>) -> anyhow::Result<Bytes> {
    let socket = TcpStream::connect((gateway.host(), gateway.port())).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => bail!(
            "404, as an outsider gets: give --token or SLIMGATE_TOKEN the token that \
             `slimgate token` prints"
        ),
        status => bail!("{status}"),
    }
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect();
    Ok(body.await.map_err(|error| anyhow!(error))?.to_bytes())
}
