//! One call over HTTP/1.1.

mod download;
mod duplex;
mod plain;
#[cfg(test)]
mod properties;

use std::future::poll_fn;
use std::pin::pin;

use bytes::Bytes;
use http::{Method, StatusCode};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::{Error, ErrorType};
use pingora_http::RequestHeader;
use slimgate_model::{Outcome, Refusal, Request, Response};
use tokio::io::AsyncWriteExt;

use self::download::Lease;
use self::duplex::Duplex;
use self::plain::Plain;
use crate::head::{self, Head};
use crate::pool::{Pool, Pools};
use crate::read::poll_read;
use crate::upload::{self, Upload};
use crate::{Hop, Version, tunnel};

/// 1xx answers are skipped, since the server cannot pass them on. No function sends this many.
const MAX_INTERIM_ANSWERS: usize = 16;

/// The final answer, as far as its head.
enum Answer {
    Plain(Plain, Stream),
    Session(Box<HttpSession>),
}

impl Answer {
    fn status(&self) -> StatusCode {
        match self {
            Self::Plain(plain, _) => plain.status,
            Self::Session(session) => session.get_status().expect("the head has been read"),
        }
    }
}

#[expect(
    clippy::manual_async_fn,
    reason = "an async fn would hold the request twice"
)]
pub(crate) fn call(hop: Hop, mut request: Request) -> impl Future<Output = Outcome> {
    async move {
        if request.method() == Method::HEAD {
            request.body_mut().set_bytes(Bytes::new());
        }
        let small_body = upload::small_body(request.body_mut())?;
        // A function may close an idle connection just as it is used. Nobody can tell that from a
        // crash after the work was done, so only a call that changes nothing is sent again.
        let can_retry = small_body.is_some() && request.method().is_safe();
        let has_body = small_body.as_ref().is_none_or(|body| !body.is_empty());
        let mut idle = Pool::of(&hop.replica).take(can_retry);
        loop {
            let is_reused = idle.is_some();
            let _turn = match is_reused {
                true => None,
                false => Box::pin(Pools::of(&hop.replica).ramp.turn()).await,
            };
            let stream = match idle.take() {
                Some(stream) => stream,
                None => match Box::pin(hop.connect(Version::Http1)).await {
                    Ok(stream) => stream,
                    Err(refusal) => return Err(refusal.with_unsent(request)),
                },
            };
            let (mut upload, mut duplex) = (Upload::ended(true), None);
            let (stream, opening) = match &small_body {
                Some(_) if request.method() == Method::HEAD || tunnel::is_asked(&request) => (
                    stream,
                    Opening::Head(Head::new(&hop, &request).to_pingora(Version::Http1)?),
                ),
                Some(body) => (
                    stream,
                    Opening::Wire(Head::new(&hop, &request).to_wire(body)),
                ),
                None => {
                    let head = Head::new(&hop, &request).to_wire(&[]);
                    let shared = duplex.insert(Duplex::new(stream));
                    upload = shared.upload(head, &hop, &mut request);
                    (shared.handle(Bytes::new()), Opening::Uploading)
                }
            };
            let answer = upload
                .answered(&hop, pin!(ask(stream, opening, &mut duplex)))
                .await?;
            match answer {
                Ok(answer) => {
                    upload.note_answer(answer.status());
                    // A function that refuses a call may have left its body unread.
                    let is_reusable = !hop.is_last && (!has_body || answer.status().is_success());
                    let lease = Lease {
                        replica: None,
                        upload,
                        duplex,
                    };
                    return respond(hop, &mut request, answer, lease, is_reusable);
                }
                Err(error) if is_reused && can_retry && is_closed(&error) => {}
                Err(error) => return Err(hop.no_answer(&error)),
            }
        }
    }
}

/// How a request is written.
enum Opening {
    /// Head and body, in one write.
    Wire(Vec<u8>),
    /// By the session, which must know of a HEAD or an upgrade to read its answer.
    Head(Box<RequestHeader>),
    /// By a task of its own.
    Uploading,
}

async fn ask(
    mut stream: Stream,
    opening: Opening,
    duplex: &mut Option<Duplex>,
) -> pingora_core::Result<Answer> {
    match opening {
        Opening::Head(head) => return Box::pin(ask_by_session(stream, Some(head))).await,
        // If this fails the connection is broken, which reading will report, unless there is an
        // early answer to read first.
        Opening::Wire(wire) => {
            if stream.write_all(&wire).await.is_ok() {
                let _ = stream.flush().await;
            }
        }
        Opening::Uploading => {}
    }
    let start = poll_fn(|cx| poll_read(&mut stream, cx, u64::MAX)).await;
    let start = start.ok_or_else(|| Error::new(ErrorType::ConnectionClosed))?;
    if let Some(plain) = Plain::parse(&start) {
        return Ok(Answer::Plain(plain, stream));
    }
    let rewound = duplex
        .get_or_insert_with(|| Duplex::new(stream))
        .handle(start);
    Box::pin(ask_by_session(rewound, None)).await
}

/// Reads the answer through a session, which first writes `head` if there is one.
async fn ask_by_session(
    stream: Stream,
    head: Option<Box<RequestHeader>>,
) -> pingora_core::Result<Answer> {
    let mut session = Box::new(HttpSession::new(stream));
    if let Some(head) = head {
        session.write_request_header(head).await?;
    }
    for _ in 0..=MAX_INTERIM_ANSWERS {
        session.read_response().await?;
        match session.get_status() {
            Some(StatusCode::SWITCHING_PROTOCOLS) if tunnel::is_granted(&session) => {
                return Ok(Answer::Session(session));
            }
            Some(StatusCode::SWITCHING_PROTOCOLS) => break,
            Some(status) if status.is_informational() => {}
            _ => return Ok(Answer::Session(session)),
        }
    }
    Err(Error::new_str("an unasked 101, or 1xx answers without end"))
}

fn is_closed(error: &Error) -> bool {
    use ErrorType::{ConnectionClosed, ReadError, WriteError};
    matches!(error.etype(), ConnectionClosed | ReadError | WriteError)
}

fn respond(
    hop: Hop,
    request: &mut Request,
    answer: Answer,
    mut lease: Lease,
    is_reusable: bool,
) -> Result<Response, Refusal> {
    match answer {
        Answer::Plain(plain, stream) => {
            let mut response = head::answer(&hop, request, plain.status, plain.headers);
            lease.replica = is_reusable.then_some(hop.replica);
            *response.body_mut() = download::counted(plain.first, plain.remaining, stream, lease);
            Ok(response)
        }
        Answer::Session(session) => {
            let given = session.resp_header().expect("the head has been read");
            let mut response = head::answer(&hop, request, given.status, given.headers.clone());
            if session.was_upgraded() {
                return Ok(tunnel::open(request, response, *session));
            }
            // A function that refused an upgrade may have left HTTP on that connection all the same.
            lease.replica = (is_reusable && !session.is_upgrade_req()).then_some(hop.replica);
            *response.body_mut() = download::body(session, response.headers_mut(), lease)?;
            Ok(response)
        }
    }
}
