//! `/data/hashsets`: the same values, with ids of their own.

use super::{MIB, list, list_at, read, setup, write};
use crate::support::{Gateway, eventually};

#[tokio::test]
async fn hashsets_have_their_own_ids() {
    let gateway = setup().start().await;
    write(&gateway, "/a", "set").await;
    gateway.get("/data/hashsets/a").send().await.refusal(404);
    let create = || {
        let call = gateway.post("/data/hashsets?id=a").body("hashset");
        call.header("if-none-match", "*").send()
    };
    let created = create().await;
    assert_eq!((created.status, created.text()), (200, "a"));
    create().await.refusal(412);
    let reply = gateway.get("/Data/HashSets/a/").send().await;
    assert_eq!(reply.text(), "hashset");
    assert_eq!(reply.header("etag"), created.header("etag"));
    let deleted = gateway.call("DELETE", "/data/hashsets/a").send().await;
    assert_eq!(deleted.status, 204);
    gateway.get("/data/hashsets/a").send().await.refusal(404);
    assert_eq!(read(&gateway, "a").await.unwrap(), "set");
    let endpoint = [("endpoint", "/data/hashsets/{id}")];
    let counted = gateway.metric("http_requests_received_total", &endpoint);
    assert!(counted.await > 0.0);
}

#[tokio::test]
async fn the_list_has_null_for_no_expiry_and_nothing_expired() {
    let gateway = setup().start().await;
    for query in ["id=b", "id=a&ttl=9223372036854775807", "id=c&ttl=20"] {
        let reply = gateway.post(&format!("/data/hashsets?{query}")).send();
        assert_eq!(reply.await.status, 200);
    }
    let expected = concat!(
        r#"[{"id":"b","expireAtUtcTicks":null},"#,
        r#"{"id":"a","expireAtUtcTicks":9223372036854775807}]"#
    );
    eventually("one expires", async || {
        gateway.get("/data/hashsets").send().await.text() == expected
    })
    .await;
    let first = list_at(&gateway, "/data/hashsets?limit=1").await;
    assert_eq!(first, [("a".to_owned(), i64::MAX)]);
    assert_eq!(list(&gateway).await, []);
}

#[tokio::test]
async fn hashsets_refuse_what_sets_do_and_have_no_counters() {
    let gateway = setup().start().await;
    for (rest, size, status) in [
        ("?id=a:b", 0, 400),
        ("?id=a&ttl=0", 0, 400),
        ("/a", 0, 405),
        ("/a/incr", 0, 404),
        ("?id=a", MIB + 1, 413),
    ] {
        let call = gateway.post(&format!("/data/hashsets{rest}"));
        call.body(vec![0; size]).send().await.refusal(status);
    }
    assert_eq!(gateway.get("/data/hashsets").send().await.text(), "[]");
}

#[tokio::test]
async fn hashsets_are_private_by_default() {
    let gateway = Gateway::with([]).start().await;
    for (method, rest) in [("GET", ""), ("POST", "?id=a"), ("DELETE", "/a")] {
        let call = gateway.call(method, &format!("/data/hashsets{rest}"));
        call.send().await.refusal(404);
    }
}

#[tokio::test]
async fn metrics_count_hashsets_apart_from_sets() {
    let gateway = setup().start().await;
    for path in [
        "sets?id=a",
        "hashsets?id=a",
        "hashsets?id=a",
        "hashsets?id=b",
        "hashsets?id=c",
    ] {
        let reply = gateway.post(&format!("/data/{path}")).send().await;
        assert_eq!(reply.status, 200);
    }
    for id in ["c", "absent"] {
        gateway
            .call("DELETE", &format!("/data/hashsets/{id}"))
            .send()
            .await;
    }
    let gauge = async |name| gateway.metric(&format!("slimdata_{name}"), &[]).await;
    assert_eq!(gauge("state_hashset_items").await, 2.0);
    assert_eq!(gauge("state_key_values").await, 1.0);
    assert_eq!(gauge("command_batch_last_operations").await, 1.0);
    if cfg!(target_os = "linux") {
        assert!(gauge("process_private_memory_bytes").await > 1e6);
        assert!(gauge("process_working_set_bytes").await > 1e6);
    }
}
