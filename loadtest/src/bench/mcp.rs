//! Calls of an OpenAPI tool beside FastMCP's and plain calls, and the time to compile a document.

mod compile;
pub(crate) mod rows;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client;
use crate::cores::{self, Core};
use crate::process::{self, Process, free_ports};
use crate::product::{Build, Builds};
use crate::report::{Table, median, verdict};
use crate::usage::CpuClock;
use crate::wrk::{Generator, Load, Turns};

const PET: &str = r#"{"id":7,"name":"Rex the second","tags":["dog","brown","calm"]}"#;
const PLAIN: &str = "/function/pets/pets/7?lang=en";
const REVISION: &str = "2026-07-28";
const CONNECTIONS: u32 = 64;
/// The least rate of tool calls, as a multiple of FastMCP's and of plain calls'.
const TO_FASTMCP: f64 = 40.0;
const TO_PLAIN: f64 = 0.5;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// A large OpenAPI document to time the compiling of
    #[arg(long, value_name = "PATH")]
    document: Option<PathBuf>,
    #[command(flatten)]
    turns: Turns,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    process::require(&["wrk", "nginx", "python3"])?;
    let absolute = |path: &PathBuf| {
        fs::canonicalize(path).with_context(|| format!("cannot use {}", path.display()))
    };
    let document = options.document.as_ref().map(absolute).transpose()?;
    let (core, load_core) = cores::pair()?;
    let builds = options.builds.resolve()?;
    let (folder, turns) = (folder()?, options.turns);
    let folder = folder.path();
    println!(
        "Server on core {}, wrk and the API on core {}. Medians of {} runs of {} s.\n",
        core.0, load_core.0, turns.rounds, turns.seconds
    );
    println!(
        "{}",
        table(&calls(&builds, folder, (core, load_core), turns).await?)
    );
    match document {
        Some(document) => compile::run(&builds, folder, core, &document, turns.rounds).await?,
        None => println!("Pass --document to time the compiling of a document too."),
    }
    Ok(())
}

/// With the small document and the peer's program.
fn folder() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, content) in [
        ("pets.json", include_str!("../../config/pets.json")),
        ("peer.py", include_str!("../../config/fastmcp_peer.py")),
    ] {
        fs::write(folder.path().join(name), content)?;
    }
    Ok(folder)
}

/// One kind of call to one server, and what its runs gave.
struct Series {
    name: String,
    process: u32,
    port: u16,
    load: Load,
    rates: Vec<f64>,
    microseconds: Vec<f64>,
}

impl Series {
    fn new(name: String, process: &Process, port: u16, load: Load) -> Self {
        Self {
            name,
            process: process.id(),
            port,
            load,
            rates: Vec::new(),
            microseconds: Vec::new(),
        }
    }

    /// The median of each round's ratio, since runs close in time met the same machine.
    fn against(&self, other: &Self, least: f64) -> String {
        let ratio = median(
            self.rates
                .iter()
                .zip(&other.rates)
                .map(|(own, other)| own / other),
        );
        format!("{ratio:.2} ({}: ≥ {least})", verdict(ratio >= least))
    }
}

