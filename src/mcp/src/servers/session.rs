//! Finds a legacy session's replica, and opens the session again when that replica is gone.
//!
//! The store has a record only of a session that has moved, ended, or been given settings.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use quick_cache::sync::Cache;
use ring::aead::LessSafeKey;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use slimgate_model::{Cause, Function, Outcome, Refusal, Replica, Response};
use slimgate_store::{Condition, Error, Revisions, Space, Ttl};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;

use super::link::{Link, Way, is_ready, is_routable};
use super::talk::Talk;
use super::ticket::{Seat, Ticket};
use crate::object::Object;
use crate::protocol::{self, Message, SESSION_ID};

const RECORD_LIFETIME_MS: u64 = 24 * 3600 * 1000;
/// The most that the URIs of a session's subscriptions may take. Any more are not renewed.
const MAX_SUBSCRIBED_BYTES: usize = 16 << 10;
/// A call waits no longer for the store, since functions must work without it.
const STORE_PATIENCE: Duration = Duration::from_secs(2);
/// Bounds both the moves of one call and the tries of one write.
const MAX_TRIES: usize = 4;
const REMEMBERED: usize = 1024;

pub(super) const SET_LEVEL: &str = "logging/setLevel";

/// What a node keeps for all sessions.
pub(super) struct Sessions {
    /// Seals tickets.
    pub(super) key: OnceCell<LessSafeKey>,
    /// The records that the store could not take.
    unstored: Cache<String, Record>,
    /// Held while this node opens a session again.
    opening: Cache<String, Arc<Mutex<()>>>,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self {
            key: OnceCell::new(),
            unstored: Cache::new(REMEMBERED),
            opening: Cache::new(REMEMBERED),
        }
    }
}

/// What has become of a session since its ticket was given. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    at: Option<Seat>,
    level: Option<String>,
    subscribed: BTreeSet<String>,
    has_ended: bool,
}

/// A session on a replica that is ready.
pub(super) struct Place {
    pub(super) replica: Arc<Replica>,
    pub(super) seat: Seat,
}

pub(super) enum Found {
    At(Place),
    /// Its replica is gone, or it never had one.
    Nowhere,
    Ended,
}

pub(super) fn unknown(id: Option<&RawValue>) -> Response {
    protocol::Error::unknown_session().to_response(id)
}

pub(super) struct Session {
    pub(super) link: Link,
    pub(super) function: Arc<Function>,
    pub(super) ticket: Ticket,
}

impl Session {
    pub(super) async fn find(&self) -> Found {
        // This node's copy may be behind, which matters only where it names no ready replica.
        match self.locate(&self.peek(), None) {
            Found::Nowhere => self.locate(&self.read().await.0, None),
            found => found,
        }
    }

    /// Whether this node has heard that the client ended it.
    pub(super) fn has_ended(&self) -> bool {
        self.peek().has_ended
    }

    /// Sends a request that may wake the function, and follows the session if it has to move.
    pub(super) async fn call(
        &self,
        headers: HeaderMap,
        body: Bytes,
        id: Option<&RawValue>,
    ) -> Outcome {
        let (link, function) = (&self.link, &self.function);
        let (mut failed, mut last, mut way) = (None, None, Way::Call);
        for _ in 0..MAX_TRIES {
            let place = match self.settle(&mut way, failed.as_ref(), id).await? {
                Ok(place) => place,
                Err(response) => return Ok(response),
            };
            if !link.reclaim(function, &place.replica).await {
                continue;
            }
            let letter = (
                Method::POST,
                place.seat.enter(headers.clone()),
                body.clone(),
            );
            match link.send(way, Some(&place.replica), letter).await {
                Err(refusal) if refusal.cause() == Cause::Unreachable => last = Some(refusal),
                Err(refusal)
                    if refusal.cause() == Cause::NotReady
                        && !is_routable(function, &place.replica) =>
                {
                    continue;
                }
                // It may have moved while this replica was down. If not, its server has ended it.
                Ok(response) if response.status() == StatusCode::NOT_FOUND => {
                    let elsewhere = self.locate(&self.read().await.0, Some(&place.seat));
                    if !matches!(elsewhere, Found::At(_)) {
                        return Ok(response);
                    }
                }
                outcome => return outcome,
            }
            failed = Some(place.seat);
        }
        let detail = format!("No replica of {} stayed ready.", function.name());
        Err(last.unwrap_or_else(|| Refusal::new(Cause::NotReady, detail)))
    }

