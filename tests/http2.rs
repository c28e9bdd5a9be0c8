//! HTTP/2 on either side of the gateway, as gRPC needs it.

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};

use crate::support::{Function, Gateway, RawUpstream, Upstream, eventually, piped_body, within};

fn over_http2(app: &Upstream) -> Function {
    Function::new("app", app.url()).annotation("SlimGate/Protocol", "http2")
}

#[tokio::test]
async fn a_function_gets_http2_for_grpc_or_when_annotated() {
    let app = Upstream::echo();
    let plain = Function::new("plain", app.url());
    let gateway = Gateway::with([over_http2(&app), plain]).start().await;
    let (http1, http2) = (*gateway, gateway.http2());
    for (client, function, media_type, version) in [
        (http1, "plain", "text/plain", Version::HTTP_11),
        (http2, "plain", "text/plain", Version::HTTP_11),
        (http2, "plain", "application/grpc-web", Version::HTTP_11),
        (http2, "plain", "application/grpc", Version::HTTP_2),
        (http2, "plain", "application/grpc+proto", Version::HTTP_2),
        (http2, "app", "text/plain", Version::HTTP_2),
        (http1, "app", "text/plain", Version::HTTP_2),
    ] {
        let call = client.post(&format!("/function/{function}/a%2Fb?c"));
        let call = call.header("content-type", media_type).body("hello");
        assert_eq!(call.send().await.text(), "hello");
        assert_eq!(app.last().version, version, "{function} {media_type}");
        assert_eq!(app.targets().last().unwrap(), "/a%2Fb?c");
    }
    let authority = app.last().uri.authority().unwrap().to_string();
    assert_eq!(authority, app.address.to_string());
}

#[tokio::test]
async fn a_body_of_unknown_length_reaches_an_http1_function_past_empty_frames() {
    let app = Upstream::new(async |body: String| body);
    let gateway = Gateway::before(app.url()).start().await;
    for method in ["POST", "GET", "DELETE"] {
        let (upload, body) = piped_body();
        for piece in ["", "one", "", "two", ""] {
            upload.send(Frame::data(piece.into())).unwrap();
        }
        drop(upload);
        let call = gateway.http2().call(method, "/function/app").body(body);
        assert_eq!(call.send().await.text(), "onetwo", "{method}");
        assert_eq!(app.last().version, Version::HTTP_11);
    }
}

#[tokio::test]
async fn empty_frames_from_a_function_do_not_end_an_http1_answer() {
    let app = Upstream::new(async || {
        let (answer, body) = piped_body();
        for piece in ["", "one", "", "two"] {
            answer.send(Frame::data(piece.into())).unwrap();
        }
        body
    });
    let gateway = Gateway::with([over_http2(&app)]).start().await;
    assert_eq!(gateway.get("/function/app").send().await.text(), "onetwo");
}

#[tokio::test]
async fn split_cookies_are_joined_for_an_http1_function() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let call = gateway.http2().get("/function/app");
    let call = call.header("cookie", "a=1").header("cookie", "b=2");
    call.send().await;
    assert_eq!(app.header("cookie").unwrap(), "a=1; b=2");
}

