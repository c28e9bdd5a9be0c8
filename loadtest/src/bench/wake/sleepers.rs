//! How soon local mode serves a project of many sleeping functions, and what they then cost.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::{Function, is_asleep, manifest, milliseconds_since};
use crate::client;
use crate::process::{PATIENCE, Process, free_ports};
use crate::product::Build;
use crate::report::{median, range, verdict};
use crate::usage::{self, CpuClock};

pub(super) const COUNT: u16 = 200;
pub(super) const HEADING: [&str; 6] = [
    "Build",
    "Serves after ms",
    "Range",
    "Target",
    "Idle CPU ms a second",
    "Target",
];
const STARTS: usize = 5;
const TARGET_MILLISECONDS: f64 = 1000.0;
/// A thousandth of a core, which `top` shows as nothing.
pub(crate) const TARGET_IDLE_MILLISECONDS: f64 = 1.0;

/// One row under [`HEADING`].
pub(super) async fn measure(build: &Build, idle: Duration) -> Result<[String; HEADING.len()]> {
    // In chains of four, so that three in four have calls to others to watch for.
    let functions = (0..COUNT).map(|index| Function {
        name: format!("sleeper-{index}"),
        delay_from: None,
        depends_on: (index % 4 > 0).then(|| format!("sleeper-{}", index - 1)),
    });
    let functions: Vec<_> = functions.collect();
    let (mut starts, mut cpu) = (Vec::new(), f64::NAN);
    for round in 0..STARTS {
        let folder = tempfile::tempdir()?;
        let port = free_ports(3)?;
        let manifest = manifest(port, &functions)?;
        let mut command = build.command(folder.path(), &["local", "up"], &manifest)?;
        let began = Instant::now();
        let mut gateway = Process::spawn(&mut command)?;
        while client::get(port, "/ready").await.is_err() && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(1)).await;
        }
        let last = &functions[functions.len() - 1].name;
        gateway.until(async || is_asleep(port, last).await).await?;
        starts.push(milliseconds_since(began));
        if round == 0 {
            cpu = idle_milliseconds_a_second(gateway.id(), idle).await?;
        }
    }
    let start = median(starts.iter().copied());
    Ok([
        build.name.clone(),
        format!("{start:.1}"),
        range(starts.into_iter()),
        format!(
            "{}: ≤ {TARGET_MILLISECONDS}",
            verdict(start <= TARGET_MILLISECONDS)
        ),
        format!("{cpu:.3}"),
        format!(
            "{}: ≤ {TARGET_IDLE_MILLISECONDS}",
            verdict(cpu <= TARGET_IDLE_MILLISECONDS)
        ),
    ])
}

/// Of the supervisor and all its children, from a second after the start.
pub(crate) async fn idle_milliseconds_a_second(supervisor: u32, idle: Duration) -> Result<f64> {
    sleep(Duration::from_secs(1)).await;
    let processes = [vec![supervisor], usage::children(supervisor)?].concat();
    let read = || {
        processes
            .iter()
            .map(|&id| CpuClock::read(id))
            .collect::<Result<Vec<_>>>()
    };
    let before = read()?;
    sleep(idle).await;
    let after = read()?;
    let used: Duration = after
        .iter()
        .zip(&before)
        .map(|(after, before)| after.since(before).total)
        .sum();
    Ok(used.as_secs_f64() * 1e3 / idle.as_secs_f64())
}
