//! A request to `/mcp/{name}`: the server answers it, unless the gateway can do so while it sleeps.

use std::sync::Arc;

use bytes::Bytes;
use http::header::ALLOW;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::value::RawValue;
use slimgate_model::{Cause, Function, Outcome, Refusal, Response};

use super::answer::Answer;
use super::filter::{filtered, objection, speak_plainly};
use super::learn;
use super::link::{Link, Way};
use super::listen::{self, Listener};
use super::lists::Lists;
use super::session::{self, Found, SET_LEVEL, Session};
use super::talk::{LISTS, Talk};
use super::ticket::{Ticket, keep_ticket, with_ticket};
use crate::era::{DISCOVER, INITIALIZE, revision};
use crate::object::Object;
use crate::protocol::{self, Error, Message, Messages, PROTOCOL_VERSION, Revision, SESSION_ID};
use crate::push::{self, LISTEN};
use crate::upstream::ToolFilter;

pub(super) async fn pass(
    mut link: Link,
    filter: ToolFilter,
    method: Method,
    body: Bytes,
) -> Outcome {
    let messages = match method {
        Method::POST => match protocol::parse(&body) {
            Ok(messages) => Some(messages),
            Err(error) => return Ok(error.to_response(None)),
        },
        Method::GET | Method::DELETE => None,
        _ => return Err(not_allowed("GET, POST, DELETE")),
    };
    let all = messages.as_ref().map_or(&[][..], Messages::all);
    if !filter.is_open() {
        for message in all {
            if let Some(error) = objection(message, &link.headers, &filter) {
                return Ok(error.to_response(message.request_id()));
            }
        }
        speak_plainly(&mut link.headers);
    }
    if says_modern(&link.headers) || matches!(all, [one] if one.method == INITIALIZE) {
        link.headers.remove(&SESSION_ID);
    }
    let has_lists = all.iter().any(|it| it.method == LISTS[0].0);
    let mut response = match (link.function().cloned(), &messages) {
        (Some(function), Some(messages)) => post(link, function, &filter, messages, &body).await?,
        (Some(function), None) if method == Method::GET => get(link, function, &filter).await?,
        (Some(function), None) => delete(link, function).await?,
        (None, _) => {
            let is_listening = method == Method::GET || all.iter().any(|it| it.method == LISTEN);
            let response = to_remote(&link, method, body.clone()).await?;
            match is_listening {
                true => listen::of_remote(&link, response, &filter),
                false => response,
            }
        }
    };
    if has_lists && !filter.is_open() {
        response = filtered(response, filter).await?;
    }
    if push::is_event_stream(response.headers()) {
        let (name, value) = push::NO_BUFFERING.clone();
        response.headers_mut().insert(name, value);
    }
    Ok(response)
}

/// A remote server takes every caller for the gateway, so only a ticket keeps their sessions apart.
async fn to_remote(link: &Link, method: Method, body: Bytes) -> Outcome {
    let send = |headers| link.send(Way::Call, None, (method, headers, body));
    let Some(id) = link.headers.get(&SESSION_ID) else {
        return with_ticket(link, send(link.headers.clone()).await?, None).await;
    };
    let Some(seat) = Ticket::open(id, link).await?.and_then(|it| it.at) else {
        return Ok(session::unknown(None));
    };
    let mut response = send(seat.enter(link.headers.clone())).await?;
    keep_ticket(link, &mut response);
    Ok(response)
}

fn not_allowed(allowed: &'static str) -> Refusal {
    Refusal::new(
        Cause::MethodNotAllowed,
        "The server does not take this method.",
    )
    .with_header(ALLOW, HeaderValue::from_static(allowed))
}

fn says_modern(headers: &HeaderMap) -> bool {
    (headers.get(&PROTOCOL_VERSION)).is_some_and(|it| it == Revision::July2026.as_str())
}

/// The session that the request names. It is `Err` if that is none of ours.
async fn session(
    link: &Link,
    function: &Arc<Function>,
) -> Result<Result<Option<Session>, ()>, Refusal> {
    let Some(id) = link.headers.get(&SESSION_ID) else {
        return Ok(Ok(None));
    };
    let ticket = Ticket::open(id, link).await?;
    Ok(ticket.ok_or(()).map(|ticket| {
        Some(Session {
            link: link.clone(),
            function: function.clone(),
            ticket,
        })
    }))
}

