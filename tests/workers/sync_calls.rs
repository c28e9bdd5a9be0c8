//! Sync calls, as binary frames.

use std::collections::BTreeSet;

use bytes::Bytes;
use hyper::body::Frame as BodyFrame;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;

use super::{Hub, configured};
use crate::support::{Frame, Gateway, piped_body, within};

#[tokio::test]
async fn a_call_and_its_answer_cross_whole() {
    let hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    let call = (hub
        .call("PUT", "/function/JOB/a%20b/c/?x=%20&y")
        .body("ping"))
    .header("content-type", "text/plain")
    .header("x-many", "1")
    .header("x-many", "2")
    .header("x-slimfaas-job-signature", "secret");
    let call = tokio::spawn(call.send());

    let start = worker.frame(Frame::REQUEST_START).await;
    let lengths: Vec<_> = start.stream.split('-').map(str::len).collect();
    assert_eq!((lengths, start.flags), (vec![8, 4, 4, 4, 12], 0));
    let head = start.json();
    assert_eq!(
        [&head["method"], &head["path"], &head["query"]],
        ["PUT", "a b/c/", "?x=%20&y"]
    );
    let headers = &head["headers"];
    assert_eq!(headers["Content-Type"], json!(["text/plain"]));
    assert_eq!(headers["X-Many"], json!(["1", "2"]));
    assert_eq!(headers["Host"], json!([hub.address.to_string()]));
    assert!(!head.to_string().contains("secret"));
    assert_eq!(worker.frame(Frame::REQUEST_CHUNK).await.payload, b"ping");
    assert_eq!(worker.frame(Frame::REQUEST_END).await.flags, 1);

    let headers =
        json!({ "Set-Cookie": ["a", "b"], "Transfer-Encoding": ["gzip"], "Content-Length": ["4"] });
    let head = json!({ "statusCode": 201, "headers": headers });
    worker
        .put(Frame::RESPONSE_START, &start.stream, head.to_string())
        .await;
    let mut overstated = Frame::bytes(Frame::RESPONSE_CHUNK, &start.stream, b"pong!");
    overstated.pop();
    worker.send(overstated).await;
    worker.put(Frame::RESPONSE_END, &start.stream, "").await;
    let reply = call.await.unwrap();
    assert_eq!((reply.status, reply.text()), (201, "pong"));
    assert_eq!(reply.headers.get_all("set-cookie").iter().count(), 2);
    assert_eq!(reply.header("transfer-encoding"), None);

    let call = tokio::spawn(
        hub.get("/function/job")
            .header("x-real-ip", "10.0.0.1")
            .send(),
    );
    let mut start = worker.any_frame().await;
    // On a busy machine the end frame above can come too late to prevent a cancellation.
    if start.kind == Frame::CANCEL {
        start = worker.any_frame().await;
    }
    assert_eq!([&start.json()["path"], &start.json()["query"]], ["", ""]);
    assert!(!start.json().to_string().contains("10.0.0.1"));
    worker.frame(Frame::REQUEST_END).await;
    worker.answer(&start.stream, json!({}), "").await;
    assert_eq!(call.await.unwrap().status, 200);
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    let hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    let (upload, body) = piped_body();
    let call = tokio::spawn(hub.post("/function/job").body(body).open());
    let stream = worker.frame(Frame::REQUEST_START).await.stream;
    worker.put(Frame::RESPONSE_START, &stream, "{}").await;
    let mut answer = call.await.unwrap();
    for piece in ["one", "two"] {
        upload.send(BodyFrame::data(piece.into())).unwrap();
        let chunk = worker.frame(Frame::REQUEST_CHUNK).await;
        worker
            .put(Frame::RESPONSE_CHUNK, &stream, chunk.payload)
            .await;
        assert_eq!(answer.piece().await.unwrap(), piece);
    }
    // The request goes on after the answer has ended.
    worker.put(Frame::RESPONSE_END, &stream, "").await;
    assert_eq!(answer.piece().await, None);
    upload
        .send(BodyFrame::data(vec![7; 100_000].into()))
        .unwrap();
    drop(upload);
    let mut left = 100_000;
    while left > 0 {
        let chunk = worker.frame(Frame::REQUEST_CHUNK).await;
        assert!((1..=32_768).contains(&chunk.payload.len()));
        left -= chunk.payload.len();
    }
    worker.frame(Frame::REQUEST_END).await;
}

#[tokio::test]
async fn workers_take_turns_and_a_call_that_finds_all_full_is_refused() {
    let hub = Hub::start().await;
    let one_each = json!({ "numberParallelRequestPerPod": 1 });
    let mut held = hub.worker(one_each.clone()).await;
    let waiting = tokio::spawn(hub.get("/function/job").send());
    let stream = held.bare_call().await;
    let detail = hub.get("/function/job").send().await.refusal(503);
    assert!(detail.contains("numberParallelRequestPerPod"), "{detail}");

    let echoes = [
        hub.worker(one_each.clone()).await.echo(),
        hub.worker(one_each).await.echo(),
    ];
    let mut served = BTreeSet::new();
    for _ in 0..6 {
        let reply = hub.post("/function/job").body("hi").send().await;
        assert_eq!(reply.text(), "hi");
        served.insert(reply.header("x-worker").unwrap().to_owned());
    }
    assert_eq!(served, echoes.iter().map(|it| it.to_string()).collect());
    held.answer(&stream, json!({}), "late").await;
    assert_eq!(waiting.await.unwrap().text(), "late");
}

