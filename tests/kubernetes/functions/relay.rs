//! Passes one node's requests on to the real API server, notes them, and can fail in its place.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::kubernetes::namespace::kubeconfig;

pub(in crate::kubernetes) struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    api: kube::Client,
    requests: Mutex<Vec<String>>,
    refuses_next_write: AtomicBool,
    /// Whether it is down. Each value sent cuts off the answers that are under way.
    is_down: watch::Sender<bool>,
}

impl Relay {
    pub(super) async fn start() -> Self {
        let config = kube::Config::try_from(Kubeconfig::read_from(kubeconfig()).unwrap());
        let shared = Arc::new(Shared {
            api: config.unwrap().try_into().unwrap(),
            requests: Mutex::default(),
            refuses_next_write: AtomicBool::new(false),
            is_down: watch::Sender::new(false),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = Router::new().fallback(pass_on).with_state(shared.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { address, shared }
    }

    /// One that leads here, and acts as `user`.
    pub(super) fn kubeconfig(&self, user: &str) -> Value {
        json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": user}}],
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", self.address)}}],
            "users": [{"name": user, "user": {"as": user}}],
        })
    }

    /// The client that it passes requests on with.
    pub(super) fn api(&self) -> kube::Client {
        self.shared.api.clone()
    }

    /// Every request so far, as in `GET /path?query`.
    pub(super) fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub(super) fn count(&self, part: &str) -> usize {
        self.requests()
            .iter()
            .filter(|it| it.contains(part))
            .count()
    }

    /// Answers the next `PATCH` with 409.
    pub(super) fn refuse_next_write(&self) {
        self.shared.refuses_next_write.store(true, SeqCst);
    }

    /// Leaves the open watches open, with nothing more in them.
    pub(super) fn silence(&self) {
        self.set_down(false);
    }

    /// While it is down, watches end and requests get 503.
    pub(super) fn set_down(&self, is_down: bool) {
        self.shared.is_down.send_replace(is_down);
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri);
    shared.requests.lock().unwrap().push(line);
    let is_down = shared.is_down.subscribe();
    if *is_down.borrow() {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if head.method == Method::PATCH && shared.refuses_next_write.swap(false, SeqCst) {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Conflict", "code": 409});
        return (StatusCode::CONFLICT, axum::Json(status)).into_response();
    }
    head.headers.remove(header::HOST);
    let body = to_bytes(body, 1 << 20).await.unwrap();
    let request = Request::from_parts(head, body.into());
    let (head, body) = shared.api.send(request).await.unwrap().into_parts();
    let pieces = (body.into_data_stream().boxed(), is_down);
    let pieces = stream::unfold(pieces, async |(mut body, mut is_down)| {
        tokio::select! {
            biased;
            _ = is_down.changed() => {}
            piece = body.next() => return Some((piece?, (body, is_down))),
        }
        if !*is_down.borrow() {
            std::future::pending::<()>().await;
        }
        None
    });
    Response::from_parts(head, Body::from_stream(pieces))
}
