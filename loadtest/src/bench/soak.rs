//! Three nodes under every kind of traffic and periodic faults, and then under twice their peak.

pub(crate) mod app;
mod caller;
mod faults;
mod ledger;
mod levels;
mod overload;
mod pace;
mod site;
mod tally;
mod timetable;
mod traffic;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use tokio::time::Instant;

use self::levels::Samples;
use self::site::Site;
use self::tally::Tally;
use self::timetable::Timetable;
use self::traffic::Traffic;
use crate::kv::Scratch;
use crate::product::Builds;
use crate::report::{Table, verdict};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// The length of the soak. With 0, only the overloads run
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(..=1440))]
    minutes: u64,
    /// Requests a second during the soak, and the first rate of each search for a peak
    #[arg(long, default_value_t = 400, value_parser = value_parser!(u32).range(10..=10_000))]
    rate: u32,
    /// The time from the end of one fault to the next
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=60))]
    fault_seconds: u64,
    #[command(flatten)]
    overload: overload::Options,
}

/// One line of the report.
struct Finding {
    check: String,
    measured: String,
    target: String,
    /// `None` if the run cannot tell.
    is_met: Option<bool>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    for build in options.builds.resolve()? {
        let site = Site::start(&build, options.scratch.folder()?).await?;
        let mut findings = Vec::new();
        let outcome = examine(&site, &options, &mut findings).await;
        let mut table = Table::new(&["Check", "Measured", "Target", "Verdict"]);
        let is_clean = outcome.is_ok() && findings.iter().all(|it| it.is_met != Some(false));
        for it in findings {
            let verdict = it.is_met.map_or("not judged", verdict);
            table.row([it.check, it.measured, it.target, verdict.into()]);
        }
        println!("{}\n\n{table}", build.name);
        if !is_clean {
            eprintln!("The logs are in {}", site.keep_logs()?.display());
        }
        outcome?;
    }
    Ok(())
}

/// Adds findings as they come, so that an error late in the run leaves the earlier ones.
async fn examine(site: &Site, options: &Options, findings: &mut Vec<Finding>) -> Result<()> {
    let traffic = Traffic::start(site.ports).await?;
    let mut samples = Samples::default();
    samples.take(site).await?;
    if options.minutes > 0 {
        soak(site, &traffic, options, &mut samples, findings).await?;
    }
    let nodes = site.node_ids()?;
    for load in &options.overload.loads {
        findings.extend(
            load.examine(&traffic, options.rate, &options.overload)
                .await?,
        );
    }
    ensure!(site.node_ids()? == nodes, "a node died under overload");
    if !options.overload.loads.is_empty() {
        findings.push(samples.recovery(site).await?);
    }
    traffic.ledger.recall_lasting();
    traffic.ledger.settle(&traffic.caller).await;
    findings.push(traffic.ledger.finding());
    site.ensure_no_panic()?;
    traffic.ledger.ensure_unbroken()
}

async fn soak(
    site: &Site,
    traffic: &Arc<Traffic>,
    options: &Options,
    samples: &mut Samples,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let length = Duration::from_secs(options.minutes * 60);
    let pause = Duration::from_secs(options.fault_seconds);
    let timetable = Timetable::start(&traffic.caller).await?;
    let calm_since = Cell::new(Some(Instant::now()));
    let offer = async |mix, rate| {
        let mut tally = Tally::default();
        let count = |ended| tally.add(ended, calm_since.get());
        let unsent = pace::offer(traffic, mix, rate, length, count).await?;
        anyhow::Ok(tally.with_unsent(unsent))
    };
    let work = async {
        tokio::try_join!(
            offer(traffic::MIX, options.rate.into()),
            offer(traffic::SELDOM, 1.0),
            faults::strike_for(site, length, pause, &calm_since),
        )
    };
    // Late enough that a fault has struck since.
    let work = (traffic.ledger).check_during(&traffic.caller, pause * 3 / 2, work);
    let (often, seldom, faults) = tokio::select! {
        done = work => done?,
        failed = samples.keep_taking(site) => match failed? {},
    };
    let tally = often.with(seldom);
    println!("{} minutes, with {faults} faults.\n", options.minutes);
    println!("{}", tally.table());
    findings.extend(tally.findings());
    findings.push(traffic.wakes());
    findings.push(timetable.finish(&traffic.caller).await?);
    findings.extend(samples.findings(length));
    traffic.ledger.settle(&traffic.caller).await;
    Ok(())
}
