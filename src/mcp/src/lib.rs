//! The Model Context Protocol, and OpenAPI documents as tools.

mod object;
pub mod openapi;
pub mod protocol;
mod push;
pub mod servers;
pub mod shelf;
pub mod upstream;
