//! The floor of any proxy: a program that only copies bytes between two sockets.

use std::env;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::servers::{Peer, Proxy, Upstream};
use super::{Run, Series};
use crate::cores::Core;
use crate::process::{self, free_ports};
use crate::report::{median, verdict};

/// The most that slimgate should add to the relay's CPU time, as a share of what nginx adds.
const AIM: f64 = 0.5;
pub(super) const NAME: &str = "bare TCP relay";

#[derive(clap::Args)]
pub(crate) struct Options {
    port: u16,
    upstream: u16,
}

pub(crate) async fn serve(Options { port, upstream }: Options) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    loop {
        let (mut caller, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut function = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
            caller.set_nodelay(true)?;
            function.set_nodelay(true)?;
            copy_bidirectional(&mut caller, &mut function).await
        });
    }
}

/// It serves only the small case, from a port of the upstream that expects no rewriting.
pub(super) async fn start(folder: &Path, core: Core, to: &Upstream) -> Result<Proxy> {
    let port = free_ports(1)?;
    let mut command = process::command(env::current_exe()?, folder);
    command.arg("relay");
    command.args([port, to.port + 1].map(|it| it.to_string()));
    Proxy::start(NAME, None, command, core, port).await
}

/// Prints what each build adds to the relay, beside what nginx adds.
pub(super) fn show(results: &[Series<'_>]) {
    let of = |name| results.iter().find(|it| it.proxy.name == name);
    let (Some(relay), Some(nginx)) = (of(NAME), of(Peer::Nginx.program())) else {
        return;
    };
    let added = |series: &Series<'_>| {
        let rounds = series.runs.iter().zip(&relay.runs);
        let each = Run::microseconds_each;
        median(rounds.map(|(own, floor)| each(own) - each(floor)))
    };
    for build in results.iter().filter(|it| it.proxy.is_slimgate()) {
        let (ours, theirs) = (added(build), added(nginx));
        println!(
            "Above the relay, {} adds {ours:.1} µs and nginx {theirs:.1}: {:.2} ({}: ≤ {AIM})\n",
            build.proxy.name,
            ours / theirs,
            verdict(ours <= AIM * theirs)
        );
    }
}
