//! A node's memory does not grow with the bodies that pass through it.

#![cfg(target_os = "linux")]

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;

use crate::support::{Function, Gateway, Stream, Upstream, eventually};

const MIB: usize = 1 << 20;

/// A MiB in which no short stretch repeats soon, so that a misplaced piece shows.
fn block() -> Bytes {
    (0..MIB).map(|index| (index % 251) as u8).collect()
}

/// `count` blocks, made as they are asked for, and counted in `made`.
fn blocks(count: usize, made: Arc<AtomicU64>) -> Body {
    let blocks = std::iter::repeat_n(block(), count).map(move |block| {
        made.fetch_add(1, Ordering::SeqCst);
        Ok::<_, Infallible>(block)
    });
    Body::from_stream(futures_util::stream::iter(blocks))
}

async fn assert_is_blocks(mut stream: Stream, count: usize) {
    let (expected, mut length) = ([block(), block()].concat(), 0);
    while let Some(piece) = stream.piece().await {
        assert!(expected[length % MIB..].starts_with(&piece), "at {length}");
        length += piece.len();
    }
    assert_eq!(length, count * MIB);
}

#[track_caller]
fn assert_stayed_small(gateway: &Gateway) {
    let peak = gateway.process.peak_data_mib();
    println!("peak memory without code: {peak:.1} MiB");
    assert!(peak < 40.0, "{peak} MiB");
}

#[tokio::test]
async fn a_400_mib_body_is_echoed_while_it_uploads() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let mut connection = gateway.connect().await;
    let sent = Arc::<AtomicU64>::default();
    let call = gateway.post("/function/app");
    let call = call.header("content-length", &(400 * MIB).to_string());
    let stream = connection.open(call.body(blocks(400, sent.clone()))).await;
    assert!(sent.load(Ordering::SeqCst) < 400);
    assert_is_blocks(stream, 400).await;

    let chunked = gateway.post("/function/app").body(blocks(400, sent));
    assert_is_blocks(connection.open(chunked).await, 400).await;
    assert_stayed_small(&gateway);
}

#[tokio::test]
async fn a_large_body_is_echoed_over_http2() {
    let app = Upstream::echo();
    let function = Function::new("app", app.url()).annotation("SlimGate/Protocol", "http2");
    let gateway = Gateway::with([function]).start().await;
    let call = gateway.http2().post("/function/app");
    let stream = call.body(blocks(100, Arc::default())).open().await;
    assert_is_blocks(stream, 100).await;
    assert_stayed_small(&gateway);
}

#[tokio::test]
async fn a_5_gib_download_arrives_whole() {
    const COUNT: usize = 5 * 1024;
    let app = Upstream::new(async || {
        let length = [("content-length", (COUNT * MIB).to_string())];
        (length, blocks(COUNT, Arc::default()))
    });
    let gateway = Gateway::before(app.url()).start().await;
    let stream = gateway.get("/function/app").open().await;
    assert_eq!(stream.headers["content-length"], "5368709120");
    assert_is_blocks(stream, COUNT).await;
    assert_stayed_small(&gateway);
}

#[tokio::test]
async fn a_slow_reader_slows_the_function_down() {
    for http2 in [false, true] {
        let made = Arc::<AtomicU64>::default();
        let counter = made.clone();
        let app = Upstream::new(async move || blocks(128, counter));
        let gateway = Gateway::before(app.url()).start().await;
        let client = if http2 { gateway.http2() } else { *gateway };
        let stream = client.get("/function/app").open().await;
        eventually("the function is held up", async || {
            let before = made.load(Ordering::SeqCst);
            // This is the caller being slow.
            tokio::time::sleep(Duration::from_millis(300)).await;
            made.load(Ordering::SeqCst) == before
        })
        .await;
        assert!(made.load(Ordering::SeqCst) < 128);
        assert_is_blocks(stream, 128).await;
        assert_stayed_small(&gateway);
    }
}

#[tokio::test]
async fn an_idle_node_is_small() {
    // An idle node stays under 30 MiB, of which a release build's code takes about 10.
    let data = Gateway::with([]).start().await.process.anonymous_mib();
    println!("resident memory without code: {data:.1} MiB");
    assert!(data < 18.0, "{data} MiB");
}
