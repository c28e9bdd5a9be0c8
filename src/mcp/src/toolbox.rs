//! A compiled document, ready to be listed and called.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue};
use slimgate_model::{Budget, Cause, Refusal, Response};
use tokio::sync::Semaphore;
use url::Url;

use crate::fetch;
use crate::listed::Listed;
use crate::metrics::Meter;
use crate::openapi::{self, Api, MAX_DOCUMENT_BYTES, Tool};
use crate::upstream::Sender;

/// Compiling is the one thing here that takes a core, and calls need the others.
static COMPILING: Semaphore = Semaphore::const_new(2);

pub(crate) struct Toolbox {
    pub(crate) api: Api,
    /// One for each tool, as are `meters` and `bases`.
    pub(crate) listed: Vec<Listed>,
    pub(crate) meters: Vec<OnceLock<Arc<Meter>>>,
    /// The operation's own base URL or else the document's, made absolute.
    pub(crate) bases: Vec<Arc<Url>>,
    pub(crate) hash: blake3::Hash,
}

impl Toolbox {
    /// Compiles the document that was found at `address`, off the serving threads.
    pub(crate) async fn compile(
        text: Bytes,
        address: Url,
        options: openapi::Options,
    ) -> Result<Self, Refusal> {
        let turn = COMPILING.acquire().await;
        let compiled = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let api = openapi::compile(&text, &options).map_err(|error| {
                Refusal::new(
                    Cause::BadGateway,
                    format!("The document gives no tools: {error}."),
                )
            })?;
            let absolute = |base: &str| {
                let joined = address.join(if base.is_empty() { "/" } else { base });
                Arc::new(
                    joined
                        .or_else(|_| address.join("/"))
                        .unwrap_or_else(|_| address.clone()),
                )
            };
            let usual = absolute(api.base_url().unwrap_or_default());
            let base = |tool: &Tool| tool.base_url().map_or_else(|| usual.clone(), absolute);
            Ok(Self {
                listed: api.tools().iter().map(Listed::of_operation).collect(),
                meters: api.tools().iter().map(|_| OnceLock::new()).collect(),
                bases: api.tools().iter().map(base).collect(),
                hash: blake3::hash(&text),
                api,
            })
        });
        let failed = |_| Refusal::new(Cause::Internal, "The gateway failed to read the document.");
        compiled.await.map_err(failed)?
    }

    /// The position of the tool that a call names.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.api.tools().element_offset(self.api.tool(name)?)
    }
}

/// With no `/` at its end.
pub(crate) fn base_path(base: &Url) -> &str {
    base.path().trim_end_matches('/')
}

/// The text of the document at `url`, wherever it redirects to. `headers` stay with its origin.
pub async fn download(sender: &Sender, url: Url, headers: HeaderMap) -> Result<Bytes, Refusal> {
    let mut request = document_request();
    request.headers_mut().extend(headers);
    let mut response = fetch::follow(sender, url, request, |_| true).await?;
    let budget = Budget::new("OpenAPI document", 4 * MAX_DOCUMENT_BYTES);
    document(&mut response, &budget).await
}

/// The request for a document, with no URI yet.
pub(crate) fn document_request() -> http::Request<Bytes> {
    let mut request = http::Request::new(Bytes::new());
    let types = HeaderValue::from_static("application/json, application/yaml, */*;q=0.5");
    request.headers_mut().insert(ACCEPT, types);
    request
}

/// The text of a document, which `response` keeps its share of `budget` for.
pub(crate) async fn document(response: &mut Response, budget: &Budget) -> Result<Bytes, Refusal> {
    if !response.status().is_success() {
        let detail = format!("The request for the document got {}.", response.status());
        return Err(Refusal::new(Cause::BadGateway, detail));
    }
    fetch::whole(response, budget, MAX_DOCUMENT_BYTES).await
}
