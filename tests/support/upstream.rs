//! Stand-in functions that run inside the test.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::handler::Handler;
use http::Request;
use http::request::Parts;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::ClosedPort;

/// An HTTP/1.1 and HTTP/2 server that remembers what it was asked. Dropping it stops it.
pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    record: Arc<Record>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Record {
    heads: Mutex<Vec<Parts>>,
    connections: AtomicUsize,
    open: Mutex<JoinSet<()>>,
}

impl Upstream {
    /// Sends each request's body back while it arrives, trailers included.
    pub(crate) fn echo() -> Self {
        Self::new(async |body: Body| body)
    }

    /// Holds every call, and answers one for each permit that the test adds.
    pub(crate) fn stuck() -> (Self, Arc<Semaphore>) {
        let permits = Arc::new(Semaphore::new(0));
        let held = permits.clone();
        let handler = async move || held.acquire().await.unwrap().forget();
        (Self::new(handler), permits)
    }

    /// Answers every request with an axum handler.
    pub(crate) fn new<T: 'static>(handler: impl Handler<T, ()>) -> Self {
        Self::on(ClosedPort::new(), None, handler)
    }

    /// As [`new`](Self::new), on a given port and perhaps with TLS.
    pub(crate) fn on<T: 'static>(
        port: ClosedPort,
        tls: Option<TlsAcceptor>,
        handler: impl Handler<T, ()>,
    ) -> Self {
        let listener = port.open();
        let record = Arc::<Record>::default();
        let router = Router::new().fallback(handler);
        Self {
            address: listener.local_addr().unwrap(),
            task: tokio::spawn(accept(listener, tls, router, record.clone())),
            record,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The head of every request so far, oldest first.
    pub(crate) fn seen(&self) -> Vec<Parts> {
        self.record.heads.lock().unwrap().clone()
    }

    /// The path and query of every request so far, oldest first.
    pub(crate) fn targets(&self) -> Vec<String> {
        let target = |head: &Parts| head.uri.path_and_query().unwrap().to_string();
        self.seen().iter().map(target).collect()
    }

    /// A header of the latest request, its lines joined by commas.
    pub(crate) fn header(&self, name: &str) -> Option<String> {
        let head = self.last();
        let lines = head.headers.get_all(name).into_iter();
        let lines: Vec<_> = lines.map(|line| line.to_str().unwrap()).collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }

    /// The head of the latest request.
    pub(crate) fn last(&self) -> Parts {
        self.seen().pop().expect("the function has been called")
    }

    /// Cuts every open connection, as a restart would.
    pub(crate) async fn hang_up(&self) {
        let mut open = std::mem::take(&mut *self.record.open.lock().unwrap());
        open.shutdown().await;
    }

    /// How many connections it has accepted.
    pub(crate) fn connections(&self) -> usize {
        self.record.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.task.abort();
        self.record.open.lock().unwrap().abort_all();
    }
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    record: Arc<Record>,
) {
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        record.connections.fetch_add(1, Ordering::SeqCst);
        let mut open = record.open.lock().unwrap();
        let (tls, router, record) = (tls.clone(), router.clone(), record.clone());
        open.spawn(async move {
            match tls {
                None => serve(socket, router, record).await,
                Some(tls) => {
                    if let Ok(stream) = tls.accept(socket).await {
                        serve(stream, router, record).await;
                    }
                }
            }
        });
    }
}

async fn serve(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    record: Arc<Record>,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        record.heads.lock().unwrap().push(head.clone());
        router.call(Request::from_parts(head, body))
    });
    // Many tests break a connection on purpose.
    let _ = auto::Builder::new(TokioExecutor::new())
        .serve_connection_with_upgrades(TokioIo::new(io), service)
        .await;
}
