//! Every feature beside a peer or a floor, in one table and one plot.
//!
//! A group that has a benchmark of its own takes its rows from that one.

mod data;
mod events;
mod figures;
mod large;
mod plan;
mod plot;
mod start;
mod status;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

pub(crate) use self::figures::{Beside, Figures, Unit};
pub(crate) use self::plan::Plan;
use super::{calls, files, mcp, proxy, store, wake, workers};
use crate::process;
use crate::product::Builds;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// The groups to run, instead of all
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    only: Vec<Group>,
    /// The order of the table and of the plot
    #[arg(long, default_value = "ratio")]
    sort: Order,
    /// Where to write the plot, as SVG
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    settings: plan::Settings,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Order {
    /// The worst first
    Ratio,
    /// As they ran
    Group,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// Answers of four sizes on 1, 16 and 256 connections, many headers, new connections
    Proxy,
    /// TLS and HTTP/2
    Protocols,
    /// Uploads, chunked answers, server-sent events, WebSocket and gRPC
    Streams,
    /// Requests a second with one core and with two
    Cores,
    /// Writes and reads of small values
    Store,
    /// The other data routes, and values of 1 MiB
    Data,
    /// Lists, restart, backup and restore with many keys
    Large,
    /// Large and small files
    Files,
    /// Queued calls
    Async,
    /// Events to HTTP subscribers
    Events,
    /// Calls and events through a WebSocket worker
    Workers,
    /// The start of a job
    Jobs,
    /// OpenAPI tools
    Mcp,
    /// Status routes with many functions
    Status,
    /// The start of a node and of a cluster
    Start,
    /// Cold calls
    Wake,
}

impl Group {
    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Proxy | Self::Streams | Self::Cores => &["wrk", "nginx", "haproxy", "traefik"],
            Self::Protocols => &["h2load", "nginx"],
            Self::Store => &["etcd", "redis-server"],
            Self::Data | Self::Large => &["etcd"],
            Self::Files | Self::Status => &["nginx"],
            Self::Async => &["etcd", "nats-server"],
            Self::Mcp => &["wrk", "nginx", "python3"],
            Self::Start => &["nginx", "traefik", "etcd"],
            Self::Events | Self::Workers | Self::Jobs | Self::Wake => &[],
        }
    }

    async fn run(self, plan: &Plan) -> Result<()> {
        match self {
            Self::Proxy => proxy::rows::plain(plan).await,
            Self::Protocols => proxy::rows::protocols(plan).await,
            Self::Streams => proxy::rows::streams(plan).await,
            Self::Cores => proxy::rows::cores(plan).await,
            Self::Store => store::rows(plan).await,
            Self::Data => data::rows(plan).await,
            Self::Large => large::rows(plan).await,
            Self::Files => files::rows::rows(plan).await,
            Self::Async => calls::rows::rows(plan).await,
            Self::Events => events::rows(plan).await,
            Self::Workers => workers::rows::rows(plan).await,
            Self::Jobs => start::job(plan).await,
            Self::Mcp => mcp::rows::rows(plan).await,
            Self::Status => status::rows(plan).await,
            Self::Start => start::rows(plan).await,
            Self::Wake => wake::rows(plan).await,
        }
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let is_wanted = |group: &&Group| options.only.is_empty() || options.only.contains(group);
    let groups: Vec<_> = Group::value_variants().iter().filter(is_wanted).collect();
    // Whatever can be refused is refused now, and not after twenty minutes.
    let programs = groups.iter().flat_map(|group| group.programs());
    process::require(&programs.copied().collect::<Vec<_>>())?;
    let open = |path: &PathBuf| {
        let file = File::options().append(true).create(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))
    };
    let plot = options.plot.as_ref().map(open).transpose()?;
    let Ok([build]) = <[_; 1]>::try_from(options.builds.resolve()?) else {
        bail!("all measures one build: give --binary once");
    };
    let mut plan = Plan::new(build, options.settings)?;

    for group in groups {
        let value = group.to_possible_value().context("a group has no name")?;
        plan.group = value.get_name().into();
        let began = Instant::now();
        if let Err(error) = Box::pin(group.run(&plan)).await {
            plan.fail("the rest of the group", &error);
        }
        eprintln!("{} took {} s\n", plan.group, began.elapsed().as_secs());
    }

    let (mut rows, failures) = plan.finish();
    if options.sort == Order::Ratio {
        rows.sort_by(|a, b| b.figures.ratio.total_cmp(&a.figures.ratio));
    }
    print!("{}", figures::table(&rows));
    if let Some(mut file) = plot {
        file.set_len(0)?;
        file.write_all(plot::svg(&rows).as_bytes())?;
    }
    ensure!(failures.is_empty(), "failed:\n{}", failures.join("\n"));
    ensure!(!rows.is_empty(), "no row's name has the text of --matching");
    Ok(())
}
