//! Modern requests, which all share one process.
//!
//! Most stdio servers know only the handshake. For those the bridge is the one legacy client, and
//! translates.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, StatusCode};
use rmcp::model::ErrorCode;
use slimgate_model::Response;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::timeout;

use super::process::{Audience, Launcher, Process, QUEUE};
use super::session::{START_PATIENCE, shake_hands, slow_start};
use super::{Shared, events, object, respond, unavailable};
use crate::era::{DISCOVER, INITIALIZE, antiquate, hello, modernise, offers_modern};
use crate::object::Object;
use crate::protocol::{self, Error, Message, Revision};
use crate::push::{LISTEN, Subscription};

/// Some legacy servers never answer a method that they do not know. After this long the handshake
/// is sent too, which a modern server that was only slow to start then refuses.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(1);
const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";

#[derive(Default)]
pub(super) struct Modern(Arc<tokio::sync::Mutex<Option<Arc<Running>>>>);

struct Running {
    process: Process,
    /// The result of `initialize`, if the server is a legacy one.
    handshake: Option<Object>,
    news: broadcast::Sender<Object>,
}

pub(super) async fn post(
    shared: &Arc<Shared>,
    headers: &HeaderMap,
    message: &Message<'_>,
) -> Result<Response, Error> {
    let modern = shared.modern.as_ref().ok_or_else(Error::no_session)?;
    let Some(id) = message.request_id() else {
        // Passed on, a cancellation could hit another client's request.
        return Ok(protocol::accepted());
    };
    // These would change a session that everyone shares.
    let of_sessions = [
        INITIALIZE,
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
    ];
    let method = message.method.to_string();
    if of_sessions.contains(&&*method) {
        return Err(Error::unknown_method(&method, Revision::July2026));
    }
    let running = running(shared, modern).await?;
    let mut request = object(message);
    let Some(handshake) = &running.handshake else {
        let exchange = running.process.request(request, true).await?;
        let messages = exchange.map(move |mut message| {
            // One process has one era, but the endpoint has them all.
            if method == DISCOVER {
                message.replace(&["result", "supportedVersions"], versions());
            }
            message
        });
        return Ok(respond(headers, messages, status).await);
    };
    match &*method {
        DISCOVER => {
            let answer = translated(Object::success(discovery(handshake)), DISCOVER);
            Ok(protocol::json(
                StatusCode::OK,
                answer.with("id", id).to_string(),
            ))
        }
        LISTEN => {
            let wanted = request
                .get(&["params", "notifications"])
                .unwrap_or_default();
            let subscription = Subscription::new(id, wanted, Some(&capabilities(handshake)));
            Ok(listen(running.clone(), subscription))
        }
        // These would show one client another's work.
        _ if method.starts_with("tasks/") => {
            Err(Error::unknown_method(&method, Revision::July2026))
        }
        _ => {
            request.edit("params", antiquate);
            let exchange = running.process.request(request, true).await?;
            Ok(respond(
                headers,
                exchange.map(move |it| translated(it, &method)),
                status,
            )
            .await)
        }
    }
}

/// The shared process. Its start goes on when the client leaves, since the next would fare no better.
async fn running(shared: &Arc<Shared>, modern: &Modern) -> Result<Arc<Running>, Error> {
    let locked = timeout(START_PATIENCE, modern.0.clone().lock_owned());
    let mut current = locked.await.map_err(|_| slow_start())?;
    if let Some(running) = current.clone().filter(|it| !it.process.has_ended()) {
        return Ok(running);
    }
    let shared = shared.clone();
    let starting = tokio::spawn(async move {
        let started = timeout(START_PATIENCE, start(&shared.launcher)).await;
        let running = Arc::new(started.map_err(|_| slow_start())??);
        Ok(current.insert(running).clone())
    });
    (starting.await).map_err(|_| unavailable("The server is stopping."))?
}

