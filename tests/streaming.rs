//! Bodies flow both ways as they come, and end the way that their sender ended them.

use crate::support::{Function, Gateway, RawUpstream, Upstream, piped_body};
use hyper::body::Frame;

#[tokio::test]
async fn each_event_reaches_the_caller_before_the_next_is_sent() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        for media_type in ["text/event-stream", "text/plain"] {
            let call = tokio::spawn(client.get("/function/app").open());
            let mut function = app.called().await;
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nConnection: close\r\n\
                Transfer-Encoding: chunked\r\n\r\n"
            );
            function.send(&head).await;
            let mut stream = call.await.unwrap();
            for event in ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"] {
                function.chunk(event).await;
                assert_eq!(stream.piece().await.unwrap(), event);
            }
            function.chunk("").await;
            assert_eq!(stream.finish().await.text(), "");
        }
    }
}

#[tokio::test]
async fn upload_and_download_take_turns_on_one_call() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        let (upload, body) = piped_body();
        let mut stream = client.post("/function/app").body(body).open().await;
        for word in ["one", "two", "three"] {
            upload.send(Frame::data(word.into())).unwrap();
            assert_eq!(stream.piece().await.unwrap(), word);
        }
        drop(upload);
        assert_eq!(stream.finish().await.text(), "");
    }
}

#[tokio::test]
async fn the_timeout_ends_with_the_head_of_the_answer() {
    let app = RawUpstream::new();
    let function = Function::new("app", app.url()).impatient();
    let gateway = Gateway::with([function]).start().await;
    let call = tokio::spawn(gateway.get("/function/app").open());
    let mut streaming = app.called().await;
    streaming.begin_chunks().await;
    let stream = call.await.unwrap();

    // A later call that times out shows that the stream has outlived the timeout.
    gateway.get("/function/app").send().await.refusal(503);

    streaming.chunk("late").await;
    streaming.chunk("").await;
    assert_eq!(stream.finish().await.text(), "late");
}

#[tokio::test]
async fn expect_continue_gives_one_100_and_then_the_functions_status() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    let headers = ["Expect: 100-continue", "Content-Length: 5"];
    caller.ask("POST /function/app", &headers).await;
    assert_eq!(caller.status().await, 100);
    caller.send("hello").await;

    let mut function = app.called().await;
    function.send("HTTP/1.1 100 Continue\r\n\r\n").await;
    assert_eq!(function.until("hello").await, "hello");
    let refusal = "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n";
    function.send(refusal).await;
    assert_eq!(caller.status().await, 401);

    gateway.until_calls("app", 0, 0).await;
    let calls = "slimgate_function_calls_total";
    assert_eq!(gateway.metric(calls, &[("function", "app")]).await, 1.0);
    assert_eq!(gateway.metric(calls, &[("code", "401")]).await, 1.0);
}

#[tokio::test]
async fn interim_answers_do_not_replace_the_final_one() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let call = tokio::spawn(gateway.get("/function/app").send());
    let answers = "HTTP/1.1 102 Processing\r\n\r\n\
        HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n\
        HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone";
    app.called().await.send(answers).await;
    let reply = call.await.unwrap();
    assert_eq!((reply.status, reply.text()), (200, "done"));
}

#[tokio::test]
async fn answers_without_a_body_end_at_once_and_both_connections_stay_usable() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.ask("HEAD /function/app", &[]).await;
    let mut function = app.called().await;
    let head = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n";
    function.send(head).await;
    let head = caller.head().await.to_lowercase();
    assert!(head.contains("content-length: 10\r\n"), "{head}");

    for (answer, status) in [
        ("HTTP/1.1 204 No Content\r\n\r\n", 204),
        ("HTTP/1.1 304 Not Modified\r\n\r\n", 304),
        (
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n",
            304,
        ),
        ("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 200),
    ] {
        caller.ask("GET /function/app", &[]).await;
        function.head().await;
        function.send(answer).await;
        assert_eq!(caller.status().await, status);
    }
}

