//! Callers who send or take a body too slowly must not keep a function awake.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::Request;
use hyper::body::Frame;
use tokio::time::sleep;

use super::dropped;
use crate::support::{
    Client, ClosedPort, Gateway, RawUpstream, Setup, Upstream, eventually, piped_body, within,
};

fn impatient(url: String) -> Setup {
    Gateway::before(url)
        .setting("SlimGate__BodyTimeoutSeconds", "2")
        .setting("SlimGate__SendTimeoutSeconds", "2")
}

#[tokio::test]
async fn a_trickling_upload_gets_408_and_a_steady_one_may_take_longer() {
    let app = Upstream::new(async |body: Bytes| body.len().to_string());
    let gateway = impatient(app.url()).start().await;
    let upload = async |client: Client, piece: usize, count: usize| {
        let (sender, body) = piped_body();
        tokio::spawn(async move {
            for _ in 0..count {
                let _ = sender.send(Frame::data(vec![0; piece].into()));
                sleep(Duration::from_millis(100)).await;
            }
        });
        client.post("/function/app").body(body).send().await
    };
    let both = [*gateway, gateway.http2()].map(async |client| {
        let (slow, steady) = tokio::join!(upload(client, 1, 1000), upload(client, 1000, 35));
        assert!(slow.refusal(408).contains("240 bytes a second"));
        assert_eq!(steady.text(), "35000");
    });
    futures_util::future::join_all(both).await;
    gateway.until_calls("app", 0, 0).await;
    assert_eq!(dropped(&gateway, "slow_body").await, 2.0);
}

#[tokio::test]
async fn an_upload_that_stalls_after_the_answer_has_begun_or_ended_is_given_up() {
    let app = RawUpstream::new();
    let gateway = impatient(app.url()).start().await;
    let mut calls = Vec::new();
    for client in [*gateway, gateway.http2()] {
        for has_ended in [false, true] {
            let (upload, body) = piped_body();
            let call = tokio::spawn(client.post("/function/app").body(body).open());
            let mut function = app.called().await;
            match has_ended {
                true => function.answer("accepted").await,
                false => function.begin_chunks().await,
            }
            calls.push((function, upload, call.await.unwrap()));
        }
    }
    for (function, ..) in &mut calls {
        assert_eq!(function.rest().await, "");
    }
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn waiting_for_a_function_is_not_held_against_the_caller() {
    let port = ClosedPort::new();
    let setup = impatient(port.url()).setting("SlimGate__HeaderTimeoutSeconds", "3");
    let gateway = setup.start().await;
    let mut caller = gateway.wire().await;
    caller
        .ask("POST /function/app", &["Content-Length: 2"])
        .await;
    caller.send("o").await;
    // A silent connection lasts longer than the body's timeout.
    gateway.wire().await.rest().await;
    let app = Upstream::on(port, None, async |body: Bytes| body);
    eventually("the call arrives", async || app.seen().len() == 1).await;
    caller.send("k").await;
    assert_eq!(caller.status().await, 200);
}

#[tokio::test]
async fn a_stream_that_is_being_answered_may_be_silent_for_longer_than_any_limit() {
    let (answers, mut opened) = tokio::sync::mpsc::unbounded_channel();
    let app = Upstream::new(async move |upload: Body| {
        let (answer, body) = piped_body();
        answers.send((answer, upload)).unwrap();
        body
    });
    let gateway = impatient(app.url())
        .setting("SlimGate__KeepAliveSeconds", "1")
        .setting("SlimGate__HeaderTimeoutSeconds", "3")
        .start()
        .await;
    let (_upload, body) = piped_body();
    let grpc = gateway.http2().post("/function/app/pkg.Service/Watch");
    let mut streams = Vec::new();
    for call in [
        grpc.header("content-type", "application/grpc").body(body),
        gateway.http2().get("/function/app/events"),
        gateway.get("/function/app/events"),
    ] {
        streams.push((call.open().await, opened.recv().await.unwrap()));
    }
    // A silent connection lasts longer than the other limits.
    gateway.wire().await.rest().await;
    for (mut stream, (answer, _unread)) in streams {
        answer.send(Frame::data("news".into())).unwrap();
        assert_eq!(stream.piece().await.unwrap(), "news");
    }
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_content_type_of_grpc_does_not_lift_every_limit() {
    let app = Upstream::new(async |_: Bytes| ());
    let setup = impatient(app.url()).setting("SlimGate__KeepAliveSeconds", "3");
    let gateway = setup.start().await;
    let silent = async |path: &str| {
        let ((_upload, body), call) = (piped_body(), gateway.http2().post(path));
        let call = call.header("content-type", "application/grpc").body(body);
        call.send().await
    };
    let (unanswered, queued) = tokio::join!(silent("/function/app"), silent("/async-function/app"));
    assert!(unanswered.refusal(408).contains("came for 3 s"));
    assert!(queued.refusal(408).contains("240 bytes a second"));
}

#[tokio::test]
async fn a_caller_who_takes_no_more_of_its_answer_is_given_up() {
    let app = Upstream::new(async || {
        let block = Ok::<_, Infallible>(Bytes::from(vec![7; 1 << 16]));
        Body::from_stream(futures_util::stream::repeat(block))
    });
    let gateway = impatient(app.url()).start().await;
    let mut http1 = gateway.wire().await;
    http1.ask("GET /function/app", &[]).await;
    assert_eq!(http1.status().await, 200);

    let mut builder = h2::client::Builder::new();
    builder.initial_connection_window_size(1 << 30);
    let socket = gateway.socket().await.unwrap();
    let (sender, connection) = builder.handshake::<_, Bytes>(socket).await.unwrap();
    tokio::spawn(connection);
    let open = async |path: &str| {
        let request = Request::get(gateway.url(path)).body(()).unwrap();
        let mut sender = sender.clone().ready().await.unwrap();
        let (response, _) = sender.send_request(request, true).unwrap();
        within("an answer", response).await.unwrap()
    };
    let mut stalled = open("/function/app").await.into_body();
    gateway.until_calls("app", 0, 0).await;
    assert_eq!(dropped(&gateway, "slow_reader").await, 2.0);
    while within("the reset", stalled.data()).await.unwrap().is_ok() {}
    assert_eq!(open("/health").await.status(), 200);
}
