//! A client's listening stream: the legacy GET, or the modern `subscriptions/listen`.
//!
//! The gateway holds the client's end. Whenever the function is awake it opens the other end, which
//! counts as no call, and it lets go of that when the replica is stopped.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use slimgate_model::{Body, Cause, Function, Outcome, Refusal, Replica, Response};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::answer::events;
use super::filter::encode;
use super::learn;
use super::link::{Link, Way, is_routable, until_awake, until_gone};
use super::session::Session;
use super::ticket::keep_ticket;
use crate::era::DISCOVER;
use crate::object::Object;
use crate::protocol::Message;
use crate::push::{self, ACKNOWLEDGED, KEEP_ALIVE, KEEP_ALIVE_PERIOD, LISTED, Subscription};
use crate::upstream::ToolFilter;

/// The bounds of the wait between two tries to reach a function that is awake.
const SHORTEST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(5);

pub(super) struct Listener {
    link: Link,
    function: Arc<Function>,
    headers: HeaderMap,
    session: Option<Session>,
    /// A modern client's request, and what the gateway can promise of it.
    modern: Option<(Bytes, Subscription)>,
}

/// What came of a try to open the server's end.
enum Opened {
    Stream(Response),
    Refused(Response),
    NotNow,
}

impl Listener {
    pub(super) fn legacy(link: Link, function: Arc<Function>, session: Option<Session>) -> Self {
        Self {
            headers: link.headers_for_reading(),
            link,
            function,
            session,
            modern: None,
        }
    }

    pub(super) fn modern(
        link: Link,
        function: Arc<Function>,
        message: &Message<'_>,
        body: Bytes,
    ) -> Self {
        let lists = learn::stored(&link.shared, &function);
        let capabilities = lists.and_then(|it| it.capabilities(true));
        let wanted = (message.param("notifications")).and_then(|it| Object::parse(it.get()));
        let subscription = (message.id)
            .map(|id| Subscription::new(id, wanted.unwrap_or_default(), capabilities.as_ref()));
        Self {
            modern: subscription.map(|it| (body, it)),
            ..Self::legacy(link, function, None)
        }
    }

    pub(super) async fn serve(mut self, filter: &ToolFilter) -> Outcome {
        let shared = self.link.shared.clone();
        let room = shared.listeners.clone().try_acquire_owned().map_err(|_| {
            Refusal::new(Cause::NodeBusy, "Too many MCP clients are listening.")
                .with_retry_after(LONGEST_REST)
        })?;
        let (first, opening) = match self.open().await {
            Opened::Stream(response) => (Some(response), KEEP_ALIVE.into()),
            Opened::Refused(mut response) => {
                keep_ticket(&self.link, &mut response);
                return Ok(response);
            }
            Opened::NotNow => match &self.modern {
                Some((_, subscription)) => {
                    let lists = learn::stored(&shared, &self.function);
                    let refusal = (lists.as_ref().filter(|it| !it.is_modern()))
                        .and_then(|it| it.answer(&self.link, true, DISCOVER));
                    if let Some(refusal) = refusal.filter(|it| !it.is_success()) {
                        return Ok(refusal.clone().into_response(Some(subscription.id())));
                    }
                    (None, push::event(&subscription.acknowledgement()))
                }
                None => (None, KEEP_ALIVE.into()),
            },
        };
        // It names an event of the first server's, which a later one never had.
        self.headers.remove("last-event-id");
        // The request's span must end, and not last as long as the stream.
        self.link.tags.span = Default::default();
        if let Some(session) = &mut self.session {
            session.link.tags.span = Default::default();
        }
        let (client, mut events) = mpsc::channel(1);
        let filter = filter.clone();
        tokio::spawn(async move {
            let _room = room;
            tokio::select! {
                () = client.closed() => {}
                () = shared.leaving.cancelled() => {}
                () = self.keep_alive(&client) => {}
                () = self.follow(first, &client, &filter) => {}
            }
        });
        let events = stream::poll_fn(move |cx| events.poll_recv(cx));
        Ok(push::stream(stream::iter([opening]).chain(events)))
    }

    async fn open(&self) -> Opened {
        if self.function.ready_replicas() == 0 {
            return Opened::NotNow;
        }
        let (mut headers, mut replica) = (self.headers.clone(), None);
        if let Some(session) = &self.session {
            match Box::pin(session.settle(&mut Way::Quiet, None, None)).await {
                Ok(Ok(place)) => {
                    (headers, replica) = (place.seat.enter(headers), Some(place.replica))
                }
                Ok(Err(response)) => return Opened::Refused(response),
                Err(_) => return Opened::NotNow,
            }
        }
        let letter = match &self.modern {
            Some((body, _)) => (Method::POST, headers, body.clone()),
            None => (Method::GET, headers, Bytes::new()),
        };
        match Box::pin(self.link.send(Way::Listening, replica.as_ref(), letter)).await {
            Ok(response) if is_stream(&response) => Opened::Stream(response),
            Ok(response) => Opened::Refused(response),
            Err(_) => Opened::NotNow,
        }
    }

