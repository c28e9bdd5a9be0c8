//! The routes under `/mcp` and `/tools`, and their metadata.
//!
//! A request passes the check of its `Origin`, then its `source`'s visibility and token rule, with
//! `oauth` to say where a token comes from. A server's is then handed to `relay`. The gateway
//! answers the others itself in `rpc`, for one API, for the `combined` list, or for a document that
//! was `chosen` in the `query`.

mod chosen;
mod combined;
mod oauth;
mod prompt;
mod query;
mod relay;
mod rpc;
mod source;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::header::{ALLOW, CACHE_CONTROL, ORIGIN};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use prometheus::proto::MetricFamily;
use regex::Regex;
use slimgate_layers::auth::Auth;
use slimgate_layers::mcp_meta::{self, BUDGET_BYTES, MAX_BODY_BYTES};
use slimgate_model::{Body, Budget, Caller, Catalog, Cause, Outcome, Refusal, Request, headers};
use url::Url;

use self::oauth::WELL_KNOWN;
use self::query::Query;
use self::rpc::Menu;
use self::source::Source;
use crate::Options;
use crate::calls::{Calls, tags};
use crate::documents::{Documents, Loader, Owner};
use crate::guard::{is_loopback, is_same_origin};
use crate::servers::Servers;
use crate::shelf::Shelf;
use crate::upstream::{Sender, Server, Upstreams};

/// The parts of a node that an [`Endpoint`] works with.
pub struct Wiring {
    /// The functions.
    pub catalog: Catalog,
    /// Judges tokens.
    pub auth: Auth,
    /// Speaks to what is an MCP server itself.
    pub servers: Servers,
    /// Keeps the documents of functions that sleep.
    pub shelf: Shelf,
    /// The ways to functions and to the targets that the settings name.
    pub upstreams: Upstreams,
    /// The stack below its checks of the caller.
    pub deliver: Sender,
    /// An outside client that connects only where the options' guard lets a name lead.
    pub guarded: Sender,
    /// The keys of `_meta`, and the headers that they have become by now.
    pub meta_headers: Vec<(String, HeaderName)>,
    /// The origins whose pages may call. `*` names none.
    pub origins: Vec<String>,
}

/// Serves MCP. It does nothing, and holds next to nothing, until it is asked.
pub struct Endpoint {
    catalog: Catalog,
    auth: Auth,
    servers: Servers,
    calls: Calls,
    documents: Documents,
    remotes: Vec<Source>,
    recent: chosen::Recent,
    silent: combined::Silent,
    /// For the bodies that the `_meta` layer has not read.
    bodies: Budget,
    /// The keys of `_meta` that hold a caller's token.
    token_keys: Vec<String>,
    origins: Vec<String>,
    origin_patterns: Vec<Regex>,
    public_url: Option<Url>,
    passes_token_to_targets: bool,
}

