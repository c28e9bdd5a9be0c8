//! Fetches documents from the issuers of tokens.

use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use slimgate_model::{Body, Issuer};
use slimgate_orchestrator::manifest::read_text;

use crate::client::{self, Client};

/// For a document, and for the token's file.
const MAX_BYTES: usize = 1 << 20;

/// The body of a 200 answer to a GET of `url`, or why there is none.
pub(crate) async fn get(issuer: Issuer, url: String) -> Result<Bytes, String> {
    let fetched = async {
        // Fetches are rare, so each reads the files anew and follows their rotation.
        let (client, request) =
            tokio::task::spawn_blocking(move || prepare(&issuer, &url)).await??;
        let response = client.request(request).await?;
        let status = response.status();
        ensure!(status == StatusCode::OK, "the answer is {status}");
        let body = Limited::new(response.into_body(), MAX_BYTES)
            .collect()
            .await;
        Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
    };
    fetched.await.map_err(|error| format!("{error:#}"))
}

fn prepare(issuer: &Issuer, url: &str) -> anyhow::Result<(Client, Request<Body>)> {
    let mut request = Request::get(url)
        .header(ACCEPT, "application/json, application/jwk-set+json")
        .header(USER_AGENT, "slimgate");
    if let Some(path) = &issuer.token_file {
        request = request.header(AUTHORIZATION, format!("Bearer {}", read(path)?.trim()));
    }
    let request = request.body(Body::empty())?;
    let client = match &issuer.ca_file {
        Some(path) => client::with(client::tls_from(Some(path), None)?, false),
        None => client::new(request.uri().scheme_str() == Some("https"))?,
    };
    Ok((client, request))
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = read_text(path, MAX_BYTES).with_context(|| path.display().to_string())?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