#[tokio::test]
async fn a_body_that_ends_with_its_connection_arrives_whole() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let call = tokio::spawn(gateway.get("/function/app").send());
    let answer = "HTTP/1.0 200 OK\r\n\r\nuntil the end";
    app.called().await.send(answer).await;
    assert_eq!(call.await.unwrap().text(), "until the end");
}

#[tokio::test]
async fn a_function_that_dies_mid_answer_breaks_the_transfer() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        for rest in [
            "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
            "Content-Length: 8\r\n\r\nhalf",
        ] {
            let call = tokio::spawn(client.get("/function/app").open());
            let mut function = app.called().await;
            function.send(&format!("HTTP/1.1 200 OK\r\n{rest}")).await;
            let mut stream = call.await.unwrap();
            assert_eq!(stream.piece().await.unwrap(), "half");
            drop(function);
            stream.try_finish().await.expect_err(rest);
        }
    }
}

#[tokio::test]
async fn a_caller_that_dies_mid_upload_breaks_the_transfer() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    let chunked = ["Transfer-Encoding: chunked"];
    caller.ask("POST /function/app", &chunked).await;
    caller.chunk("half").await;
    let mut function = app.called().await;
    function.until("half\r\n").await;
    drop(caller);
    assert_eq!(function.rest().await, "");
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_caller_that_leaves_ends_the_functions_call() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for answer_has_begun in [false, true] {
        let mut caller = gateway.wire().await;
        caller.ask("GET /function/app", &[]).await;
        let mut function = app.called().await;
        if answer_has_begun {
            function.begin_chunks().await;
            assert_eq!(caller.status().await, 200);
        }
        gateway.until_calls("app", 1, 0).await;
        drop(caller);
        assert_eq!(function.rest().await, "");
        gateway.until_calls("app", 0, 0).await;
    }
}

#[tokio::test]
async fn an_early_refusal_reaches_a_caller_that_is_still_uploading() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        // More than the sockets hold, so the gateway is stuck in a write when the answer comes.
        let (upload, body) = piped_body();
        upload.send(Frame::data(vec![0; 32 << 20].into())).unwrap();
        let call = tokio::spawn(client.post("/function/app").body(body).send());
        let mut function = app.called().await;
        function.until("\0").await;
        let refusal = "HTTP/1.1 413 Content Too Large\r\nContent-Length: 7\r\n\r\ntoo big";
        function.send(refusal).await;
        let reply = call.await.unwrap();
        assert_eq!((reply.status, reply.text()), (413, "too big"));
        gateway.until_calls("app", 0, 0).await;
    }
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let bodies = ["one", "two", "six"];
    let head = "POST /function/app HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n";
    let mut caller = gateway.wire().await;
    caller
        .send(&bodies.map(|body| [head, body].concat()).concat())
        .await;
    for body in bodies {
        assert_eq!(caller.status().await, 200);
        assert_eq!(caller.until(body).await, body);
    }
}

#[tokio::test]
async fn chunks_win_over_a_length_that_the_function_also_sent() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        let call = tokio::spawn(client.get("/function/app").send());
        let answer = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\
            Connection: close\r\n\r\n5;note=1\r\nwhole\r\n0\r\nX-Trailer: 1\r\n\r\n";
        app.called().await.send(answer).await;
        assert_eq!(call.await.unwrap().text(), "whole");
    }
}

#[tokio::test]
async fn a_broken_answer_resets_an_http10_caller() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for is_whole in [true, false] {
        let mut caller = gateway.socket().await.unwrap();
        caller
            .write_all(b"GET /function/app HTTP/1.0\r\n\r\n")
            .await
            .unwrap();
        let mut function = app.called().await;
        function
            .send("HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
            .await;
        function.chunk("part").await;
        caller.read_u8().await.unwrap();
        if is_whole {
            function.chunk("").await;
        }
        drop(function);
        assert_eq!(caller.read_to_end(&mut Vec::new()).await.is_ok(), is_whole);
    }
}
