//! A worker's socket, from the handshake to the close.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::ready;
use futures_util::{FutureExt, SinkExt, Stream, StreamExt};
use http_body_util::StreamBody;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use slimgate_model::{Body, Caller, Cause, Refusal, Request, Response};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::Shared;
use crate::protocol::{self, Envelope};
use crate::registration::Registration;
use crate::roster::{Denial, Seat};
use crate::session::{Outbox, Session};

/// The largest message from a worker. Clients send a whole `write` as one, however large.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The largest registration, which every node keeps. Also all that a stranger may send.
const MAX_REGISTRATION_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 64 << 10;
/// How long the other side has to take a close and to answer it.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// How long a worker that a stopping node has sent away has to register at another.
const RETURN_TIME: Duration = Duration::from_secs(2);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Why a socket ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    ClosedByWorker,
    Broken,
    NotAdmitted,
    Silent,
    TooLarge,
    Evicted,
    TryLater(&'static str),
    NodeLeaves,
}

impl End {
    /// Clients reconnect at once after 1000 and 1001, and after a pause at any other code.
    fn describe(self) -> (CloseCode, &'static str) {
        match self {
            Self::ClosedByWorker => (CloseCode::Normal, "Closing"),
            Self::Broken => (
                CloseCode::Protocol,
                "The connection broke, or the protocol was broken.",
            ),
            Self::NotAdmitted => (
                CloseCode::Policy,
                "Only an internal caller, or one with the worker token in ?token=, may register.",
            ),
            Self::Silent => (CloseCode::Error, "A ping was not answered."),
            Self::TooLarge => (CloseCode::Size, "A message was over 64 MiB."),
            Self::Evicted => (CloseCode::Again, "Another function has this name."),
            Self::TryLater(why) => (CloseCode::Again, why),
            Self::NodeLeaves => (CloseCode::Away, "This node is stopping."),
        }
    }
}

pub(crate) fn accept(
    shared: Arc<Shared>,
    mut request: Request,
    is_admitted: bool,
) -> Result<Response, Refusal> {
    let upgrade = hyper::upgrade::on(&mut request);
    let address = Caller::of(&request).address;
    let run = async move { run(&shared, upgrade, is_admitted, address).await };
    let no_frames = (run.into_stream())
        .filter_map(|()| ready(None::<Result<http_body::Frame<Bytes>, Infallible>>));
    create_response_with_body(&request, || Body::new(StreamBody::new(no_frames)))
        .map_err(|_| Refusal::new(Cause::BadRequest, "Expected a WebSocket request."))
}

async fn run(shared: &Shared, upgrade: OnUpgrade, is_admitted: bool, address: IpAddr) {
    let Ok(io) = upgrade.await else { return };
    let limit = Some(match is_admitted {
        true => MAX_MESSAGE_BYTES,
        false => MAX_REGISTRATION_BYTES,
    });
    let config = (WebSocketConfig::default().max_message_size(limit))
        .max_frame_size(limit)
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES);
    let mut socket = Socket::from_raw_socket(TokioIo::new(io), Role::Server, Some(config)).await;
    if !is_admitted {
        return close(socket, End::NotAdmitted).await;
    }
    let mut pulse = Pulse::new(shared.options.ping_period);
    let (outbox, mut courier) = Outbox::new();
    // Jobs wait in the outbox until the worker has heard that it is registered.
    let seat = tokio::select! {
        seat = greet(shared, &mut socket, &mut pulse, &outbox, address) => seat,
        () = shared.leaving.cancelled() => Err(End::NodeLeaves),
    };
    let seat = match seat {
        Ok(seat) => seat,
        Err(end) => return close(socket, end).await,
    };
    let (function, worker) = (seat.name.clone(), seat.session.id.clone());
    tracing::info!(%function, worker, %address, "a worker connected");
    let end = {
        let (mut writer, mut reader) = (&mut socket).split();
        tokio::select! {
            Err(end) = read(&seat.session, &outbox, &mut pulse, &mut reader) => end,
            _ = courier.run(&mut writer) => End::Broken,
            end = dismissal(shared, &seat, &outbox) => end,
        }
    };
    drop(courier);
    tracing::info!(%function, worker, reason = end.describe().1, "a worker disconnected");
    if end == End::NodeLeaves {
        close(socket, end).await;
        // While it is still listed, calls wait for it to come back and are not told 404.
        if shared.mesh.has_peers() {
            let _ = timeout(RETURN_TIME, seat.replaced()).await;
        }
        drop(seat);
        shared.mesh.announced(shared.roster.version()).await;
    } else {
        drop(seat);
        close(socket, end).await;
    }
}

