//! The function in the test image: this same test program, started again in a container.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `PORTS` | Where it listens, with commas between. The default is 5000. |
//! | `VERSION` | Given back in each answer. |
//! | `READY_AFTER_MS` | How long `/ready` gives 503. It also does while `/tmp/sick` exists. |
//! | `LINGER_MS` | How long it takes new calls after SIGTERM. The default is 0. |

use std::path::Path as FilePath;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, process};

use axum::extract::Path;
use axum::routing::any;
use axum::{Json, Router};
use futures_util::future::join_all;
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::Client;

pub(crate) const TEST: &str = "support::pod::counts_its_calls";

static CALLS: AtomicU64 = AtomicU64::new(0);
static LOAD: AtomicU64 = AtomicU64::new(0);

/// In a container this is the function's `main`. Under the test runner it checks the routes.
#[tokio::test]
async fn counts_its_calls() {
    if env::var_os("AS_POD").is_some() {
        let ports = env::var("PORTS").unwrap_or("5000".into());
        join_all(ports.split(',').map(serve)).await;
        process::exit(0);
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes()).into_future());
    assert_eq!(client.get("/sleep/1").send().await.json()["calls"], 1);
    assert_eq!(client.get("/any").send().await.json()["calls"], 2);
}

async fn serve(port: &str) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let stopped = async move {
        terminate.recv().await;
        sleep(duration("LINGER_MS")).await;
    };
    let listener = TcpListener::bind(format!("0.0.0.0:{port}")).await.unwrap();
    let served = axum::serve(listener, routes()).with_graceful_shutdown(stopped);
    served.await.unwrap();
}

fn routes() -> Router {
    let ready_at = Instant::now() + duration("READY_AFTER_MS");
    let is_ready = move || Instant::now() >= ready_at && !FilePath::new("/tmp/sick").exists();
    let ready = async move || match is_ready() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    // Without gRPC's trailers, which the gateway's probe does not read.
    let grpc = async move || vec![0_u8, 0, 0, 0, 2, 8, if is_ready() { 1 } else { 2 }];
    let slow = async |Path(milliseconds): Path<u64>, uri: Uri| {
        sleep(Duration::from_millis(milliseconds)).await;
        describe(uri).await
    };
    let set_load = async |Path(load): Path<u64>| LOAD.store(load, Relaxed);
    let metrics = async || {
        format!(
            "load {}\ncalls_total {}\n",
            LOAD.load(Relaxed),
            CALLS.load(Relaxed)
        )
    };
    Router::new()
        .route("/exit", any(async || -> () { process::exit(1) }))
        .route("/health", any("OK"))
        .route("/ready", any(ready))
        .route("/grpc.health.v1.Health/Check", any(grpc))
        .route("/sleep/{milliseconds}", any(slow))
        .route("/load/{load}", any(set_load))
        .route("/metrics", any(metrics))
        .route("/SlimData/{*rest}", any(StatusCode::NOT_FOUND))
        .fallback(describe)
}

async fn describe(uri: Uri) -> Json<Value> {
    Json(json!({
        "pod": env::var("HOSTNAME").ok(),
        "version": env::var("VERSION").ok(),
        "uri": uri.to_string(),
        "calls": CALLS.fetch_add(1, Relaxed) + 1,
    }))
}

fn duration(variable: &str) -> Duration {
    Duration::from_millis(env::var(variable).map_or(0, |it| it.parse().unwrap()))
}
