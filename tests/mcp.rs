//! The MCP endpoints.

mod servers;
