//! WebSocket workers: programs that dial in, register under a function's name and serve it.
//!
//! - A `socket` speaks the `protocol`, and its `registration` makes it a `session`.
//! - The `roster` joins this node's sessions with the other nodes', and puts them in the catalog.
//! - The `transport` is the bottom of the stack. It turns a request into a `job`, which a session
//!   here runs, or which the `relay` carries to the worker's node.
//!
//! A registration lasts exactly as long as a socket, so it is kept in memory and not in the log.
//! Workers thus need no quorum, and a node that dies leaves nothing to clean up.

mod job;
mod protocol;
mod registration;
mod relay;
mod roster;
mod session;
mod socket;
mod transport;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use slimgate_model::{Catalog, Outcome, Refusal, Request, Response};
use slimgate_store::Store;
use tokio_util::sync::CancellationToken;

use crate::relay::Mesh;
use crate::roster::Roster;

/// The settings of workers' sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The largest message that a worker is sent.
    pub max_message_bytes: usize,
    /// The time between pings. A worker that is silent from one to the next is disconnected.
    pub ping_period: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            // The Python client closes its socket at anything larger.
            max_message_bytes: 1 << 20,
            ping_period: Duration::from_secs(30),
        }
    }
}

/// A cheap handle on the workers of a cluster, as one node sees them.
#[derive(Clone)]
pub struct Workers(Arc<Shared>);

struct Shared {
    options: Options,
    catalog: Catalog,
    roster: Roster,
    mesh: Mesh,
    leaving: CancellationToken,
}

impl Workers {
    /// Workers that are kept in `catalog`. Other nodes learn of them once this is [run](Self::run).
    pub fn new(catalog: Catalog, options: Options) -> Self {
        Self(Arc::new(Shared {
            options,
            roster: Roster::new(catalog.clone()),
            catalog,
            mesh: Mesh::default(),
            leaving: CancellationToken::new(),
        }))
    }

    /// Shares workers with the other nodes of `store`'s cluster, until it is dropped.
    pub async fn run(self, store: Store) -> Infallible {
        tokio::select! {
            never = relay::run(&self.0, &store) => never,
            never = self.0.roster.yield_to_orchestrator() => never,
        }
    }

    /// Waits, for a bounded time, until this node knows the workers of the others.
    pub async fn caught_up(&self) {
        self.0.mesh.caught_up().await;
    }

    /// Answers a WebSocket handshake with 101. That response's body has no bytes: it runs the socket.
    ///
    /// A caller that is not admitted is disconnected and not refused, since clients retry only that.
    pub fn accept(&self, request: Request, is_admitted: bool) -> Result<Response, Refusal> {
        socket::accept(Arc::clone(&self.0), request, is_admitted)
    }

    /// Carries a request to the worker in its [`Tags`](slimgate_model::Tags).
    pub fn call(&self, request: Request) -> BoxFuture<'static, Outcome> {
        Box::pin(transport::call(Arc::clone(&self.0), request))
    }

    /// The largest body with which `request`, as an async call or an event, fits a worker's message.
    pub fn body_room(&self, request: &Request) -> u64 {
        transport::body_room(request, self.0.options.max_message_bytes)
    }

    /// Has every worker here finish its calls, and then reconnect elsewhere.
    pub fn leave(&self) {
        self.0.leaving.cancel();
    }
}
