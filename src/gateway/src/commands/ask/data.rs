//! `slimgate data`: values, counters and files.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use http::header::{CONTENT_TYPE, ETAG};
use http::{HeaderValue, Method};
use serde_json::{Value, json};
use slimgate_model::Body;
use slimgate_store::{Id, MAX_VALUE_BYTES};
use tower_http::timeout::TimeoutBody;

use super::gateway::{Gateway, Options};
use super::transfer::{STANDARD_STREAM, Upload, download, embed, writable};
use super::{id, time};
use crate::commands::output::{Table, note, print, text, write};
use crate::commands::remote::{MAX_STALL, short_body};
use crate::commands::{Failure, refused};

/// How many ids are in memory at once.
const PAGE: u64 = 10_000;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
    /// Which ids are meant. Sets and hashsets hold up to 1 MiB each, and files any size
    #[arg(long, global = true, default_value = "sets", value_parser = ["sets", "hashsets", "files"], display_order = 99)]
    kind: String,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Print a value
    Get {
        /// The value's id
        #[arg(value_parser = id)]
        id: Id,
        /// Write it to this file
        #[arg(short, long, value_name = "FILE", value_parser = writable())]
        output: Option<PathBuf>,
    },
    /// Store a value, in place of any earlier one
    #[command(alias = "put")]
    Set(Set),
    /// List the ids, in order (the default)
    #[command(alias = "ls")]
    List(List),
    /// Delete a value, if there is one
    #[command(alias = "rm")]
    Delete {
        /// The value's id
        #[arg(value_parser = id)]
        id: Id,
    },
    /// Add to a counter among the sets, and print its new value
    Incr {
        /// The counter's id
        #[arg(value_parser = id)]
        id: Id,
        /// A whole number, which may be negative
        #[arg(default_value_t = 1, allow_negative_numbers = true)]
        by: i64,
        #[command(flatten)]
        expiry: Expiry,
    },
}

#[derive(Args)]
struct Set {
    /// The value's id
    #[arg(value_parser = id)]
    id: Id,
    /// The value [default: standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Read the value from this file
    #[arg(short, long, conflicts_with = "value")]
    file: Option<PathBuf>,
    /// The type that a file is downloaded with
    #[arg(long, value_name = "TYPE")]
    content_type: Option<HeaderValue>,
    #[command(flatten)]
    expiry: Expiry,
}

#[derive(Args)]
struct Expiry {
    /// Expire after this long, such as 90s or 2d
    #[arg(long, value_name = "TIME", value_parser = time::with_unit)]
    ttl: Option<Duration>,
}

#[derive(Args)]
struct List {
    /// Only the ids that start with this
    #[arg(long, value_parser = id)]
    prefix: Option<Id>,
    /// The most ids to list [default: all]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

/// One kind of data at one gateway.
struct Data {
    gateway: Gateway,
    kind: String,
}

impl Arguments {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let data = Data {
            gateway: self.options.gateway()?,
            kind: self.kind,
        };
        if self.command.is_some() && (self.list.prefix.is_some() || self.list.limit.is_some()) {
            return Err(refused(
                "the verb comes first, as in `slimgate data list --prefix TEXT`",
            ));
        }
        match self.command.unwrap_or(Command::List(self.list)) {
            Command::Get { id, output } => Ok(data.get(&id, output.as_deref()).await?),
            Command::Set(set) => data.set(set).await,
            Command::List(list) => Ok(data.list(&list).await?),
            Command::Delete { id } => data.delete(&id).await,
            Command::Incr { id, by, expiry } => data.incr(&id, by, &expiry).await,
        }
    }
}

impl Expiry {
    fn parameter(&self) -> String {
        (self.ttl).map_or(String::new(), |it| format!("&ttl={}", it.as_millis()))
    }
}

impl Data {
    async fn get(&self, id: &Id, output: Option<&Path>) -> anyhow::Result<()> {
        let Self { gateway, kind } = self;
        let (path, subject) = (
            format!("/data/{kind}/{id}"),
            format!("id {id} among the {kind}"),
        );
        let (head, body) = gateway.open(&path, &subject).await?.into_parts();
        let body = Body::new(TimeoutBody::new(MAX_STALL, body));
        if !gateway.json {
            return download(body, output).await;
        }
        let tag = head.headers.get(ETAG).and_then(|it| it.to_str().ok());
        let mut object = json!({ "id": id, "etag": tag });
        embed(body, output, &mut object, "value").await?;
        print(object)
    }

