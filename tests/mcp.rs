//! The MCP endpoints.

mod api;
mod caller;
mod combined;
mod functions;
mod outside;
mod query;
mod servers;
mod sleeping;
mod tokens;
