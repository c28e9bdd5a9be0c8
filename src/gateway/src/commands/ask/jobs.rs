//! `slimgate jobs`: definitions, runs and schedules.

mod run;
mod schedules;

use anyhow::Context;
use clap::{Args, Subcommand};
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use slimgate_model::job::JobName;
use slimgate_store::Id;

use super::gateway::{Gateway, Options, items};
use super::{id, time};
use crate::commands::output::{Stdout, Table, text};
use crate::commands::{Failure, refused};

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct List {
    /// Show this job's runs [default: a line for each job]
    name: Option<JobName>,
    /// Only this run
    #[arg(value_parser = id)]
    id: Option<Id>,
    /// How many of the runs that have ended to add
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u16).range(..=1000))]
    history: u16,
}

#[derive(Subcommand)]
enum Command {
    /// Show the jobs, a job's runs, or one run (the default)
    #[command(aliases = ["ls", "show", "get", "status"])]
    List(List),
    /// Queue a run, and print its id
    ///
    /// With --wait or --follow, it exits with 1 unless the run succeeds.
    Run(run::Arguments),
    /// Print what a run has written
    Logs {
        #[command(flatten)]
        run: Run,
        /// Go on until its present try ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Take a run out of its queue, or stop and remove it
    Cancel(Run),
    /// Show when jobs run next
    Schedules {
        /// Only this job's
        name: Option<JobName>,
    },
    /// Run a job on a cron schedule, and print the schedule's id
    Schedule(schedules::Arguments),
    /// Delete a schedule that `schedule` made
    Unschedule {
        /// The job
        name: JobName,
        /// The schedule
        #[arg(value_parser = id)]
        id: Id,
    },
}

#[derive(Args)]
struct Run {
    /// The job
    name: JobName,
    /// The run
    #[arg(value_parser = id)]
    id: Id,
}

impl Arguments {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let gateway = &self.options.gateway()?;
        if self.command.is_some() && self.list.name.is_some() {
            return Err(refused(
                "the verb comes first, as in `slimgate jobs logs NAME ID`",
            ));
        }
        match self.command.unwrap_or(Command::List(self.list)) {
            Command::List(list) => list.run(gateway).await,
            Command::Run(run) => run.run(gateway).await,
            Command::Logs { .. } if gateway.json => {
                Err(refused("a log is text, and has no --json"))
            }
            Command::Logs { run, follow } => {
                Ok(run.print_log(gateway, follow, 0).await.map(drop)?)
            }
            Command::Cancel(run) => {
                (gateway.order(Method::DELETE, &run.path(), &run.subject())).await?;
                gateway.show(&json!({ "Id": run.id }), || {
                    format!("Cancelled {}.", run.id)
                })
            }
            Command::Schedules { name } => schedules::list(gateway, name.as_ref()).await,
            Command::Schedule(schedule) => schedule.run(gateway).await,
            Command::Unschedule { name, id } => schedules::delete(gateway, &name, &id).await,
        }
    }
}

impl Run {
    fn path(&self) -> String {
        format!("/job/{}/{}", self.name, self.id)
    }

    fn subject(&self) -> String {
        format!("run {} of {}", self.id, self.name)
    }

    /// Leaves out the first `skipped` bytes, and gives the log's length.
    async fn print_log(
        &self,
        gateway: &Gateway,
        follow: bool,
        skipped: usize,
    ) -> anyhow::Result<usize> {
        let path = format!("{}/logs?follow={follow}", self.path());
        let subject = format!("log of the {}", self.subject());
        let mut log = gateway.order(Method::GET, &path, &subject).await?;
        let (mut out, mut length) = (Stdout::new(), 0);
        while let Some(frame) = log.frame().await {
            let piece = frame
                .context("the log broke off")?
                .into_data()
                .unwrap_or_default();
            let new = piece.get(skipped.saturating_sub(length)..);
            length += piece.len();
            if !out.write(new.unwrap_or_default())? {
                break;
            }
        }
        Ok(length)
    }
}

impl List {
    async fn run(self, gateway: &Gateway) -> Result<(), Failure> {
        match (self.name, self.id) {
            (None, _) => {
                let jobs = json!(definitions(gateway, None).await?);
                gateway.show(&jobs, || table_of_jobs(items(&jobs)))
            }
            (Some(name), None) => {
                definitions(gateway, Some(&name)).await?;
                let (path, subject) = (
                    format!("/job/{name}?history={}", self.history),
                    format!("job {name}"),
                );
                let runs = json!(gateway.list(&path, &subject).await?);
                gateway.show(&runs, || table_of_runs(items(&runs)))
            }
            (Some(name), Some(id)) => {
                let run = Run { name, id };
                let run = gateway.get(&run.path(), &run.subject()).await?;
                gateway.show(&run, || table_of_runs(std::slice::from_ref(&run)))
            }
        }
    }
}

/// All of them, or the one named. The routes take an unknown name for `Default`, which would hide
/// a slip of the keyboard.
async fn definitions(gateway: &Gateway, name: Option<&JobName>) -> anyhow::Result<Vec<Value>> {
    let mut jobs = gateway.list("/status-jobs", "list of jobs").await?;
    let Some(name) = name else {
        gateway.warn_of_a_wrong_token().await;
        return Ok(jobs);
    };
    jobs.retain(|it| text(&it["Name"]).eq_ignore_ascii_case(name.as_str()));
    match jobs.is_empty() {
        true => Err(gateway.not_found(&format!("job {name}")).await),
        false => Ok(jobs),
    }
}

fn has_ended(run: &Value) -> bool {
    !matches!(
        run["Status"].as_str(),
        Some("Queued" | "Pending" | "ImagePullBackOff" | "Running")
    )
}

fn table_of_jobs(jobs: &[Value]) -> Table {
    Table::of(
        ["NAME", "RUNNING", "VISIBILITY", "NEXT RUN", "IMAGE"],
        jobs,
        |job| {
            let running = items(&job["RunningJobs"])
                .iter()
                .filter(|it| !has_ended(it));
            let firings = items(&job["Schedules"]).iter();
            let next = firings
                .filter_map(|it| it["NextExecutionTimestamp"].as_i64())
                .min();
            [
                text(&job["Name"]),
                format!("{}/{}", running.count(), job["NumberParallelJob"]),
                text(&job["Visibility"]),
                time::unix(&next.into()),
                text(&job["Image"]),
            ]
        },
    )
}

fn table_of_runs(runs: &[Value]) -> Table {
    let heads = [
        "ID", "STATUS", "EXIT", "TRIES", "QUEUED", "STARTED", "ENDED", "WHY",
    ];
    Table::of(heads, runs, |run| {
        let [id, status, exit, tries] =
            ["Id", "Status", "ExitCode", "Tries"].map(|key| text(&run[key]));
        let [queued, started, ended] = ["InQueueTimestamp", "StartTimestamp", "EndTimestamp"]
            .map(|key| time::ticks(&run[key]));
        let awaited = Vec::from_iter(items(&run["WaitsFor"]).iter().map(text));
        let why = match awaited.is_empty() {
            true => text(&run["Error"]),
            false => format!("it waits for {}", awaited.join(", ")),
        };
        [id, status, exit, tries, queued, started, ended, why]
    })
}
