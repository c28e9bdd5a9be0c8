//! Gets one document: from the store, its function, a URL or a file.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::StatusCode;
use slimgate_model::{Budget, Cause, Function, Outcome, Refusal, Response, Tags};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use url::Url;

use super::Owner;
use crate::guard::is_same_origin;
use crate::openapi::{self, MAX_DOCUMENT_BYTES};
use crate::shelf::{Shelf, Topic};
use crate::toolbox::{self, Toolbox};
use crate::upstream::{FUNCTION_PREFIX, Sender, function_target, function_uri};
use crate::{OutsideApi, fetch};

/// How many functions a first combined list wakes at a time.
const AT_ONCE: usize = 8;
/// How long a first list waits for the store, so that the next node need not wake the function.
const STORE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Loader {
    /// Below the checks of a caller: the gateway asks for itself, and with no credentials.
    deliver: Sender,
    outside: Sender,
    shelf: Shelf,
    pub(crate) budget: Budget,
    turns: Semaphore,
    started: u64,
    options: openapi::Options,
}

#[derive(Clone)]
pub(super) struct Found {
    pub(super) toolbox: Arc<Toolbox>,
    /// False if it was fetched before this node started, since when the code may have been edited.
    pub(super) is_fresh: bool,
}

impl Loader {
    pub(crate) fn new(
        deliver: Sender,
        outside: Sender,
        shelf: Shelf,
        structured_content: bool,
    ) -> Self {
        Self {
            deliver,
            outside,
            shelf,
            budget: Budget::new("OpenAPI document", 4 * MAX_DOCUMENT_BYTES),
            turns: Semaphore::new(AT_ONCE),
            started: now(),
            options: openapi::Options {
                structured_content,
                ..Default::default()
            },
        }
    }

    /// While `is_mixed`, an earlier revision's replica may answer, so nothing is stored.
    pub(super) async fn load(
        &self,
        owner: &Owner,
        revision: &str,
        is_mixed: bool,
        old: Option<Arc<Toolbox>>,
    ) -> Result<Found, Refusal> {
        let _turn = match owner.can_sleep() {
            true => Some(self.turns.acquire().await),
            false => None,
        };
        let (name, address) = (owner.name().as_str(), address(owner)?);
        if old.is_none()
            && owner.can_sleep()
            && let Some(kept) = self.shelf.get(Topic::OpenApi, name, revision)
            && let Some((fetched, text)) = decode(&kept)
        {
            let toolbox = compile(owner, text, address, &self.options).await?;
            let is_fresh = fetched >= self.started;
            return Ok(Found { toolbox, is_fresh });
        }
        let mut response = match owner {
            Owner::Function(function) => self.ask_function(function, &address).await?,
            Owner::Outside(_) if address.scheme() == "file" => read_file(&address).await?,
            Owner::Outside(api) => self.ask_api(api).await?,
        };
        let text = toolbox::document(&mut response, &self.budget).await?;
        let toolbox = match old.filter(|it| it.hash == blake3::hash(&text)) {
            Some(same) => same,
            None => {
                let toolbox = compile(owner, text.clone(), address, &self.options).await?;
                if owner.can_sleep() && !is_mixed {
                    self.keep(name.to_owned(), revision.to_owned(), &text).await;
                }
                toolbox
            }
        };
        let is_fresh = true;
        Ok(Found { toolbox, is_fresh })
    }

    async fn ask_function(&self, function: &Arc<Function>, address: &Url) -> Outcome {
        let place = function.workload().spec.open_api.clone();
        let mut request = toolbox::document_request();
        let Some(path) = place.filter(|it| it.starts_with('/')) else {
            return self.ask(address, request).await;
        };
        *request.uri_mut() = function_uri(function, &[&path]).ok_or_else(no_document)?;
        Tags::of_mut(&mut request).target = Some(function_target(function));
        self.deliver.send(request.map(Into::into)).await
    }

