//! `slimgate explain`: why a function has its size.

use std::time::Duration;

use clap::Args;
use serde_json::Value;
use slimgate_model::FunctionName;

use super::gateway::{Options, items};
use super::{status, time};
use crate::commands::Failure;
use crate::commands::output::{Table, text};

/// The rest are in the JSON.
const SHOWN_CHANGES: usize = 10;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The function
    name: FunctionName,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let (gateway, name) = (self.options.gateway()?, self.name);
        let path = format!("/status-function/{name}/scaling");
        let subject = format!("scaling status of a function {name}");
        let report = gateway.get(&path, &subject).await?;
        gateway.show(&report, || paragraphs(&report).join("\n\n"))
    }
}

fn paragraphs(report: &Value) -> Vec<String> {
    let mut sentences = vec![size(report), activity(&report["activity"])];
    let (metrics, wake_up) = (&report["metrics"], &report["activity"]["nextWakeUp"]);
    if !wake_up.is_null() {
        sentences.push(format!(
            "Its schedule wakes it at {}.",
            time::moment(wake_up)
        ));
    }
    if !metrics["wants"].is_null() {
        let (wants, allowed) = (text(&metrics["wants"]), text(&metrics["allowed"]));
        sentences.push(format!(
            "Its triggers want {wants}, and its bounds and pace allow {allowed}."
        ));
    }
    sentences.extend(
        items(&report["heldBy"])
            .iter()
            .map(|it| text(&it["detail"])),
    );
    let mut paragraphs = vec![sentences.join("\n")];

    let triggers = items(&report["triggers"]);
    if !triggers.is_empty() {
        let heads = ["TRIGGER", "VALUE", "THRESHOLD", "WANTS", "QUERY", "ERROR"];
        let keys = ["name", "value", "threshold", "wants", "query", "error"];
        let table = Table::of(heads, triggers, |it| keys.map(|key| text(&it[key])));
        paragraphs.push(table.to_string());
    }
    let bindings = items(&report["kafka"]);
    if !bindings.is_empty() {
        let heads = ["TOPIC", "GROUP", "PENDING", "WAKES FOR", "ERROR"];
        let keys = ["topic", "group", "pending", "wakesFor", "error"];
        let table = Table::of(heads, bindings, |it| keys.map(|key| text(&it[key])));
        paragraphs.push(table.to_string());
    }
    let changes = items(&report["changes"]);
    if !changes.is_empty() {
        let latest = changes.iter().take(SHOWN_CHANGES);
        let table = Table::of(["CHANGED", "SIZE", "REASON", "DETAIL"], latest, |it| {
            let size = format!("{} -> {}", it["from"], it["to"]);
            [
                time::moment(&it["at"]),
                size,
                text(&it["reason"]),
                text(&it["detail"]),
            ]
        });
        paragraphs.push(table.to_string());
    }
    paragraphs
}

fn size(report: &Value) -> String {
    let (name, replicas) = (text(&report["function"]), &report["replicas"]);
    let has_failure = items(&report["heldBy"])
        .iter()
        .any(|it| it["cause"] == "start-failure");
    let state = status::state(&replicas["ready"], &replicas["requested"], has_failure);
    let [ready, requested, desired, min, start, max] =
        ["ready", "requested", "desired", "min", "atStart", "max"].map(|key| text(&replicas[key]));
    let aim = match desired == requested {
        true => String::new(),
        false => format!(", and should have {desired}"),
    };
    let most = match replicas["max"].is_null() {
        true => String::new(),
        false => format!(", at most {max}"),
    };
    format!(
        "{name} is {state}: it has {ready} of {requested} replicas ready{aim}.\n\
         Its size is {min} when idle, {start} when woken{most}."
    )
}

fn activity(activity: &Value) -> String {
    let length = |key: &str| {
        let seconds = activity[key].as_f64()?;
        Some(time::length(Duration::from_secs(seconds.round() as u64)))
    };
    let timeout = length("idleTimeoutSeconds").unwrap_or_default();
    let last_call = length("secondsSinceLastCall");
    let last_call = last_call.map_or(String::new(), |it| format!(" Its last call was {it} ago."));
    match (activity["state"] == "idle", length("secondsUntilIdle")) {
        (true, _) => format!("It is idle. A call keeps it up for {timeout}.{last_call}"),
        (false, Some(left)) => {
            format!("It becomes idle in {left}, unless it is called.{last_call}")
        }
        (false, None) => format!("It is in use, and becomes idle {timeout} after that ends."),
    }
}
