//! `slimgate status` and `slimgate wake`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use slimgate_model::FunctionName;

use super::gateway::{AT_ONCE, Gateway, Options, all_of, items};
use super::time;
use crate::commands::Failure;
use crate::commands::output::{Table, note, text};

const ALL: &str = "/status-functions";
const ALL_SUBJECT: &str = "list of functions";

#[derive(Args)]
pub(crate) struct Status {
    /// Only this function
    name: Option<FunctionName>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub(crate) struct Wake {
    /// The functions
    #[arg(value_name = "NAME", required_unless_present = "all")]
    names: Vec<FunctionName>,
    /// Every function
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Wait until each has a ready replica
    #[arg(short, long)]
    wait: bool,
    /// How long to wait, such as 30s
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = time::seconds, requires = "wait")]
    timeout: Duration,
    #[command(flatten)]
    options: Options,
}

impl Status {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let gateway = self.options.gateway()?;
        let Some(name) = self.name else {
            let functions = json!(functions(&gateway).await?);
            gateway.warn_of_a_wrong_token().await;
            return gateway.show(&functions, || table(items(&functions)));
        };
        let path = format!("/status-function/{name}");
        let function = gateway.get(&path, &format!("function {name}")).await?;
        gateway.show(&function, || table(std::slice::from_ref(&function)))
    }
}

impl Wake {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let gateway = self.options.gateway()?;
        let known = functions(&gateway).await?;
        let mut names = self.names.clone();
        if self.all {
            gateway.warn_of_a_wrong_token().await;
            names.extend(known.iter().flat_map(|it| text(&it["Name"]).parse()));
        }
        wake(&gateway, &names, &known).await?;
        let meant: HashSet<_> = names.iter().map(FunctionName::as_str).collect();
        let mut functions = functions(&gateway).await?;
        functions.retain(|it| it["Name"].as_str().is_some_and(|it| meant.contains(it)));
        if self.wait {
            until_ready(&gateway, &mut functions, self.timeout).await?;
        }
        let functions = json!(functions);
        gateway.show(&functions, || match self.wait {
            true => table(items(&functions)).to_string(),
            false if self.all => "Waking every function.".into(),
            false => {
                let names: Vec<_> = self.names.iter().map(FunctionName::as_str).collect();
                format!("Waking {}.", names.join(", "))
            }
        })
    }
}

/// Each by itself, since `/wake-functions` does not tell of those that refuse. One that does
/// keeps no other asleep.
async fn wake(gateway: &Gateway, names: &[FunctionName], known: &[Value]) -> anyhow::Result<()> {
    // These start themselves, and have no route to wake them.
    let workers = known.iter().filter(|it| it["PodType"] == "WebSocket");
    let workers: HashSet<_> = workers.filter_map(|it| it["Name"].as_str()).collect();
    let wake = async |name: &FunctionName| {
        let (path, subject) = (format!("/wake-function/{name}"), format!("function {name}"));
        let woken = gateway.order(Method::POST, &path, &subject).await;
        woken
            .map(drop)
            .with_context(|| format!("cannot wake {name}"))
    };
    let sleepers = names.iter().filter(|it| !workers.contains(it.as_str()));
    let outcomes = stream::iter(sleepers).map(wake).buffered(AT_ONCE);
    all_of(outcomes.collect().await)
}

pub(super) async fn functions(gateway: &Gateway) -> anyhow::Result<Vec<Value>> {
    gateway.list(ALL, ALL_SUBJECT).await
}

/// Leaves each function as it was when it was first ready, since one may sleep again before the
/// last has started.
async fn until_ready(
    gateway: &Gateway,
    functions: &mut Vec<Value>,
    timeout: Duration,
) -> anyhow::Result<()> {
    let mut awaited: HashSet<_> = functions.drain(..).map(|it| text(&it["Name"])).collect();
    let mut warned = HashSet::new();
    let all_ready = gateway.until(ALL, ALL_SUBJECT, |answer| {
        let ready = items(answer).iter().filter(|it| it["NumberReady"] != 0);
        functions.extend((ready.filter(|it| awaited.remove(&text(&it["Name"])))).cloned());
        // The wait goes on, since the next try may succeed.
        for function in items(answer).iter().filter(|it| !it["Failure"].is_null()) {
            let (name, failure) = (text(&function["Name"]), text(&function["Failure"]));
            if awaited.contains(&name) && warned.insert(name.clone()) {
                note(format_args!(
                    "warning: {name} is failing to start: {failure}"
                ));
            }
        }
        awaited.is_empty()
    });
    let outcome = time::within(Some(timeout), all_ready).await;
    outcome.map(drop).with_context(|| {
        let late = awaited.iter().min().map_or("", String::as_str);
        format!("{late} is not ready (see `slimgate explain {late}`)")
    })
}

fn table(functions: &[Value]) -> Table {
    let heads = ["NAME", "STATE", "READY", "VISIBILITY", "ERROR"];
    Table::of(heads, functions, |it| {
        let (ready, requested) = (&it["NumberReady"], &it["NumberRequested"]);
        [
            text(&it["Name"]),
            state(ready, requested, !it["Failure"].is_null()).into(),
            format!("{ready}/{requested}"),
            text(&it["Visibility"]),
            Vec::from_iter(
                ["Error", "Failure"]
                    .iter()
                    .filter_map(|key| it[key].as_str()),
            )
            .join("; "),
        ]
    })
}

pub(super) fn state(ready: &Value, requested: &Value, has_failure: bool) -> &'static str {
    match (ready == 0, requested == 0) {
        (true, true) => "asleep",
        (true, false) if has_failure => "failing",
        (true, false) => "starting",
        (false, true) => "stopping",
        (false, false) => "awake",
    }
}