    /// The session's place, which is a new one if it has none but `failed`. Otherwise it gives the
    /// answer for the request `id`. A call whose handshake has been judged and counted in its place
    /// goes on as an errand.
    pub(super) async fn settle(
        &self,
        way: &mut Way,
        failed: Option<&Seat>,
        id: Option<&RawValue>,
    ) -> Result<Result<Place, Response>, Refusal> {
        if let Found::At(place) = self.locate(&self.peek(), failed) {
            return Ok(Ok(place));
        }
        let place = Box::pin(self.reopen(way, failed, id)).await?;
        if place.is_ok() && *way != Way::Quiet {
            let _awake = self.function.begin_call();
            (self
                .link
                .shared
                .stragglers
                .until_joined(self.ticket.name.as_str()))
            .await;
        }
        Ok(place)
    }

    async fn reopen(
        &self,
        way: &mut Way,
        failed: Option<&Seat>,
        id: Option<&RawValue>,
    ) -> Result<Result<Place, Response>, Refusal> {
        let fresh = || Ok::<_, Refusal>(Arc::default());
        let opening =
            (self.sessions().opening).get_or_insert_with(self.ticket.name.as_str(), fresh)?;
        let patience = self.function.workload().spec.http_timeout;
        let late = |_| Refusal::new(Cause::NotReady, "The session could not be opened in time.");
        let _opening = timeout(patience, opening.lock()).await.map_err(late)?;
        let (record, _) = self.read().await;
        let hello = match (self.locate(&record, failed), &self.ticket.hello) {
            (Found::At(place), _) => return Ok(Ok(place)),
            (Found::Nowhere, Some(hello)) => hello,
            _ => return Ok(Err(unknown(id))),
        };
        let (mut talk, answer) = Talk::legacy(&self.link, *way, hello).await?;
        *way = talk.way;
        let Some(replica) = talk.replica.clone().filter(|_| answer.is_success()) else {
            return Ok(Err(match answer.is_denial() || !answer.is_lasting() {
                true => answer.into_response(id),
                false => unknown(id),
            }));
        };
        if let Some(level) = &record.level {
            (talk.ask(SET_LEVEL, Object::default().with("level", level))).await?;
        }
        for uri in &record.subscribed {
            (talk.ask("resources/subscribe", Object::default().with("uri", uri))).await?;
        }
        // Taken before the write, which may land though this call is dropped.
        let session = talk.headers.remove(&SESSION_ID);
        let seat = Seat::new(Some(&*replica), session.as_ref());
        let moved = self.edit(|record| {
            if let Found::Nowhere = self.locate(record, failed) {
                record.at = Some(seat.clone());
            }
        });
        let record = moved.await;
        if record.at.as_ref() != Some(&seat) {
            // Another node was first, so the talk ends its own session after all.
            talk.headers
                .extend(session.map(|it| (SESSION_ID.clone(), it)));
        }
        Ok(match self.locate(&record, None) {
            Found::At(place) => Ok(place),
            Found::Nowhere => Ok(Place { replica, seat }),
            Found::Ended => Err(unknown(id)),
        })
    }

    /// Notes what `message` sets up, if anything, so that it is set up again after a move.
    pub(super) async fn remember(&self, message: &Message<'_>) {
        let text = |name| Some(protocol::text(message.param(name)?)?.into_owned());
        match &*message.method {
            SET_LEVEL if let Some(level) = text("level").filter(|it| is_level(it)) => {
                self.edit(|it| it.level = Some(level.clone())).await;
            }
            "resources/subscribe" if let Some(uri) = text("uri") => {
                let subscribe = |record: &mut Record| {
                    let bytes: usize = record.subscribed.iter().map(String::len).sum();
                    if bytes + uri.len() <= MAX_SUBSCRIBED_BYTES {
                        record.subscribed.insert(uri.clone());
                    }
                };
                self.edit(subscribe).await;
            }
            "resources/unsubscribe" if let Some(uri) = text("uri") => {
                self.edit(|it| _ = it.subscribed.remove(&uri)).await;
            }
            _ => {}
        }
    }

