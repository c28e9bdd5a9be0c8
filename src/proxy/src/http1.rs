//! One call over HTTP/1.1.

mod download;
mod duplex;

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
use crate::head::{self, Head};
use crate::pool::Pool;
use crate::upload::{self, Upload};
use crate::{Hop, Version, tunnel};

/// 1xx answers are skipped, since the server cannot pass them on. No function sends this many.
const MAX_INTERIM_ANSWERS: usize = 16;

/// A session that has read the head of the final answer, or the reason why it has not. It is large,
/// and boxed so that it is not copied at each step.
type Answer = pingora_core::Result<Box<HttpSession>>;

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
        let mut idle = Pool::of(&hop.replica).take(can_retry);
        loop {
            let is_reused = idle.is_some();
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
                    upload = shared.upload(head, std::mem::take(request.body_mut()));
                    (shared.reader(), Opening::Uploading)
                }
            };
            match upload.answered(&hop, pin!(ask(stream, opening))).await? {
                Ok(session) => return respond(hop, &mut request, session, upload, duplex),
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

async fn ask(mut stream: Stream, opening: Opening) -> Answer {
    // If this fails the connection is broken, which reading will report, unless there is an early
    // answer to read first.
    if let Opening::Wire(wire) = &opening
        && stream.write_all(wire).await.is_ok()
    {
        let _ = stream.flush().await;
    }
    let mut session = Box::new(HttpSession::new(stream));
    match opening {
        Opening::Head(head) => _ = Box::pin(session.write_request_header(head)).await?,
        sent => drop(sent),
    }
    for _ in 0..=MAX_INTERIM_ANSWERS {
        session.read_response().await?;
        match session.get_status() {
            Some(StatusCode::SWITCHING_PROTOCOLS) if tunnel::is_granted(&session) => {
                return Ok(session);
            }
            Some(StatusCode::SWITCHING_PROTOCOLS) => break,
            Some(status) if status.is_informational() => {}
            _ => return Ok(session),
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
    session: Box<HttpSession>,
    upload: Upload,
    duplex: Option<Duplex>,
) -> Result<Response, Refusal> {
    let given = session.resp_header().expect("the head has been read");
    let mut response = head::answer(&hop, request, given);
    if session.was_upgraded() {
        return Ok(tunnel::open(request, response, *session));
    }
    // A function that refused an upgrade may have left HTTP on that connection all the same.
    let replica = (!session.is_upgrade_req()).then_some(hop.replica);
    let lease = Lease {
        replica,
        upload,
        duplex,
    };
    *response.body_mut() = download::body(session, response.headers_mut(), lease)?;
    Ok(response)
}
