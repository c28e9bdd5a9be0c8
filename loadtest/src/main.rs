//! Measures slimgate beside its peers. `docs/performance.md` gives the method.
//!
//! Each subcommand is a module of [`mod@bench`]. The other modules are what they share.

mod bench;
mod client;
mod cores;
mod function;
mod h2load;
mod kv;
mod pattern;
mod process;
mod product;
mod report;
mod usage;
mod wrk;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Measures slimgate beside its peers, on this machine's loopback.
#[derive(Parser)]
enum Command {
    /// Every feature beside a peer or a floor, in one table and one plot
    All(bench::all::Options),
    /// CPU time for each proxied request, beside nginx, HAProxy and Traefik
    Proxy(bench::proxy::Options),
    /// Memory for each of 10,000 idle or slow connections, beside nginx
    Idle(bench::proxy::idle::Options),
    /// What a cold call adds to starting the function's process, and what sleeping functions cost
    Wake(bench::wake::Options),
    /// Resident memory when idle and while large bodies stream
    Memory(bench::memory::Options),
    /// Writes and reads a second on three nodes, beside etcd and Redis
    Store(bench::store::Options),
    /// Memory, write rate, restart time and disk use with 2 GiB stored
    Capacity(bench::capacity::Options),
    /// Async calls on three nodes, beside etcd and NATS JetStream
    Async(bench::calls::Options),
    /// File transfers on three nodes, beside nginx and plain writes
    Files(bench::files::Options),
    /// Sync calls and events through a WebSocket worker, at its own node and at another
    Workers(bench::workers::Options),
    /// One pass of the autoscaler over many functions, and what sleeping ones cost it
    Scale(bench::scale::Options),
    /// Calls of an OpenAPI tool and the compiling of a document, beside FastMCP
    Mcp(bench::mcp::Options),
    /// What local mode adds to a job's start, and how late 10,000 schedules fire
    Jobs(bench::jobs::Options),
    /// Three nodes under every kind of traffic and faults, then under twice their peak load
    Soak(bench::soak::Options),
    /// The function that `soak` calls
    #[command(hide = true)]
    SoakFunction(function::Options),
    /// The floor that `proxy` measures
    #[command(hide = true)]
    Relay(bench::proxy::relay::Options),
    /// The program that `jobs` runs
    #[command(hide = true)]
    Job(bench::jobs::JobOptions),
    /// The function that the other commands put behind the gateway
    #[command(hide = true)]
    Function(function::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::All(options) => until_signal(bench::all::run(options)).await,
        Command::Proxy(options) => until_signal(bench::proxy::run(options)).await,
        Command::Idle(options) => until_signal(bench::proxy::idle::run(options)).await,
        Command::Wake(options) => until_signal(bench::wake::run(options)).await,
        Command::Memory(options) => until_signal(bench::memory::run(options)).await,
        Command::Store(options) => until_signal(bench::store::run(options)).await,
        Command::Capacity(options) => until_signal(bench::capacity::run(options)).await,
        Command::Async(options) => until_signal(bench::calls::run(options)).await,
        Command::Files(options) => until_signal(bench::files::run(options)).await,
        Command::Workers(options) => until_signal(bench::workers::run(options)).await,
        Command::Scale(options) => until_signal(bench::scale::run(options)).await,
        Command::Mcp(options) => until_signal(bench::mcp::run(options)).await,
        Command::Jobs(options) => until_signal(bench::jobs::run(options)).await,
        Command::Soak(options) => until_signal(bench::soak::run(options)).await,
        Command::SoakFunction(options) => bench::soak::app::serve(options).await,
        Command::Relay(options) => bench::proxy::relay::serve(options).await,
        Command::Job(options) => bench::jobs::job(options),
        Command::Function(options) => function::serve(options).await,
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("loadtest: {error:#}");
    ExitCode::FAILURE
}

/// A signal drops the benchmark, which ends its processes and removes its files.
async fn until_signal(benchmark: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        outcome = benchmark => return outcome,
    }
    bail!("interrupted")
}