    pub(super) async fn end(&self) {
        let end = |record: &mut Record| {
            *record = Record {
                has_ended: true,
                ..Record::default()
            };
        };
        self.edit(end).await;
    }

    fn locate(&self, record: &Record, failed: Option<&Seat>) -> Found {
        if record.has_ended {
            return Found::Ended;
        }
        let seat = record.at.as_ref().or(self.ticket.at.as_ref());
        let place = seat.filter(|it| Some(*it) != failed).and_then(|seat| {
            let mut replicas = self.function.replicas().into_iter();
            let replica = replicas.find(|it| seat.is_on(it) && is_ready(&self.function, it))?;
            let seat = seat.clone();
            Some(Place { replica, seat })
        });
        place.map_or(Found::Nowhere, Found::At)
    }

    fn sessions(&self) -> &Sessions {
        &self.link.shared.sessions
    }

    fn peek(&self) -> Record {
        let (store, name) = (&self.link.shared.options.store, &self.ticket.name);
        let stored = || {
            let stored = store.peek(Space::Sessions, name.clone()).ok()??;
            serde_json::from_slice(&stored.value).ok()
        };
        (self.sessions().unstored.get(name.as_str()).or_else(stored)).unwrap_or_default()
    }

    /// The current record, and the condition that it is still so. Without a quorum there is none.
    async fn read(&self) -> (Record, Option<Condition>) {
        let (store, name) = (&self.link.shared.options.store, &self.ticket.name);
        if !store.is_ready() {
            return (self.peek(), None);
        }
        let read = timeout(STORE_PATIENCE, store.get(Space::Sessions, name.clone()));
        let Ok(Ok(stored)) = read.await else {
            return (self.peek(), None);
        };
        let condition = Condition {
            required: (stored.as_ref()).map(|it| Revisions::OneOf(vec![it.revision])),
            excluded: stored.is_none().then_some(Revisions::Any),
        };
        let unstored = self.sessions().unstored.get(name.as_str());
        let record = unstored.or_else(|| serde_json::from_slice(&stored?.value).ok());
        (record.unwrap_or_default(), Some(condition))
    }

    /// Changes the record for every node, or for this one alone if the store cannot take it.
    async fn edit(&self, change: impl Fn(&mut Record)) -> Record {
        let (store, name) = (&self.link.shared.options.store, &self.ticket.name);
        let mut record = Record::default();
        for _ in 0..MAX_TRIES {
            let (before, condition) = self.read().await;
            record = before.clone();
            change(&mut record);
            if record == before {
                return record;
            }
            let Some(condition) = condition else { break };
            let json = serde_json::to_vec(&record).expect("a record is JSON");
            let lifetime = Ttl::new(RECORD_LIFETIME_MS);
            let write = store.set(
                Space::Sessions,
                name.clone(),
                json.into(),
                lifetime,
                condition,
            );
            match timeout(STORE_PATIENCE, write).await {
                Ok(Ok(_)) => {
                    self.sessions().unstored.remove(name.as_str());
                    return record;
                }
                Ok(Err(Error::ConditionUnmet)) => {}
                _ => break,
            }
        }
        (self.sessions().unstored).insert(name.to_string(), record.clone());
        record
    }
}

pub(super) fn is_level(level: &str) -> bool {
    matches!(
        level,
        "debug" | "info" | "notice" | "warning" | "error" | "critical" | "alert" | "emergency"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_and_tickets_keep_their_bytes() {
        let golden =
            r#"{"at":{"r":"0a","s":"7"},"level":"info","subscribed":["a:b"],"has_ended":false}"#;
        let record: Record = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), golden);
        let golden = r#"{"n":"0f","h":{"capabilities":{}},"a":{"r":"0a","s":"7"},"o":"1b"}"#;
        let ticket: Ticket = serde_json::from_str(golden).unwrap();
        assert_eq!(ticket.at, record.at);
        assert_eq!(serde_json::to_string(&ticket).unwrap(), golden);
    }
}