async fn post(
    link: Link,
    function: Arc<Function>,
    filter: &ToolFilter,
    messages: &Messages<'_>,
    body: &Bytes,
) -> Outcome {
    let one = match messages {
        Messages::One(message) => Some(message),
        Messages::Batch(_) => None,
    };
    match session(&link, &function).await? {
        Ok(Some(session)) => return in_session(session, messages, body).await,
        Ok(None) => {}
        Err(()) => return Ok(session::unknown(one.and_then(Message::request_id))),
    }
    let letter = || (Method::POST, link.headers.clone(), body.clone());
    let Some(message) = one else {
        return with_ticket(&link, link.send(Way::Call, None, letter()).await?, None).await;
    };
    let revision = revision(message, &link.headers);
    if message.method == LISTEN && revision == Ok(Revision::July2026) && message.id.is_some() {
        return Listener::modern(link, function, message, body.clone())
            .serve(filter)
            .await;
    }
    let hello = (message.method == INITIALIZE).then(|| Object::parse(message.params?.get()));
    let hello = hello.flatten();
    // A real call that is well-formed never looks at the store.
    let is_real = message.request_id().is_some() && !is_about_the_server(message);
    let is_asleep = function.ready_replicas() == 0;
    let lists = (!is_real || is_asleep).then(|| learn::stored(&link.shared, &function));
    let stand_in = match lists.flatten() {
        Some(lists) => stand_in(&link, &lists, message, revision, hello.as_ref()),
        None => None,
    };
    let Some(stand_in) = stand_in else {
        let (mut way, stragglers) = (Way::Call, &link.shared.stragglers);
        let name = function.name().as_str();
        let mut waking = None;
        if is_asleep && is_real && says_modern(&link.headers) && stragglers.has(name) {
            // Discovery wakes it in the call's place, so that no stream misses what the call does.
            let talk = waking.insert(Talk::modern(&link, way));
            Box::pin(talk.request(DISCOVER, Object::default())).await?;
            stragglers.until_joined(name).await;
            way = talk.way;
        }
        return with_ticket(&link, link.send(way, None, letter()).await?, hello).await;
    };
    if (message.request_id().is_none() || link.is_within_limit(&function))
        && let Ok(response) = link.send(Way::Quiet, None, letter()).await
    {
        return with_ticket(&link, response, hello).await;
    }
    match stand_in {
        StandIn::Plain(response) => Ok(response),
        StandIn::Stored(answer) => Ok(answer.into_response(message.id)),
        StandIn::Session(answer, ticket) => {
            let mut response = answer.into_response(message.id);
            (response.headers_mut()).insert(&SESSION_ID, ticket.seal(&link).await?);
            Ok(response)
        }
    }
}

/// Whether it asks what the server is or has, and nothing of it.
fn is_about_the_server(message: &Message<'_>) -> bool {
    let method = &*message.method;
    let is_first_page = || message.param("cursor").is_none_or(|it| it.get() == "null");
    matches!(method, DISCOVER | INITIALIZE | "ping" | SET_LEVEL)
        || LISTS.iter().any(|it| it.0 == method) && is_first_page()
}

/// What the gateway answers for a function that sleeps.
enum StandIn {
    Plain(Response),
    Stored(Answer),
    /// A handshake, and the session that it opens.
    Session(Answer, Ticket),
}

/// For a message that is in no session.
fn stand_in(
    link: &Link,
    lists: &Lists,
    message: &Message<'_>,
    revision: Result<Revision, Error>,
    hello: Option<&Object>,
) -> Option<StandIn> {
    let refuse = |error: Error| Some(StandIn::Plain(error.to_response(message.request_id())));
    let stored = |is_modern, method: &str| lists.answer(link, is_modern, method).cloned();
    let is_modern = match revision {
        Ok(revision) => revision.is_modern(),
        Err(error) if lists.is_modern() && says_modern(&link.headers) => return refuse(error),
        // Only the server knows what it makes of a revision that the gateway does not know.
        Err(_) => return None,
    };
    // A server that refuses to open in an era, or for this caller, refuses the rest alike.
    let refused = |opening: &str| {
        let refusal = stored(is_modern, opening).filter(|it| !it.is_success());
        refusal.map(StandIn::Stored)
    };
    if is_modern {
        return match &*message.method {
            _ if message.request_id().is_none() => Some(StandIn::Plain(protocol::accepted())),
            _ if !is_about_the_server(message) => None,
            _ if !lists.is_modern() && message.method != DISCOVER => refused(DISCOVER),
            method @ ("ping" | SET_LEVEL) => {
                refuse(Error::unknown_method(method, Revision::July2026))
            }
            method => stored(true, method).map(StandIn::Stored),
        };
    }
    if let Some(hello) = hello.filter(|_| message.id.is_some()) {
        // The server is left to say what is wrong with a handshake.
        hello.get::<Object>(&["capabilities"])?;
        hello.get::<String>(&["clientInfo", "name"])?;
        let answer = lists.handshake(link, &hello.get::<String>(&["protocolVersion"])?)?;
        if !(lists.has_sessions && answer.is_success()) {
            return Some(StandIn::Stored(answer));
        }
        let ticket = Ticket::new(link, Some(hello.clone()), None);
        return ticket
            .hello
            .is_some()
            .then(|| StandIn::Session(answer, ticket));
    }
    match lists.has_sessions {
        true if message.method != INITIALIZE => refuse(Error::no_session()),
        false if lists.is_legacy() => {
            legacy_stand_in(link, Some(lists), message).map(StandIn::Plain)
        }
        false if is_about_the_server(message) => refused(INITIALIZE),
        _ => None,
    }
}

