//! Builds and starts slimgate.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process;

/// Lets a worker register at the port of a [`Build::node`].
pub(crate) const WORKER_TOKEN: &str = "loadtest";

/// The builds to measure.
#[derive(clap::Args)]
pub(crate) struct Builds {
    /// A slimgate binary to measure instead of a fresh release build. Repeat it to compare builds
    #[arg(long = "binary", value_name = "PATH")]
    binaries: Vec<PathBuf>,
}

/// One slimgate binary.
pub(crate) struct Build {
    /// What tables call it.
    pub(crate) name: String,
    path: PathBuf,
}

impl Builds {
    pub(crate) fn resolve(&self) -> Result<Vec<Build>> {
        if self.binaries.is_empty() {
            return Ok(vec![Build {
                name: "slimgate".into(),
                path: build()?,
            }]);
        }
        let given = |path: &PathBuf| {
            let name = path.display().to_string();
            let path = fs::canonicalize(path).with_context(|| format!("cannot use {name}"))?;
            let name = if self.binaries.len() == 1 {
                "slimgate".into()
            } else {
                name
            };
            Ok(Build { name, path })
        };
        self.binaries.iter().map(given).collect()
    }
}

impl Build {
    /// A [`node`](Self::node) with one function, `bench`, at `upstream`.
    pub(crate) fn serve(&self, folder: &Path, port: u16, upstream: u16) -> Result<Command> {
        let urls = [format!("http://127.0.0.1:{upstream}")];
        let manifest = json!({ "functions": { "bench": { "urls": urls } } });
        self.node(folder, port, &manifest)
    }

    /// `slimgate serve` on `port`, with default settings and its data under `folder`.
    pub(crate) fn node(&self, folder: &Path, port: u16, manifest: &Value) -> Result<Command> {
        let mut command = self.command(folder, &["serve"], manifest)?;
        command
            .env("SlimGate__Address", "127.0.0.1")
            .env("SlimGate__Port", port.to_string())
            .env("SlimFaas__WebSocketPort", port.to_string())
            .env("SlimGate__WorkerToken", WORKER_TOKEN)
            .env("SlimData__Directory", folder.join(format!("data-{port}")));
        Ok(command)
    }

    /// A subcommand that runs `manifest`, which is written as JSON since JSON is YAML.
    pub(crate) fn command(
        &self,
        folder: &Path,
        words: &[&str],
        manifest: &Value,
    ) -> Result<Command> {
        let (_, file) = tempfile::Builder::new()
            .suffix(".yaml")
            .tempfile_in(folder)?
            .keep()?;
        fs::write(&file, manifest.to_string())?;
        let mut command = self.bare(folder);
        command.args(words).arg("-f").arg(file);
        Ok(command)
    }

    /// The program in `folder`, with no arguments yet.
    pub(crate) fn bare(&self, folder: &Path) -> Command {
        process::command(&self.path, folder)
    }
}

/// Has cargo bring the release binary up to date, and say where it is.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` set these for this program. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args(["build", "--release", "--bin", "slimgate"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo: pass --binary")?;
    ensure!(output.status.success(), "slimgate does not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut binaries = messages.filter_map(|it| Some(it.ok()?["executable"].as_str()?.into()));
    binaries.next().context("cargo named no binary")
}
