//! The commands that ask a running gateway, and the manual's pages that use them.

mod calls;
mod data;
mod functions;
mod jobs;
mod manual;
mod output;

use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::support::{Client, Finished, Function, Gateway, Operator, TOKEN, within};

/// A gateway at which only the admin token makes a caller internal.
async fn gateway(functions: impl IntoIterator<Item = Function>) -> Gateway {
    let setup = Gateway::with(functions).setting("SlimGate__AdminToken", TOKEN);
    setup.start().await
}

/// Types lines at one gateway. Each is split at its spaces.
struct Admin {
    operator: Operator,
    url: String,
}

impl Admin {
    fn of(gateway: &Client) -> Self {
        Self::at(gateway.url(""))
    }

    fn at(url: String) -> Self {
        let operator = Operator::new();
        Self { operator, url }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.operator.command(&Vec::from_iter(line.split(' ')));
        command.envs([("SLIMGATE_URL", &*self.url), ("SLIMGATE_TOKEN", TOKEN)]);
        command
    }

    async fn run(&self, line: &str) -> Finished {
        crate::support::run(&mut self.command(line)).await
    }

    async fn as_outsider(&self, line: &str) -> Finished {
        crate::support::run(self.command(line).env_remove("SLIMGATE_TOKEN")).await
    }

    /// The output of a command that must succeed.
    async fn output(&self, line: &str) -> String {
        let finished = self.run(line).await;
        assert_eq!(finished.code, Some(0), "{line}: {finished:#?}");
        finished.stdout
    }

    /// The same, of one that prints an id.
    async fn id(&self, line: &str) -> String {
        self.output(line).await.trim_end().to_owned()
    }

    async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("--json {line}")).await).unwrap()
    }

    /// Runs a command between two pipes.
    async fn piped(&self, line: &str, input: &[u8]) -> Output {
        let mut command = tokio::process::Command::from(self.command(line));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { stdin.write_all(input).await.unwrap() };
        let both = async { tokio::join!(feed, child.wait_with_output()).1 };
        within(line, both).await.unwrap()
    }
}

/// The words of the first line that has `part`.
#[track_caller]
fn row<'a>(table: &'a str, part: &str) -> Vec<&'a str> {
    let line = table.lines().find(|it| it.contains(part));
    let line = line.unwrap_or_else(|| panic!("no {part:?} in\n{table}"));
    line.split_whitespace().collect()
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
