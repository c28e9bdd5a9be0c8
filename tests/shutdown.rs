//! A node that is told to stop finishes its work first.

use crate::support::{Function, Gateway, RawUpstream, Signal, Upstream, eventually};
use crate::websockets::tunnel;

async fn until_closed(gateway: &Gateway) {
    let is_closed = async || gateway.socket().await.is_err();
    eventually("the port closes", is_closed).await;
}

/// Long enough that a test which passes cannot have waited it out.
const AN_HOUR: &str = "3600";

#[tokio::test]
async fn an_open_stream_is_finished_before_the_node_exits() {
    for (signal, http2) in [(Signal::TERM, false), (Signal::INT, true)] {
        let app = RawUpstream::new();
        let setup = Gateway::before(app.url()).setting("SlimGate__ShutdownTimeoutSeconds", AN_HOUR);
        let mut gateway = setup.start().await;
        let client = if http2 { gateway.http2() } else { *gateway };
        let call = tokio::spawn(client.get("/function/app").open());
        let mut function = app.called().await;
        function.begin_chunks().await;
        let stream = call.await.unwrap();

        gateway.process.signal(signal);
        until_closed(&gateway).await;
        function.chunk("the end").await;
        function.chunk("").await;
        assert_eq!(stream.finish().await.text(), "the end");
        assert_eq!(gateway.process.exit().await.code(), Some(0));
    }
}

#[tokio::test]
async fn an_open_tunnel_keeps_working_until_it_closes() {
    let app = RawUpstream::new();
    let setup = Gateway::before(app.url()).setting("SlimGate__ShutdownTimeoutSeconds", AN_HOUR);
    let mut gateway = setup.start().await;
    let (mut caller, mut function) = tunnel(&gateway, &app).await;
    gateway.process.signal(Signal::TERM);
    until_closed(&gateway).await;
    for _ in 0..100 {
        caller.send("ping").await;
        function.until("ping").await;
        function.send("pong").await;
        caller.until("pong").await;
    }
    drop((caller, function));
    assert_eq!(gateway.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn calls_are_still_taken_for_a_while_after_serving_turns_503() {
    let app = Upstream::echo();
    let setup = Gateway::before(app.url()).setting("SlimGate__ShutdownDelayMilliseconds", "60000");
    let mut gateway = setup.start().await;
    gateway.process.signal(Signal::TERM);
    eventually("the node stops serving", async || {
        gateway.get("/serving").send().await.status == 503
    })
    .await;
    for path in ["/health", "/function/app"] {
        assert_eq!(gateway.get(path).send().await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn idle_connections_do_not_hold_the_node() {
    let setup = Gateway::with([])
        .setting("SlimGate__ShutdownTimeoutSeconds", AN_HOUR)
        .setting("SlimGate__HeaderTimeoutSeconds", AN_HOUR);
    let mut gateway = setup.start().await;
    let _silent = gateway.wire().await;
    let mut idle = Vec::new();
    for client in [*gateway, gateway.http2()] {
        let mut connection = client.connect().await;
        connection.send(client.get("/health")).await;
        idle.push(connection);
    }
    gateway.process.signal(Signal::TERM);
    assert_eq!(gateway.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn a_stream_that_outlasts_the_timeout_is_broken_off() {
    let app = RawUpstream::new();
    let setup = Gateway::before(app.url()).setting("SlimGate__ShutdownTimeoutSeconds", "1");
    let mut gateway = setup.start().await;
    let call = tokio::spawn(gateway.get("/function/app").open());
    let mut function = app.called().await;
    function.begin_chunks().await;
    let stream = call.await.unwrap();
    gateway.process.signal(Signal::TERM);
    stream.try_finish().await.unwrap_err();
    assert_eq!(gateway.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn calls_that_wait_in_line_are_still_served() {
    let (app, permits) = Upstream::stuck();
    let function = Function::new("app", app.url()).annotation("SlimGate/MaxConcurrency", "1");
    let mut gateway = Gateway::with([function]).start().await;
    let calls = [(); 3].map(|()| tokio::spawn(gateway.get("/function/app").send()));
    gateway.until_calls("app", 1, 2).await;
    gateway.process.signal(Signal::TERM);
    until_closed(&gateway).await;
    permits.add_permits(3);
    for call in calls {
        let reply = call.await.unwrap();
        assert_eq!(
            (reply.status, reply.header("connection")),
            (200, Some("close"))
        );
    }
    assert_eq!(gateway.process.exit().await.code(), Some(0));
}

#[tokio::test]
async fn a_second_signal_stops_the_node_at_once() {
    let app = RawUpstream::new();
    let setup = Gateway::before(app.url()).setting("SlimGate__ShutdownTimeoutSeconds", AN_HOUR);
    let mut gateway = setup.start().await;
    let (mut caller, _function) = tunnel(&gateway, &app).await;
    gateway.process.signal(Signal::TERM);
    until_closed(&gateway).await;
    gateway.process.signal(Signal::INT);
    assert_eq!(caller.rest().await, "");
    assert!(gateway.process.exit().await.code().is_some());
}
