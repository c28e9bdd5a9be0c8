//! `slimgate jobs run`: asking for a run, and seeing it through.

use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::{ArgGroup, Args};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use serde_json::{Value, json};
use slimgate_model::job::{EnvVar, JobName, JobRequest};
use slimgate_store::Id;

use super::{Run, has_ended, table_of_runs};
use crate::commands::ask::gateway::{self, Gateway};
use crate::commands::ask::{id, time};
use crate::commands::output::{note, print, text};
use crate::commands::remote::NOT_A_GATEWAY;
use crate::commands::{Failure, refused};

#[derive(Args)]
#[command(group = ArgGroup::new("awaited").multiple(true))]
pub(super) struct Arguments {
    /// The job
    name: JobName,
    #[command(flatten)]
    order: Order,
    /// Wait for the run to end, and print how it went
    #[arg(short, long, group = "awaited")]
    wait: bool,
    /// Wait for the run to end, and print its log meanwhile
    #[arg(short, long, group = "awaited")]
    follow: bool,
    /// Stop waiting after this long, such as 10m. The run goes on
    #[arg(long, value_name = "TIME", value_parser = time::seconds, requires = "awaited")]
    timeout: Option<Duration>,
    /// A repeat with the same key queues nothing, and gives the first run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<HeaderValue>,
}

// What a run or a schedule asks of its job.
#[derive(Args)]
pub(super) struct Order {
    /// The program's arguments. Put `--` before them if one starts with a dash
    args: Vec<String>,
    /// A variable; may be repeated
    #[arg(short, long = "env", value_name = "NAME=VALUE")]
    environment: Vec<String>,
    /// An image on the job's whitelist, in place of its own
    #[arg(long)]
    image: Option<String>,
}

impl Order {
    pub(super) fn request(self) -> Result<JobRequest, Failure> {
        let variable = |it: &String| {
            it.split_once('=')
                .map(|(name, value)| EnvVar::new(name, value))
        };
        let environment: Option<Vec<_>> = self.environment.iter().map(variable).collect();
        // Not clap's error, which would quote what may be a secret.
        let environment = environment.ok_or_else(|| refused("--env takes NAME=VALUE"))?;
        Ok(JobRequest {
            args: self.args,
            image: self.image.unwrap_or_default(),
            environments: Some(environment).filter(|it| !it.is_empty()),
            ..JobRequest::default()
        })
    }
}

/// Posts `request` to `/{route}/{name}`, and gives the id of what that made.
pub(super) async fn submit(
    gateway: &Gateway,
    (route, name): (&str, &JobName),
    request: &JobRequest,
    key: Option<HeaderValue>,
) -> anyhow::Result<Id> {
    let mut head = gateway
        .server
        .request(Method::POST, &format!("/{route}/{name}"));
    if let Some(key) = key {
        head = head.header("idempotency-key", key);
    }
    let body = bytes::Bytes::from(request.to_json()).into();
    let request = head.header(CONTENT_TYPE, "application/json").body(body)?;
    let answer = gateway::json(gateway.send(request, &format!("job {name}")).await?).await?;
    (answer["Id"].as_str().and_then(|it| id(it).ok())).context(NOT_A_GATEWAY)
}

impl Arguments {
    pub(super) async fn run(self, gateway: &Gateway) -> Result<(), Failure> {
        if self.follow && gateway.json {
            return Err(refused("a log is text: with --json, use --wait"));
        }
        let (name, request) = (self.name, self.order.request()?);
        super::definitions(gateway, Some(&name)).await?;
        let id = submit(gateway, ("job", &name), &request, self.idempotency_key).await?;
        if !self.wait && !self.follow {
            return gateway.show(&json!({ "Id": id }), || &id);
        }
        // Whoever stops waiting needs it to find the run again.
        note(format_args!("Queued as {id}."));
        let run = Run { name, id };
        let end = time::within(self.timeout, until_ended(gateway, &run, self.follow)).await?;
        if gateway.json {
            print(&end)?;
        } else if !self.follow {
            print(table_of_runs(std::slice::from_ref(&end)))?;
        }
        Ok(verdict(&end)?)
    }
}

async fn until_ended(gateway: &Gateway, run: &Run, follow: bool) -> anyhow::Result<Value> {
    // The exit code is the run's, which goes on without a reader.
    if follow && let Err(error) = print_each_try(gateway, run).await {
        note(format_args!("warning: {error:#}"));
    }
    gateway.until(&run.path(), &run.subject(), has_ended).await
}

/// A log is followed to the end of one try, and holds all those before it.
async fn print_each_try(gateway: &Gateway, run: &Run) -> anyhow::Result<()> {
    let (path, subject) = (run.path(), run.subject());
    let (mut followed, mut printed) = (0, 0);
    loop {
        let tries = |it: &Value| it["Tries"].as_u64().unwrap_or(0);
        let is_news =
            |it: &Value| has_ended(it) || it["Status"] == "Running" && tries(it) > followed;
        let state = gateway.until(&path, &subject, is_news).await?;
        if tries(&state) > followed {
            printed = run.print_log(gateway, true, printed).await?;
            followed = tries(&state);
        }
        if has_ended(&state) {
            return Ok(());
        }
    }
}

fn verdict(run: &Value) -> anyhow::Result<()> {
    match run["Status"].as_str() {
        Some("Succeeded") => Ok(()),
        Some("Cancelled") => Err(anyhow!("the run was cancelled")),
        _ => Err(anyhow!("the run failed: {}", text(&run["Error"]))),
    }
}
