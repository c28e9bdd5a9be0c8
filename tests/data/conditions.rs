//! `ETag`, `If-Match` and `If-None-Match`.

use std::collections::HashSet;

use futures_util::future::join_all;

use super::{expiry, post, read, setup, write};
use crate::support::{Client, Reply, Signal, wait_for};

const WRITES: [(&str, &str); 7] = [
    ("POST", "/data/sets/a"),
    ("POST", "/data/sets/a/incr"),
    ("POST", "/data/sets/a/decr"),
    ("POST", "/data/sets/a/incrby?by=2"),
    ("POST", "/data/sets/a/decrby?by=2"),
    ("POST", "/data/sets/a/incrbyfloat?by=2"),
    ("DELETE", "/data/sets/a"),
];

#[track_caller]
fn tag(reply: &Reply) -> String {
    assert!(matches!(reply.status, 200 | 304), "{reply:?}");
    reply.header("etag").unwrap().to_owned()
}

async fn get(client: &Client) -> Reply {
    client.get("/data/sets/a").send().await
}

async fn send_if(client: &Client, (method, path): (&str, &str), name: &str, tags: &str) -> Reply {
    let call = client.call(method, path).header(name, tags);
    call.body("5").send().await
}

#[tokio::test]
async fn every_write_has_a_higher_tag_which_reads_show_and_a_restart_keeps() {
    let mut gateway = setup().start().await;
    let mut tags = Vec::new();
    for (method, path) in WRITES.into_iter().chain([WRITES[0]; 2]) {
        let reply = gateway.call(method, path).body("5").send().await;
        if method == "POST" {
            assert_eq!(tag(&get(&gateway).await), tag(&reply), "{path}");
            tags.push(tag(&reply));
        }
    }
    gateway.restart(Signal::KILL).await;
    assert_eq!(Some(&tag(&get(&gateway).await)), tags.last());
    tags.push(tag(&post(&gateway, "/a", "5").await));
    let numbers = tags.iter().map(|tag| tag.trim_matches('"').parse::<u64>());
    assert!(numbers.map(Result::unwrap).is_sorted_by(|a, b| a < b));

    let together = join_all((0..64).map(|_| post(&gateway, "/a", "5"))).await;
    assert_eq!(together.iter().map(tag).collect::<HashSet<_>>().len(), 64);
}

#[tokio::test]
async fn a_write_whose_condition_fails_changes_nothing() {
    let gateway = setup().start().await;
    let stale = tag(&post(&gateway, "/a", "1").await);
    let current = tag(&post(&gateway, "/a?ttl=3600000", "1").await);
    let weak = format!("W/{current}");
    let expires = expiry(&gateway, "a").await;
    for route in WRITES {
        for (name, tags) in [
            ("if-match", stale.as_str()),
            ("if-match", &weak),
            ("if-match", "\"other\""),
            ("if-none-match", "*"),
            ("if-none-match", &current),
            ("if-none-match", &weak),
        ] {
            send_if(&gateway, route, name, tags).await.refusal(412);
        }
        let both = gateway.call(route.0, route.1).header("if-match", &current);
        both.header("if-none-match", "*").send().await.refusal(412);
    }
    let reply = get(&gateway).await;
    assert_eq!((reply.text(), tag(&reply)), ("1", current));
    assert_eq!(expiry(&gateway, "a").await, expires);
}

#[tokio::test]
async fn a_write_whose_condition_holds_is_applied() {
    let gateway = setup().start().await;
    for route in WRITES {
        for form in ["TAG", "*", "\"x,y\", W/\"1\", TAG"] {
            let current = tag(&post(&gateway, "/a", "1").await);
            let reply = send_if(&gateway, route, "if-match", &form.replace("TAG", &current)).await;
            assert!(matches!(reply.status, 200 | 204), "{route:?} {reply:?}");
            assert_ne!(read(&gateway, "a").await, Some("1".into()));
        }
        gateway.call("DELETE", "/data/sets/a").send().await;
        send_if(&gateway, route, "if-match", "*").await.refusal(412);
        assert_eq!(read(&gateway, "a").await, None);
        let reply = send_if(&gateway, route, "if-none-match", "*").await;
        assert!(matches!(reply.status, 200 | 204), "{route:?} {reply:?}");
    }
    let current = tag(&post(&gateway, "/a", "1").await);
    let two_lines = gateway.post("/data/sets/a").header("if-match", "\"1\"");
    tag(&two_lines.header("if-match", &current).send().await);
}

