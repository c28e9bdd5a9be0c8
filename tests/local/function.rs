//! The function that these tests run: this same test program, started again by the supervisor.
//!
//! A test steers it with variables, and with files in its working folder.

use std::convert::Infallible;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, future, process};

use axum::body::Body;
use axum::routing::{any, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::support::Client;
use crate::websockets;

const TEST: &str = "local::function::names_its_process";

pub(super) fn command() -> Vec<String> {
    let program = env::current_exe().unwrap().display().to_string();
    [&program, "--exact", "--nocapture", TEST]
        .map(String::from)
        .into()
}

/// Under the supervisor this is the function's `main`. Under the test runner it checks the routes.
#[tokio::test]
async fn names_its_process() {
    if is_set("SLIMFAAS_PORT") || is_set("AS_PROCESS") {
        return run().await;
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(serve(listener));
    assert_eq!(client.get("/").send().await.json()["pid"], process::id());
}

async fn run() {
    if is_set("IGNORE_SIGTERM") || is_set("NOTE_SIGTERM") {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        tokio::spawn(async move {
            terminate.recv().await;
            note("sigterm");
            if is_set("NOTE_SIGTERM") {
                process::exit(0);
            }
        });
    }
    if is_set("HELPER") {
        note("helper");
        return future::pending().await;
    }
    if let Ok(code) = env::var("EXIT")
        && !Path::new("mended").exists()
    {
        crash(code.parse().unwrap());
    }
    let address = format!("127.0.0.1:{}", env::var("PORT").unwrap());
    eprintln!("\nstarting on {address}");
    note("started");
    if is_set("GATED") {
        file_appears("gate").await;
    }
    loop {
        serve(TcpListener::bind(&address).await.unwrap()).await;
        note("closed");
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// Its last line has no end, as when a program dies while it writes.
fn crash(code: i32) {
    note("started");
    let mebibytes = env::var("FLOOD_MIB").map_or(0, |it| it.parse().unwrap());
    let flood = format!("{}\n", "~".repeat(1023)).repeat(mebibytes << 10);
    eprint!("\n{flood}last words");
    note("flooded");
    process::exit(code);
}

/// Serves until a call to `/close`.
async fn serve(listener: TcpListener) {
    let (close, mut closed) = tokio::sync::mpsc::unbounded_channel();
    let router = routes().route("/close", any(async move || close.send(()).unwrap()));
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // An upgrade needs a connection that stays open.
    builder.http1().keep_alive(is_set("KEEP_ALIVE"));
    if is_set("HTTP2_ONLY") {
        builder = builder.http2_only();
    }
    let mut connections = JoinSet::new();
    loop {
        let socket = tokio::select! {
            accepted = listener.accept() => TokioIo::new(accepted.unwrap().0),
            _ = closed.recv() => return connections.detach_all(),
        };
        let service = TowerToHyperService::new(router.clone());
        let builder = builder.clone();
        connections.spawn(async move {
            // The form with upgrades ignores `http2_only`.
            match is_set("HTTP2_ONLY") {
                true => builder.serve_connection(socket, service).await,
                false => {
                    builder
                        .serve_connection_with_upgrades(socket, service)
                        .await
                }
            }
        });
    }
}

fn routes() -> Router {
    let health = async || match Path::new("sick").exists() {
        true => StatusCode::SERVICE_UNAVAILABLE,
        false => StatusCode::OK,
    };
    let echo = async |body: bytes::Bytes| {
        note("echoed");
        body
    };
    let stuck = async || {
        let _call = Call::begin();
        future::pending::<()>().await;
    };
    // One piece at once, and the last when the test says so.
    let hold = async || {
        let call = Call::begin();
        let last = async move {
            file_appears("release").await;
            drop(call);
            "last"
        };
        let pieces = stream::iter(["first"]).chain(stream::once(last));
        Body::from_stream(pieces.map(Ok::<_, Infallible>))
    };
    // It goes on without a silence until the test says so.
    let drip = async || {
        let pieces = stream::unfold(Call::begin(), async |call| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            (!Path::new("release").exists()).then_some((".", call))
        });
        Body::from_stream(pieces.map(Ok::<_, Infallible>))
    };
    let work = async || tokio::time::sleep(Duration::from_millis(100)).await;
    let defer = async || {
        note("deferred");
        StatusCode::ACCEPTED
    };
    let page = async |axum::extract::Path(name): axum::extract::Path<String>| {
        fs::read(format!("page-{name}")).map_err(|_| StatusCode::NOT_FOUND)
    };
    let leave = async || {
        note("leaving");
        tokio::spawn(async {
            if is_set("LINGER") {
                file_appears("go").await;
            }
            process::exit(0);
        });
    };
    Router::new()
        .route("/leave/0", post(leave))
        .route("/", any(describe))
        .route("/ready", any(health))
        .route("/ready/0", any(health))
        .route("/work", any(work))
        .route("/defer", any(defer))
        .route("/page/{name}", any(page))
        .route("/drip", any(drip))
        .route("/echo", any(echo))
        .route("/stuck", any(stuck))
        .route("/hold", any(hold))
        .route("/socket", any(websockets::echo))
        .route("/helpers", any(async || start_helpers()))
}

async fn describe(headers: HeaderMap) -> Json<Value> {
    let variables: Map<_, _> = env::vars()
        .map(|(name, value)| (name, value.into()))
        .collect();
    Json(json!({
        "pid": process::id(),
        "arguments": env::args().collect::<Vec<_>>(),
        "environment": variables,
        "openFiles": getrlimit(Resource::Nofile).current,
        "folder": env::current_dir().unwrap(),
        "caller": headers.get("x-forwarded-for").map(|it| it.to_str().unwrap()),
    }))
}

/// Two children: one in this process's group, and one that leaves it.
#[expect(clippy::zombie_processes, reason = "ending them is the product's job")]
fn start_helpers() {
    let words = command();
    let mut helper = process::Command::new(&words[0]);
    helper.args(&words[1..]).env("HELPER", "1");
    helper.spawn().unwrap();
    helper.process_group(0).spawn().unwrap();
}

struct Call;

impl Call {
    fn begin() -> Self {
        note("call-began");
        Self
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        note("call-ended");
    }
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

async fn file_appears(name: &str) {
    while !Path::new(name).exists() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Adds this process's id to the file of that name.
fn note(event: &str) {
    let file = fs::File::options().create(true).append(true).open(event);
    let line = format!("{}\n", process::id());
    file.unwrap().write_all(line.as_bytes()).unwrap();
}
