//! The MCP endpoints.

pub(crate) mod api;
pub(crate) mod caller;
mod combined;
mod functions;
mod outside;
mod query;
mod servers;
mod sleeping;
mod tokens;
