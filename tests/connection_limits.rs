//! How many connections callers may have, and who gives way at the limit.

mod slow;

use bytes::Bytes;
use http::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;

use crate::support::{Client, Gateway, RawUpstream, Upstream, Wire, eventually, within};

const MAX: &str = "SlimGate__MaxConnections";

pub(crate) async fn dropped(gateway: &Client, reason: &str) -> f64 {
    let name = "slimgate_connections_dropped_total";
    gateway.metric(name, &[("reason", reason)]).await
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs a hard limit of 16,000 open files"]
async fn ten_thousand_idle_or_slow_connections_cost_little_and_others_are_served() {
    let files = getrlimit(Resource::Nofile);
    let current = files.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..files }).unwrap();
    let app = Upstream::echo();
    let setup = Gateway::before(app.url()).setting("SlimGate__HeaderTimeoutSeconds", "300");
    let gateway = setup.start().await;
    let before = gateway.process.anonymous_mib();
    let mut held = Vec::new();
    for index in 0..10_000 {
        let mut caller = gateway.wire().await;
        match index % 3 {
            0 => caller.send("HEAD /health HTTP/1.1\r\nHost: a").await,
            1 => {
                caller.ask("HEAD /health", &[]).await;
                caller.head().await;
            }
            _ => {}
        }
        held.push(caller);
    }
    for client in [*gateway, gateway.http2()] {
        let reply = client.post("/function/app").body("hello").send().await;
        assert_eq!(reply.text(), "hello");
    }
    assert!(gateway.metric("slimgate_connections_open", &[]).await > 10_000.0);
    let grown = gateway.process.anonymous_mib() - before;
    assert!(grown < 50.0, "{grown} MiB");
    // Each goes on from where it was.
    for (index, caller) in held.iter_mut().enumerate() {
        match index % 3 {
            0 => caller.send("\r\n\r\n").await,
            _ => caller.ask("HEAD /health", &[]).await,
        }
        assert_eq!(caller.status().await, 200);
    }
}

#[tokio::test]
async fn a_connection_that_has_rested_goes_on_with_the_bytes_that_it_had() {
    let gateway = Gateway::with([]).start().await;
    let mut caller = gateway.wire().await;
    for piece in [
        "HEAD /hea",
        "lth HTTP/1.1\r\nHost: a\r\n\r\nHEAD /",
        "health HTTP/1.1\r\n",
    ] {
        caller.send(piece).await;
        // Longer than the gateway keeps its buffers, which nothing outside it shows.
        tokio::time::sleep(std::time::Duration::from_millis(400)).await;
    }
    let many = "HEAD /health HTTP/1.1\r\nHost: a\r\n\r\n".repeat(500);
    caller.send(&format!("Host: a\r\n\r\n{many}")).await;
    for _ in 0..502 {
        assert_eq!(caller.status().await, 200);
    }
}

#[tokio::test]
async fn at_the_limit_idle_and_slow_connections_give_way_and_calls_do_not() {
    let (app, permits) = Upstream::stuck();
    let gateway = Gateway::before(app.url()).setting(MAX, "8").start().await;
    let call = tokio::spawn(gateway.get("/function/app").send());
    gateway.until_calls("app", 1, 0).await;
    for start in [
        "",
        "GET / HT",
        "HEAD /health HTTP/1.1\r\nHost: a\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
        "POST /async-function/app HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\nslow",
    ] {
        let evicted = dropped(&gateway, "evicted").await;
        let mut held = Vec::new();
        for _ in 0..12 {
            let mut caller = gateway.wire().await;
            caller.send(start).await;
            held.push(caller);
        }
        assert_eq!(gateway.get("/health").send().await.status, 200, "{start:?}");
        assert!(
            dropped(&gateway, "evicted").await >= evicted + 5.0,
            "{start:?}"
        );
        assert!(gateway.metric("slimgate_connections_open", &[]).await <= 8.0);
    }
    permits.add_permits(1);
    assert_eq!(call.await.unwrap().status, 200);
}

