//! Tests that start real slimgate processes on free ports.

#![expect(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod access;
mod auth;
mod backpressure;
mod backup;
mod calls;
mod cluster;
mod compose;
mod connection_limits;
mod connections;
mod contract;
mod cors;
mod data;
mod events;
mod files;
mod forwarding;
mod front_tls;
mod hosts;
mod http2;
mod import;
mod job_contract;
mod kubernetes;
mod limits;
mod local;
mod manifest;
mod mcp;
mod mcp_meta;
mod mcp_tools_command;
mod memory;
mod monitoring;
mod promql;
mod proxy_protocol;
mod rate_limit;
mod real_clients;
mod scaling;
mod settings;
mod shutdown;
mod space;
mod status_stream;
mod streaming;
mod support;
mod telemetry;
mod tls;
mod websockets;
mod workers;
