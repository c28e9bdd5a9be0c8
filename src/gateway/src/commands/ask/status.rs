//! `slimgate status` and `slimgate wake`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use http::Method;
use serde_json::{Value, json};
use slimgate_model::FunctionName;

use super::gateway::{Gateway, Options, items};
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
        if self.all {
            (gateway.order(Method::POST, "/wake-functions", ALL_SUBJECT)).await?;
        }
        for name in &self.names {
            let path = format!("/wake-function/{name}");
            (gateway.order(Method::POST, &path, &format!("function {name}"))).await?;
        }
        let is_meant = |function: &Value| {
            self.all || (self.names.iter()).any(|it| function["Name"] == it.as_str())
        };
        let mut functions = functions(&gateway).await?;
        functions.retain(is_meant);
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
