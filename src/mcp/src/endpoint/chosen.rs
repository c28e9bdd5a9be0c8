//! A document that the caller names in the query, as SlimFaas MCP takes it.

use std::sync::Arc;
use std::time::Instant;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use slimgate_model::{Cause, Outcome, Refusal};
use tokio::sync::Semaphore;
use url::Url;

use super::Endpoint;
use super::query::{Query, bad};
use crate::calls::{Call, Destination, not_allowed, tags};
use crate::guard::is_under;
use crate::listed::Listed;
use crate::openapi::Options;
use crate::toolbox::{self, Toolbox};
use crate::{fetch, protocol};

/// The most that the cached lists may take together. Each counts as at least `LEAST_BYTES`.
const CACHE_BYTES: u64 = 128 << 20;
const LEAST_BYTES: u64 = 256 << 10;
/// How many documents may be on their way at once.
static LOADING: Semaphore = Semaphore::const_new(64);

/// A protected document must not reach another caller, so the key has a hash of the credentials.
type Key = (Url, Options, Option<blake3::Hash>);
type Kept = (Instant, Arc<Toolbox>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Kept> for BySize {
    fn weight(&self, _: &Key, (_, toolbox): &Kept) -> u64 {
        LEAST_BYTES.max(toolbox.listed.iter().map(Listed::size).sum::<usize>() as u64)
    }
}

pub(super) struct Recent(Cache<Key, Kept, BySize>);

impl Default for Recent {
    fn default() -> Self {
        // In one shard, since no list can be larger than its shard.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(64)
            .weight_capacity(CACHE_BYTES)
            .build()
            .expect("the sizes are given");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self(Cache::with_options(options, BySize, hasher, lifecycle))
    }
}

/// A query whose checks a caller has passed.
pub(super) struct Chosen {
    query: Query,
    document: Url,
    passes_token: bool,
}

impl Endpoint {
    /// The inner error is SlimFaas's challenge.
    pub(super) async fn choose(
        &self,
        mut query: Query,
        asker: &Parts,
    ) -> Result<Result<Chosen, Outcome>, Refusal> {
        let document = query
            .document
            .take()
            .ok_or_else(|| bad("openapi_url", "is missing"))?;
        let (tags, mut is_ours) = (tags(asker), false);
        if let Some(rule) = self.auth.default_rule() {
            let token = self
                .auth
                .judge_by(&rule, None, tags.caller(), &asker.headers);
            is_ours = token.await?.is_some();
        } else if let Some(oauth) = &query.oauth
            && (asker.headers.get(AUTHORIZATION)).is_none_or(|it| it.is_empty())
        {
            return Ok(Err(self.chosen_challenge(asker, oauth)));
        }
        for (name, url) in [
            ("openapi_url", Some(&document)),
            ("base_url", query.base.as_ref()),
        ] {
            if url.is_some_and(|it| !self.calls.guard.allows(it)) {
                return Err(not_allowed(name));
            }
        }
        Ok(Ok(Chosen {
            query,
            document,
            passes_token: !is_ours || self.passes_token_to_targets,
        }))
    }
}

impl Chosen {
    async fn toolbox(&self, endpoint: &Endpoint, asker: &Parts) -> Result<Arc<Toolbox>, Refusal> {
        let mut credentials = HeaderMap::new();
        if (self.query.base.iter()).any(|base| is_under(base, &self.document)) {
            let with_token = self.passes_token && !tags(asker).has_grant;
            (endpoint.calls).credentials(asker, &mut credentials, with_token);
        }
        let (options, lifetime) = (self.query.options.clone(), self.query.lifetime);
        let key = (self.document.clone(), options, digest(&credentials));
        let cache = &endpoint.recent.0;
        let toolbox = match cache.get(&key) {
            Some((since, toolbox)) if since.elapsed() < lifetime => toolbox,
            _ if lifetime.is_zero() => Box::pin(self.load(endpoint, credentials)).await?.1,
            _ => {
                cache.remove_if(&key, |(since, _)| since.elapsed() >= lifetime);
                let load = cache.get_or_insert_async(&key, self.load(endpoint, credentials));
                Box::pin(load).await?.1
            }
        };
        self.query.prompt.check(&toolbox)?;
        Ok(toolbox)
    }

    async fn load(&self, endpoint: &Endpoint, credentials: HeaderMap) -> Result<Kept, Refusal> {
        let _turn = LOADING
            .try_acquire()
            .map_err(|_| Refusal::new(Cause::NodeBusy, "Too many documents are being fetched."))?;
        let (calls, address) = (&endpoint.calls, &self.document);
        let mut request = toolbox::document_request();
        request.headers_mut().extend(credentials);
        let may_go = |it: &Url| calls.guard.allows(it);
        let mut response = fetch::follow(&calls.guarded, address.clone(), request, may_go).await?;
        let text = toolbox::document(&mut response, &endpoint.documents.loader.budget).await?;
        let toolbox = Toolbox::compile(text, address.clone(), self.query.options.clone()).await?;
        Ok((Instant::now(), toolbox.into()))
    }

    pub(super) async fn list(
        &self,
        endpoint: &Endpoint,
        asker: &Parts,
    ) -> Result<Vec<Listed>, Refusal> {
        let tools = self
            .query
            .prompt
            .tools(&*self.toolbox(endpoint, asker).await?);
        Ok(tools.into_iter().map(|it| it.1).collect())
    }

    /// `None` if the query offers no such tool.
    pub(super) async fn call(
        &self,
        endpoint: &'static Endpoint,
        asker: &Parts,
        name: &str,
        arguments: Option<&RawValue>,
    ) -> Result<Option<Call>, Refusal> {
        let toolbox = self.toolbox(endpoint, asker).await?;
        let is_offered = |&it: &usize| self.query.prompt.offers(&toolbox, it);
        let Some(index) = toolbox.find(name).filter(is_offered) else {
            return Ok(None);
        };
        let destination = Destination::Chosen {
            base: self.query.base.clone(),
            passes_token: self.passes_token,
        };
        Ok(Some((endpoint.calls).start(
            (toolbox, index),
            &destination,
            asker,
            arguments,
        )))
    }

    /// `GET /tools`.
    pub(super) async fn describe(&self, endpoint: &Endpoint, asker: &Parts) -> Outcome {
        let toolbox = self.toolbox(endpoint, asker).await?;
        let raw = |value: Value| serde_json::value::to_raw_value(&value).expect("a value is JSON");
        let describe = |(index, listed): (usize, Listed)| {
            let tool = &toolbox.api.tools()[index];
            let mut members = vec![(
                "endpoint",
                raw(json!({
                    "url": tool.path(),
                    "method": tool.method().as_str(),
                    "contentType": tool.content_type().unwrap_or("application/json"),
                })),
            )];
            if !listed.has("outputSchema") {
                members.insert(0, ("outputSchema", raw(json!({}))));
            }
            listed.with(&members)
        };
        let tools: Vec<_> = self
            .query
            .prompt
            .tools(&toolbox)
            .into_iter()
            .map(describe)
            .collect();
        let mut json = Vec::new();
        crate::listed::write(&mut json, tools.iter());
        Ok(protocol::json(StatusCode::OK, json))
    }

    /// `POST /tools/{name}`.
    pub(super) async fn run(
        &self,
        endpoint: &'static Endpoint,
        asker: &Parts,
        name: &str,
        body: &[u8],
    ) -> Outcome {
        let body = body
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(body)
            .trim_ascii();
        let arguments = (!body.is_empty()).then(|| serde_json::from_slice(body));
        let arguments = arguments
            .transpose()
            .map_err(|error| bad("The body", &format!("is not JSON: {error}")))?;
        let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
        let call = self.call(endpoint, asker, &name, arguments).await?;
        let unknown = || Refusal::new(Cause::NotFound, format!("There is no tool {name:.128}."));
        let result = serde_json::to_vec(&call.ok_or_else(unknown)?.await?);
        Ok(protocol::json(
            StatusCode::OK,
            result.expect("a result is JSON"),
        ))
    }
}

fn digest(credentials: &HeaderMap) -> Option<blake3::Hash> {
    (!credentials.is_empty()).then(|| {
        let mut hasher = blake3::Hasher::new();
        for (name, value) in credentials {
            hasher.update(name.as_ref()).update(b":");
            hasher.update(value.as_bytes()).update(b"\n");
        }
        hasher.finalize()
    })
}
