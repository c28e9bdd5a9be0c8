//! The time from a document's file to its list of tools, in a process that has never seen it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Message;
use crate::client;
use crate::cores::Core;
use crate::process::{self, Process, free_ports};
use crate::product::Build;
use crate::report::{Table, median, verdict};

/// How many times faster than FastMCP slimgate should be.
const TARGET: f64 = 10.0;
const PEER_PATIENCE: Duration = Duration::from_secs(600);

pub(super) async fn run(
    builds: &[Build],
    folder: &Path,
    core: Core,
    document: &Path,
    rounds: u32,
) -> Result<()> {
    let (mut peer, mut own) = (Vec::new(), vec![Vec::new(); builds.len()]);
    for _ in 0..rounds {
        peer.push(fastmcp(folder, core, document).await?);
        for (build, runs) in builds.iter().zip(&mut own) {
            runs.push(slimgate(build, folder, core, document).await?);
        }
    }
    let mut table = Table::new(&[
        "Compiler",
        "Tools",
        "ms",
        "Of that, parsing",
        "Times as fast",
    ]);
    let peer_seconds = median(peer.iter().map(|it| it.1));
    table.row([
        "FastMCP".into(),
        peer[0].2.to_string(),
        format!("{:.0}", peer_seconds * 1e3),
        format!("{:.0}", median(peer.iter().map(|it| it.0)) * 1e3),
        String::new(),
    ]);
    for (build, runs) in builds.iter().zip(own) {
        let seconds = median(runs.iter().map(|it| it.0));
        let ratio = peer_seconds / seconds;
        table.row([
            build.name.clone(),
            runs[0].1.to_string(),
            format!("{:.0}", seconds * 1e3),
            String::new(),
            format!("{ratio:.1} ({}: ≥ {TARGET})", verdict(ratio >= TARGET)),
        ]);
    }
    println!(
        "{}, {} bytes\n\n{table}",
        document.display(),
        document.metadata()?.len()
    );
    Ok(())
}

/// The seconds of parsing and in all, and the number of tools, as the peer timed itself.
pub(super) async fn fastmcp(
    folder: &Path,
    core: Core,
    document: &Path,
) -> Result<(f64, f64, usize)> {
    let mut command = process::command("python3", folder);
    command.args(["peer.py", "compile"]).arg(document);
    let output = core
        .run(|| Process::spawn(&mut command))?
        .finish(PEER_PATIENCE)
        .await?;
    let figures = output
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str(line).ok());
    figures.with_context(|| format!("FastMCP printed no times:\n{output:.2000}"))
}

/// The seconds of a node's first `tools/list`, sending the list included, and the number of tools.
pub(super) async fn slimgate(
    build: &Build,
    folder: &Path,
    core: Core,
    document: &Path,
) -> Result<(f64, usize)> {
    let port = free_ports(1)?;
    let mut command = build.node(folder, port, &json!({ "functions": {} }))?;
    command
        .env("SlimGate__Mcp__StructuredContent", "true")
        .env("SlimGate__Mcp__Apis__large__OpenApi", document)
        .env("SlimGate__Mcp__Apis__large__Visibility", "Public");
    let mut node = core.run(|| Process::spawn(&mut command))?;
    node.until(async || client::get(port, "/serving").await)
        .await?;
    let started = Instant::now();
    let list = Message::new("tools/list", json!({}))
        .send(port, "/mcp/large")
        .await?;
    let seconds = started.elapsed().as_secs_f64();
    let list: Value = serde_json::from_slice(&list)?;
    let tools = list["result"]["tools"].as_array();
    Ok((
        seconds,
        tools.with_context(|| format!("the list is {list}"))?.len(),
    ))
}
