//! A compiled document, ready to be listed and called.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderValue;
use http::header::ACCEPT;
use slimgate_model::{Budget, Cause, Refusal, Response};
use tokio::sync::Semaphore;
use url::Url;

use crate::fetch;
use crate::listed::Listed;
use crate::metrics::Meter;
use crate::openapi::{self, Api, MAX_DOCUMENT_BYTES};

/// Compiling is the one thing here that takes a core, and calls need the others.
static COMPILING: Semaphore = Semaphore::const_new(2);

pub(crate) struct Toolbox {
    pub(crate) api: Api,
    /// One for each tool, as are `meters`.
    pub(crate) listed: Vec<Listed>,
    pub(crate) meters: Vec<OnceLock<Arc<Meter>>>,
    /// The document's own base URL, made absolute.
    pub(crate) base: Url,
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
            let own = api.base_url().filter(|it| !it.is_empty()).unwrap_or("/");
            Ok(Self {
                listed: api.tools().iter().map(Listed::of_operation).collect(),
                meters: api.tools().iter().map(|_| OnceLock::new()).collect(),
                base: (address.join(own).or_else(|_| address.join("/"))).unwrap_or(address),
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

    /// With no `/` at its end.
    pub(crate) fn base_path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }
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
