//! Jobs: what a user defines, what a caller asks for, and the runs that come of it.
//!
//! | Who | Does |
//! |---|---|
//! | An orchestrator | Publishes its [`JobDefinition`]s and its runs on the [`JobBoard`], on every node. As a [`JobRunner`] it starts one try, removes a run, and streams its log. |
//! | The leader | Keeps the queue, the parallelism and the dependencies. It decides on each further try, records the end, and removes the run after its TTL. |
//!
//! So a runner has no timer. Only one that [retries by itself](JobRunner::retries_itself) reads
//! the backoff limit.

mod annotations;
mod board;
mod configuration;
mod definition;
mod fields;
mod name;
mod request;
mod resources;
mod run;

pub use self::board::{Definitions, JobBoard, Reports};
pub use self::configuration::JobsConfiguration;
pub use self::definition::JobDefinition;
pub use self::name::{InvalidJobName, JobName};
pub use self::request::{EnvSource, EnvVar, JobRequest};
pub use self::resources::{Resources, quantity};
pub use self::run::{JobRunner, RunError, RunInfo, RunOrder, RunPhase, ticks};
