//! `slimgate serve`, started from a manifest in a temporary folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Client, Process, Signal, eventually, slimgate};

/// A manifest's entry for a function at fixed addresses.
pub(crate) struct Function {
    name: String,
    urls: Vec<String>,
    annotations: BTreeMap<String, String>,
}

impl Function {
    pub(crate) fn new(name: &str, url: String) -> Self {
        let function = Self {
            name: name.to_owned(),
            urls: vec![url],
            annotations: BTreeMap::new(),
        };
        function.annotation("SlimFaas/Function", "true")
    }

    /// Adds a replica.
    pub(crate) fn url(mut self, url: String) -> Self {
        self.urls.push(url);
        self
    }

    /// Sets `HttpTimeout` low enough for a test to wait it out.
    pub(crate) fn impatient(self) -> Self {
        let configuration = r#"{"DefaultSync":{"HttpTimeout":2}}"#;
        self.annotation("SlimFaas/Configuration", configuration)
    }

    pub(crate) fn annotation(mut self, name: &str, value: &str) -> Self {
        self.annotations.insert(name.to_owned(), value.to_owned());
        self
    }
}

/// A gateway that is yet to start.
pub(crate) struct Setup {
    command: Command,
    folder: TempDir,
}

impl Setup {
    /// Sets an environment variable.
    pub(crate) fn setting(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a file in the working folder, where the manifest is `manifest.yaml`.
    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), content).unwrap();
        self
    }

    /// The command, for a test that expects it to fail.
    pub(crate) fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Starts the gateway, and waits until it serves.
    pub(crate) async fn start(mut self) -> Gateway {
        let (process, client) = self.launch().await;
        Gateway {
            process,
            client,
            setup: self,
        }
    }

    async fn launch(&mut self) -> (Process, Client) {
        let mut process = Process::spawn(&mut self.command);
        let line: Value = serde_json::from_str(&process.line("\"listening\"").await).unwrap();
        let address = line.get("fields").unwrap_or(&line)["address"].as_str();
        let client = Client::new(address.unwrap().parse().unwrap());
        eventually("the gateway serves", async || {
            client.get("/serving").send().await.status == 200
        })
        .await;
        (process, client)
    }
}

/// A running gateway. It is also a [`Client`] of itself, calling from 127.0.0.1.
pub(crate) struct Gateway {
    pub(crate) process: Process,
    client: Client,
    // Last, so that the folder outlives the process.
    setup: Setup,
}

impl Gateway {
    /// A gateway for these functions, which may be none.
    pub(crate) fn with(functions: impl IntoIterator<Item = Function>) -> Setup {
        let functions: BTreeMap<_, _> = functions
            .into_iter()
            .map(|it| {
                (
                    it.name,
                    json!({ "urls": it.urls, "annotations": it.annotations }),
                )
            })
            .collect();
        let folder = TempDir::new().unwrap();
        let mut command = slimgate(folder.path());
        command
            .args(["serve", "-f", "manifest.yaml"])
            .env("SlimGate__Address", "127.0.0.1")
            .env("SlimGate__Port", "0")
            .env("SlimFaas__WebSocketPort", "0")
            .env("SlimGate__LogFormat", "json")
            .env("SlimData__Directory", folder.path().join("data"));
        // JSON is YAML.
        let manifest = json!({ "functions": functions }).to_string();
        Setup { command, folder }.file("manifest.yaml", manifest)
    }

    /// A gateway for one function, `app`, with no annotations.
    pub(crate) fn before(url: String) -> Setup {
        Self::with([Function::new("app", url)])
    }

    /// Waits until `function` has exactly this many calls being served, and this many in line.
    pub(crate) async fn until_calls(&self, function: &str, served: u16, waiting: u16) {
        let count = async |name| self.metric(name, &[("function", function)]).await;
        eventually(&format!("{served} served, {waiting} waiting"), async || {
            count("slimgate_function_open_calls").await == f64::from(served + waiting)
                && count("slimgate_function_waiting_calls").await == f64::from(waiting)
        })
        .await;
    }

    /// The working folder. The store is in `data` inside it.
    pub(crate) fn folder(&self) -> &Path {
        self.setup.folder.path()
    }

    /// Ends the process with `signal` and starts another on the same data and a new port.
    pub(crate) async fn restart(&mut self, signal: Signal) {
        if self.process.is_running() {
            self.process.signal(signal);
        }
        self.process.exit().await;
        (self.process, self.client) = self.setup.launch().await;
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