#[tokio::test]
async fn messages_take_turns_and_trailers_cross_both_ways() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let (upload, body) = piped_body();
    let call = (gateway.http2().post("/function/app/pkg.Service/Method"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let mut stream = call.body(body).open().await;
    for message in ["one", "two"] {
        upload.send(Frame::data(message.into())).unwrap();
        assert_eq!(stream.piece().await.unwrap(), message);
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", "0".parse().unwrap());
    upload.send(Frame::trailers(trailers.clone())).unwrap();
    assert_eq!(stream.finish().await.trailers, trailers);
    assert_eq!(app.header("te").unwrap(), "trailers");
}

#[tokio::test]
async fn a_trailers_only_answer_stays_one_frame_that_ends_the_stream() {
    let app = Upstream::new(async || [("content-type", "application/grpc"), ("grpc-status", "5")]);
    let gateway = Gateway::before(app.url()).start().await;
    let (_upload, unfinished) = piped_body();
    for body in [Body::from("message"), unfinished] {
        let call = gateway.http2().post("/function/app/pkg.Service/Method");
        let call = call.header("content-type", "application/grpc").body(body);
        let stream = call.open().await;
        assert_eq!(stream.headers["grpc-status"], "5");
        assert!(stream.body.is_end_stream());
    }
}

#[tokio::test]
async fn a_function_that_resets_its_stream_breaks_the_transfer() {
    // This echo fails at the fifth byte.
    let app = Upstream::new(async |body: Body| Body::new(http_body_util::Limited::new(body, 4)));
    let gateway = Gateway::with([over_http2(&app)]).start().await;
    for client in [*gateway, gateway.http2()] {
        let (upload, body) = piped_body();
        let mut stream = client.post("/function/app").body(body).open().await;
        upload.send(Frame::data("half".into())).unwrap();
        assert_eq!(stream.piece().await.unwrap(), "half");
        upload.send(Frame::data("more".into())).unwrap();
        stream.try_finish().await.unwrap_err();
    }
}

#[tokio::test]
async fn a_cancelled_stream_ends_the_functions_call() {
    let (answers, mut opened) = tokio::sync::mpsc::unbounded_channel();
    let app = Upstream::new(async move || {
        let (answer, body) = piped_body();
        answers.send(answer).unwrap();
        body
    });
    let gateway = Gateway::with([over_http2(&app)]).start().await;
    let client = gateway.http2();
    let mut connection = client.connect().await;
    let stream = connection.open(client.get("/function/app")).await;
    let answer = opened.recv().await.unwrap();
    drop(stream);
    within("the function's call ends", answer.closed()).await;
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_function_that_restarted_is_connected_to_again() {
    let app = Upstream::echo();
    let gateway = Gateway::with([over_http2(&app)]).start().await;
    let mut connection = gateway.connect().await;
    for round in 1..=3 {
        let reply = connection.send(gateway.get("/function/app")).await;
        assert_eq!((reply.status, app.connections()), (200, round));
        app.hang_up().await;
    }
}

#[tokio::test]
async fn readers_that_stall_do_not_stall_other_streams() {
    const LARGE: usize = 16 << 20;
    let large = Bytes::from(vec![1; LARGE]);
    let app = Upstream::new(async move || large);
    let setup = Gateway::with([over_http2(&app)]).setting("SlimGate__Threads", "1");
    let gateway = setup.start().await;

    // The caller's own connection window is wide, so only the gateway can be the cause of a stall.
    let mut builder = h2::client::Builder::new();
    builder.initial_connection_window_size(1 << 30);
    let socket = gateway.socket().await.unwrap();
    let (sender, connection) = builder.handshake::<_, Bytes>(socket).await.unwrap();
    tokio::spawn(connection);
    let open = async || {
        let request = Request::get(gateway.url("/function/app")).body(()).unwrap();
        let mut sender = sender.clone().ready().await.unwrap();
        let (response, _) = sender.send_request(request, true).unwrap();
        within("an answer", response).await.unwrap().into_body()
    };
    let mut stalled = Vec::new();
    for _ in 0..20 {
        stalled.push(open().await);
    }

    let (mut body, mut length) = (open().await, 0);
    while let Some(piece) = within("a piece of the body", body.data()).await {
        let size = piece.unwrap().len();
        body.flow_control().release_capacity(size).unwrap();
        length += size;
    }
    assert_eq!(length, LARGE);
}

#[tokio::test]
async fn more_calls_than_one_connection_takes_are_all_open_at_once() {
    let (app, permits) = Upstream::stuck();
    let gateway = Gateway::with([over_http2(&app)]).start().await;
    let client = gateway.http2();
    let calls = (0..250).map(|_| tokio::spawn(client.get("/function/app").send()));
    let calls: Vec<_> = calls.collect();
    eventually("every call arrives", async || app.seen().len() == 250).await;
    permits.add_permits(250);
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn an_upload_that_is_cancelled_does_not_look_complete() {
    let (outcomes, mut outcome) = tokio::sync::mpsc::unbounded_channel();
    let app = Upstream::new(async move |body: Body| {
        // In a task of its own, since the server drops the handler of a broken call.
        tokio::spawn(async move { outcomes.send(body.collect().await.is_ok()) });
        std::future::pending::<()>().await
    });
    let plain = Function::new("plain", app.url());
    let gateway = Gateway::with([over_http2(&app), plain]).start().await;
    let (sender, connection) = h2::client::handshake(gateway.socket().await.unwrap())
        .await
        .unwrap();
    tokio::spawn(connection);
    for function in ["app", "plain"] {
        for reason in [h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
            let calls = app.seen().len();
            let request = Request::post(gateway.url(&format!("/function/{function}")));
            let mut sender = sender.clone().ready().await.unwrap();
            let (_answer, mut upload) = sender
                .send_request(request.body(()).unwrap(), false)
                .unwrap();
            upload.send_data("half".into(), false).unwrap();
            eventually("the call arrives", async || app.seen().len() > calls).await;
            upload.send_reset(reason);
            let is_complete = within("the upload ends", outcome.recv()).await;
            assert_eq!(is_complete, Some(false), "{function} {reason:?}");
        }
    }
}

#[tokio::test]
async fn a_function_that_does_not_speak_http2_gives_503() {
    let app = RawUpstream::new();
    let function = Function::new("app", app.url()).annotation("SlimGate/Protocol", "http2");
    let gateway = Gateway::with([function.impatient()]).start().await;
    tokio::spawn(async move {
        loop {
            let refusal = "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n";
            app.called().await.send(refusal).await;
        }
    });
    gateway.get("/function/app").send().await.refusal(503);
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn uploads_that_wait_do_not_starve_those_that_run_on_the_same_connection() {
    let app = Upstream::new(async |body: Bytes| body.len().to_string());
    let capped = Function::new("app", app.url()).annotation("SlimGate/MaxConcurrency", "2");
    let gateway = Gateway::with([capped]).start().await;
    let io = hyper_util::rt::TokioIo::new(gateway.socket().await.unwrap());
    let handshake = hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), io);
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let body = Bytes::from(vec![7; 1 << 20]);
    let calls = (0..200).map(|_| {
        let upload = Request::post(gateway.url("/function/app"));
        sender.send_request(upload.body(Body::from(body.clone())).unwrap())
    });
    for reply in within("every upload", futures_util::future::join_all(calls)).await {
        assert_eq!(reply.unwrap().status(), 200);
    }
}
