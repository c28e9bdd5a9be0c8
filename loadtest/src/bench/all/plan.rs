//! What every group is given: the build, the sizes, and a place for its rows.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use clap::value_parser;
use tempfile::TempDir;

use super::figures::{Figures, Row};
use crate::kv::Scratch;
use crate::product::Build;
use crate::report::median;
use crate::wrk::Turns;

#[derive(clap::Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    pub(crate) scratch: Scratch,
    /// Keeps only the rows whose names have this text
    #[arg(long, value_name = "TEXT")]
    matching: Option<String>,
    /// Runs of each side of a row
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub(crate) rounds: u32,
    /// The length of one run
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=600))]
    seconds: u32,
    /// Keys in the large store
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..=10_000_000))]
    pub(crate) keys: u32,
    /// Async calls in one run. Deletes get a fifth as many, and small files a fiftieth
    #[arg(long, default_value_t = 50_000, value_parser = value_parser!(u32).range(1000..=1_000_000))]
    pub(crate) calls: u32,
    /// The size of the large file
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u64).range(1..=1 << 20))]
    pub(crate) mib: u64,
    /// Functions behind the status routes
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) functions: u32,
    /// A large OpenAPI document to time the compiling of
    #[arg(long, value_name = "PATH")]
    pub(crate) document: Option<PathBuf>,
}

pub(crate) struct Plan {
    pub(crate) build: Build,
    pub(crate) settings: Settings,
    /// The one that is running.
    pub(super) group: String,
    rows: RefCell<Vec<Row>>,
    failures: RefCell<Vec<String>>,
}

impl Plan {
    pub(super) fn new(build: Build, mut settings: Settings) -> Result<Self> {
        settings.scratch.folder()?;
        if let Some(path) = &mut settings.document {
            let found = fs::canonicalize(&path);
            *path = found.with_context(|| format!("cannot use {}", path.display()))?;
        }
        Ok(Self {
            build,
            settings,
            group: String::new(),
            rows: RefCell::default(),
            failures: RefCell::default(),
        })
    }

    pub(crate) fn folder(&self) -> Result<TempDir> {
        self.settings.scratch.folder()
    }

    pub(crate) fn turns(&self) -> Turns {
        let Settings {
            rounds, seconds, ..
        } = self.settings;
        Turns { rounds, seconds }
    }

    /// The length of one run.
    pub(crate) fn length(&self) -> Duration {
        Duration::from_secs(self.settings.seconds.into())
    }

    /// Measures one row, if it is wanted. Its failure does not stop the next.
    pub(crate) async fn row(&self, name: &str, measure: impl Future<Output = Result<Figures>>) {
        if self.wants(name) {
            match Box::pin(measure).await {
                Ok(figures) => self.add(name, figures),
                Err(error) => self.fail(name, &error),
            }
        }
    }

    /// Adds a row that was measured along with others.
    pub(crate) fn add(&self, name: &str, figures: Figures) {
        if !figures.are_measured() {
            self.fail(name, &anyhow!("a run had no right answer"));
        } else if self.wants(name) {
            let row = Row {
                group: self.group.clone(),
                name: name.into(),
                figures,
            };
            eprintln!("| {} |", row.cells().join(" | "));
            self.rows.borrow_mut().push(row);
        }
    }

    pub(super) fn fail(&self, name: &str, error: &Error) {
        let failure = format!("{}, {name}: {error:#}", self.group);
        eprintln!("FAILED {failure}");
        self.failures.borrow_mut().push(failure);
    }

    fn wants(&self, name: &str) -> bool {
        (self.settings.matching.as_ref()).is_none_or(|text| name.contains(text))
    }

    /// Each round's two figures. The side that goes first alternates.
    pub(crate) async fn pairs(
        &self,
        mut ours: impl AsyncFnMut() -> Result<f64>,
        mut theirs: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<Vec<[f64; 2]>> {
        let mut pairs = vec![[0.0; 2]; self.settings.rounds as usize];
        for (round, pair) in pairs.iter_mut().enumerate() {
            for side in [round % 2, 1 - round % 2] {
                pair[side] = match side {
                    0 => ours().await.context("slimgate")?,
                    _ => theirs().await.context("the peer or floor")?,
                };
            }
        }
        Ok(pairs)
    }

    /// Repeats `call` for one run, and gives its median milliseconds. `check` is not timed.
    pub(crate) async fn latency<T>(
        &self,
        mut call: impl AsyncFnMut() -> Result<T>,
        check: impl Fn(T) -> Result<()>,
    ) -> Result<f64> {
        let (end, mut times) = (Instant::now() + self.length(), Vec::new());
        while times.is_empty() || Instant::now() < end {
            let (milliseconds, answer) = timed(call()).await?;
            check(answer)?;
            times.push(milliseconds);
        }
        Ok(median(times))
    }

    pub(super) fn finish(self) -> (Vec<Row>, Vec<String>) {
        (self.rows.into_inner(), self.failures.into_inner())
    }
}

/// The milliseconds that `work` took, and what it gave.
pub(super) async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    let began = Instant::now();
    let outcome = work.await?;
    Ok((began.elapsed().as_secs_f64() * 1e3, outcome))
}
