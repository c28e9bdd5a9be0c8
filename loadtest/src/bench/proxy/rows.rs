//! The proxy's rows of `all`. Each is held against the peer that does best in it.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::protocols::{Certificate, Protocol};
use super::servers::{Peer, Proxy, Upstream};
use super::streams::{self, Kind, Stream};
use super::{ANSWERS, Case, PREFIX, Run, SMALL_BYTES, Series, measure};
use crate::bench::all::{Beside, Figures, Plan, Unit};
use crate::cores::{self, Core};
use crate::pattern;
use crate::wrk::{Generator, Load, Turns};

/// The upstream looks for the last.
const HEADERS: usize = 64;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// slimgate first, and then its peers.
struct Field<'a> {
    plan: &'a Plan,
    proxies: Vec<Proxy>,
    load_core: Core,
    unit: Unit,
}

impl<'a> Field<'a> {
    async fn of_all(
        plan: &'a Plan,
        folder: &Path,
        (core, load_core): (Core, Core),
        upstream: &Upstream,
    ) -> Result<Self> {
        let mut proxies = vec![Proxy::slimgate(&plan.build, folder, core, upstream).await?];
        for peer in [Peer::Nginx, Peer::Haproxy, Peer::Traefik] {
            proxies.push(Proxy::peer(peer, folder, core, upstream).await?);
        }
        Ok(Self::new(plan, proxies, load_core))
    }

    async fn speaking(
        protocol: Protocol,
        plan: &'a Plan,
        folder: &Path,
        (core, load_core): (Core, Core),
        upstream: &Upstream,
    ) -> Result<Self> {
        let (certificate, mut proxies) = (Certificate::new(folder)?, Vec::new());
        for build in [Some(&plan.build), None] {
            proxies.push(protocol.proxy(build, &certificate, core, upstream).await?);
        }
        Ok(Self::new(plan, proxies, load_core))
    }

    fn new(plan: &'a Plan, proxies: Vec<Proxy>, load_core: Core) -> Self {
        Self {
            plan,
            proxies,
            load_core,
            unit: Unit::CpuMicroseconds,
        }
    }

    async fn row(&self, name: &str, load: &impl Generator) {
        let measure = self.compare(load, self.plan.turns());
        self.plan.row(name, measure).await;
    }

    async fn compare(&self, load: &impl Generator, turns: Turns) -> Result<Figures> {
        let results = measure(load, self.load_core, &self.proxies, turns).await?;
        for series in &results {
            if let Some(failure) = series.failure() {
                bail!("{}: {failure}", series.proxy.name);
            }
        }
        let figure = |run: &Run| match self.unit {
            Unit::PerSecond => run.rate(),
            _ => run.microseconds_each(),
        };
        let against = |other: &Series<'_>| {
            let rounds = results[0].runs.iter().zip(&other.runs);
            let pairs = rounds.map(|(ours, theirs)| [ours, theirs].map(figure));
            let peer = Beside::Peer(other.proxy.peer?.title());
            Some(Figures::new(self.unit, peer, pairs))
        };
        let mut all: Vec<_> = results.iter().filter_map(against).collect();
        all.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
        all.into_iter().reduce(Figures::also).context("no peer")
    }
}

fn size(bytes: usize) -> String {
    match bytes {
        ..KIB => format!("{bytes} B"),
        KIB..MIB => format!("{} KiB", bytes / KIB),
        _ => format!("{} MiB", bytes / MIB),
    }
}

fn get(folder: &Path, path: &str, connections: u32, expected: &str) -> Result<Load> {
    let path = format!("{PREFIX}/{path}");
    Load::new(folder, path, connections, None, expected)
}

fn reconnecting(folder: &Path) -> Result<Load> {
    let load = get(folder, "small", 16, &pattern::text(SMALL_BYTES))?;
    Ok(load.header("Connection: close".into()))
}

