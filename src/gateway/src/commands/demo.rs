//! `slimgate demo`: local mode with one built-in function.

use std::env;
use std::path::Path;

use anyhow::Context;
use etcetera::BaseStrategy;
use serde_json::json;
use slimgate_orchestrator::local::{StartError, Supervisor};
use slimgate_orchestrator::manifest::Manifest;

use super::{Failure, hello, load_settings, local, refused};

const IDLE_SECONDS: u32 = 5;

pub(crate) fn run(port: u16) -> Result<(), Failure> {
    let mut manifest = local::with_node_settings(manifest()?);
    manifest.cluster.entrypoint_port = port;
    manifest.cluster.node_http_port = 0;
    let settings = load_settings(Some(&manifest))?;
    let supervisor = Supervisor::new(manifest, false).map_err(|error| match error {
        StartError::Port { cause, .. } => refused(format_args!(
            "cannot listen on 127.0.0.1:{port}: {cause}; choose another port with --port"
        )),
        _ => refused(error),
    })?;
    let url = format!("http://{}", supervisor.entrypoint());
    let greeting = format!(
        "\
Entrypoint: {url}

The function `hello` is asleep: it has no process. In another terminal, wake it with a call.
It goes back to sleep {IDLE_SECONDS} seconds after the last one.

  curl {url}/function/hello
  curl {url}/status-function/hello

Store a value and read it back. It is still there after kill -9 and a restart.

  curl -X POST '{url}/data/sets?id=greeting' --data-binary 'good morning'
  curl {url}/data/sets/greeting

Each wake and sleep shows below, and in a browser at {url}/
Ctrl-C stops everything.
"
    );
    Ok(supervisor.run(&greeting, local::drain_time(&settings))?)
}

pub(super) fn manifest() -> anyhow::Result<Manifest> {
    let user = etcetera::choose_base_strategy().context("the demo keeps its data under HOME")?;
    let program = env::current_exe()?;
    let manifest = json!({
        "name": "demo",
        "processPorts": { "from": 30100, "to": 30199 },
        "functions": {
            "hello": {
                "command": [program.to_string_lossy(), hello::COMMAND],
                "annotations": {
                    "SlimFaas/Function": "true",
                    "SlimFaas/TimeoutSecondBeforeSetReplicasMin": IDLE_SECONDS,
                },
            },
        },
    });
    Ok(Manifest {
        state_directory: Some(user.data_dir().join("slimgate-demo")),
        ..Manifest::parse(&manifest.to_string(), Path::new("demo"))?
    })
}
