//! A request's way through the gateway, from top to bottom.

mod workers;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::Either;
use slimgate_control::{Dispatcher, Scaler};
use slimgate_layers::auth::GrantLayer;
use slimgate_layers::backpressure::BackpressureLayer;
use slimgate_layers::balance::BalanceLayer;
use slimgate_layers::body_limit::BodyLimitLayer;
use slimgate_layers::caller::CallerLayer;
use slimgate_layers::caller::newcomer::NewcomerLayer;
use slimgate_layers::cors::CorsLayer;
use slimgate_layers::mcp_meta::{Mapping, McpMetaLayer};
use slimgate_layers::observe::{self, ObserveLayer, TraceLayer};
use slimgate_layers::queue::{AsyncCall, Enqueue, QueueLayer};
use slimgate_layers::reply::ReplyLayer;
use slimgate_layers::resolve::{ByPath, ResolveLayer};
use slimgate_layers::shed::ShedLayer;
use slimgate_layers::visibility::VisibilityLayer;
use slimgate_layers::wake::WakeLayer;
use slimgate_layers::{Check, Checked, Inner};
use slimgate_mcp::upstream;
use slimgate_model::{
    Caller, Deliver, Function, FunctionCall, Refusal, Request, Response, Visibility,
};
use slimgate_proxy::Proxy;
use slimgate_workers::Workers;
use tower::util::BoxService;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};

use self::workers::{FitsWorker, Transport};
use crate::node::Node;
use crate::routes;
use crate::server::Conversation;
use crate::settings::Settings;
use crate::status::{self, Recorder, Trailed};
use crate::tls::redirect::Redirect;

/// The whole stack. It is always ready.
pub(crate) type Stack = BoxService<Request, Response, Infallible>;

/// Gives a way to build one stack for each thread. They share counters, budgets and routes.
pub(crate) fn builder(
    settings: &Settings,
    node: &Node,
) -> anyhow::Result<impl Fn() -> Stack + use<>> {
    let trace = node.tracer.is_on().then(|| TraceLayer {
        tracer: node.tracer.clone(),
        routes: routes::table(),
    });
    let is_traced = trace.is_some();
    let mcp_meta = McpMetaLayer::new(Mapping::new(settings.mcp_meta_headers.clone())?);
    let redirect = Redirect {
        port: settings.tls.as_ref().and_then(|tls| tls.redirect()),
        worker_port: node.worker_port,
    };
    let front = ServiceBuilder::new()
        // First, so that it sees every answer, preflights and refusals too.
        .layer(ObserveLayer::new(&node.registry, routes::table())?.with_hosts(node.catalog.clone()))
        // Above reply: a page must be able to read why it was refused.
        .layer(CorsLayer::new(&settings.cors_origins))
        .layer(ReplyLayer)
        .layer(shed(settings, node))
        .layer(ResolveLayer(by_path(settings, node)))
        // Above caller, which must see a token that came in `_meta`.
        .layer(mcp_meta.clone().refuse_after_visibility())
        .layer(caller(settings, node))
        .map_request(move |request: Request| {
            if is_traced {
                observe::describe(&request);
            }
            request
        })
        .layer(GrantLayer(node.auth.clone()))
        // Below grant, so that a caller with a token does not wait.
        .layer(NewcomerLayer {
            caller: caller(settings, node),
            auth: node.auth.clone(),
        })
        // Below caller and grant, since internal callers are not redirected.
        .layer_fn(move |inner| Checked::new(redirect, inner));

    // A refused caller must not wake anything, nor learn anything from the layers below.
    let admit = ServiceBuilder::new()
        // Above auth, whose 401 would show that a private function exists.
        .layer(mcp_meta.hiding(VisibilityLayer))
        .layer(node.auth.clone())
        // Below auth: it counts by subject, and a caller with no token must not use up a limit.
        .layer(node.rate_limit.clone());

    let workers = node.workers;
    let recorder = &node.status.recorder;
    let deliver = deliver(settings, &node.scaler, workers, recorder);
    // A tool call is judged again, as the call to a function that it becomes.
    let mcp = routes::mcp::endpoint(
        settings,
        node,
        GrantLayer(node.auth.clone()).layer(admit.service(deliver.clone())),
        deliver.clone(),
    )?;
    let _ = node.mcp.set(mcp);
    // Beside the routes, so that a sync call does not pass through them.
    let routes = ServiceBuilder::new()
        .map_request(Conversation::deny)
        .layer_fn(|inner| Checked::new(FitsWorker(workers), inner))
        .layer(QueueLayer(queue(
            settings,
            node.dispatcher.clone(),
            recorder,
        )))
        .service(routes::service(node, mcp, settings.max_body_bytes));
    Ok(move || {
        let fork = Fork {
            deliver: deliver.clone(),
            routes: routes.clone(),
        };
        let stack = BoxService::new(front.service(admit.service(fork)));
        // Around the box, so that a node which does not trace pays nothing for it.
        match &trace {
            Some(trace) => BoxService::new(trace.layer(stack)),
            None => stack,
        }
    })
}

