//! Gives the MCP routes to their endpoint, ahead of the router that a tool call has no time for.

pub(super) mod api;
pub(crate) mod outside;

use std::task::{Context, Poll};

use slimgate_layers::{Inner, Waiting};
use slimgate_mcp::shelf::Shelf;
use slimgate_mcp::upstream::{Sender, Upstreams};
use slimgate_mcp::{Endpoint, Wiring};
use slimgate_model::{Refusal, Request, Response};
use tower::{Service, ServiceExt};

use crate::node::Node;
use crate::settings::Settings;

/// Never freed, so that a call shares no count with other threads.
pub(crate) fn endpoint(
    settings: &Settings,
    node: &Node,
    admit: impl Inner + Sync,
    deliver: impl Inner + Sync,
) -> anyhow::Result<&'static Endpoint> {
    let wiring = Wiring {
        catalog: node.catalog.clone(),
        auth: node.auth.clone(),
        servers: node.mcp_servers.clone(),
        shelf: Shelf::new(node.store.clone()),
        upstreams: Upstreams {
            admit: sender(admit),
            outside: outside::sender(None),
        },
        deliver: sender(deliver),
        guarded: outside::sender(Some(settings.mcp.guard.clone())),
        meta_headers: settings.mcp_meta_headers.clone().into_iter().collect(),
        origins: settings.cors_origins.clone(),
    };
    Ok(Box::leak(
        Endpoint::new(settings.mcp.clone(), wiring)?.into(),
    ))
}

fn sender(service: impl Inner + Sync) -> Sender {
    Sender::new(move |request| Box::pin(service.clone().oneshot(request)))
}

/// The endpoint, and `others` for every other route.
#[derive(Clone)]
pub(super) struct Fork<S> {
    pub(super) endpoint: &'static Endpoint,
    pub(super) others: S,
}

impl<S: Inner<Future = Waiting>> Service<Request> for Fork<S> {
    type Response = Response;
    type Error = Refusal;
    type Future = Waiting;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.others.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Waiting {
        match Endpoint::serves(request.uri().path()) {
            true => Box::pin(self.endpoint.serve(request)),
            false => self.others.call(request),
        }
    }
}
