//! `slimgate mcp stdio`.

use std::env;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::anyhow;
use axum::Router;
use axum::routing::{any, get};
use axum::serve::ListenerExt;
use clap::Args;
use http::StatusCode;
use slimgate_mcp::stdio::{Bridge, Options};
use slimgate_model::Body;
use tokio::net::TcpListener;

use super::{Failure, refused};
use crate::node::Signals;

#[derive(Args)]
pub(crate) struct Stdio {
    /// The port to listen on
    #[arg(long, env = "PORT")]
    port: u16,
    /// The address to listen on [default: 127.0.0.1, or 0.0.0.0 in a container]
    #[arg(long)]
    address: Option<IpAddr>,
    /// The most processes for clients with a session; the longest idle one makes room for another
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    max_processes: u16,
    /// Refuse revision 2026-07-28, whose clients share one process, so that each opens a session
    #[arg(long)]
    sessions_only: bool,
    /// The server's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(options: Stdio) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(serve(options))
}

async fn serve(mut options: Stdio) -> Result<(), Failure> {
    let mut signals = Signals::new()?;
    let address = (options.address.unwrap_or_else(usual_address), options.port);
    let listener = TcpListener::bind(address).await.map_err(|error| {
        refused(format_args!(
            "cannot listen on port {} of {}: {error}",
            address.1, address.0
        ))
    })?;
    let program = options.command.remove(0);
    let name = program.display().to_string();
    let bridge = Bridge::start(Options {
        program,
        arguments: options.command,
        max_processes: options.max_processes.into(),
        is_sessions_only: options.sessions_only,
    });
    let bridge = bridge.map_err(|error| refused(format_args!("cannot start {name}: {error}")))?;
    eprintln!("Serving {name} at http://{}/mcp", listener.local_addr()?);
    let endpoint = bridge.clone();
    let mcp = any(async move |request: axum::extract::Request| {
        (endpoint.serve(request.map(Body::new)).await).map(axum::body::Body::new)
    });
    // At any other path, a gateway's rules for this one would not hold.
    let routes = Router::new()
        .route("/health", get("OK"))
        .route("/mcp", mcp.clone())
        .route("/mcp/", mcp)
        .fallback((StatusCode::NOT_FOUND, "The MCP endpoint is /mcp."));
    // Events are small, and must not wait for each other's acknowledgement.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let outcome = tokio::select! {
        biased;
        _ = signals.next() => Ok(()),
        exit = bridge.failure() => Err(anyhow!("{name} ended before any client came ({exit})").into()),
        served = axum::serve(listener, routes) => served.map_err(Failure::from),
    };
    bridge.stop().await;
    outcome
}

/// The endpoint has no access control, so only a container's is open to other hosts. A replica of
/// local mode is reached by loopback wherever it runs.
fn usual_address() -> IpAddr {
    let marks = ["/.dockerenv", "/run/.containerenv"];
    let is_contained = env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        || marks.iter().any(|it| Path::new(it).exists());
    match is_contained && env::var_os("SLIMFAAS_PORT").is_none() {
        true => Ipv4Addr::UNSPECIFIED.into(),
        false => Ipv4Addr::LOCALHOST.into(),
    }
}
