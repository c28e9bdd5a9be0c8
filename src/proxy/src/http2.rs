//! One call over HTTP/2, as a stream of a shared connection.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::Frame;
use pingora_core::connectors::http::v2::{H2HandshakeSettings, handshake};
use pingora_core::protocols::http::v2::client::Http2Session;
use pingora_core::protocols::http::v2::write_body;
use slimgate_model::{Body, Outcome, Refusal, Request};

use crate::head::{self, Head};
use crate::pool::Pool;
use crate::upload::{self, Closed, Sink, Upload};
use crate::{Hop, Version, broken_body, is_grpc};

const MAX_STREAMS: usize = 100;
/// The connection's window is the sum of these, so that a slow reader stalls only its own stream.
const STREAM_WINDOW: u32 = 256 << 10;

pub(crate) async fn call(hop: Hop, mut request: Request) -> Outcome {
    let small_body = upload::small_body(request.body_mut())?;
    let mut can_retry = small_body.is_some();
    loop {
        let head = Head::new(&hop, &request).to_pingora(Version::Http2)?;
        let mut session = match open_stream(&hop).await {
            Ok(session) => session,
            Err(refusal) => return Err(refusal.with_unsent(request)),
        };
        let is_empty = small_body.as_ref().is_some_and(Bytes::is_empty);
        if let Err(error) = session.write_request_header(head, is_empty) {
            session.conn.mark_shutdown();
            return Err(hop.unreachable(&error).with_unsent(request));
        }
        let mut writer = session
            .take_request_body_writer()
            .expect("the head has been written");
        let mut upload = match &small_body {
            Some(_) if is_empty => Upload::ended(true),
            Some(body) => Upload::ended(writer.send_data(body.clone(), true).is_ok()),
            None => Upload::start(&hop, &mut request, writer),
        };
        let answered = upload
            .answered(&hop, pin!(session.read_response_header()))
            .await?;
        match answered {
            Ok(()) => return respond(&hop, &request, session, upload),
            Err(error) => {
                let cause = error.root_cause().downcast_ref::<h2::Error>();
                if cause.is_some_and(|it| it.is_go_away() || it.is_io()) {
                    session.conn.mark_shutdown();
                }
                if !can_retry
                    || !(request.method().is_safe() || cause.is_some_and(was_not_processed))
                {
                    return Err(hop.no_answer(&error));
                }
                can_retry = false;
            }
        }
    }
}

/// The two ways in which a function promises that it has not begun a stream (RFC 9113, 8.7).
fn was_not_processed(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM))
}

async fn open_stream(hop: &Hop) -> Result<Http2Session, Refusal> {
    let pool = Pool::of(&hop.replica).clone();
    // Calls that queue here behind a failing connect give up together, not one after another.
    let opening = tokio::time::timeout(crate::connect::CONNECT_TIMEOUT, pool.opening.lock()).await;
    let _opening = opening.map_err(|late| hop.unreachable(&late))?;
    while let Some(connection) = pool.shared() {
        match connection.spawn_stream().await {
            Ok(Some(session)) => return Ok(session),
            _ => connection.mark_shutdown(),
        }
    }
    let mut settings = H2HandshakeSettings::new();
    settings.max_streams = MAX_STREAMS;
    settings.stream_window_size = Some(STREAM_WINDOW);
    settings.connection_window_size = Some(STREAM_WINDOW * MAX_STREAMS as u32);
    let stream = Box::pin(hop.connect(Version::Http2)).await?;
    let connection = handshake(stream, settings)
        .await
        .map_err(|error| hop.unreachable(&error))?;
    let session = connection
        .spawn_stream()
        .await
        .map_err(|error| hop.unreachable(&error))?;
    pool.share(connection);
    session.ok_or_else(|| hop.unreachable(&h2::Error::from(Reason::REFUSED_STREAM)))
}

fn respond(hop: &Hop, request: &Request, mut session: Http2Session, mut upload: Upload) -> Outcome {
    let given = session.response_header().expect("the head has been read");
    let mut response = head::answer(hop, request, given.status, given.headers.clone());
    // A gRPC call is over once it has its status.
    if !is_grpc(request) {
        upload.note_answer(given.status);
    }
    // A head that ends the stream must reach the caller as one: gRPC reads its status there.
    if !session
        .check_response_end_or_error()
        .map_err(|error| hop.no_answer(&error))?
    {
        *response.body_mut() = Body::new(Download {
            session,
            upload,
            part: Part::Data,
        });
    } else {
        upload.outlive_answer();
    }
    Ok(response)
}

impl Sink for SendStream<Bytes> {
    async fn send(&mut self, frame: Frame<Bytes>, last: bool) -> Result<(), Closed> {
        match frame.into_trailers() {
            Ok(trailers) => self.send_trailers(trailers).map_err(|_| Closed),
            Err(frame) => {
                let data = frame.into_data().unwrap_or_default();
                write_body(self, data, last, None).await.map_err(|_| Closed)
            }
        }
    }
}

/// Dropping it before its end resets the stream.
struct Download {
    session: Http2Session,
    upload: Upload,
    part: Part,
}

#[derive(PartialEq)]
enum Part {
    Data,
    Trailers,
    Ended,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        self.upload.check(cx)?;
        // The session keeps its place between polls, so its futures need not be kept.
        if self.part == Part::Data {
            let data = ready!(pin!(self.session.read_response_body()).poll(cx));
            match data.map_err(|_| broken_body())? {
                Some(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                None => self.part = Part::Trailers,
            }
        }
        if self.part == Part::Ended {
            return Poll::Ready(None);
        }
        let trailers = ready!(pin!(self.session.read_trailers()).poll(cx));
        self.part = Part::Ended;
        self.upload.outlive_answer();
        Poll::Ready(
            trailers
                .map_err(|_| broken_body())?
                .map(Frame::trailers)
                .map(Ok),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.part == Part::Ended
    }
}
