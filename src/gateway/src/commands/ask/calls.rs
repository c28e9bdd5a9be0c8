//! `slimgate calls`: async calls and their queues.

use anyhow::{Context, anyhow, bail};
use clap::{Args, Subcommand};
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use slimgate_model::FunctionName;
use slimgate_store::Id;

use super::call::Delivery;
use super::gateway::{self, AT_ONCE, Gateway, Options, all_of, items};
use super::{id, status, time};
use crate::commands::operator::confirm;
use crate::commands::output::{Table, note, text};
use crate::commands::remote::NOT_A_GATEWAY;
use crate::commands::{Failure, refused};

const STATES: [&str; 6] = [
    "queued",
    "running",
    "retrying",
    "succeeded",
    "failed",
    "cancelled",
];
const COUNTS: [&str; 7] = [
    "ready",
    "delayed",
    "running",
    "retrying",
    "succeeded",
    "failed",
    "cancelled",
];
/// The most that the route gives at once.
const PAGE: usize = 1000;
/// Within the time that any answer is given.
const HELD_SECONDS: u32 = 10;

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
    /// Show this function's calls, oldest first [default: a line for each queue]
    name: Option<FunctionName>,
    /// Only this call
    #[arg(value_parser = id)]
    id: Option<Id>,
    /// Only the calls in this state
    #[arg(long, value_parser = STATES, requires = "name", conflicts_with = "id")]
    state: Option<String>,
    /// The most calls to show
    #[arg(long, default_value_t = 100, requires = "name", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "NEXT", requires = "name")]
    after: Option<u64>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the queues, a function's calls, or one call (the default)
    #[command(aliases = ["ls", "show", "get"])]
    List(List),
    /// Print what the function answered to a call
    ///
    /// It exits with 1 unless the call has succeeded.
    Result {
        #[command(flatten)]
        call: Call,
        /// Wait for the call to end
        #[arg(short, long)]
        wait: bool,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Queue a call that has failed again
    Retry {
        /// The function
        name: FunctionName,
        /// The call
        #[arg(value_parser = id, required_unless_present = "all")]
        id: Option<Id>,
        /// Every call of the function that has failed
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Cancel a call that has not ended
    Cancel(Call),
    /// Start no more of a function's calls; new ones are still queued
    Pause {
        /// The function
        name: FunctionName,
    },
    /// Undo a pause
    Resume {
        /// The function
        name: FunctionName,
    },
    /// Forget a function's calls that are in one state
    Purge {
        /// The function
        name: FunctionName,
        /// Which calls
        #[arg(long, value_parser = STATES)]
        state: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
struct Call {
    /// The function
    name: FunctionName,
    /// The call
    #[arg(value_parser = id)]
    id: Id,
}

/// A path, and what a 404 there did not find.
fn route(name: &FunctionName, id: Option<&Id>) -> (String, String) {
    match id {
        Some(id) => (
            format!("/async-calls/{name}/{id}"),
            format!("call {id} of {name}"),
        ),
        None => (
            format!("/async-calls/{name}"),
            format!("queue of a function {name}"),
        ),
    }
}

impl Arguments {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let gateway = &self.options.gateway()?;
        if self.command.is_some() && self.list.name.is_some() {
            return Err(refused(
                "the verb comes first, as in `slimgate calls retry NAME ID`",
            ));
        }
        let steer = async |name: &FunctionName, id: Option<&Id>, verb: &str| {
            let (path, subject) = route(name, id);
            (gateway.order(Method::POST, &format!("{path}/{verb}"), &subject)).await
        };
        match self.command.unwrap_or(Command::List(self.list)) {
            Command::List(list) => list.run(gateway).await,
            Command::Result {
                call,
                wait,
                delivery,
            } => {
                let result = result(gateway, &call.name, &call.id, wait, &delivery);
                Ok(time::within(delivery.timeout, result).await?)
            }
            Command::Retry { name, id, .. } => {
                let answer = gateway::json(steer(&name, id.as_ref(), "retry").await?).await?;
                gateway.show(&answer, || {
                    format!("Queued {} again.", calls(&answer["retried"]))
                })
            }
            Command::Cancel(Call { name, id }) => {
                let (path, subject) = route(&name, Some(&id));
                gateway.order(Method::DELETE, &path, &subject).await?;
                gateway.show(&json!({ "id": id }), || format!("Cancelled {id}."))
            }
            Command::Pause { name } => {
                steer(&name, None, "pause").await?;
                gateway.show(&json!({ "paused": true }), || {
                    format!("Paused the queue of {name}.")
                })
            }
            Command::Resume { name } => {
                steer(&name, None, "resume").await?;
                gateway.show(&json!({ "paused": false }), || {
                    format!("Resumed the queue of {name}.")
                })
            }
            Command::Purge { name, state, yes } => {
                confirm(&format!("Forget every {state} call of {name}?"), yes)?;
                let answer = steer(&name, None, &format!("purge?state={state}")).await?;
                let answer = gateway::json(answer).await?;
                gateway.show(&answer, || format!("Purged {}.", calls(&answer["purged"])))
            }
        }
    }
}

fn calls(count: &Value) -> String {
    format!("{} call{}", text(count), if count == 1 { "" } else { "s" })
}

impl List {
    async fn run(self, gateway: &Gateway) -> Result<(), Failure> {
        let Some(name) = &self.name else {
            return queues(gateway).await;
        };
        let (path, subject) = route(name, self.id.as_ref());
        if self.id.is_some() {
            let call = gateway.get(&path, &subject).await?;
            return gateway.show(&call, || table(std::slice::from_ref(&call)));
        }
        let state = (self.state).map_or(String::new(), |it| format!("&state={it}"));
        let (mut found, mut after) = (Vec::new(), self.after.unwrap_or(0));
        let mut queue = loop {
            let limit = PAGE.min(self.limit as usize - found.len());
            let path = format!("{path}?limit={limit}&after={after}{state}");
            let page = gateway.get(&path, &subject).await?;
            found.extend_from_slice(items(&page["items"]));
            match page["next"].as_str().and_then(|it| it.parse().ok()) {
                Some(next) if next > after && found.len() < self.limit as usize => after = next,
                _ => break page,
            }
        };
        *queue.get_mut("items").context(NOT_A_GATEWAY)? = found.into();
        gateway.show(&queue, || {
            let counts = COUNTS.map(|key| format!("{} {key}", text(&queue["counts"][key])));
            let stall = queue["detail"].as_str().map(|_| text(&queue["detail"]));
            let (counts, stall) = (
                counts.join(", "),
                stall.map_or(String::new(), |it| it + "\n"),
            );
            format!(
                "{name}: {counts}.\n{stall}\n{}",
                table(items(&queue["items"]))
            )
        })?;
        if !gateway.json && !queue["next"].is_null() {
            note(format_args!(
                "For the rest, add --after {}.",
                text(&queue["next"])
            ));
        }
        Ok(())
    }
}

/// One queue that cannot be read, as for want of its function's token, does not hide the others.
async fn queues(gateway: &Gateway) -> Result<(), Failure> {
    let read = async |function: Value| {
        let name: FunctionName = text(&function["Name"]).parse()?;
        let (path, subject) = route(&name, None);
        let page = gateway.get(&format!("{path}?limit=1"), &subject).await;
        let page = page.with_context(|| format!("cannot read the queue of {name}"))?;
        let mut queue = json!({ "function": name });
        for key in ["paused", "reason", "detail", "counts"] {
            queue[key] = page[key].clone();
        }
        anyhow::Ok(queue)
    };
    let functions = stream::iter(status::functions(gateway).await?);
    let outcomes: Vec<_> = functions.map(read).buffered(AT_ONCE).collect().await;
    let queues = Value::from_iter(outcomes.iter().flatten().cloned());
    gateway.show(&queues, || {
        let mut table = Table::default();
        let counts = COUNTS.map(str::to_uppercase);
        table.row([&["FUNCTION".into()][..], &counts, &["STALLED".into()]].concat());
        for queue in items(&queues) {
            let counts = COUNTS.map(|key| text(&queue["counts"][key]));
            table.row(
                [
                    &[text(&queue["function"])][..],
                    &counts,
                    &[text(&queue["reason"])],
                ]
                .concat(),
            );
        }
        table
    })?;
    Ok(all_of(outcomes)?)
}

fn table(calls: &[Value]) -> Table {
    let heads = [
        "ID", "STATE", "TRIES", "STATUS", "QUEUED", "NEXT TRY", "ENDED",
    ];
    Table::of(heads, calls, |it| {
        let [id, state, tries, status] =
            ["id", "state", "tries", "lastStatus"].map(|key| text(&it[key]));
        let [queued, next, ended] =
            ["createdAt", "nextTryAt", "endedAt"].map(|key| time::moment(&it[key]));
        [id, state, tries, status, queued, next, ended]
    })
}

/// Prints a call's result, and fails unless the call has succeeded.
pub(super) async fn result(
    gateway: &Gateway,
    name: &FunctionName,
    id: &Id,
    wait: bool,
    delivery: &Delivery,
) -> anyhow::Result<()> {
    let (path, subject) = route(name, Some(id));
    let has_ended = |call: &Value| !call["endedAt"].is_null();
    let call = match wait {
        true => {
            (gateway.until(&format!("{path}?wait={HELD_SECONDS}"), &subject, has_ended)).await?
        }
        false => gateway.get(&path, &subject).await?,
    };
    let state = text(&call["state"]);
    if !has_ended(&call) {
        bail!("the call is {state}, and has no result yet; --wait waits for it");
    }
    let answer = gateway
        .server
        .ask(Method::GET, &format!("{path}/result"))
        .await?;
    delivery.show(gateway, answer, name, &subject).await?;
    match state.as_str() {
        "succeeded" => Ok(()),
        // A status below 400 can be among those that are retried.
        _ => Err(anyhow!("the call has failed")),
    }
}
