//! `slimgate import`: copies a running SlimFaas's data and job schedules through the
//! public API of both.

mod item;
mod schedules;

use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::item::{Copier, Fate, Trouble, patient};
use super::operator::{block_on, item_bar, say, unless_stopped};
use super::remote::Server;
use super::{Failure, warn};
use crate::cli::Remote;

/// About ten million ids.
const MAX_LIST_BYTES: usize = 1 << 30;
const MAX_WARNINGS: usize = 20;

/// The last word of a route under `/data`, or [`SCHEDULES`].
type Kind = &'static str;
const KINDS: [Kind; 3] = ["sets", HASHSETS, FILES];
const HASHSETS: Kind = "hashsets";
const FILES: Kind = "files";
const SCHEDULES: Kind = "schedules";

/// One line of a list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: String,
    /// `-1` or `null` for none.
    expire_at_utc_ticks: Option<i64>,
    #[serde(skip)]
    schedule: Option<schedules::Schedule>,
}

#[derive(Default)]
struct Tally {
    copied: usize,
    present: usize,
    gone: usize,
    failed: usize,
}

pub(crate) fn run(from: &str, gateway: &Remote, overwrite: bool) -> Result<(), Failure> {
    let copier = Copier {
        source: Server::at("--from", from)?,
        target: gateway.gateway()?,
        overwrite,
    };
    block_on(async { Ok(unless_stopped(import(&copier)).await?) })
}

async fn import(copier: &Copier) -> anyhow::Result<()> {
    let (source, target) = (copier.source.name(), copier.target.name());
    let probe = copier.target.open("/data/sets?limit=1").await;
    probe.with_context(|| format!("cannot use the data of {target}"))?;
    let mut lists = Vec::new();
    for kind in KINDS {
        lists.push((kind, list(&copier.source, kind).await?));
    }
    // Last, since a run may need the data.
    lists.push((SCHEDULES, schedules::list(&copier.source).await?));
    let counts = lists
        .iter()
        .map(|(kind, it)| format!("{} {kind}", it.len()));
    say(format_args!(
        "Copying {} from {source} to {target}. An id that is already there is {}.",
        counts.collect::<Vec<_>>().join(", "),
        if copier.overwrite {
            "replaced"
        } else {
            "kept as it is"
        },
    ));
    let (mut failed, mut present) = (0, 0);
    for (kind, items) in lists {
        if kind == HASHSETS && items.iter().any(|it| it.expire_at_utc_ticks.is_none()) {
            warn(&["SlimFaas does not tell when a hashset expires, so the copies never do"]);
        }
        let tally = copy_all(copier, kind, &items).await;
        let tally = tally.context("the import stopped; run it again to copy the rest")?;
        say(format_args!(
            "{kind}: {} copied, {} already there, {} expired or deleted, {} failed",
            tally.copied, tally.present, tally.gone, tally.failed
        ));
        if kind == SCHEDULES && tally.copied > 0 {
            warn(&["the copied schedules now fire on both sides, until SlimFaas is stopped"]);
        }
        (failed, present) = (failed + tally.failed, present + tally.present);
    }
    if present > 0 {
        say("To replace what was already there, run it with --overwrite.");
    }
    match failed {
        0 => Ok(()),
        _ => bail!("{failed} could not be copied; run it again to try those once more"),
    }
}

async fn list(source: &Server, kind: Kind) -> anyhow::Result<Vec<Item>> {
    let path = format!("/data/{kind}");
    read_list(source, &path).await?.with_context(|| {
        format!(
            "cannot get {path} from {}: 404, as an outsider gets: run this where SlimFaas takes \
             the caller for internal, or set Data__DefaultVisibility=Public there",
            source.name()
        )
    })
}

/// `None` for a 404.
async fn read_list<T: DeserializeOwned>(
    source: &Server,
    path: &str,
) -> anyhow::Result<Option<Vec<T>>> {
    let read = async {
        let response = source.ask(Method::GET, path).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            status => bail!("{status}"),
        }
        let (mut body, mut text) = (pin!(patient(response.into_body())), Vec::new());
        while let Some(frame) = body.frame().await {
            text.extend(
                frame
                    .map_err(|error| anyhow!(error))?
                    .into_data()
                    .unwrap_or_default(),
            );
            anyhow::ensure!(text.len() <= MAX_LIST_BYTES, "the list is over 1 GiB");
        }
        let list = serde_json::from_slice(&text).map(Some);
        list.context("the answer is not a list of SlimFaas's")
    };
    (read.await).with_context(|| format!("cannot get {path} from {}", source.name()))
}

async fn copy_all(copier: &Copier, kind: Kind, items: &[Item]) -> anyhow::Result<Tally> {
    let (bar, mut tally) = (item_bar(kind, items.len()), Tally::default());
    let fail = |tally: &mut Tally, id: &str, why: anyhow::Error| {
        tally.failed += 1;
        if tally.failed <= MAX_WARNINGS {
            bar.suspend(|| warn(&[format!("{kind}: cannot copy {id:?}: {why:#}")]));
        }
    };
    // Many small writes share a sync. SlimFaas moves few files at a time.
    let at_once = if kind == FILES { 4 } else { 32 };
    let copies = stream::iter(items).map(async |item| (item, copier.copy(kind, item).await));
    let (mut copies, mut missing) = (pin!(copies.buffer_unordered(at_once)), BTreeSet::new());
    while let Some((item, fate)) = copies.next().await {
        bar.inc(1);
        match fate {
            Ok(Fate::Copied) => tally.copied += 1,
            Ok(Fate::Present) => tally.present += 1,
            // Its list of hashsets has the expired ones too.
            Ok(Fate::Missing) if kind != HASHSETS => drop(missing.insert(item.id.as_str())),
            Ok(Fate::Missing | Fate::Expired) => tally.gone += 1,
            Err(Trouble::OfItem(why)) => fail(&mut tally, &item.id, why),
            Err(Trouble::Passing(why) | Trouble::OfAll(why)) => return Err(why),
        }
    }
    if !missing.is_empty() {
        // A 404 is also what SlimFaas answers for a file whose bytes it has lost.
        for item in list(&copier.source, kind).await? {
            if missing.remove(item.id.as_str()) {
                fail(
                    &mut tally,
                    &item.id,
                    anyhow!("SlimFaas lists it, and answers 404"),
                );
            }
        }
        tally.gone += missing.len();
    }
    Ok(tally)
}
