//! Load from wrk, with every answer checked.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use serde_json::Value;

use crate::cores::Core;
use crate::process::{self, PATIENCE, Process};

/// How often and how long each server is loaded.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Turns {
    /// Runs of each server in each case
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    pub(crate) rounds: u32,
    /// The length of one run
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=600))]
    pub(crate) seconds: u32,
}

/// One kind of request, and the body of its right answer.
pub(crate) struct Load {
    folder: PathBuf,
    scheme: &'static str,
    path: String,
    connections: u32,
    /// The script's arguments.
    files: Vec<&'static str>,
    headers: Vec<String>,
}

/// What came back in one run.
pub(crate) struct Answers {
    pub(crate) right: u64,
    /// Wrong answers, broken connections and timeouts.
    pub(crate) failed: u64,
    /// What the failures were.
    pub(crate) failure: String,
    pub(crate) elapsed: Duration,
}

/// A program that sends one kind of request for a while.
pub(crate) trait Generator {
    async fn run(&self, core: Core, port: u16, seconds: u32) -> Result<Answers>;
}

impl Load {
    /// A GET, or a POST of `body`. It takes the place of any earlier load in `folder`.
    pub(crate) fn new(
        folder: &Path,
        path: String,
        connections: u32,
        body: Option<&str>,
        expected: &str,
    ) -> Result<Self> {
        fs::write(
            folder.join("check.lua"),
            include_str!("../config/check.lua"),
        )?;
        fs::write(folder.join("expected"), expected)?;
        let mut files = vec!["expected"];
        if let Some(body) = body {
            fs::write(folder.join("sent"), body)?;
            files.push("sent");
        }
        Ok(Self {
            folder: folder.into(),
            scheme: "http",
            path,
            connections,
            files,
            headers: Vec::new(),
        })
    }

    pub(crate) fn over_tls(mut self) -> Self {
        self.scheme = "https";
        self
    }

    /// Adds a header, written as `Name: value`.
    pub(crate) fn header(mut self, line: String) -> Self {
        self.headers.push(line);
        self
    }
}

impl Generator for Load {
    async fn run(&self, core: Core, port: u16, seconds: u32) -> Result<Answers> {
        let mut wrk = process::command("wrk", &self.folder);
        wrk.args(["--threads=1", "--script=check.lua"])
            .arg(format!("--connections={}", self.connections))
            .args(self.headers.iter().map(|it| format!("--header={it}")))
            .arg(format!("--duration={seconds}"))
            .arg(format!("--timeout={}", PATIENCE.as_secs()))
            .arg(format!("{}://127.0.0.1:{port}{}", self.scheme, self.path))
            .arg("--")
            .args(&self.files);
        let limit = Duration::from_secs(seconds.into()) + PATIENCE;
        let output = core.run(|| Process::spawn(&mut wrk))?.finish(limit).await?;
        answers(&output).with_context(|| format!("wrk printed no counts:\n{output}"))
    }
}

fn answers(output: &str) -> Option<Answers> {
    let counts: Value = serde_json::from_str(output.lines().last()?).ok()?;
    let count = |name: &str| counts[name].as_u64();
    let (wrong, unanswered) = (count("wrong")?, count("unanswered")?);
    let example = counts["example"].as_str()?;
    let example = if wrong == 0 {
        String::new()
    } else {
        format!(" (such as {example})")
    };
    Some(Answers {
        right: count("right")?,
        failed: wrong + unanswered,
        failure: format!(
            "{wrong} wrong answers{example} and {unanswered} socket errors or timeouts"
        ),
        elapsed: Duration::from_micros(count("microseconds")?),
    })
}