    /// Relays the server's stream whenever there is one. It returns when the client's must end.
    async fn follow(
        &self,
        first: Option<Response>,
        client: &mpsc::Sender<Bytes>,
        filter: &ToolFilter,
    ) {
        let mut is_acknowledged = first.is_none();
        let (mut next, mut rest) = (first.map(Opened::Stream), SHORTEST_REST);
        let name = match &self.session {
            Some(session) => session.ticket.name.as_str(),
            None => self.function.name().as_str(),
        };
        let straggle = || self.link.shared.stragglers.add(name);
        let mut straggler = straggle();
        while !self.function.is_removed() {
            let opened = match next.take() {
                Some(opened) => opened,
                None if !self.function.workload().replicas.iter().any(|it| it.ready) => {
                    until_awake(&self.function).await;
                    rest = SHORTEST_REST;
                    continue;
                }
                None => self.open().await,
            };
            match opened {
                Opened::Stream(response) => {
                    drop(straggler);
                    let since = Instant::now();
                    if self
                        .relay(response, &mut is_acknowledged, client, filter)
                        .await
                    {
                        return;
                    } else if since.elapsed() > LONGEST_REST {
                        rest = SHORTEST_REST;
                    }
                    straggler = straggle();
                }
                // It has no such stream, and so nothing to tell. The client need not be troubled.
                Opened::Refused(it) if it.status() == StatusCode::METHOD_NOT_ALLOWED => {
                    drop(straggler);
                    return std::future::pending().await;
                }
                // The client opens another stream, and is then given the refusal itself.
                Opened::Refused(it) if !it.status().is_server_error() => return,
                Opened::Refused(_) | Opened::NotNow => {}
            }
            let mut changes = self.function.subscribe();
            if self.function.workload().replicas.iter().any(|it| it.ready) {
                let _ = timeout(rest, changes.changed()).await;
                rest = LONGEST_REST.min(rest * 2);
            }
        }
    }

    /// Gives whether the server has ended the stream on purpose, and not because it is stopping.
    async fn relay(
        &self,
        response: Response,
        is_acknowledged: &mut bool,
        client: &mpsc::Sender<Bytes>,
        filter: &ToolFilter,
    ) -> bool {
        let Some(replica) = response.extensions().get::<Arc<Replica>>().cloned() else {
            return true;
        };
        let is_staying = || is_routable(&self.function, &replica);
        let mut events = events(response.into_body());
        let relay = async {
            while let Some(event) = events.next().await {
                let Ok(event) = event else { return false };
                let data = event.data.as_ref().filter(|_| self.modern.is_some());
                if let Some(message) = data.and_then(Object::parse) {
                    let method = message.get::<String>(&["method"]);
                    let is_repeated = method.as_deref() == Some(ACKNOWLEDGED)
                        && std::mem::replace(is_acknowledged, true);
                    if is_repeated || message.is_answer() && !is_staying() {
                        continue;
                    }
                }
                if let Ok(bytes) = encode(event, filter) {
                    let _ = client.send(bytes).await;
                }
            }
            is_staying()
        };
        tokio::select! {
            is_over = relay => is_over,
            // A server that stops gracefully waits for its streams to end.
            () = until_gone(&self.function, &replica) => false,
        }
    }

    /// Also tells of lists that a wake has shown to be other than they were.
    async fn keep_alive(&self, client: &mpsc::Sender<Bytes>) {
        let stored = || learn::stored(&self.link.shared, &self.function);
        let (mut known, mut changes) = (stored(), self.function.subscribe());
        while !self.session.as_ref().is_some_and(Session::has_ended) {
            let _ = timeout(KEEP_ALIVE_PERIOD, changes.changed()).await;
            let _ = client.send(KEEP_ALIVE.into()).await;
            let Some(now) = stored() else { continue };
            let before = known.replace(now.clone());
            let Some(before) = before.filter(|it| !Arc::ptr_eq(it, &now)) else {
                continue;
            };
            let is_modern = self.modern.is_some();
            let capabilities = now.capabilities(is_modern).unwrap_or_default();
            for kind in LISTED {
                let news = match &self.modern {
                    Some((_, subscription)) => subscription.list_changed(kind),
                    None => (capabilities.get(&[kind, "listChanged"]) == Some(true))
                        .then(|| push::list_changed(kind)),
                };
                if let Some(news) = news.filter(|_| !now.agrees_with(&before, is_modern, kind)) {
                    let _ = client.send(push::event(&news)).await;
                }
            }
        }
    }
}

fn is_stream(response: &Response) -> bool {
    response.status() == StatusCode::OK && push::is_event_stream(response.headers())
}

/// A remote server's stream, which ends when this node leaves. A resumed one may hold a list.
pub(super) fn of_remote(link: &Link, response: Response, filter: &ToolFilter) -> Response {
    if !is_stream(&response) {
        return response;
    }
    let leaving = link.shared.leaving.clone().cancelled_owned();
    response.map(|body| {
        let frames = match filter.is_open() {
            true => http_body_util::BodyStream::new(body).left_stream(),
            false => {
                let filter = filter.clone();
                let shown = move |event: Result<_, _>| encode(event?, &filter).map(Frame::data);
                events(body).map(shown).right_stream()
            }
        };
        Body::new(StreamBody::new(frames.take_until(leaving)))
    })
}