#[tokio::test]
async fn when_every_connection_is_in_use_a_new_one_gets_503() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).setting(MAX, "2").start().await;
    let tunnel = crate::websockets::tunnel(&gateway, &app).await;
    let mut caller = gateway.wire().await;
    caller.ask("GET /function/app", &[]).await;
    let _function = app.called().await;
    for _ in 0..2 {
        let mut refused = gateway.wire().await;
        assert_eq!(refused.status().await, 503);
        assert!(refused.rest().await.contains("as many connections"));
    }
    drop(tunnel);
    eventually("there is room again", async || {
        let reply = gateway.get("/health").try_send().await;
        reply.is_ok_and(|it| it.status == 200)
    })
    .await;
}

#[tokio::test]
async fn one_address_has_its_share_and_an_internal_one_has_no_limit() {
    let gateway = Gateway::with([])
        .setting("SlimGate__MaxConnectionsPerAddress", "2")
        .setting("SlimGate__InternalNetworks", "127.0.0.1")
        .start()
        .await;
    let served = async |client: Client| -> Wire {
        let mut caller = client.wire().await;
        caller.ask("HEAD /health", &[]).await;
        assert_eq!(caller.status().await, 200);
        caller
    };
    let (crowded, other) = (gateway.at("127.0.0.2"), gateway.at("127.0.0.3"));
    let mut held = Vec::new();
    for client in [*gateway, *gateway, *gateway, other, crowded, crowded] {
        held.push(served(client).await);
    }
    assert_eq!(crowded.wire().await.status().await, 429);
    held.pop();
    eventually("the place is free", async || {
        let reply = crowded.get("/health").try_send().await;
        reply.is_ok_and(|it| it.status == 200)
    })
    .await;
}

#[tokio::test]
async fn a_caller_may_cancel_many_streams_but_not_all_without_end() {
    let (app, _permits) = Upstream::stuck();
    let gateway = Gateway::before(app.url()).start().await;
    let socket = gateway.socket().await.unwrap();
    let (sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let open = async |path: &str| {
        let request = Request::get(gateway.url(path)).body(()).unwrap();
        let mut sender = sender.clone().ready().await.unwrap();
        sender.send_request(request, true).unwrap()
    };
    let mut page = Vec::new();
    for _ in 0..100 {
        page.push(open("/function/app").await);
    }
    gateway.until_calls("app", 100, 0).await;
    drop(page);
    gateway.until_calls("app", 0, 0).await;
    let answer = within("an answer", open("/health").await.0).await;
    assert_eq!(answer.unwrap().status(), 200);

    // Each stream is reset only once the gateway has taken it, as its answer to a ping shows.
    let mut socket = gateway.socket().await.unwrap();
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| -> Bytes {
        let head = [0, 0, payload.len() as u8, kind, flags];
        [&head[..], &stream.to_be_bytes(), payload].concat().into()
    };
    let preface = [
        &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
        &frame(4, 0, 0, b""),
    ]
    .concat();
    socket.write_all(&preface).await.unwrap();
    let mut caller = Wire::new(socket);
    let mut streams = (1..).step_by(2);
    while dropped(&gateway, "resets").await == 0.0 {
        let batch: Vec<u32> = streams.by_ref().take(100).collect();
        assert!(batch[0] < 40_000, "the gateway never objects");
        let head = |&id: &u32| frame(1, 5, id, b"\x82\x86\x84\x01\x01a");
        let resets = batch.iter().map(|&id| frame(3, 0, id, &[0, 0, 0, 8]));
        let ping = || [frame(6, 0, 0, b"answered")];
        let heads: Vec<_> = batch.iter().map(head).chain(ping()).collect();
        for frames in [heads, resets.chain(ping()).collect()] {
            caller.try_send_bytes(&frames.concat()).await;
            caller.try_until("answered").await;
        }
    }
    assert!(streams.next() > Some(1000), "it objects too soon");
    let goodbye = caller.rest().await;
    assert!(goodbye.ends_with("\0\0\0\x0b"), "{goodbye:?}");
}
