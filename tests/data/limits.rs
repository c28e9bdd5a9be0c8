//! Values that are too large, and too many at once.

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use hyper::body::Frame;

use super::{MIB, post, read, setup, write};
use crate::support::{eventually, piped_body};

const TOO_LARGE: &str = "Max allowed size is 1048576 bytes (1 MiB).";

fn upload_head(length: usize) -> String {
    format!("POST /data/sets/a HTTP/1.1\r\nhost: gateway\r\ncontent-length: {length}\r\n")
}

#[tokio::test]
async fn a_value_may_take_one_mebibyte_and_no_more() {
    let gateway = setup().start().await;
    let largest: Bytes = (0..MIB).map(|at| (at % 251) as u8).collect();
    write(&gateway, "/a", largest.clone()).await;

    // With no declared length, the limit is met while reading.
    let (sender, body) = piped_body();
    sender.send(Frame::data(vec![0; MIB + 1].into())).unwrap();
    let reply = post(&gateway, "/a", body).await;
    assert_eq!(reply.refusal(413), TOO_LARGE);
    assert_eq!(reply.json()["title"], "Payload too large");
    assert!(read(&gateway, "a").await.unwrap() == largest);
}

#[tokio::test]
async fn a_declared_length_over_the_limit_is_refused_before_the_body() {
    let gateway = setup().start().await;
    for end in ["\r\n", "expect: 100-continue\r\n\r\n"] {
        let mut wire = gateway.wire().await;
        wire.send(&(upload_head(MIB + 1) + end)).await;
        assert_eq!(wire.status().await, 413);
        wire.until(TOO_LARGE).await;
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_stores_nothing() {
    let gateway = setup().start().await;
    let mut wire = gateway.wire().await;
    let head = "POST /data/sets/a HTTP/1.1\r\nhost: gateway\r\ntransfer-encoding: chunked\r\n\r\n";
    wire.send(&format!("{head}4\r\nhalf\r\nnot a chunk\r\n"))
        .await;
    assert_eq!(wire.status().await, 400);
    assert_eq!(read(&gateway, "a").await, None);
}

#[tokio::test]
async fn an_upload_gets_429_once_unfinished_ones_fill_the_nodes_room() {
    let gateway = setup().start().await;
    let mut uploads = Vec::new();
    // One byte over 64 MiB in all, so whichever is read last is refused.
    for sent in [MIB - 1; 64].into_iter().chain([65]) {
        let mut wire = gateway.wire().await;
        wire.send(&(upload_head(MIB) + "\r\n" + &"x".repeat(sent)))
            .await;
        uploads.push(wire);
    }
    let answers = uploads.iter_mut().map(|wire| Box::pin(wire.until("}")));
    let answer = select_all(answers).await.0;
    for part in [
        "HTTP/1.1 429",
        "retry-after: 1",
        "SlimData is busy",
        "Nothing was changed",
    ] {
        assert!(answer.contains(part), "{answer}");
    }
    assert_eq!(write(&gateway, "/n/incr", "").await, "1");

    drop(uploads);
    eventually("the room is free", async || {
        let reply = gateway
            .post("/data/sets/a")
            .body(vec![0; MIB])
            .try_send()
            .await;
        reply.is_ok_and(|reply| reply.status == 200)
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_quiet_node_gives_back_the_memory_that_writes_took() {
    let gateway = setup().start().await;
    write(&gateway, "/a", "").await;
    let before = gateway.process.resident_mib();
    join_all((0..32).map(|_| write(&gateway, "/a", vec![1; MIB]))).await;
    let given_back = async || gateway.process.resident_mib() < before + 24.0;
    eventually("the memory is given back", given_back).await;
}
