//! The Model Context Protocol, and OpenAPI documents as tools.

pub mod openapi;
pub mod shelf;
