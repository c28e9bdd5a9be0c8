//! The Model Context Protocol, and OpenAPI documents as tools.

mod calls;
mod documents;
mod endpoint;
mod era;
mod fetch;
mod guard;
mod listed;
mod metrics;
mod object;
pub mod openapi;
mod options;
pub mod protocol;
mod push;
pub mod servers;
pub mod shelf;
pub mod stdio;
mod toolbox;
pub mod upstream;

pub use endpoint::{Endpoint, Wiring};
pub use guard::Guard;
pub use options::{Options, OutsideApi};
pub use toolbox::download;
