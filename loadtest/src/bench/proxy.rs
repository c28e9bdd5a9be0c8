//! CPU time for each proxied request, beside other proxies that do the same work.

pub(crate) mod idle;
mod protocols;
pub(crate) mod relay;
pub(crate) mod rows;
pub(super) mod servers;
mod streams;
mod token;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::protocols::{Certificate, Protocol};
use self::servers::{Peer, Proxy, Upstream};
use crate::cores::{self, Core};
use crate::product::Builds;
use crate::report::{Table, median, range, verdict};
use crate::usage::{CpuClock, CpuTime};
use crate::wrk::{Answers, Generator, Load, Turns};
use crate::{pattern, process};

const PREFIX: &str = "/function/bench";
const SMALL_BYTES: usize = 64;
const POST_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 256 << 10;
/// The upstream's paths, and the bytes of each one's answer.
const ANSWERS: [(&str, usize); 4] = [
    ("small", SMALL_BYTES),
    ("medium", 4 << 10),
    ("large", LARGE_BYTES),
    ("huge", 2 << 20),
];
const WARM_UP_SECONDS: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// The requests to send
    #[arg(
        long = "case",
        value_name = "CASES",
        value_delimiter = ',',
        default_value = "small,post,large"
    )]
    cases: Vec<Case>,
    /// What callers speak. All but http1 are compared with nginx alone
    #[arg(
        long = "protocol",
        value_name = "PROTOCOLS",
        value_delimiter = ',',
        default_value = "http1,tls,h2c,h2"
    )]
    protocols: Vec<Protocol>,
    /// The proxies to compare with; none if the flag has no value
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "nginx,haproxy,traefik")]
    peers: Vec<Peer>,
    /// Leaves out the cost of a repeated token, which goes with the small case in http1
    #[arg(long)]
    no_token: bool,
    #[command(flatten)]
    turns: Turns,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Case {
    /// 64 B GET, 64 connections
    Small,
    /// 4 KiB POST, 64 connections
    Post,
    /// 256 KiB GET, 16 connections
    Large,
}

impl Case {
    fn title(self) -> &'static str {
        match self {
            Self::Small => "64 B GET, 64 at a time",
            Self::Post => "4 KiB POST, 64 at a time",
            Self::Large => "256 KiB GET, 16 at a time",
        }
    }

    /// The path, the calls at a time, and the bytes of the request and of its answer.
    fn shape(self) -> (&'static str, u32, Option<usize>, usize) {
        match self {
            Self::Small => ("small", 64, None, SMALL_BYTES),
            Self::Post => ("post", 64, Some(POST_BYTES), SMALL_BYTES),
            Self::Large => ("large", 16, None, LARGE_BYTES),
        }
    }

    fn load(self, folder: &Path) -> Result<Load> {
        let (path, connections, sent, expected) = self.shape();
        let (sent, expected) = (sent.map(pattern::text), pattern::text(expected));
        Load::new(
            folder,
            format!("{PREFIX}/{path}"),
            connections,
            sent.as_deref(),
            &expected,
        )
    }

    /// The most CPU time that slimgate should take, as a multiple of the peer's.
    fn target(self, peer: Peer) -> Option<f64> {
        match (self, peer) {
            (_, Peer::Nginx) => Some(1.1),
            (Self::Small, Peer::Traefik) => Some(0.4),
            _ => None,
        }
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let mut programs = vec!["wrk", "nginx"];
    programs.extend(options.peers.iter().map(|peer| peer.program()));
    if options.protocols.iter().any(|&it| it != Protocol::Http1) {
        programs.push("h2load");
    }
    process::require(&programs)?;
    let (proxy_core, load_core) = cores::pair()?;
    let builds = options.builds.resolve()?;

    let folder = tempfile::tempdir()?;
    let upstream = Upstream::start(folder.path(), load_core).await?;
    let mut proxies = Vec::new();
    for build in &builds {
        proxies.push(Proxy::slimgate(build, folder.path(), proxy_core, &upstream).await?);
    }
    for &peer in &options.peers {
        proxies.push(Proxy::peer(peer, folder.path(), proxy_core, &upstream).await?);
    }

    println!(
        "Proxy on core {}, load and upstream on core {}. Medians of {} runs of {} s.\n",
        proxy_core.0, load_core.0, options.turns.rounds, options.turns.seconds
    );
    let mut all_right = true;
    let is_plain = options.protocols.contains(&Protocol::Http1);
    for &case in options.cases.iter().filter(|_| is_plain) {
        println!("{}\n", case.title());
        let count = proxies.len();
        if case == Case::Small {
            proxies.push(relay::start(folder.path(), proxy_core, &upstream).await?);
        }
        let results = measure(
            &case.load(folder.path())?,
            load_core,
            &proxies,
            options.turns,
        )
        .await?;
        all_right &= show(case, &results);
        relay::show(&results);
        proxies.truncate(count);
    }
    let has_token = is_plain && options.cases.contains(&Case::Small) && !options.no_token;
    for build in builds.iter().filter(|_| has_token) {
        let cores = (proxy_core, load_core);
        all_right &= token::compare(build, folder.path(), cores, &upstream, options.turns).await?;
    }
    let certificate = Certificate::new(folder.path())?;
    for &protocol in options
        .protocols
        .iter()
        .filter(|&&it| it != Protocol::Http1)
    {
        let has_nginx = options.peers.contains(&Peer::Nginx);
        let mut proxies = Vec::new();
        for build in builds.iter().map(Some).chain(has_nginx.then_some(None)) {
            proxies.push(
                protocol
                    .proxy(build, &certificate, proxy_core, &upstream)
                    .await?,
            );
        }
        for &case in &options.cases {
            println!("{}: {}\n", protocol.title(), case.title());
            let load = protocol.load(case, folder.path())?;
            all_right &= show(
                case,
                &measure(&load, load_core, &proxies, options.turns).await?,
            );
        }
    }
    ensure!(all_right, "not every answer was right");
    Ok(())
}

