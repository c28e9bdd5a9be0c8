//! Tower layers for a gateway that wakes functions on demand.
//!
//! Every layer takes a [`Request`] and gives a [`Response`] or a [`Refusal`], so they stack in any
//! order and each works alone. [`adapt`] puts them in front of any axum or tower application, as
//! `examples/in_front_of_axum.rs` shows. slimgate stacks them in this order:
//!
//! | Layer | Does | Needs above it |
//! |---|---|---|
//! | [`observe`] | Request ids, metrics and spans | |
//! | [`cors`] | Answers preflights and marks responses | |
//! | [`reply`] | Turns a refusal into an HTTP answer | |
//! | [`shed`] | Holds or refuses calls while the node is overloaded | |
//! | [`resolve`] | Tags the request with its [`Target`](model::Target) | |
//! | [`mcp_meta`] | Copies an MCP call's `_meta` to headers | a target |
//! | [`caller`] | Tags the request with its [`Caller`](model::Caller) | a [`Peer`](model::Peer) |
//! | [`visibility`] | Hides what is private | a target and a caller |
//! | [`auth`] | Asks for a bearer token | a target and a caller |
//! | [`rate_limit`] | Refuses calls that come too fast | a target and a caller |
//! | [`body_limit`] | Refuses a body that is too large | |
//! | [`queue`] | Queues an async call and answers 202 | a target |
//! | [`backpressure`] | Bounds the calls that wait | a target |
//! | [`wake`] | Holds a call until a replica is ready | a target |
//! | [`balance`] | Tags the request with a [`Replica`](model::Replica) | a target |
//!
//! No layer has a capacity of its own to wait for: `poll_ready` only asks the inner service.

pub mod adapt;
pub mod auth;
pub mod backpressure;
pub mod balance;
pub mod body_limit;
pub mod caller;
mod check;
pub mod cors;
pub mod mcp_meta;
pub mod observe;
pub mod queue;
pub mod rate_limit;
pub mod reply;
pub mod resolve;
mod route_table;
pub mod shed;
pub mod visibility;
pub mod wake;

pub use check::{Check, Checked};
pub use route_table::RouteTable;
pub use slimgate_model as model;
use slimgate_model::{Outcome, Refusal, Request, Response};

/// A service that the layers can wrap. Every fitting tower service is one.
pub trait Inner:
    tower::Service<Request, Response = Response, Error = Refusal, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Inner for S where
    S: tower::Service<Request, Response = Response, Error = Refusal, Future: Send + 'static>
        + Clone
        + Send
        + 'static
{
}

/// Makes the manual's example a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/layers.md")]
struct Manual;

/// The future of a layer that has to wait.
pub type Waiting = futures_util::future::BoxFuture<'static, Outcome>;

/// Takes the service that was polled ready, for a future to call later, and leaves a clone.
fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}
