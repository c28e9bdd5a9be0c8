//! Connections to functions: when one is reused, and when a call is tried again.

use axum::body::Body;

use crate::support::{
    ClosedPort, Function, Gateway, RawUpstream, Upstream, Wire, eventually, within,
};

/// Makes one call, and gives the caller's connection and the function's, which is now idle.
async fn warmed_up(gateway: &Gateway, app: &RawUpstream) -> (Wire, Wire) {
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &[]).await;
    let mut function = app.called().await;
    function.answer("warm").await;
    caller.until("warm").await;
    (caller, function)
}

fn request(method: &str, body: &str) -> String {
    let length = body.len();
    format!("{method} /function/app HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{body}")
}

#[tokio::test]
async fn calls_in_a_row_share_one_connection() {
    let app = Upstream::new(async |body: bytes::Bytes| body);
    let gateway = Gateway::before(app.url()).start().await;
    let mut connection = gateway.connect().await;
    for size in [0, 10, 1 << 20, 10, 1 << 20, 0] {
        let call = gateway.post("/function/app").body(vec![7; size]);
        assert!(connection.send(call).await.body == vec![7; size]);
    }
    assert_eq!(app.connections(), 1);
}

#[tokio::test]
async fn concurrent_callers_each_get_their_own_answer() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let callers = (0..32).map(async |caller: usize| {
        let client = [*gateway, gateway.http2()][caller % 2];
        let mut connection = client.connect().await;
        for round in 0..20 {
            let text = format!("{caller}.{round} ").repeat(1 + round * round * 50);
            let call = client.post("/function/app").body(text.clone());
            assert!(connection.send(call).await.text() == text);
        }
    });
    futures_util::future::join_all(callers).await;
}

#[tokio::test]
async fn a_call_that_changes_nothing_is_resent_when_a_reused_connection_closes_under_it() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for (method, body) in [("GET", ""), ("HEAD", ""), ("GET", "small")] {
        let (mut caller, mut stale) = warmed_up(&gateway, &app).await;
        caller.send(&request(method, body)).await;
        let first = stale.head().await;
        drop(stale);

        let mut fresh = app.accept().await;
        assert_eq!(fresh.head().await, first);
        let answer = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
        fresh.send(answer).await;
        assert_eq!(caller.status().await, 200);
        assert_eq!(fresh.rest().await, body);
    }
}

#[tokio::test]
async fn a_call_that_may_have_had_an_effect_is_never_sent_twice() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for (method, body) in [("POST", ""), ("POST", "small"), ("PUT", "small")] {
        let (mut caller, mut stale) = warmed_up(&gateway, &app).await;
        caller.send(&request(method, body)).await;
        stale.head().await;
        drop(stale);
        assert_eq!(caller.status().await, 503);
    }
    let _call = tokio::spawn(gateway.get("/function/app/next").try_send());
    let head = app.accept().await.head().await;
    assert!(head.starts_with("GET /next "), "{head}");
}

#[tokio::test]
async fn a_connection_that_the_function_closed_while_idle_is_not_used() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let (mut caller, idle) = warmed_up(&gateway, &app).await;
    drop(idle);
    // A round trip on the same thread, after which the gateway has had word of the close.
    caller.ask("HEAD /health", &[]).await;
    caller.head().await;

    let empty = ["Content-Length: 0"];
    caller.ask("POST /function/app", &empty).await;
    app.called().await.answer("").await;
    assert_eq!(caller.status().await, 200);
}

#[tokio::test]
async fn bytes_after_an_answer_never_reach_the_next_caller() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &[]).await;
    let mut confused = app.called().await;
    let twice = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfirst\
        HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nextra";
    confused.send(twice).await;
    caller.until("first").await;

    caller.ask("GET /function/app", &[]).await;
    assert_eq!(confused.rest().await, "");
    app.called().await.answer("second.").await;
    caller.head().await;
    assert_eq!(caller.until(".").await, "second.");
}

#[tokio::test]
async fn a_connection_is_not_reused_after_an_unfinished_upload() {
    let app = RawUpstream::new();
    let setup = Gateway::before(app.url()).setting("SlimGate__Threads", "1");
    let gateway = setup.start().await;
    let mut uploader = gateway.wire().await;
    let length = ["Content-Length: 1000000"];
    uploader.ask("POST /function/app", &length).await;
    uploader.send("the start").await;
    let mut first = app.called().await;
    first.until("the start").await;
    first.answer("enough").await;
    uploader.until("enough").await;

    // On the first connection, this request would be read as the rest of the upload.
    let call = tokio::spawn(gateway.get("/function/app").send());
    app.called().await.answer("mine").await;
    assert_eq!(call.await.unwrap().text(), "mine");
    drop(uploader);
    assert_eq!(first.rest().await, "");
}

#[tokio::test]
async fn a_port_that_opens_late_gets_the_whole_body_once() {
    for size in [5, 3 << 20] {
        let port = ClosedPort::new();
        let gateway = Gateway::before(port.url()).start().await;
        let sent: Vec<u8> = (0..size).map(|index: u32| (index % 251) as u8).collect();
        let call = tokio::spawn(gateway.post("/function/app").body(sent.clone()).send());
        gateway.until_calls("app", 0, 1).await;

        let app = Upstream::on(port, None, async |body: Body| body);
        let reply = call.await.unwrap();
        assert_eq!(reply.status, 200);
        assert!(reply.body == sent);
        assert_eq!(app.seen().len(), 1);
    }
}