/// FastMCP's series, and then each build's plain calls and tool calls.
async fn calls(
    builds: &[Build],
    folder: &Path,
    (core, load_core): (Core, Core),
    turns: Turns,
) -> Result<Vec<Series>> {
    let (_api, api) = start_api(folder, load_core).await?;
    // Each load has files of its own.
    let place = || anyhow::Ok(tempfile::tempdir_in(folder)?.keep());
    let port = free_ports(1)?;
    let mut command = process::command("python3", folder);
    command.args(["peer.py", "serve", "pets.json", &api, &port.to_string()]);
    let mut peer = core.run(|| Process::spawn(&mut command))?;
    let load = tool_load(&place()?, &mut peer, port, "/mcp").await?;
    let mut all = vec![Series::new("FastMCP, tools/call".into(), &peer, port, load)];
    let mut gateways = Vec::new();
    for build in builds {
        let (port, annotations) = (free_ports(1)?, json!({ "SlimGate/OpenApi": "/pets.json" }));
        let manifest =
            json!({ "functions": { "pets": { "urls": [api], "annotations": annotations } } });
        let mut command = build.node(folder, port, &manifest)?;
        // FastMCP gives structured content, and checks it.
        command.env("SlimGate__Mcp__StructuredContent", "true");
        let mut gateway = core.run(|| Process::spawn(&mut command))?;
        let tool = tool_load(&place()?, &mut gateway, port, "/mcp/pets").await?;
        let plain = Load::new(&place()?, PLAIN.into(), CONNECTIONS, None, PET)?;
        for (kind, load) in [("plain call", plain), ("tools/call", tool)] {
            all.push(Series::new(
                format!("{}, {kind}", build.name),
                &gateway,
                port,
                load,
            ));
        }
        gateways.push(gateway);
    }

    // The first round warms up.
    for round in 0..=turns.rounds {
        for series in &mut all {
            let (seconds, before) = (
                if round == 0 { 1 } else { turns.seconds },
                CpuClock::read(series.process)?,
            );
            let answers = series.load.run(load_core, series.port, seconds).await?;
            if round > 0 {
                ensure!(
                    answers.failed == 0 && answers.right > 0,
                    "{}: {} right answers, {}",
                    series.name,
                    answers.right,
                    answers.failure
                );
                let cpu = CpuClock::read(series.process)?.since(&before).total;
                series
                    .rates
                    .push(answers.right as f64 / answers.elapsed.as_secs_f64());
                series
                    .microseconds
                    .push(cpu.as_secs_f64() * 1e6 / answers.right as f64);
            }
            // What was open when wrk left must not take the next run's core.
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    }
    Ok(all)
}

fn table(all: &[Series]) -> Table {
    let mut table = Table::new(&["Call", "Calls/s", "CPU µs", "To FastMCP", "To a plain call"]);
    for (at, series) in all.iter().enumerate() {
        let ratios = match at > 0 && at % 2 == 0 {
            true => [
                series.against(&all[0], TO_FASTMCP),
                series.against(&all[at - 1], TO_PLAIN),
            ],
            false => Default::default(),
        };
        let figures = [
            series.name.clone(),
            format!("{:.0}", median(series.rates.clone())),
            format!("{:.1}", median(series.microseconds.clone())),
        ];
        table.row(figures.into_iter().chain(ratios));
    }
    table
}

async fn start_api(folder: &Path, core: Core) -> Result<(Process, String)> {
    let port = free_ports(1)?;
    let config = include_str!("../../config/pets.conf").replace("@PET@", PET);
    fs::write(
        folder.join("pets.conf"),
        config.replace("@PORT@", &port.to_string()),
    )?;
    let mut command = process::command("nginx", folder);
    command.args(["-p", ".", "-e", "stderr", "-c", "pets.conf"]);
    let mut api = core.run(|| Process::spawn(&mut command))?;
    api.until(async || client::get(port, "/pets.json").await)
        .await?;
    Ok((api, format!("http://127.0.0.1:{port}")))
}

/// The call, and the answer that it gets once the server is up. Every later one must be the same.
async fn tool_load(folder: &Path, server: &mut Process, port: u16, path: &str) -> Result<Load> {
    let call = Message::new(
        "tools/call",
        json!({ "name": "getPet", "arguments": { "id": 7, "lang": "en" } }),
    );
    let answer = server.until(async || call.send(port, path).await).await?;
    let (answer, pet) = (
        str::from_utf8(&answer)?,
        serde_json::from_str::<Value>(PET)?,
    );
    let result = serde_json::from_str::<Value>(answer)?["result"].take();
    ensure!(
        result["structuredContent"] == pet && result["isError"] != true,
        "{path} answered {answer}"
    );
    let load = Load::new(folder, path.into(), CONNECTIONS, Some(&call.body), answer)?;
    Ok((call.headers.iter()).fold(load, |load, (name, value)| {
        load.header(format!("{name}: {value}"))
    }))
}

/// A request of the modern revision.
pub(super) struct Message {
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: String,
}

impl Message {
    pub(super) fn new(method: &str, mut params: Value) -> Self {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": REVISION,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let mut headers = vec![
            ("Content-Type", "application/json".into()),
            ("Accept", "application/json, text/event-stream".into()),
            ("MCP-Protocol-Version", REVISION.into()),
            ("Mcp-Method", method.into()),
        ];
        headers.extend(params["name"].as_str().map(|it| ("Mcp-Name", it.into())));
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        Self { headers, body }
    }

    async fn send(&self, port: u16, path: &str) -> Result<Bytes> {
        let head = (self.headers.iter()).fold(Request::post(path), |head, (name, value)| {
            head.header(*name, value)
        });
        let body = client::send(port, head.body(self.body.clone().into())?).await?;
        Ok(body.collect().await?.to_bytes())
    }
}
