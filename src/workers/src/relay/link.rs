//! The asking end of a connection between nodes.

use std::convert::Infallible;
use std::io;

use bytes::Bytes;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use slimgate_model::Body;
use slimgate_store::Tunnel;

use super::{
    CONNECTION_WINDOW, FRAME_BYTES, PING_PERIOD, PING_TIMEOUT, Question, STREAM_WINDOW, parts,
};
use crate::job::{Answer, Failure, Job};
use crate::roster::Listings;

/// The way to another node's workers.
#[derive(Clone)]
pub(crate) struct Link(SendRequest<Body>);

/// Gives `learn` the node's workers at each change, until the connection fails.
pub(super) async fn follow(
    tunnel: Tunnel,
    learn: impl Fn(&Link, Listings),
) -> io::Result<Infallible> {
    let handshake = Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(STREAM_WINDOW as usize)
        .max_local_error_reset_streams(None)
        .handshake(TokioIo::new(tunnel));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    let link = Link(sender);
    let ask = async {
        let mut seen = 0;
        loop {
            let question = Question::Workers { seen };
            let ((version, listings), ..) =
                link.ask(&question, Bytes::new(), Body::empty()).await?;
            learn(&link, listings);
            seen = version;
        }
    };
    tokio::select! {
        failed = ask => failed,
        _ = connection => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

impl Link {
    /// A body that is not in memory can be sent only once, so this is asked first.
    pub(crate) async fn check_room(&self, worker: &str) -> Result<(), Failure> {
        let worker = worker.to_owned();
        let question = Question::Room { worker };
        let answer = self.ask(&question, Bytes::new(), Body::empty()).await;
        answer.map_or(Err(Failure::Gone), |(room, ..)| room)
    }

    pub(crate) async fn run(&self, worker: &str, job: Job, body: Body) -> Result<Answer, Failure> {
        if self.0.is_closed() {
            return Err(Failure::Gone);
        }
        let question = Question::Job {
            worker: worker.to_owned(),
            kind: job.kind,
            timeout: job.timeout,
        };
        match self.ask(&question, job.opening, body).await {
            Ok((Ok(()), head, body)) => Ok(Answer { head, body }),
            Ok((Err(failure), ..)) => Err(failure),
            Err(_) => Err(Failure::Disconnected),
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        question: &Question,
        bytes: Bytes,
        body: Body,
    ) -> io::Result<(T, Bytes, Body)> {
        let mut request = http::Request::new(parts::join(question, bytes, body));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = http::Uri::from_static("http://node/");
        let response = self.0.clone().send_request(request);
        let response = response.await.map_err(io::Error::other)?;
        parts::split(Body::new(response.into_body())).await
    }
}