    async fn set(&self, set: Set) -> Result<(), Failure> {
        let (Self { gateway, kind }, id) = (self, set.id);
        if kind != "files" && set.content_type.is_some() {
            return Err(refused("only a file keeps its type: add --kind files"));
        }
        let upload = match (set.value.filter(|it| it != STANDARD_STREAM), set.file) {
            (Some(value), _) => Upload::argument(value),
            (None, Some(file)) => Upload::file(&file).await?,
            (None, None) => {
                if io::stdin().is_terminal() {
                    note("Type the value, and end it with Ctrl-D.");
                }
                Upload::file(Path::new(STANDARD_STREAM)).await?
            }
        };
        if kind != "files" && upload.length.is_none_or(|it| it > MAX_VALUE_BYTES as u64) {
            return Err(refused(
                "the value is over 1 MiB: store it with --kind files",
            ));
        }
        let path = format!("/data/{kind}?id={id}{}", set.expiry.parameter());
        let mut head = gateway.server.request(Method::POST, &path);
        if let Some(content_type) = set.content_type {
            head = head.header(CONTENT_TYPE, content_type);
        }
        let stored = gateway.send(upload.finish(head)?, "data").await?;
        let tag = stored.headers().get(ETAG).and_then(|it| it.to_str().ok());
        gateway.show(&json!({ "id": id, "etag": tag }), || match set.expiry.ttl {
            Some(ttl) => format!("Stored {id}, for {}.", time::length(ttl)),
            None => format!("Stored {id}."),
        })
    }

    /// Prints page by page, so that a list of any length takes little memory.
    async fn list(&self, list: &List) -> anyhow::Result<()> {
        let Self { gateway, kind } = self;
        let prefix = list.prefix.as_ref().map_or("", Id::as_str);
        let (mut after, mut left) = (String::new(), list.limit.unwrap_or(u64::MAX));
        loop {
            let limit = left.min(PAGE);
            let path = format!("/data/{kind}?prefix={prefix}&after={after}&limit={limit}");
            let page = gateway.list(&path, "data").await?;
            left -= limit;
            let is_last = left == 0 || (page.len() as u64) < limit;
            let part = match gateway.json {
                true => part_of_array(&page, after.is_empty(), is_last),
                false => part_of_table(&page, after.is_empty()),
            };
            if !write(&mut io::stdout(), part.as_bytes())? || is_last {
                return Ok(());
            }
            after = page.last().map(|it| text(&it["id"])).unwrap_or_default();
        }
    }

    async fn delete(&self, id: &Id) -> Result<(), Failure> {
        let Self { gateway, kind } = self;
        (gateway.order(Method::DELETE, &format!("/data/{kind}/{id}"), "data")).await?;
        gateway.show(&json!({ "id": id }), || format!("{id} is gone."))
    }

    async fn incr(&self, id: &Id, by: i64, expiry: &Expiry) -> Result<(), Failure> {
        if self.kind != "sets" {
            return Err(refused("only sets are counters"));
        }
        let path = format!("/data/sets/{id}/incrby?by={by}{}", expiry.parameter());
        let sum = short_body(self.gateway.order(Method::POST, &path, "data").await?).await?;
        let sum: i64 = serde_json::from_slice(&sum)?;
        (self.gateway).show(&json!({ "id": id, "value": sum }), || sum)
    }
}

fn part_of_array(page: &[Value], is_first: bool, is_last: bool) -> String {
    let start = match (is_first, page.is_empty()) {
        (true, _) => "[",
        (false, true) => "",
        (false, false) => ",",
    };
    let items: Vec<_> = page.iter().map(Value::to_string).collect();
    format!(
        "{start}{}{}",
        items.join(","),
        if is_last { "]\n" } else { "" }
    )
}

fn part_of_table(page: &[Value], is_first: bool) -> String {
    let mut table = match (is_first, page.is_empty()) {
        (true, _) => Table::new(&["ID", "EXPIRES"]),
        (false, true) => return String::new(),
        (false, false) => Table::default(),
    };
    for item in page {
        table.row([text(&item["id"]), time::ticks(&item["expireAtUtcTicks"])]);
    }
    format!("{table}\n")
}