fn deliver(
    settings: &Settings,
    scaler: &Scaler,
    workers: &'static Workers,
    recorder: &'static Recorder,
) -> impl Inner + Sync + use<> {
    ServiceBuilder::new()
        .layer(BodyLimitLayer(settings.max_body_bytes))
        // Above wake, which makes calls wait.
        .layer(BackpressureLayer {
            per_function: settings.max_waiting_per_function,
            per_node: settings.max_waiting_per_node,
            open_per_function: settings.max_open_per_function,
        })
        // Above wake too, so that a watcher sees them wait.
        .layer_fn(move |inner| Trailed { recorder, inner })
        .layer(WakeLayer(waker(scaler.clone())))
        // Below wake: a call goes back to the line only when no replica is left to try.
        .layer(BalanceLayer)
        .service(transport(settings, workers))
}

fn transport(settings: &Settings, workers: &'static Workers) -> Transport {
    let verify_tls = !settings.allow_unsecure_ssl;
    let proxy = Proxy { verify_tls };
    Transport { proxy, workers }
}

/// The bottom of the stack alone, for MCP requests that must not keep a function awake.
pub(crate) fn direct(settings: &Settings, workers: &'static Workers) -> upstream::Sender {
    let transport = transport(settings, workers);
    upstream::Sender::new(move |request| Box::pin(transport.clone().oneshot(request)))
}

/// The same layers, for the async tries and events that the gateway sends itself.
pub(crate) fn entrance(
    settings: &Settings,
    scaler: &Scaler,
    workers: &'static Workers,
    recorder: &'static Recorder,
) -> Deliver {
    let deliver = deliver(settings, scaler, workers, recorder);
    Deliver::new(move |request| Box::pin(deliver.clone().oneshot(request)))
}

fn shed(settings: &Settings, node: &Node) -> ShedLayer {
    let limit = settings.cpu_limit.clone().unwrap_or_default();
    ShedLayer {
        overloaded: node.overloaded.clone(),
        retry_after: limit.retry_after,
        exempt_paths: limit.excluded_paths.into(),
    }
}

fn by_path(settings: &Settings, node: &Node) -> ByPath {
    ByPath {
        catalog: node.catalog.clone(),
        private_prefixes: match settings.data_visibility {
            Visibility::Private => Arc::new(["/cluster", "/debug", "/data"]),
            Visibility::Public => Arc::new(["/cluster", "/debug"]),
        },
    }
}

fn caller(settings: &Settings, node: &Node) -> CallerLayer {
    CallerLayer {
        catalog: node.catalog.clone(),
        internal_networks: settings.internal_networks.as_slice().into(),
        trusted_proxies: settings.trusted_proxies.as_slice().into(),
        named_origins: settings.cors_origins.as_slice().into(),
        local: node.is_local,
        admin_token: node.admin_token.clone(),
    }
}

fn queue(
    settings: &Settings,
    dispatcher: Dispatcher,
    recorder: &'static Recorder,
) -> impl Enqueue + use<> {
    let body_limit = BodyLimitLayer(settings.max_body_bytes);
    move |mut it: AsyncCall| {
        let dispatcher = dispatcher.clone();
        async move {
            body_limit.check(&mut it.request)?;
            let (function, caller) = (it.call.function.clone(), *Caller::of(&it.request));
            let id = (dispatcher.accept(it.call, it.request, it.delay, it.key)).await?;
            status::enqueued(recorder, &function, &caller);
            Ok(id.to_string())
        }
    }
}

fn waker(scaler: Scaler) -> impl Fn(&Arc<Function>) + Clone {
    move |function| scaler.wake(function)
}

/// Sends a call to its function, and any other request to the gateway's own routes.
#[derive(Clone)]
struct Fork<D, R> {
    deliver: D,
    routes: R,
}

impl<D: Inner, R: Inner> Service<Request> for Fork<D, R> {
    type Response = Response;
    type Error = Refusal;
    type Future = Either<D::Future, R::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        ready!(self.deliver.poll_ready(cx))?;
        self.routes.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match FunctionCall::of(&request) {
            Some(_) => Either::Left(self.deliver.call(request)),
            None => Either::Right(self.routes.call(request)),
        }
    }
}
