//! The words that every part of slimgate shares. This crate does no I/O.
//!
//! - What travels: [`Request`], [`Response`], [`Body`] and [`Refusal`].
//! - What a request's [`Tags`] hold: its [`Peer`], [`Target`], [`Caller`], [`Token`] and [`Replica`].
//! - How the gateway calls a function itself: an [`Errand`] through [`Deliver`].
//! - What a user declares: [`FunctionName`], [`FunctionSpec`] and [`Endpoint`].
//! - What is true now: the [`Catalog`] of [`Function`]s and their [`Replica`]s, which an
//!   [`Orchestrator`] keeps current.
//! - What runs to an end instead of serving calls: a [`job`].
//! - Who else serves them: the other [`Nodes`].

mod ages;
mod body;
mod budget;
mod call;
mod catalog;
mod census;
mod cold_start;
mod cron;
mod dependency;
mod endpoint;
mod errand;
mod function;
pub mod headers;
mod hosts;
pub mod job;
mod line;
mod load;
mod name;
mod nodes;
mod orchestrator;
pub mod path;
#[cfg(test)]
mod properties;
mod refusal;
mod replica;
pub mod setting;
mod spec;
mod status_counts;
mod token;
pub mod trace;

pub use body::Body;
pub use budget::Budget;
pub use call::{Caller, FunctionCall, Peer, Relay, Tags, Target};
pub use catalog::Catalog;
pub use census::{Census, Standing};
pub use cold_start::ColdStart;
pub use cron::{Cron, InvalidCron};
pub use dependency::{Cycle, Dependency};
pub use endpoint::{Endpoint, InvalidEndpoint};
pub use errand::{Deliver, Errand, ErrandKind};
pub use function::{Activity, Awaited, Background, Function, Slot};
pub use hosts::{HostConflict, HostPattern, Hosts, host_name};
pub use line::Place;
pub use load::{DURATION_BOUNDS, Level, Load, Stopwatch};
pub use name::{FunctionName, InvalidName};
pub use nodes::{Alone, ListedNode, NodeList, Nodes};
pub use orchestrator::{Orchestrator, ReplicaInfo, Resources, Scale, ScaleError, Site, Workload};
pub use refusal::{Cause, Refusal};
pub use replica::Replica;
pub use spec::{
    AnnotationError, AuthChoice, AuthRule, FunctionSpec, Issuer, LimitBy, PathRule, Protocol,
    RateLimit, RetryPolicy, Subscription, ToolRules, Visibility,
};
pub use spec::{Declared, KafkaBinding};
pub use spec::{MetricType, Pace, Policy, ScaleSpec, Schedule, ScrapeSpec, Trigger, Unit};
pub use status_counts::StatusCounts;
pub use token::Token;

/// Starts every minted admin token, so that a node which has not learnt it yet can tell it anyway.
pub const MINTED_TOKEN_PREFIX: &str = "slimgate-admin-";

/// A request, as every layer takes it.
pub type Request = http::Request<Body>;

/// A response, as every layer gives it.
pub type Response = http::Response<Body>;

/// What a layer or the proxy makes of a request.
pub type Outcome = Result<Response, Refusal>;