/// Answers messages until one is a registration that succeeds.
async fn greet<'a>(
    shared: &'a Shared,
    socket: &mut Socket,
    pulse: &mut Pulse,
    outbox: &Outbox,
    address: IpAddr,
) -> Result<Seat<'a>, End> {
    loop {
        let mut seat = None;
        let reply = match pulse.next(socket).await? {
            None => Message::Ping(Bytes::new()),
            Some(Message::Text(text)) => match serde_json::from_str::<Envelope>(&text) {
                Ok(envelope) if envelope.kind == protocol::PING => envelope.pong(),
                Ok(envelope) if envelope.kind == protocol::REGISTER => {
                    match register(shared, &envelope, text.len(), outbox).await {
                        Ok(given) => envelope.registered(Ok(&seat.insert(given).session.id)),
                        Err(Denial::ForNow(why)) => {
                            tracing::warn!(%address, reason = why, "a worker must try again");
                            return Err(End::TryLater(why));
                        }
                        Err(Denial::ForGood(why)) => {
                            tracing::warn!(%address, reason = why, "refused a worker");
                            envelope.registered(Err(&why))
                        }
                    }
                }
                _ => continue,
            },
            Some(_) => continue,
        };
        let sent = timeout(shared.options.ping_period, socket.send(reply)).await;
        sent.map_err(|_| End::Silent)?.map_err(|_| End::Broken)?;
        if let Some(seat) = seat {
            return Ok(seat);
        }
    }
}

/// Returns once every node that can be reached routes to the worker.
async fn register<'a>(
    shared: &'a Shared,
    envelope: &Envelope<'_>,
    bytes: usize,
    outbox: &Outbox,
) -> Result<Seat<'a>, Denial> {
    if bytes > MAX_REGISTRATION_BYTES {
        return Err(Denial::ForGood("The registration is over 64 KiB.".into()));
    }
    let registration: Registration = (envelope.payload())
        .map_err(|error| Denial::ForGood(format!("The registration is not valid: {error}.")))?;
    // Until then, a name that looks free may be taken.
    (shared.catalog.complete().await)
        .map_err(|_| Denial::ForNow("The gateway has not learnt its functions yet."))?;
    shared.mesh.caught_up().await;
    let capacity = registration.spec.parallel_calls_per_replica;
    let session = Session::new(protocol::hex_id(), outbox.clone(), capacity);
    let seat = shared.roster.join(registration, session).await?;
    shared.mesh.announced(shared.roster.version()).await;
    Ok(seat)
}

async fn read(
    session: &Session,
    outbox: &Outbox,
    pulse: &mut Pulse,
    socket: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Result<Infallible, End> {
    loop {
        match pulse.next(socket).await? {
            None => outbox.force(Message::Ping(Bytes::new())),
            Some(Message::Binary(frame)) => session.take_frame(&frame).await,
            Some(Message::Text(text)) => {
                let Ok(envelope) = serde_json::from_str::<Envelope>(&text) else {
                    continue;
                };
                match envelope.kind {
                    protocol::ASYNC_CALLBACK => {
                        if let Ok(callback) = envelope.payload() {
                            session.take_callback(&callback);
                        }
                    }
                    protocol::PING => outbox.offer(envelope.pong()),
                    protocol::REGISTER => {
                        let why = "This connection has already registered.";
                        outbox.offer(envelope.registered(Err(why)));
                    }
                    _ => {}
                }
            }
            Some(_) => {}
        }
    }
}

/// Ends when the gateway wants the worker gone.
async fn dismissal(shared: &Shared, seat: &Seat<'_>, outbox: &Outbox) -> End {
    let drained = async {
        shared.leaving.cancelled().await;
        seat.withdraw();
        seat.session.idle().await;
        // Behind it, every event has been written.
        let _ = outbox.write(Message::Ping(Bytes::new())).await;
    };
    tokio::select! {
        () = seat.session.evicted.cancelled() => End::Evicted,
        () = drained => End::NodeLeaves,
    }
}

/// Reads a socket, and notices when its other end has died.
struct Pulse {
    ticks: Interval,
    is_owed: bool,
}

impl Pulse {
    fn new(period: Duration) -> Self {
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            ticks,
            is_owed: false,
        }
    }

    /// `None` means that a ping is due. Any message answers one: a pong may be far behind a download.
    async fn next(
        &mut self,
        socket: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    ) -> Result<Option<Message>, End> {
        tokio::select! {
            biased;
            message = socket.next() => {
                self.is_owed = false;
                match message {
                    Some(Ok(Message::Close(_))) => Err(End::ClosedByWorker),
                    Some(Ok(message)) => Ok(Some(message)),
                    Some(Err(Error::Capacity(_))) => Err(End::TooLarge),
                    Some(Err(_)) | None => Err(End::Broken),
                }
            }
            _ = self.ticks.tick() => match std::mem::replace(&mut self.is_owed, true) {
                true => Err(End::Silent),
                false => Ok(None),
            },
        }
    }
}

async fn close(mut socket: Socket, end: End) {
    let (code, reason) = end.describe();
    let reason = reason.into();
    let frame = Some(CloseFrame { code, reason });
    let close = async {
        if end == End::ClosedByWorker {
            // The library would echo the worker's own code.
            let mut bytes = Vec::new();
            Frame::close(frame).format(&mut bytes)?;
            socket.get_mut().write_all(&bytes).await?;
        } else {
            socket.close(frame).await?;
            // Closing with bytes unread resets the connection, and could lose the reason.
            while socket.next().await.transpose()?.is_some() {}
        }
        Ok::<_, Error>(())
    };
    let _ = timeout(CLOSING_TIME, close).await;
}
