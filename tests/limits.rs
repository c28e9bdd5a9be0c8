//! Bounds on the size of a request and on the time that it takes to arrive.

use std::time::Duration;

use hyper::body::Frame;

use crate::connection_limits::dropped;
use crate::support::{Client, Gateway, RawUpstream, Upstream, piped_body, within};

async fn status_with_header_of(client: Client, bytes: usize) -> u16 {
    let call = client.get("/function/app");
    let call = call.header("x-large", &"x".repeat(bytes));
    call.send().await.status
}

#[tokio::test]
async fn headers_are_taken_up_to_64_kib_by_default() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        assert_eq!(status_with_header_of(client, 63 << 10).await, 200);
        assert_eq!(app.header("x-large").unwrap().len(), 63 << 10);
        assert_eq!(status_with_header_of(client, 65 << 10).await, 431);
    }
    assert_eq!(app.seen().len(), 2);
}

#[tokio::test]
async fn the_header_limit_can_be_lowered_and_raised() {
    let app = Upstream::echo();
    for limit in [16 << 10, 256 << 10] {
        let setup = Gateway::before(app.url());
        let setup = setup.setting("SlimGate__MaxHeaderBytes", limit.to_string());
        let gateway = setup.start().await;
        for client in [*gateway, gateway.http2()] {
            assert_eq!(status_with_header_of(client, limit - 1024).await, 200);
            assert_eq!(status_with_header_of(client, limit + 1024).await, 431);
        }
    }
}

#[tokio::test]
async fn up_to_256_headers_are_taken() {
    let gateway = Gateway::with([]).start().await;
    for (count, status) in [(256, 200), (257, 431)] {
        // Host is the first.
        let lines: Vec<_> = (2..=count).map(|index| format!("X-{index}: 1")).collect();
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        let mut caller = gateway.wire().await;
        caller.ask("GET /health", &lines).await;
        assert_eq!(caller.status().await, status);
    }
}

#[tokio::test]
async fn a_head_that_does_not_end_in_time_closes_the_connection() {
    let setup = Gateway::with([]).setting("SlimGate__HeaderTimeoutSeconds", "1");
    let gateway = setup.start().await;
    let stalled = ["", "GET /health HTTP/1.1\r\nHo", "PRI * HTTP/2"].map(async |start| {
        let mut caller = gateway.wire().await;
        caller.send(start).await;
        caller.rest().await;
    });
    let second_request = async {
        let mut caller = gateway.wire().await;
        caller.ask("HEAD /health", &[]).await;
        caller.head().await;
        caller.send("GET /health HT").await;
        caller.rest().await;
    };
    let pipelined = async {
        let mut caller = gateway.wire().await;
        let requests = "HEAD /health HTTP/1.1\r\nHost: a\r\n\r\nGET /health HT";
        caller.send(requests).await;
        assert_eq!(caller.status().await, 200);
        caller.rest().await;
    };
    // After the preface: no settings, a head cut short, and one that promises another frame.
    let frames = [
        "",
        "\0\0\0\x04\0\0\0\0\0\0\0\x09\x01\x04\0\0\0\x01\x40",
        "\0\0\0\x04\0\0\0\0\0\0\0\0\x01\0\0\0\0\x01",
    ];
    let http2 = frames.map(async |frames| {
        let mut caller = gateway.wire().await;
        caller.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
        caller.send(frames).await;
        caller.rest().await;
    });
    let trickling = within("the gateway hangs up", async {
        let mut caller = gateway.wire().await;
        caller.send("GET /health HTTP/1.1\r\nX-Slow: ").await;
        while caller.try_send("x").await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    tokio::join!(
        futures_util::future::join_all(stalled),
        futures_util::future::join_all(http2),
        second_request,
        pipelined,
        trickling
    );
    assert_eq!(dropped(&gateway, "slow_head").await, 9.0);
}

#[tokio::test]
async fn the_header_timeout_spares_idle_connections_and_slow_calls() {
    let app = RawUpstream::new();
    let setup = Gateway::before(app.url()).setting("SlimGate__HeaderTimeoutSeconds", "1");
    let gateway = setup.start().await;
    let mut idle = gateway.connect().await;
    idle.send(gateway.get("/health")).await;
    let mut idle_http2 = gateway.http2().connect().await;
    idle_http2.send(gateway.http2().get("/health")).await;
    let slow = tokio::spawn(gateway.get("/function/app").send());
    let mut function = app.called().await;

    // Each silent connection lasts one timeout.
    for _ in 0..2 {
        gateway.wire().await.rest().await;
    }
    function.answer("late").await;
    assert_eq!(slow.await.unwrap().text(), "late");
    assert_eq!(idle.send(gateway.get("/health")).await.status, 200);
    let again = idle_http2.send(gateway.http2().get("/health")).await;
    assert_eq!(again.status, 200);
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_the_keep_alive_time() {
    let setup = Gateway::with([]).setting("SlimGate__KeepAliveSeconds", "1");
    let gateway = setup.start().await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /health", &[]).await;
    assert_eq!(caller.status().await, 200);
    assert_eq!(caller.rest().await, "OK");
}

#[tokio::test]
async fn a_body_declared_over_500_mib_is_refused_before_it_is_sent() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    let headers = ["Content-Length: 524288001", "Expect: 100-continue"];
    caller.ask("POST /function/app", &headers).await;
    assert_eq!(caller.status().await, 413);
    assert_eq!(app.connections(), 0);
}

#[tokio::test]
async fn the_body_limit_holds_whether_or_not_a_length_is_declared() {
    let app = Upstream::new(async |body: bytes::Bytes| body.len().to_string());
    let setup = Gateway::before(app.url()).setting("Kestrel__Limits__MaxRequestBodySize", "1000");
    let setup = setup.setting("Data__DefaultVisibility", "Public");
    let gateway = setup.start().await;
    let routes = [
        ("/function/app", "1000"),
        ("/data/sets/a", "a"),
        ("/data/hashsets?id=a", "a"),
    ];
    let cases = routes.map(|route| [(*gateway, route), (gateway.http2(), route)]);
    for (client, (path, answer)) in cases.into_iter().flatten() {
        let bodies = |size| {
            let (upload, unknown_length) = piped_body();
            upload.send(Frame::data(vec![0; size].into())).unwrap();
            [vec![0; size].into(), unknown_length]
        };
        for body in bodies(1000) {
            let reply = client.post(path).body(body).send().await;
            assert_eq!(reply.text(), answer);
        }
        for body in bodies(1001) {
            let reply = client.post(path).body(body).send().await;
            let detail = reply.refusal(413);
            assert!(detail.contains("1000"), "{detail}");
        }
    }
}

#[tokio::test]
async fn what_is_not_http_gets_400_and_harms_nobody() {
    let gateway = Gateway::with([]).start().await;
    for request in [
        "hello there\r\n\r\n",
        "GET /health HTTP/1.1\r\nBad Name: 1\r\n\r\n",
        "POST /health HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
    ] {
        let mut caller = gateway.wire().await;
        caller.send(request).await;
        assert_eq!(caller.status().await, 400, "{request:?}");
    }
    assert_eq!(gateway.get("/health").send().await.status, 200);
}
