//! Copies one value, file or schedule, streaming it from one server to the other.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use bytes::Bytes;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, IF_NONE_MATCH};
use http::{Method, StatusCode, request};
use hyper::body::Incoming;
use slimgate_model::Body;
use slimgate_store::Id;
use tokio::time::sleep;
use tower_http::timeout::TimeoutBody;

use super::schedules::Schedule;
use super::{FILES, Item, Kind};
use crate::commands::remote::{Server, success};

/// .NET counts 100 ns ticks from the year 1.
const UNIX_EPOCH_MILLISECONDS: i64 = 62_135_596_800_000;
const STALL_DEADLINE: Duration = Duration::from_secs(60);
/// Between the tries of one item. In all they outlast an election.
const PAUSES: [u64; 5] = [100, 400, 1000, 2000, 4000];

pub(super) struct Copier {
    pub(super) source: Server,
    pub(super) target: Server,
    pub(super) overwrite: bool,
}

pub(super) enum Fate {
    Copied,
    /// The target has the id, and keeps what it has.
    Present,
    Expired,
    /// The source answers 404.
    Missing,
}

pub(super) enum Trouble {
    /// Another try may work. If none does, the next item would fare no better.
    Passing(anyhow::Error),
    OfItem(anyhow::Error),
    OfAll(anyhow::Error),
}

/// A body that fails when it stalls.
pub(super) fn patient(body: Incoming) -> TimeoutBody<Incoming> {
    TimeoutBody::new(STALL_DEADLINE, body)
}

impl Item {
    /// How many milliseconds it has left, by this machine's clock.
    fn ttl(&self) -> Option<i64> {
        let ticks = self.expire_at_utc_ticks.filter(|&ticks| ticks > 0)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Some(ticks / 10_000 - UNIX_EPOCH_MILLISECONDS - now.as_millis() as i64)
    }
}

impl Copier {
    pub(super) async fn copy(&self, kind: Kind, item: &Item) -> Result<Fate, Trouble> {
        // SlimFaas lets these in. As a path, the dots would name another route.
        if Id::try_from(item.id.clone()).is_err() || matches!(item.id.as_str(), "." | "..") {
            return Err(Trouble::OfItem(anyhow!("no URL can name this id")));
        }
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.try_once(kind, item).await, pauses.next()) {
                (Err(Trouble::Passing(_)), Some(pause)) => {
                    sleep(Duration::from_millis(pause)).await
                }
                // One file that always breaks off must not keep the others from being copied.
                (Err(Trouble::Passing(why)), None) if self.both_answer(kind).await => {
                    return Err(Trouble::OfItem(why));
                }
                (fate, _) => return fate,
            }
        }
    }

    async fn both_answer(&self, kind: Kind) -> bool {
        let path = format!("/data/{kind}/{}", Id::generate());
        let lacks_it = async |server: &Server| {
            let response = server.ask(Method::GET, &path).await;
            response.is_ok_and(|it| it.status() == StatusCode::NOT_FOUND)
        };
        lacks_it(&self.source).await && lacks_it(&self.target).await
    }

    async fn try_once(&self, kind: Kind, item: &Item) -> Result<Fate, Trouble> {
        if let Some(Schedule { path, body }) = &item.schedule {
            let request = self.target.request(Method::PUT, path);
            let request = request.header(CONTENT_TYPE, "application/json");
            return self.store(request, Bytes::from(body.clone()).into()).await;
        }
        let (Self { source, target, .. }, id) = (self, &item.id);
        let path = format!("/data/{kind}/{id}");
        // Spares the download. The condition on the write is what decides.
        if kind == FILES && !self.overwrite {
            let there = target.ask(Method::HEAD, &path).await;
            if there.map_err(passing(target))?.status() == StatusCode::OK {
                return Ok(Fate::Present);
            }
        }
        let found = source
            .ask(Method::GET, &path)
            .await
            .map_err(passing(source))?;
        let (head, body) = match found.status() {
            StatusCode::OK => found.into_parts(),
            StatusCode::NOT_FOUND => return Ok(Fate::Missing),
            status => return Err(trouble(status, anyhow!("{}: {status}", source.name()))),
        };
        let ttl = match item.ttl() {
            Some(..=0) => return Ok(Fate::Expired),
            Some(ttl) => format!("&ttl={ttl}"),
            None => String::new(),
        };
        let mut request = target.request(Method::POST, &format!("/data/{kind}?id={id}{ttl}"));
        for name in [CONTENT_TYPE, CONTENT_DISPOSITION] {
            if let Some(value) = head.headers.get(&name) {
                request = request.header(name, value);
            }
        }
        self.store(request, Body::new(patient(body))).await
    }

    async fn store(&self, mut request: request::Builder, body: Body) -> Result<Fate, Trouble> {
        if !self.overwrite {
            request = request.header(IF_NONE_MATCH, "*");
        }
        let request = request.body(body);
        let request = request.map_err(|error| Trouble::OfItem(error.into()))?;
        let stored = self.target.send(request).await;
        let stored =
            stored.map_err(|error| Trouble::Passing(error.context("the copy broke off")))?;
        let status = stored.status();
        if status == StatusCode::PRECONDITION_FAILED {
            return Ok(Fate::Present);
        }
        match success(stored).await {
            Ok(_) => Ok(Fate::Copied),
            Err(why) => Err(trouble(status, why.context(self.target.name().to_owned()))),
        }
    }
}

fn passing(server: &Server) -> impl Fn(anyhow::Error) -> Trouble {
    |error| Trouble::Passing(error.context(server.name().to_owned()))
}

fn trouble(status: StatusCode, why: anyhow::Error) -> Trouble {
    match status.as_u16() {
        408 | 429 | 502..=504 => Trouble::Passing(why),
        401 | 403 | 404 | 507 => Trouble::OfAll(why),
        _ => Trouble::OfItem(why),
    }
}