/// For a legacy message that comes after the handshake.
fn legacy_stand_in(link: &Link, lists: Option<&Lists>, message: &Message<'_>) -> Option<Response> {
    let Some(id) = message.request_id() else {
        return Some(protocol::accepted());
    };
    let is_done = match &*message.method {
        "ping" => true,
        SET_LEVEL => {
            session::is_level(&protocol::text(message.param("level")?)?)
                && lists?.capabilities(false)?.has("logging")
        }
        _ => false,
    };
    if is_done {
        return Some(empty_result(id));
    }
    let method = Some(&*message.method).filter(|_| is_about_the_server(message))?;
    let answer = lists?.answer(link, false, method)?;
    Some(answer.clone().into_response(Some(id)))
}

fn empty_result(id: &RawValue) -> Response {
    let json = protocol::result(id, Revision::November2025, &serde_json::Map::new());
    protocol::json(StatusCode::OK, json)
}

async fn in_session(session: Session, messages: &Messages<'_>, body: &Bytes) -> Outcome {
    let (link, all) = (&session.link, messages.all());
    let (id, stand_in) = match messages {
        Messages::One(message) if message.request_id().is_some() => {
            let is_known = is_about_the_server(message) && revision(message, &link.headers).is_ok();
            let lists = is_known.then(|| learn::stored(&link.shared, &session.function));
            let stand_in = lists.and_then(|it| legacy_stand_in(link, it.as_deref(), message));
            (message.id, stand_in)
        }
        _ => {
            let needs_no_answer = all.iter().all(|it| it.request_id().is_none());
            (None, needs_no_answer.then(protocol::accepted))
        }
    };
    let mut response = match stand_in {
        None => session.call(link.headers.clone(), body.clone(), id).await?,
        Some(stand_in) => match session.find().await {
            Found::At(_) if id.is_some() && !link.is_within_limit(&session.function) => stand_in,
            Found::At(place) => {
                let letter = (
                    Method::POST,
                    place.seat.enter(link.headers.clone()),
                    body.clone(),
                );
                let sent = link.send(Way::Quiet, Some(&place.replica), letter).await;
                sent.unwrap_or(stand_in)
            }
            Found::Nowhere => stand_in,
            Found::Ended => session::unknown(id),
        },
    };
    if response.status().is_success() {
        for message in all {
            session.remember(message).await;
        }
    }
    keep_ticket(link, &mut response);
    Ok(response)
}

async fn get(link: Link, function: Arc<Function>, filter: &ToolFilter) -> Outcome {
    let Ok(session) = session(&link, &function).await? else {
        return Ok(session::unknown(None));
    };
    if function.ready_replicas() == 0 {
        let lists = learn::stored(&link.shared, &function);
        match &session {
            Some(session) if matches!(session.find().await, Found::Ended) => {
                return Ok(session::unknown(None));
            }
            Some(_) => {}
            None => refuse_without_session(&link, lists.as_deref())?,
        }
        if session.is_none() && lists.is_some_and(|it| it.has_sessions) {
            return Ok(Error::no_session().to_response(None));
        }
    }
    Listener::legacy(link, function, session)
        .serve(filter)
        .await
}

/// The modern revision has only POST.
fn refuse_without_session(link: &Link, lists: Option<&Lists>) -> Result<(), Refusal> {
    match says_modern(&link.headers) || lists.is_some_and(|it| it.is_modern() && !it.is_legacy()) {
        true => Err(not_allowed("POST")),
        false => Ok(()),
    }
}

async fn delete(link: Link, function: Arc<Function>) -> Outcome {
    let letter = |headers| (Method::DELETE, headers, Bytes::new());
    let session = match session(&link, &function).await? {
        Ok(Some(session)) => session,
        Ok(None) => {
            let sent = link.send(Way::Quiet, None, letter(link.headers.clone()));
            return sent.await.map_err(|_| not_allowed("POST"));
        }
        Err(()) => return Ok(session::unknown(None)),
    };
    let mut response = match session.find().await {
        Found::At(place) => {
            let letter = letter(place.seat.enter(link.headers.clone()));
            let sent = link.send(Way::Quiet, Some(&place.replica), letter).await;
            sent.unwrap_or_default()
        }
        Found::Nowhere => Response::default(),
        Found::Ended => return Ok(session::unknown(None)),
    };
    if response.status().is_success() {
        session.end().await;
    }
    keep_ticket(&link, &mut response);
    Ok(response)
}