enum Route<'a> {
    /// `/mcp`, or `/mcp/{name}`.
    Mcp(Option<&'a str>),
    /// `/tools`, or `/tools/{name}`.
    Tools(Option<&'a str>),
    /// The metadata of this path.
    Metadata(&'a str),
    /// The metadata that is this base64.
    ChosenMetadata(&'a str),
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        if let Some(name) = mcp_meta::name_under(path, "/mcp") {
            Some(Self::Mcp(name))
        } else if let Some(name) = mcp_meta::name_under(path, "/tools") {
            Some(Self::Tools(name))
        } else if let Some(resource) = path.strip_prefix(WELL_KNOWN) {
            Some(Self::Metadata(resource.trim_end_matches('/')))
        } else {
            let oauth = path.strip_suffix(WELL_KNOWN)?.strip_prefix('/')?;
            // Base64 has slashes, but under these words the path is a function's.
            let words = ["function", "async-function", "publish-event", "mcp"];
            let first = oauth.split('/').next()?;
            (!words.iter().any(|it| it.eq_ignore_ascii_case(first)))
                .then_some(Self::ChosenMetadata(oauth))
        }
    }
}

impl Endpoint {
    /// An endpoint for the catalog's functions and for what `options` name.
    pub fn new(options: Options, wiring: Wiring) -> prometheus::Result<Self> {
        let apis = (options.apis.into_iter()).map(|it| Source::Api(Owner::Outside(Arc::new(it))));
        let servers =
            (options.servers.into_iter()).map(|it| Source::Server(Server::Remote(it.into())));
        let is_token = |it: &&(_, HeaderName)| matches!(it.1.as_str(), "authorization" | "dpop");
        let token_keys = wiring.meta_headers.iter().filter(is_token);
        let mapped = wiring.meta_headers.iter().map(|it| it.1.clone()).collect();
        let outside = wiring.upstreams.outside.clone();
        Ok(Self {
            token_keys: token_keys.map(|it| it.0.clone()).collect(),
            catalog: wiring.catalog,
            auth: wiring.auth,
            servers: wiring.servers.clone(),
            calls: Calls::new(wiring.upstreams, wiring.guarded, options.guard, mapped)?,
            documents: Documents::new(
                Loader::new(
                    wiring.deliver,
                    outside,
                    wiring.shelf,
                    options.structured_content,
                ),
                wiring.servers,
            ),
            remotes: apis.chain(servers).collect(),
            recent: Default::default(),
            silent: Default::default(),
            bodies: Budget::new("MCP message", BUDGET_BYTES),
            origins: wiring.origins,
            origin_patterns: options
                .origins
                .iter()
                .filter_map(|it| pattern(it))
                .collect(),
            public_url: options.public_url,
            passes_token_to_targets: options.passes_token_to_targets,
        })
    }

    /// Whether `path` is one of its routes.
    pub fn serves(path: &str) -> bool {
        Route::of(path).is_some()
    }

    /// Answers a request that has passed the `_meta`, caller and visibility layers.
    pub fn serve(&'static self, request: Request) -> impl Future<Output = Outcome> + Send {
        // A 404 or 405 could otherwise be cached, and shown to a caller who may see more.
        let no_store = HeaderValue::from_static("no-store");
        (self.route(request)).map_err(|refusal| refusal.with_header(CACHE_CONTROL, no_store))
    }

    async fn route(&'static self, request: Request) -> Outcome {
        let (asker, mut body) = request.into_parts();
        // The `_meta` layer has read every POST under `/mcp`. `body` holds its share of the budget.
        let message = bytes(&body);
        if !self.catalog.is_complete() {
            Box::pin(self.catalog.complete()).await?;
        }
        let (outcome, name) = match Route::of(asker.uri.path()).ok_or_else(Refusal::not_found)? {
            Route::Mcp(Some(name)) => (self.named(name, &asker, &message).await, Some(name)),
            Route::Mcp(None) => (Box::pin(self.unnamed(&asker, &message)).await, None),
            Route::Tools(name) => (Box::pin(self.tools(name, &asker, &mut body)).await, None),
            Route::Metadata(resource) => {
                must_be(Method::GET, &asker)?;
                let name = mcp_meta::name_under(resource, "/mcp");
                let name = name.or(resource.is_empty().then_some(None));
                return self.metadata(&asker, name.ok_or_else(Refusal::not_found)?, resource);
            }
            Route::ChosenMetadata(oauth) => {
                return must_be(Method::GET, &asker).and_then(|()| self.chosen_metadata(oauth));
            }
        };
        outcome.map_err(|refusal| {
            let resource = name.map_or("/mcp".into(), |name| format!("/mcp/{name}"));
            self.point_to_metadata(refusal, &asker, &resource)
        })
    }

    /// The series by tool that `caller` may read. Names that a list would hide stay hidden.
    pub fn metrics(&self, caller: &Caller) -> Vec<MetricFamily> {
        let is_open = |source: Source| {
            caller.sees(source.visibility())
                && !source.has_path_rules()
                && source.tool_rules().is_empty()
                && self.rule(&source).is_none()
        };
        (self.calls.metrics)
            .gather(|name| caller.is_internal() || self.source(name).is_some_and(is_open))
    }

    async fn named(&'static self, name: &str, asker: &Parts, body: &Bytes) -> Outcome {
        self.check_origin(asker)?;
        let access = self.enter(self.visible(name, asker)?, asker).await?;
        match &access.source {
            Source::Api(owner) => self.answer(&Menu::One(&access, owner), asker, body).await,
            Source::Server(server) => {
                Box::pin(self.relay(&access, server, asker, body.clone())).await
            }
        }
    }

    async fn unnamed(&'static self, asker: &Parts, body: &Bytes) -> Outcome {
        self.check_origin(asker)?;
        let query = Query::parse(asker.uri.query())?;
        if query.document.is_none() {
            let picked = query.functions.as_deref();
            self.enter_combined(picked, asker).await?;
            return self.answer(&Menu::Combined(picked), asker, body).await;
        }
        must_be(Method::POST, asker)?;
        match self.choose(query, asker).await? {
            Ok(chosen) => self.answer(&Menu::Chosen(&chosen), asker, body).await,
            Err(challenge) => challenge,
        }
    }

    async fn tools(&'static self, name: Option<&str>, asker: &Parts, body: &mut Body) -> Outcome {
        self.check_origin(asker)?;
        must_be(name.map_or(Method::GET, |_| Method::POST), asker)?;
        match (
            self.choose(Query::parse(asker.uri.query())?, asker).await?,
            name,
        ) {
            (Err(challenge), _) => challenge,
            (Ok(chosen), None) => chosen.describe(self, asker).await,
            (Ok(chosen), Some(name)) => {
                let body = self
                    .bodies
                    .read(std::mem::take(body), MAX_BODY_BYTES as u32)
                    .await?;
                chosen.run(self, asker, name, &bytes(&body)).await
            }
        }
    }

    fn visible(&self, name: &str, asker: &Parts) -> Result<Source, Refusal> {
        let source = self.source(name).ok_or_else(Refusal::not_found)?;
        (tags(asker).caller()).must_see(source.visibility(), asker.uri.path())?;
        Ok(source)
    }

    /// That an origin is the `Host` proves nothing alone: a page can point its own name at the
    /// gateway. But such a page has no admin token, as the dashboard does.
    fn check_origin(&self, asker: &Parts) -> Result<(), Refusal> {
        let Some(origin) = asker.headers.get(ORIGIN) else {
            return Ok(());
        };
        let origin = origin.to_str().unwrap_or_default();
        let request = Request::from_parts(asker.clone(), Body::empty());
        let caller = tags(asker).caller();
        let authority = origin.split_once("://").map(|it| it.1.as_bytes());
        if caller.is_admin && authority.is_some() && authority == caller.host(&request) {
            return Ok(());
        }
        let is_asked_at_loopback = || {
            let host = headers::host(&request).map(String::from_utf8_lossy);
            host.and_then(|it| Url::parse(&format!("http://{it}")).ok())
                .is_some_and(|it| is_loopback(&it))
        };
        let is_ours = |url: Url| {
            self.public_url.iter().any(|it| is_same_origin(it, &url))
                || (is_loopback(&url) && is_asked_at_loopback())
        };
        let is_named = |it: &String| it != "*" && it.eq_ignore_ascii_case(origin);
        if self.origins.iter().any(is_named)
            || self.origin_patterns.iter().any(|it| it.is_match(origin))
            || origin.parse().is_ok_and(is_ours)
        {
            return Ok(());
        }
        let detail = "A page may use MCP only if SlimFaas__CorsAllowOrigin names its origin.";
        Err(Refusal::new(Cause::NotAllowed, detail).with_note(format!("{origin:.200}: {detail}")))
    }
}

/// `None` for wildcards alone, since no page may call unless it is named.
fn pattern(origin: &str) -> Option<Regex> {
    origin.contains(char::is_alphanumeric).then_some(())?;
    let escaped = regex::escape(origin.trim_end_matches('/'));
    let pattern = escaped.replace(r"\*", ".*").replace(r"\?", ".");
    Regex::new(&format!("(?i)^{pattern}$")).ok()
}

fn bytes(body: &Body) -> Bytes {
    body.as_bytes().cloned().unwrap_or_default()
}

fn must_be(method: Method, asker: &Parts) -> Result<(), Refusal> {
    if asker.method == method {
        return Ok(());
    }
    let allowed = HeaderValue::from_str(method.as_str()).expect("a method is a header value");
    Err(Refusal::new(
        Cause::MethodNotAllowed,
        "The route does not take this method.",
    )
    .with_header(ALLOW, allowed))
}
