//! The Model Context Protocol, and OpenAPI documents as tools.

pub mod openapi;
pub mod protocol;
pub mod shelf;
pub mod upstream;