    /// A document is often on another's host, which must not be shown the API's key.
    async fn ask_api(&self, api: &OutsideApi) -> Outcome {
        let address = &api.remote.url;
        if !(api.base_url.iter()).any(|it| is_same_origin(it, address)) {
            let response = self.ask(address, toolbox::document_request()).await?;
            let wants_key = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN];
            if api.base_url.is_some() || !wants_key.contains(&response.status()) {
                return Ok(response);
            }
        }
        let mut request = toolbox::document_request();
        api.remote.authorize(request.headers_mut());
        self.ask(address, request).await
    }

    async fn ask(&self, address: &Url, request: http::Request<Bytes>) -> Outcome {
        let may_go = |next: &Url| {
            is_same_origin(next, address)
                || (next.scheme() == "https" && next.host() == address.host())
        };
        fetch::follow(&self.outside, address.clone(), request, may_go).await
    }

    async fn keep(&self, name: String, revision: String, text: &[u8]) {
        let (shelf, kept) = (self.shelf.clone(), encode(now(), text));
        let written = tokio::spawn(async move {
            if let Err(error) = shelf.put(Topic::OpenApi, &name, &revision, kept).await {
                tracing::warn!(function = name, %error, "cannot store its OpenAPI document");
            }
        });
        let _ = tokio::time::timeout(STORE_PATIENCE, written).await;
    }
}

/// What a relative server URL in the document is relative to.
fn address(owner: &Owner) -> Result<Url, Refusal> {
    match owner {
        Owner::Outside(api) => Ok(api.remote.url.clone()),
        Owner::Function(function) => {
            let place = function.workload().spec.open_api.clone();
            let address = place.and_then(|it| Url::parse("http://function").ok()?.join(&it).ok());
            address.ok_or_else(no_document)
        }
    }
}

fn no_document() -> Refusal {
    Refusal::new(Cause::BadGateway, "SlimGate/OpenApi names no document.")
}

async fn read_file(address: &Url) -> Outcome {
    let path = address.to_file_path().map_err(|()| no_document())?;
    let mut text = Vec::new();
    let read = async {
        let file = tokio::fs::File::open(&path).await?;
        let mut bounded = file.take(MAX_DOCUMENT_BYTES as u64 + 1);
        bounded.read_to_end(&mut text).await
    };
    read.await.map_err(|error| {
        Refusal::new(Cause::BadGateway, "The document's file cannot be read.")
            .with_note(format!("{}: {error}", path.display()))
    })?;
    Ok(Response::new(Bytes::from(text).into()))
}

async fn compile(
    owner: &Owner,
    text: Bytes,
    address: Url,
    options: &openapi::Options,
) -> Result<Arc<Toolbox>, Refusal> {
    let mut toolbox = Toolbox::compile(text, address, options.clone()).await?;
    let (name, diagnostics) = (owner.name(), toolbox.api.diagnostics());
    for diagnostic in diagnostics.iter().take(20) {
        tracing::warn!(function = %name, %diagnostic, "in its OpenAPI document");
    }
    let (tools, diagnostics) = (toolbox.listed.len(), diagnostics.len());
    tracing::info!(function = %name, tools, diagnostics, "compiled its OpenAPI document");
    if let Owner::Function(function) = owner {
        for base in &mut toolbox.bases {
            let path = own_path(function, toolbox::base_path(base)).to_owned();
            if path != toolbox::base_path(base) {
                Arc::make_mut(base).set_path(&path);
            }
        }
    }
    Ok(toolbox.into())
}

/// A document may count in the prefix that the gateway takes off, or the one that it puts on.
fn own_path<'a>(function: &Function, base_path: &'a str) -> &'a str {
    let without = |path: &'a str, prefix: &str| {
        let rest = path.strip_prefix(prefix);
        (rest.filter(|it| it.is_empty() || it.starts_with('/'))).unwrap_or(path)
    };
    let path = without(base_path, &format!("{FUNCTION_PREFIX}{}", function.name()));
    let workload = function.workload();
    (workload.replicas.first()).map_or(path, |it| without(path, it.endpoint.base_path()))
}

/// Milliseconds since 1970.
fn now() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |it| it.as_millis() as u64)
}

fn encode(fetched: u64, text: &[u8]) -> Bytes {
    [&fetched.to_be_bytes()[..], text].concat().into()
}

fn decode(kept: &Bytes) -> Option<(u64, Bytes)> {
    let (fetched, text) = kept.split_first_chunk()?;
    Some((u64::from_be_bytes(*fetched), kept.slice_ref(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_document_keeps_its_bytes() {
        let kept = encode(258, b"{}");
        assert_eq!(kept, b"\0\0\0\0\0\0\x01\x02{}"[..]);
        assert_eq!(decode(&kept), Some((258, "{}".into())));
    }
}
