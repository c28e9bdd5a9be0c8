//! The demo's function.

use std::net::Ipv4Addr;
use std::time::Instant;
use std::{io, process};

use axum::Router;
use tokio::net::TcpListener;

pub(crate) const COMMAND: &str = "demo-hello";

pub(crate) fn run(port: u16) -> io::Result<()> {
    let started = Instant::now();
    let hello = Router::new().fallback(move || async move {
        let (id, age) = (process::id(), started.elapsed().as_secs_f64());
        format!("Hello from process {id}, which has been awake for {age:.3} s.\n")
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        axum::serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, hello).await
    })
}