/// Prints one case's results, and gives whether every answer was right.
fn show(case: Case, results: &[Series<'_>]) -> bool {
    println!("{}", table(case, results));
    let mut all_right = true;
    for series in results {
        if let Some(failure) = series.failure() {
            println!("{} FAILED: {failure}\n", series.proxy.name);
            all_right = false;
        }
    }
    all_right
}

/// The proxies take turns, so that a change in the machine's speed falls on all of them.
async fn measure<'a>(
    load: &impl Generator,
    core: Core,
    proxies: &'a [Proxy],
    turns: Turns,
) -> Result<Vec<Series<'a>>> {
    let mut results = Vec::new();
    for proxy in proxies {
        let warm_up = load.run(core, proxy.port, WARM_UP_SECONDS).await;
        let warm_up = warm_up.with_context(|| proxy.name.clone())?;
        results.push(Series {
            proxy,
            warm_up,
            runs: Vec::new(),
        });
    }
    for round in 0..turns.rounds as usize {
        for turn in 0..proxies.len() {
            let series = &mut results[(round + turn) % proxies.len()];
            let process = series.proxy.process.id();
            let before = CpuClock::read(process)?;
            let answers = load.run(core, series.proxy.port, turns.seconds).await;
            let answers = answers.with_context(|| series.proxy.name.clone())?;
            series.runs.push(Run {
                answers,
                cpu: CpuClock::read(process)?.since(&before),
            });
        }
    }
    Ok(results)
}

struct Run {
    answers: Answers,
    cpu: CpuTime,
}

impl Run {
    fn rate(&self) -> f64 {
        self.answers.right as f64 / self.answers.elapsed.as_secs_f64()
    }

    fn microseconds_each(&self) -> f64 {
        self.cpu.total.as_secs_f64() * 1e6 / self.answers.right as f64
    }
}

/// One proxy's runs of one case.
struct Series<'a> {
    proxy: &'a Proxy,
    warm_up: Answers,
    runs: Vec<Run>,
}

impl Series<'_> {
    fn median(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    fn answers(&self) -> impl Iterator<Item = &Answers> {
        self.runs
            .iter()
            .map(|run| &run.answers)
            .chain([&self.warm_up])
    }

    fn failure(&self) -> Option<String> {
        // A warm-up may well end before its first answer.
        let mut runs = self.runs.iter().map(|run| &run.answers);
        let wrong = self.answers().find(|answers| answers.failed > 0);
        let bad = wrong.or_else(|| runs.find(|answers| answers.right == 0))?;
        Some(format!(
            "a run had {} right answers, {}",
            bad.right, bad.failure
        ))
    }

    /// The median of each round's ratio, since runs close in time met the same machine.
    fn ratio_to(&self, other: &Self) -> f64 {
        let rounds = self.runs.iter().zip(&other.runs);
        median(rounds.map(|(own, other)| own.microseconds_each() / other.microseconds_each()))
    }
}

fn table(case: Case, results: &[Series<'_>]) -> Table {
    let mut table = Table::new(&[
        "Proxy",
        "CPU µs",
        "Range",
        "User",
        "System",
        "Requests/s",
        "Busy",
        "Wrong",
        "To nginx",
        "To Traefik",
    ]);
    for series in results {
        let cpu = series.median(Run::microseconds_each);
        // The share is sampled, so all runs together know it better than the middle one.
        let shares: f64 = series.runs.iter().map(|run| run.cpu.user_share).sum();
        let user = cpu * shares / series.runs.len() as f64;
        let rate = series.median(Run::rate);
        let busy = series.median(|run| run.cpu.total.div_duration_f64(run.answers.elapsed));
        let ratio = |peer| {
            let Some(other) = results.iter().find(|other| other.proxy.peer == Some(peer)) else {
                return String::new();
            };
            let ratio = series.ratio_to(other);
            let are_right = series.failure().or(other.failure()).is_none();
            match case.target(peer).filter(|_| series.proxy.is_slimgate()) {
                Some(most) => format!(
                    "{ratio:.2} ({}: ≤ {most})",
                    verdict(are_right && ratio <= most)
                ),
                None => format!("{ratio:.2}"),
            }
        };
        table.row([
            series.proxy.name.clone(),
            format!("{cpu:.1}"),
            range(series.runs.iter().map(Run::microseconds_each)),
            format!("{user:.1}"),
            format!("{:.1}", cpu - user),
            format!("{rate:.0}"),
            format!("{:.0}%", busy * 100.0),
            series
                .answers()
                .map(|answers| answers.failed)
                .sum::<u64>()
                .to_string(),
            ratio(Peer::Nginx),
            ratio(Peer::Traefik),
        ]);
    }
    table
}