#[tokio::test]
async fn a_worker_that_fails_before_its_head_gives_503() {
    let hub = Hub::start().await;
    let impatient = configured(&json!({ "DefaultSync": { "HttpTimeout": 2 } }));
    let mut worker = hub.worker(impatient).await;
    let call = || tokio::spawn(hub.get("/function/job").send());

    let (cancelled, stream) = (call(), worker.bare_call().await);
    worker.put(Frame::CANCEL, &stream, "").await;
    assert!(cancelled.await.unwrap().refusal(503).contains("cancelled"));

    for head in [
        "{",
        r#"{"statusCode":101}"#,
        r#"{"headers":{"A":["b\r\nC: d"]}}"#,
    ] {
        let (invalid, stream) = (call(), worker.bare_call().await);
        worker.put(Frame::RESPONSE_START, &stream, head).await;
        assert!(invalid.await.unwrap().refusal(503).contains("not valid"));
        assert_eq!(worker.frame(Frame::CANCEL).await.stream, stream);
    }

    let (silent, stream) = (call(), worker.bare_call().await);
    assert!(silent.await.unwrap().refusal(503).contains("HttpTimeout"));
    assert_eq!(worker.frame(Frame::CANCEL).await.stream, stream);

    let (orphan, _) = (call(), worker.bare_call().await);
    drop(worker);
    assert!(orphan.await.unwrap().refusal(503).contains("went away"));
}

#[tokio::test]
async fn a_worker_that_fails_after_its_head_breaks_the_answer() {
    let hub = Hub::start().await;
    let impatient = configured(&json!({ "DefaultSync": { "HttpTimeout": 2 } }));
    for fault in ["cancel", "silence", "short", "disconnect"] {
        let mut worker = hub.worker(impatient.clone()).await;
        let call = tokio::spawn(hub.get("/function/job").open());
        let stream = worker.bare_call().await;
        let length = (fault == "short").then_some(["9"]);
        let head = json!({ "headers": { "Content-Length": length } });
        worker
            .put(Frame::RESPONSE_START, &stream, head.to_string())
            .await;
        worker.put(Frame::RESPONSE_CHUNK, &stream, "half").await;
        let mut answer = call.await.unwrap();
        assert_eq!(answer.piece().await.unwrap(), "half");
        match fault {
            "cancel" => worker.put(Frame::CANCEL, &stream, "").await,
            "short" => worker.put(Frame::RESPONSE_END, &stream, "").await,
            "silence" => drop(worker.frame(Frame::CANCEL).await),
            _ => worker.send(Message::Close(None)).await,
        }
        assert!(answer.try_finish().await.is_err(), "{fault}");
        drop(worker);
        super::until_workers(**hub, 0).await;
    }
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_the_call_and_frees_its_slot() {
    let hub = Hub::start().await;
    let mut worker = hub
        .worker(json!({ "numberParallelRequestPerPod": 1 }))
        .await;
    // Many times, since the next call races with the end of the last.
    for has_head in [false, true].repeat(25) {
        let mut caller = hub.socket().await.unwrap();
        let request = b"GET /function/job HTTP/1.1\r\nHost: gateway\r\n\r\n";
        let sent = within("room in the socket", caller.write_all(request));
        sent.await.unwrap();
        let stream = worker.bare_call().await;
        if has_head {
            worker.put(Frame::RESPONSE_START, &stream, "{}").await;
            within("the head", caller.readable()).await.unwrap();
        }
        drop(caller);
        assert_eq!(worker.frame(Frame::CANCEL).await.stream, stream);
        // The handler may run on.
        worker.answer(&stream, json!({}), "ignored").await;
        worker.sync().await;
    }
}

#[tokio::test]
async fn an_upload_over_the_limit_is_cancelled_and_never_ended() {
    let hub = Hub::of(Gateway::with([]).setting("Kestrel__Limits__MaxRequestBodySize", "10")).await;
    let mut worker = hub.worker(json!({})).await;
    let (upload, body) = piped_body();
    let call = tokio::spawn(hub.post("/function/job").body(body).send());
    worker.frame(Frame::REQUEST_START).await;
    upload.send(BodyFrame::data("eleven bytes".into())).unwrap();
    worker.frame(Frame::CANCEL).await;
    call.await.unwrap().refusal(413);
}

#[tokio::test]
async fn a_caller_who_does_not_read_neither_fills_the_node_nor_blocks_the_worker() {
    let hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    let stalled = tokio::spawn(hub.get("/function/job").open());
    let flooded = worker.bare_call().await;
    let other = tokio::spawn(hub.get("/function/job").send());
    let stream = worker.bare_call().await;
    worker.put(Frame::RESPONSE_START, &flooded, "{}").await;
    let stalled = stalled.await.unwrap();

    let before = hub.process.peak_resident_mib();
    let chunk = Bytes::from(Frame::bytes(
        Frame::RESPONSE_CHUNK,
        &flooded,
        &[0; 256 << 10],
    ));
    within("the gateway takes the flood", async {
        for _ in 0..256 {
            worker.send(chunk.clone()).await;
        }
    })
    .await;
    worker.answer(&stream, json!({}), "served").await;
    assert_eq!(other.await.unwrap().text(), "served");
    assert_eq!(worker.frame(Frame::CANCEL).await.stream, flooded);
    let grown = hub.process.peak_resident_mib() - before;
    assert!(grown < 32.0, "64 MiB sent, and {grown} MiB kept");
    assert!(stalled.try_finish().await.is_err());
}
