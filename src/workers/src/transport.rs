//! The bottom of the stack for a worker: a request becomes a job, and its answer a response.

mod request;
mod response;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::{Method, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use slimgate_model::{
    Body, Cause, Errand, ErrandKind, FunctionCall, Outcome, Refusal, Request, Response, Tags,
};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Shared;
use crate::job::{Answer, Failure, Job, Kind};
use crate::protocol::Particulars;
use crate::roster::Route;

/// A sync body up to this size usually comes with its head. It is then kept, to be sent again.
const SMALL_BODY_BYTES: u64 = 64 << 10;
/// More than an envelope takes beside the request's own head, the longest id included.
const ENVELOPE_BYTES: usize = 1024;
/// How much of events may be on its way from this node to one worker. A larger one goes alone.
const EVENT_ROOM_BYTES: usize = 1 << 20;

pub(crate) async fn call(shared: Arc<Shared>, mut request: Request) -> Outcome {
    let replica = Tags::of_mut(&mut request).replica.take();
    let (Some(replica), Some(call)) = (replica, FunctionCall::of(&request).cloned()) else {
        return Err(Refusal::new(
            Cause::Internal,
            "No worker was chosen for the call.",
        ));
    };
    if request.method() == Method::CONNECT {
        return Err(Refusal::new(
            Cause::MethodNotAllowed,
            "CONNECT is not proxied.",
        ));
    }
    // Events take no slot and each worker gets a copy, so none is made until its worker has kept up.
    let room = replica.connections(|| Semaphore::new(EVENT_ROOM_BYTES));
    let _room = OptionFuture::from(event_bytes(&request).map(|it| room.acquire_many(it))).await;
    let job = match Errand::of(&request).cloned() {
        None => sync_job(&mut request, &call).await?,
        Some(errand) => {
            let limit = shared.options.max_message_bytes;
            match errand_job(&mut request, &call, errand, limit).await? {
                Some(job) => job,
                None => return Ok(too_large()),
            }
        }
    };
    let mut upload = Upload::default();
    let route = shared.roster.route(replica.id());
    let failure = match send(route, replica.id(), job, &mut request, &mut upload).await {
        Ok(answer) => {
            replica.mark_reached();
            return response::from(answer, request.method() == Method::HEAD).await;
        }
        Err(failure) => failure,
    };
    if failure == Failure::Gone {
        replica.mark_unreachable();
    }
    let refusal = Refusal::from(failure);
    Err(match (failure, upload.0) {
        (Failure::Full | Failure::Gone, None) => refusal.with_unsent(request),
        (_, fault) => fault.and_then(|it| it.get().cloned()).unwrap_or(refusal),
    })
}

/// How much of a worker's room for events `request` takes, if it is one.
fn event_bytes(request: &Request) -> Option<u32> {
    let ErrandKind::Event(_) = Errand::of(request)?.kind else {
        return None;
    };
    let headers = request.headers().iter();
    let head: usize = (headers.map(|(name, value)| name.as_str().len() + value.len())).sum();
    let bytes = ENVELOPE_BYTES + head + request.body().size_hint().lower() as usize;
    Some(bytes.min(EVENT_ROOM_BYTES) as u32)
}

async fn send(
    route: Option<Route>,
    worker: &str,
    job: Job,
    request: &mut Request,
    upload: &mut Upload,
) -> Result<Answer, Failure> {
    let is_stream = request.body().as_bytes().is_none();
    match route.ok_or(Failure::Gone)? {
        Route::Here(session) => {
            let admission = session.admit(&job.kind).await?;
            let body = upload.take(&job, request);
            admission.run(job, body).await
        }
        Route::Through(link) => {
            if is_stream {
                link.check_room(worker).await?;
            }
            let body = upload.take(&job, request);
            link.run(worker, job, body).await
        }
    }
}

/// Set once a body that cannot be sent twice has been taken. It then holds that body's own error,
/// such as being too large, which says more than the broken call does.
#[derive(Default)]
struct Upload(Option<Arc<OnceLock<Refusal>>>);

impl Upload {
    fn take(&mut self, job: &Job, request: &mut Request) -> Body {
        match request.body().as_bytes() {
            _ if job.kind != Kind::Sync => Body::empty(),
            Some(bytes) => bytes.clone().into(),
            None => {
                let fault = Arc::clone(self.0.insert(Arc::default()));
                let body = std::mem::take(request.body_mut());
                Body::new(body.map_err(move |error| fault.get_or_init(|| error).clone()))
            }
        }
    }
}

async fn sync_job(request: &mut Request, call: &FunctionCall) -> Result<Job, Refusal> {
    let patience = call.function.workload().spec.http_timeout;
    let body = request.body_mut();
    let is_small = (body.size_hint().exact()).is_some_and(|it| it <= SMALL_BODY_BYTES);
    if is_small
        && body.as_bytes().is_none()
        && let Some(first) = next_data(body, patience).await?
    {
        *body = std::mem::take(body).after(first);
    }
    Ok(Job {
        kind: Kind::Sync,
        opening: request::head(request, call.prefix_len).to_json().into(),
        timeout: patience,
    })
}

/// `None` if the message would be over `limit`.
async fn errand_job(
    request: &mut Request,
    call: &FunctionCall,
    errand: Errand,
    limit: usize,
) -> Result<Option<Job>, Refusal> {
    let body = request.body_mut();
    if body.as_bytes().is_none() {
        let mut whole = Vec::new();
        while let Some(data) = next_data(body, errand.timeout).await? {
            whole.extend_from_slice(&data);
            if whole.len() > limit {
                return Ok(None);
            }
        }
        body.set_bytes(whole.into());
    }
    let (kind, particulars) = match &errand.kind {
        ErrandKind::Try {
            id,
            number,
            is_last,
        } => (
            Kind::Try(id.clone()),
            Particulars::Try {
                element_id: id,
                is_last_try: *is_last,
                try_number: *number,
            },
        ),
        ErrandKind::Event(name) => (Kind::Event, Particulars::Event { event_name: name }),
        // Only MCP servers are called so, and a worker is none.
        ErrandKind::Call => return Err(Refusal::not_found()),
    };
    let is_bodiless = matches!(
        *request.method(),
        Method::GET | Method::HEAD | Method::DELETE
    );
    let body = (request.body().as_bytes()).filter(|body| !(is_bodiless && body.is_empty()));
    let head = request::head(request, call.prefix_len);
    let message = head.to_message(&particulars, body.map(|it| &it[..]));
    Ok((message.len() <= limit).then(|| Job {
        kind,
        opening: message.into(),
        timeout: errand.timeout,
    }))
}

async fn next_data(body: &mut Body, patience: Duration) -> Result<Option<bytes::Bytes>, Refusal> {
    let frame = (timeout(patience, body.frame()).await).map_err(|_| Failure::Upload)?;
    Ok((frame.transpose()?).map(|frame| frame.into_data().unwrap_or_default()))
}

/// An answer and not a refusal, so that a call which was queued under other limits ends, as failed.
fn too_large() -> Response {
    let text = "The request does not fit a worker's message (SlimGate__MaxWorkerMessageBytes).";
    let mut response = Response::new(text.into());
    *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
    response
}

pub(crate) fn body_room(request: &Request, limit: usize) -> u64 {
    let head = request::head(request, 0).to_json();
    // Base64 makes four bytes of three.
    (limit.saturating_sub(head.len() + ENVELOPE_BYTES) / 4 * 3) as u64
}