#[tokio::test]
async fn a_malformed_condition_is_refused() {
    let gateway = setup().start().await;
    let current = tag(&post(&gateway, "/a", "1").await);
    let reads = [("GET", "/data/sets/a"), ("GET", "/data/sets")];
    for route in WRITES.into_iter().chain(reads) {
        for name in ["If-Match", "If-None-Match"] {
            for tags in ["", current.trim_matches('"'), "*, \"1\""] {
                let detail = send_if(&gateway, route, name, tags).await.refusal(400);
                assert!(detail.starts_with(&format!("Invalid {name}.")), "{detail}");
            }
        }
    }
    assert_eq!(tag(&get(&gateway).await), current);
}

#[tokio::test]
async fn a_read_is_304_while_the_value_is_unchanged() {
    let gateway = setup().start().await;
    let route = ("GET", "/data/sets/a");
    let stale = tag(&post(&gateway, "/a", "old").await);
    let current = tag(&post(&gateway, "/a", "new").await);
    for tags in ["*", &current, &format!("{stale}, W/{current}")] {
        for client in [*gateway, gateway.http2()] {
            let call = client.get(route.1).header("if-none-match", tags);
            let reply = call.send().await;
            assert_eq!((reply.status, reply.text()), (304, ""));
            assert_eq!(tag(&reply), current);
            assert_eq!(reply.header("content-length"), None);
            assert_eq!(reply.header("transfer-encoding"), None);
        }
    }
    for (name, tags) in [("if-none-match", &stale), ("if-match", &current)] {
        assert_eq!(send_if(&gateway, route, name, tags).await.text(), "new");
        let missing = send_if(&gateway, ("GET", "/data/sets/b"), name, tags).await;
        missing.refusal(404);
    }
    for route in [route, ("GET", "/data/sets")] {
        let reply = send_if(&gateway, route, "if-match", &stale).await;
        reply.refusal(412);
    }
}

#[tokio::test]
async fn a_lock_has_one_holder_and_passes_on_when_it_expires() {
    let gateway = setup().start().await;
    let take = async || {
        let route = ("POST", "/data/sets/a?ttl=3600000");
        let reply = send_if(&gateway, route, "if-none-match", "*").await;
        (reply.status != 412).then(|| tag(&reply))
    };
    let tries = join_all((0..32).map(|_| take())).await;
    let holders: Vec<_> = tries.into_iter().flatten().collect();
    assert_eq!(holders.len(), 1);
    let renew = ("POST", "/data/sets/a?ttl=20");
    let first = tag(&send_if(&gateway, renew, "if-match", &holders[0]).await);
    let second = wait_for("the lock to expire", take).await;
    let release = async |tag| send_if(&gateway, WRITES[6], "if-match", tag).await.status;
    assert_eq!((release(&first).await, release(&second).await), (412, 204));
}

#[tokio::test]
async fn compare_and_set_loses_no_update() {
    let gateway = setup().start().await;
    write(&gateway, "/a", "").await;
    join_all((0..12).map(async |_| {
        loop {
            let seen = get(&gateway).await;
            let call = gateway.post("/data/sets/a").header("if-match", &tag(&seen));
            let reply = call.body(format!("{}x", seen.text())).send().await;
            if reply.status == 200 {
                return;
            }
            reply.refusal(412);
        }
    }))
    .await;
    assert_eq!(get(&gateway).await.text(), "x".repeat(12));
}