#[tokio::test]
async fn a_caller_that_leaves_before_the_port_opens_is_not_delivered() {
    let port = ClosedPort::new();
    let gateway = Gateway::before(port.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app/abandoned", &[]).await;
    gateway.until_calls("app", 0, 1).await;
    drop(caller);
    gateway.until_calls("app", 0, 0).await;

    let app = Upstream::on(port, None, async || ());
    gateway.get("/function/app/next").send().await;
    assert_eq!(app.targets(), ["/next"]);
}

#[tokio::test]
async fn a_replica_that_refuses_connections_fails_no_call() {
    let (dead, live) = (ClosedPort::new(), Upstream::echo());
    let function = Function::new("app", dead.url()).url(live.url());
    let gateway = Gateway::with([function]).start().await;
    for _ in 0..6 {
        let reply = gateway.post("/function/app").body("hello").send().await;
        assert_eq!(reply.text(), "hello");
    }
}

#[tokio::test]
async fn a_call_goes_to_the_replica_with_the_fewest_open() {
    let ((slow, _permits), quick) = (Upstream::stuck(), Upstream::echo());
    let function = Function::new("app", slow.url()).url(quick.url());
    let gateway = Gateway::with([function]).start().await;
    let mut calls = Vec::new();
    for count in 1..=8 {
        calls.push(tokio::spawn(gateway.get("/function/app").try_send()));
        eventually("the call arrives", async || {
            slow.seen().len() + quick.seen().len() == count
        })
        .await;
        gateway
            .until_calls("app", slow.seen().len() as u16, 0)
            .await;
    }
    assert_eq!((slow.seen().len(), quick.seen().len()), (1, 7));
}

#[tokio::test]
async fn a_port_that_never_opens_gives_503_without_naming_it() {
    let port = ClosedPort::new();
    let function = Function::new("app", port.url()).impatient();
    let gateway = Gateway::with([function]).start().await;
    let detail = gateway.get("/function/app").send().await.refusal(503);
    assert!(!detail.contains("127.0.0.1"), "{detail}");
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_silent_function_gives_503_and_its_call_is_ended() {
    let app = RawUpstream::new();
    let function = Function::new("app", app.url()).impatient();
    let gateway = Gateway::with([function]).start().await;
    let call = tokio::spawn(gateway.get("/function/app").send());
    assert_eq!(app.called().await.rest().await, "");
    call.await.unwrap().refusal(503);
}

#[tokio::test]
async fn a_broken_answer_gives_503() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    for answer in [
        "",
        "SSH-2.0-server\r\n",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    ] {
        let call = tokio::spawn(gateway.get("/function/app").send());
        app.called().await.send(answer).await;
        let reply = call.await.unwrap();
        assert_eq!(reply.status, 503, "{answer:?}");
        reply.refusal(503);
    }
}

#[tokio::test]
async fn a_body_that_the_function_may_not_have_read_ends_its_connection() {
    let app = RawUpstream::new();
    let ruled = Function::new("ruled", app.url())
        .annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin");
    let gateway = Gateway::with([Function::new("app", app.url()), ruled])
        .start()
        .await;
    let hidden = "GET /admin HTTP/1.1\r\n\r\n";
    for (name, method, status, is_told) in [
        ("app", "GET", 200, true),
        ("app", "DELETE", 200, true),
        ("ruled", "POST", 200, true),
        ("app", "POST", 401, false),
    ] {
        let mut caller = gateway.wire().await;
        for _twice in 0..2 {
            caller
                .send(&request(method, hidden).replace("/app", &format!("/{name}")))
                .await;
            let mut function = app.accept().await;
            let head = function.head().await.to_ascii_lowercase();
            assert_eq!(head.contains("connection: close"), is_told, "{head}");
            function
                .send(&format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"))
                .await;
            assert_eq!(caller.status().await, status);
        }
    }
}

#[tokio::test]
async fn an_upload_goes_on_after_the_function_has_accepted_it() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller
        .ask("POST /function/app", &["Content-Length: 10"])
        .await;
    caller.send("first").await;
    let mut function = app.called().await;
    function.answer("accepted").await;
    caller.until("accepted").await;
    gateway.until_calls("app", 1, 0).await;
    caller.send("-last").await;
    assert_eq!(function.rest().await, "first-last");
    gateway.until_calls("app", 0, 0).await;
}

#[tokio::test]
async fn a_caller_who_stalls_its_upload_is_the_one_blamed() {
    let app = RawUpstream::new();
    let gateway = Gateway::with([Function::new("app", app.url()).impatient()])
        .start()
        .await;
    let mut caller = gateway.wire().await;
    caller
        .ask("POST /function/app", &["Content-Length: 10"])
        .await;
    assert_eq!(caller.status().await, 408);
}

#[tokio::test]
async fn an_answer_on_a_reused_connection_ends_a_replicas_outage() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url())
        .setting("SlimGate__Threads", "1")
        .start()
        .await;
    let [mut first, mut second] = [gateway.wire().await, gateway.wire().await];
    first.ask("GET /function/app", &[]).await;
    let mut function = app.called().await;
    app.stop_listening();
    second.ask("GET /function/app", &[]).await;
    gateway.until_calls("app", 1, 1).await;
    function.answer("one").await;
    function.head().await;
    function.answer("two").await;
    second.until("two").await;

    // A replica that still counted as unreachable would rest a tenth longer after each call.
    within("200 calls at full speed", async {
        for _ in 0..200 {
            second.ask("GET /function/app", &[]).await;
            function.head().await;
            function.answer("more").await;
            second.until("more").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_lone_idle_connection_is_given_up_for_servers_with_one_thread() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let (_caller, mut function) = warmed_up(&gateway, &app).await;
    let closed = tokio::time::timeout(std::time::Duration::from_secs(15), function.rest());
    assert_eq!(closed.await.as_deref(), Ok(""));
}
