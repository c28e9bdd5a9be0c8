//! `slimgate local up` on a manifest in a temporary folder.

use std::fs;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::function;
use crate::support::{Client, Ports, Process, eventually, slimgate, wait_for};

pub(crate) const IDLE: &str = "SlimFaas/TimeoutSecondBeforeSetReplicasMin";
pub(super) const DEPENDS_ON: &str = "SlimFaas/DependsOn";

/// A project that is not running. Each function works in a folder named after it.
pub(crate) struct Project {
    pub(crate) manifest: Value,
    pub(super) ports: Ports,
    folder: TempDir,
}

impl Project {
    pub(crate) fn new() -> Self {
        let ports = Ports::reserve();
        let manifest = json!({
            "name": "test",
            "cluster": { "entrypointPort": ports.first, "nodeHttpPortBase": ports.first + 1 },
            "processPorts": { "from": ports.first + 2, "to": ports.last },
            "settings": { "SlimGate__ShutdownDelayMilliseconds": 0 },
        });
        Self {
            manifest,
            ports,
            folder: TempDir::new().unwrap(),
        }
    }

    /// Adds the test function, with `keys` laid over its entry.
    pub(crate) fn function(mut self, name: &str, keys: Value) -> Self {
        let mut entry = self.entry(name, keys);
        entry["annotations"]["SlimFaas/Function"] = true.into();
        self.manifest["functions"][name] = entry;
        self
    }

    /// Adds the same program as an entry of `processes`.
    pub(super) fn process(mut self, name: &str, keys: Value) -> Self {
        let mut entry = self.entry(name, keys);
        entry["environment"]["AS_PROCESS"] = 1.into();
        self.manifest["processes"][name] = entry;
        self
    }

    fn entry(&self, name: &str, keys: Value) -> Value {
        fs::create_dir(self.path(name)).unwrap();
        let mut entry = json!({ "command": function::command(), "workingDirectory": name });
        entry
            .as_object_mut()
            .unwrap()
            .extend(keys.as_object().unwrap().clone());
        entry
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// The ids of the processes that have noted an event, such as `api/started`.
    pub(crate) fn noted(&self, event: &str) -> Vec<u32> {
        let ids = fs::read_to_string(self.path(event)).unwrap_or_default();
        ids.lines().map(|id| id.parse().unwrap()).collect()
    }

    pub(crate) async fn until_noted(&self, event: &str, count: usize) -> Vec<u32> {
        wait_for(event, async || {
            Some(self.noted(event)).filter(|it| it.len() >= count)
        })
        .await
    }

    /// Writes the manifest, and gives a command that runs beside it.
    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        fs::write(self.path("slimfaas.local.yaml"), self.manifest.to_string()).unwrap();
        fs::create_dir_all(self.path("tmp")).unwrap();
        let mut command = slimgate(self.folder.path());
        command.args(arguments).env("TMPDIR", self.path("tmp"));
        command
    }

    pub(crate) async fn up(&self) -> Running {
        let running = Running::start(&mut self.command(&["local", "up"])).await;
        assert_eq!(
            running.address,
            (Ipv4Addr::LOCALHOST, self.ports.first).into()
        );
        running
    }
}

/// A supervisor that leads a process group. It is also a [`Client`] of its entrypoint.
pub(crate) struct Running {
    pub(crate) process: Process,
    client: Client,
}

impl Running {
    pub(super) async fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.process_group(0));
        let line = process.line("Entrypoint: http://").await;
        let client = Client::new(line.rsplit('/').next().unwrap().parse().unwrap());
        eventually("the node serves", async || {
            client.get("/serving").send().await.status == 200
        })
        .await;
        Self { process, client }
    }

    /// What the test function says of itself.
    pub(super) async fn describe(&self, name: &str) -> Value {
        let reply = self.get(&format!("/function/{name}/")).send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }

    pub(super) async fn pid_of(&self, name: &str) -> u32 {
        serde_json::from_value(self.describe(name).await["pid"].take()).unwrap()
    }

    /// How many replicas are ready, and how many are asked for.
    pub(crate) async fn size(&self, name: &str) -> (u64, u64) {
        let status = self
            .get(&format!("/status-function/{name}"))
            .send()
            .await
            .json();
        ["NumberReady", "NumberRequested"]
            .map(|key| status[key].as_u64().unwrap())
            .into()
    }

    pub(crate) async fn until_size(&self, name: &str, size: (u64, u64)) {
        let what = format!("{name} has (ready, requested) {size:?}");
        eventually(&what, async || self.size(name).await == size).await;
    }

    /// Returns once the run is ending, and takes no more calls.
    pub(super) async fn until_refused(&self, name: &str) {
        eventually("new calls are refused", async || {
            let reply = self.get(&format!("/function/{name}/")).send().await;
            reply.status == 503 && reply.text().contains("is shutting down")
        })
        .await;
    }

    /// The supervisor's children that were started with `argument`. Linux only.
    pub(super) fn children(&self, argument: &str) -> Vec<u32> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let ids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let parent = self.process.id().to_string();
        ids.filter(|&id| stat(id).get(1) == Some(&parent))
            .filter(|id| {
                fs::read_to_string(format!("/proc/{id}/cmdline"))
                    .is_ok_and(|it| it.contains(argument))
            })
            .collect()
    }
}

impl Deref for Running {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// The fields of `/proc/<id>/stat` from the state on, if there is such a file.
fn stat(id: u32) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap();
    fields.split_whitespace().map(String::from).collect()
}

pub(super) fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

pub(crate) fn kill(id: u32) {
    kill_process(pid(id), Signal::KILL).unwrap();
}

/// An orphan that has ended stays listed where the first process reaps nothing.
pub(super) fn is_alive(id: u32) -> bool {
    test_kill_process(pid(id)).is_ok() && stat(id).first().is_none_or(|state| state != "Z")
}

pub(crate) async fn until_gone(ids: &[u32]) {
    eventually("the processes end", async || {
        !ids.iter().copied().any(is_alive)
    })
    .await;
}
