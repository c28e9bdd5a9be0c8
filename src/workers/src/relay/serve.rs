//! The answering end of a connection between nodes.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use slimgate_model::{Body, Response};
use slimgate_store::Tunnel;

use super::{
    CONNECTION_WINDOW, FRAME_BYTES, PING_PERIOD, PING_TIMEOUT, Question, STREAM_WINDOW, parts,
};
use crate::Shared;
use crate::job::{Failure, Job, Kind};
use crate::roster::Route;
use crate::session::Admission;

pub(super) async fn run(shared: Arc<Shared>, node: u64, tunnel: Tunnel) {
    let (contacts, connection) = (&shared.mesh.0, fastrand::u64(..));
    contacts.send_modify(|it| _ = it.followers.insert(connection, (node, 0)));
    let service = service_fn(|request| answer(Arc::clone(&shared), connection, request));
    // The other node is trusted, and bounds its calls. Its callers may leave at any rate.
    let served = Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(2 * PING_PERIOD)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(tunnel), service);
    let _ = served.await;
    contacts.send_modify(|it| _ = it.followers.remove(&connection));
}

async fn answer(
    shared: Arc<Shared>,
    connection: u64,
    request: http::Request<Incoming>,
) -> io::Result<Response> {
    let (question, opening, body) = parts::split(Body::new(request.into_body())).await?;
    Ok(Response::new(match question {
        Question::Workers { seen } => {
            shared.mesh.0.send_modify(|contacts| {
                (contacts.followers.entry(connection)).and_modify(|follower| follower.1 = seen);
            });
            parts::join(
                &shared.roster.own_after(seen).await,
                Bytes::new(),
                Body::empty(),
            )
        }
        Question::Room { worker } => {
            let room = admit(&shared, &worker, &Kind::Sync).await.map(drop);
            parts::join(&room, Bytes::new(), Body::empty())
        }
        Question::Job {
            worker,
            kind,
            timeout,
        } => {
            let answer = async {
                let admission = admit(&shared, &worker, &kind).await?;
                let job = Job {
                    kind,
                    opening,
                    timeout,
                };
                admission.run(job, body).await
            };
            match answer.await {
                Ok(answer) => parts::join(&Ok::<_, Failure>(()), answer.head, answer.body),
                Err(failure) => parts::join(&Err::<(), _>(failure), Bytes::new(), Body::empty()),
            }
        }
    }))
}

async fn admit(shared: &Shared, worker: &str, kind: &Kind) -> Result<Admission, Failure> {
    match shared.roster.route(worker) {
        Some(Route::Here(session)) => session.admit(kind).await,
        _ => Err(Failure::Gone),
    }
}