pub(crate) async fn plain(plan: &Plan) -> Result<()> {
    let (folder, cores) = (tempfile::tempdir()?, cores::pair()?);
    let folder = folder.path();
    let upstream = Upstream::start(folder, cores.1).await?;
    let field = Field::of_all(plan, folder, cores, &upstream).await?;
    for (path, bytes) in ANSWERS {
        for connections in [1, 16, 256] {
            let load = get(folder, path, connections, &pattern::text(bytes))?;
            let mut turns = plan.turns();
            // Answers that are under way when a run ends have cost time, and do not count.
            if bytes * connections as usize > 64 * MIB {
                turns.seconds *= 4;
            }
            let name = format!("GET {}, {connections} at a time", size(bytes));
            plan.row(&name, field.compare(&load, turns)).await;
        }
    }
    field
        .row(Case::Post.title(), &Case::Post.load(folder)?)
        .await;

    let small = pattern::text(SMALL_BYTES);
    let headers = (1..=HEADERS).map(|number| format!("X-Extra-{number}: {}", &small[..32]));
    let load = headers.fold(get(folder, "headers", 16, &small)?, Load::header);
    field.row(&format!("{HEADERS} more headers"), &load).await;
    field
        .row("A new connection for each call", &reconnecting(folder)?)
        .await;
    Ok(())
}

pub(crate) async fn protocols(plan: &Plan) -> Result<()> {
    let (folder, cores) = (tempfile::tempdir()?, cores::pair()?);
    let upstream = Upstream::start(folder.path(), cores.1).await?;
    for protocol in [Protocol::Tls, Protocol::H2c, Protocol::H2] {
        let field = Field::speaking(protocol, plan, folder.path(), cores, &upstream).await?;
        for case in [Case::Small, Case::Post, Case::Large] {
            let name = format!("{}, {}", protocol.title(), case.title());
            field.row(&name, &protocol.load(case, folder.path())?).await;
        }
        if protocol == Protocol::Tls {
            let load = reconnecting(folder.path())?.over_tls();
            field.row("A new TLS connection for each call", &load).await;
        }
    }
    Ok(())
}

pub(crate) async fn streams(plan: &Plan) -> Result<()> {
    let (folder, cores) = (tempfile::tempdir()?, cores::pair()?);
    let folder = folder.path();
    // This process is the upstream, and mostly the load too.
    let _pinned = cores.1.hold()?;
    let upstream = streams::upstream().await?;
    let field = Field::of_all(plan, folder, cores, &upstream).await?;
    let whole = |bytes: usize| {
        let pieces: Vec<_> = pattern::pieces(bytes as u64).collect();
        String::from_utf8(pieces.concat())
    };
    for bytes in [256 * KIB, 2 * MIB] {
        let (path, body) = (format!("{PREFIX}/upload"), whole(bytes)?);
        let load = Load::new(folder, path, 16, Some(&body), &bytes.to_string())?;
        field.row(&format!("Upload {}", size(bytes)), &load).await;
    }
    for bytes in [SMALL_BYTES, 256 * KIB] {
        let load = get(folder, &format!("chunked/{bytes}"), 16, &whole(bytes)?)?;
        let name = format!("A chunked answer of {}", size(bytes));
        field.row(&name, &load).await;
    }
    let both_sizes = async |field: &Field<'_>, kind: Kind| {
        for bytes in [SMALL_BYTES, 64 * KIB] {
            let name = format!("{} of {}", kind.title(), size(bytes));
            field.row(&name, &Stream { kind, bytes }).await;
        }
    };
    both_sizes(&field, Kind::Events).await;
    both_sizes(&field, Kind::WebSocket).await;
    drop(field);
    let field = Field::speaking(Protocol::H2c, plan, folder, cores, &upstream).await?;
    both_sizes(&field, Kind::GrpcCall).await;
    both_sizes(&field, Kind::GrpcStream).await;
    Ok(())
}

pub(crate) async fn cores(plan: &Plan) -> Result<()> {
    let (own, other) = cores::pair()?;
    let both = own.and(other);
    for (title, cores) in [("One core", (own, other)), ("Two cores", (both, both))] {
        let folder = tempfile::tempdir()?;
        let upstream = Upstream::start(folder.path(), cores.1).await?;
        let field = Field {
            unit: Unit::PerSecond,
            ..Field::of_all(plan, folder.path(), cores, &upstream).await?
        };
        for case in [Case::Small, Case::Large] {
            let name = format!("{title}, {}", case.title());
            field.row(&name, &case.load(folder.path())?).await;
        }
    }
    Ok(())
}
