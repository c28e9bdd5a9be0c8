//! Someone who runs slimgate's commands in a folder of their own, with no terminal.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::process::Finished;
use super::{Client, run, slimgate};

/// The admin token of the gateways that tests operate on.
pub(crate) const TOKEN: &str = "the-admin-token-of-this-test";

pub(crate) struct Operator(TempDir);

impl Operator {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What is in the working folder, in order.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let names = entries.map(|it| it.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = slimgate(self.0.path());
        command.args(arguments);
        command
    }

    /// The command, aimed at `gateway` with the admin token.
    pub(crate) fn command_at(&self, gateway: &Client, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.args(["--url", &gateway.url(""), "--token", TOKEN]);
        command
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Finished {
        run(&mut self.command(arguments)).await
    }

    pub(crate) async fn run_at(&self, gateway: &Client, arguments: &[&str]) -> Finished {
        run(&mut self.command_at(gateway, arguments)).await
    }
}

impl Finished {
    /// Checks the exit code, and that the command printed `part`.
    #[track_caller]
    pub(crate) fn ended(&self, code: i32, part: &str) {
        let has_part = self.stdout.contains(part) || self.stderr.contains(part);
        assert!(self.code == Some(code) && has_part, "{part:?} in {self:#?}");
    }
}