async fn start(launcher: &Launcher) -> Result<Running, Error> {
    let news = broadcast::Sender::new(QUEUE);
    let launch = || launcher.launch(Audience::Everyone(news.clone()));
    let hello = hello(Revision::November2025.as_str());
    let handshake = async |process: &Process| {
        let result = shake_hands(process, &hello)
            .await?
            .get::<Object>(&["result"]);
        result.ok_or_else(|| unavailable("The server refuses both discovery and the handshake."))
    };
    let mut process = launch()?;
    let mut params = Object::default();
    modernise(&mut params);
    let era = {
        let discovery = process.ask(DISCOVER, &params);
        let is_modern = (discovery.map(|it| it.is_ok_and(|it| offers_modern(&it)))).shared();
        match timeout(DISCOVERY_PATIENCE, is_modern.clone()).await {
            Ok(true) => Ok(None),
            _ => match handshake(&process).await {
                Err(_) if timeout(DISCOVERY_PATIENCE, is_modern).await == Ok(true) => Ok(None),
                result => result.map(Some),
            },
        }
    };
    let handshake = match era {
        Ok(handshake) => handshake,
        // Some servers end, or stay offended, when their first request is not the handshake.
        Err(_) => {
            process = launch()?;
            Some(handshake(&process).await?)
        }
    };
    Ok(Running {
        process,
        handshake,
        news,
    })
}

fn status(answer: &Object) -> StatusCode {
    match answer.get::<ErrorCode>(&["error", "code"]) {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        // A mismatched header, a missing capability, or an unsupported version.
        Some(ErrorCode(-32022..=-32020)) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// A legacy server's capabilities, without those that need a session.
fn capabilities(handshake: &Object) -> Object {
    let mut capabilities: Object = handshake.get(&["capabilities"]).unwrap_or_default();
    capabilities.retain(|it| it != "logging" && it != "tasks");
    capabilities.edit("resources", |it| it.remove("subscribe"));
    capabilities
}

fn versions() -> [&'static str; 4] {
    Revision::ALL.map(Revision::as_str)
}

fn discovery(handshake: &Object) -> Object {
    let server = handshake.get::<Object>(&["serverInfo"]).unwrap_or_default();
    let mut result = handshake.clone();
    result.retain(|it| it == "instructions");
    (result.with("supportedVersions", versions()))
        .with("capabilities", capabilities(handshake))
        .with("_meta", Object::default().with(META_SERVER, server))
}

/// A legacy server's message about a request for `method`, as a modern client reads it.
fn translated(mut message: Object, method: &str) -> Object {
    message.edit("result", |result| {
        result.set("resultType", "complete");
        if matches!(method, DISCOVER | "resources/read") || method.ends_with("/list") {
            result.set("ttlMs", 0);
            result.set("cacheScope", "private");
        }
    });
    if message.get(&["error", "code"]) == Some(ErrorCode::RESOURCE_NOT_FOUND) {
        message.replace(&["error", "code"], ErrorCode::INVALID_PARAMS);
    }
    message
}

fn listen(running: Arc<Running>, subscription: Subscription) -> Response {
    let first = stream::iter([subscription.acknowledgement()]);
    let news = stream::unfold(running.news.subscribe(), async |mut news| {
        match news.recv().await {
            Ok(message) => Some((message, news)),
            // A client that has missed news must listen anew, and then reads the lists again.
            Err(RecvError::Lagged(_) | RecvError::Closed) => None,
        }
    });
    let wanted = news.filter_map(move |message| {
        let method = message.get::<String>(&["method"]).unwrap_or_default();
        let kind =
            (method.strip_prefix("notifications/")).and_then(|it| it.strip_suffix("/list_changed"));
        std::future::ready(kind.and_then(|it| subscription.list_changed(it)))
    });
    let ended = async move { running.process.until_ended().await };
    events(first.chain(wanted).take_until(ended))
}
