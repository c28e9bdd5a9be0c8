//! A small function to put behind the gateway, so that no other language is needed.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use hyper::header::CONTENT_LENGTH;
use tokio::net::TcpListener;

use crate::{pattern, process};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, env = "PORT")]
    port: u16,
    /// A file with the milliseconds to wait before listening
    #[arg(long)]
    delay_from: Option<PathBuf>,
}

/// The command that runs the function on `port`.
pub(crate) fn command(port: u16, folder: &Path) -> Result<Command> {
    let mut command = process::command(env::current_exe()?, folder);
    command.arg("function").env("PORT", port.to_string());
    Ok(command)
}

pub(crate) async fn serve(options: Options) -> Result<()> {
    serve_with(options, Router::new()).await
}

/// Serves `routes` beside its own.
pub(crate) async fn serve_with(options: Options, routes: Router) -> Result<()> {
    if let Some(file) = options.delay_from {
        thread::sleep(Duration::from_millis(fs::read_to_string(file)?.parse()?));
    }
    let download = async |extract::Path(length): extract::Path<u64>| {
        ([(CONTENT_LENGTH, length)], pattern::body(length))
    };
    let routes = routes
        .route("/health", get(async || "OK"))
        .route("/pid", get(async || std::process::id().to_string()))
        .route("/echo", post(async |body: Body| body))
        .route("/bytes/{length}", get(download));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, routes).await?)
}
