//! Writing, reading, listing and deleting values.

use std::time::SystemTime;

use futures_util::future::join_all;

use super::{expiry, list, post, read, setup, write};
use crate::support::{Gateway, eventually};

#[tokio::test]
async fn a_value_is_created_overwritten_read_and_deleted() {
    let gateway = setup().start().await;
    let every_byte: Vec<u8> = (0..=255).collect();
    for value in [every_byte, b"{}".into(), vec![]] {
        let call = gateway.post("/data/sets/a").body(value.clone());
        let created = call.header("content-type", "text/html").send().await;
        assert_eq!((created.status, created.text()), (200, "a"));
        let reply = gateway.get("/data/sets/a").send().await;
        assert_eq!((reply.status, &reply.body[..]), (200, &value[..]));
        let media_type = reply.header("content-type");
        assert_eq!(media_type, Some("application/octet-stream"));
    }
    for _ in ["present", "absent"] {
        let reply = gateway.call("DELETE", "/data/sets/a").send().await;
        assert_eq!((reply.status, reply.text()), (204, ""));
        gateway.get("/data/sets/a").send().await.refusal(404);
    }
}

#[tokio::test]
async fn the_id_is_bare_unless_accept_names_json() {
    let gateway = setup().start().await;
    let bare = ("a", Some("text/plain; charset=utf-8"));
    let quoted = ("\"a\"", Some("application/json; charset=utf-8"));
    for (accept, expected) in [
        ("*/*", bare),
        ("text/plain", bare),
        ("application/json;q=0, */*", bare),
        ("application/json", quoted),
        ("text/plain, Application/JSON; q=0.9", quoted),
    ] {
        let call = gateway.post("/data/sets/a").header("accept", accept);
        let reply = call.send().await;
        assert_eq!((reply.text(), reply.header("content-type")), expected);
    }
}

#[tokio::test]
async fn an_absent_or_blank_id_is_generated() {
    let gateway = setup().start().await;
    let ways = ["", "/", "?id=", "?id=%20", "?ttl=3600000"];
    for rest in ways {
        let id = write(&gateway, rest, rest).await;
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        assert!(id.len() == 32 && id.bytes().all(is_hex), "{id}");
        assert_eq!(read(&gateway, &id).await.unwrap(), rest);
    }
    assert_eq!(list(&gateway).await.len(), ways.len());
}

#[tokio::test]
async fn ids_are_case_sensitive_and_come_from_the_path_or_the_query() {
    let gateway = setup().start().await;
    let longest = "x".repeat(200);
    let ids = ["a", "A", "Az09._-", "incr", ".", "..", &longest];
    for id in ids {
        assert_eq!(
            write(&gateway, &format!("?id={id}"), id.to_owned()).await,
            id
        );
    }
    for id in ids {
        assert_eq!(read(&gateway, id).await.unwrap(), id);
    }
    assert_eq!(write(&gateway, "/%62?id=other", "").await, "b");
}

#[tokio::test]
async fn a_bad_id_is_refused_on_every_route() {
    let gateway = setup().start().await;
    let too_long = "x".repeat(201);
    for id in ["a%20b", "a%0A", "a%2Fb", "a:b", "%C3%A9", "%FF", &too_long] {
        for (method, path) in [
            ("POST", format!("/data/sets?id={id}")),
            ("POST", format!("/data/sets/{id}")),
            ("POST", format!("/data/sets/{id}/incr")),
            ("GET", format!("/data/sets/{id}")),
            ("DELETE", format!("/data/sets/{id}")),
        ] {
            let detail = gateway.call(method, &path).send().await.refusal(400);
            assert!(detail.starts_with("Invalid id."), "{path}: {detail}");
        }
    }
    assert_eq!(list(&gateway).await, []);
}

#[tokio::test]
async fn other_methods_are_405() {
    let gateway = setup().start().await;
    write(&gateway, "/a", "1").await;
    for (method, path) in [
        ("HEAD", "/data/sets"),
        ("HEAD", "/data/sets/a"),
        ("PUT", "/data/sets"),
        ("PUT", "/data/sets/a"),
        ("DELETE", "/data/sets"),
        ("GET", "/data/sets/a/incr"),
    ] {
        let reply = gateway.call(method, path).send().await;
        assert_eq!(reply.status, 405, "{method} {path}");
        assert!(!reply.header("allow").unwrap().contains(method));
    }
    assert_eq!(read(&gateway, "a").await.unwrap(), "1");
}

#[tokio::test]
async fn a_ttl_is_milliseconds_from_now_and_its_absence_clears_it() {
    let ticks_in = |milliseconds| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        (now + milliseconds) * 10_000 + 621_355_968_000_000_000
    };
    let gateway = setup().start().await;
    for query in ["ttl=3600000", "ttl=+3600000%20", "TTL=3600000"] {
        // The store's clock may round up by a millisecond.
        let earliest = ticks_in(3_600_000);
        write(&gateway, &format!("/a?{query}"), "").await;
        let ticks = expiry(&gateway, "a").await;
        assert!((earliest..=ticks_in(3_600_002)).contains(&ticks), "{query}");
    }
    for rest in ["/a", "/a?ttl="] {
        write(&gateway, "/a?ttl=9223372036854775807", "").await;
        assert_eq!(expiry(&gateway, "a").await, i64::MAX);
        write(&gateway, rest, "").await;
        assert_eq!(expiry(&gateway, "a").await, -1);
    }
}

#[tokio::test]
async fn a_bad_ttl_changes_nothing() {
    let gateway = setup().start().await;
    write(&gateway, "/a", "1").await;
    let too_large = "9223372036854775808";
    for ttl in ["0", "-1", "abc", "1.5", "1e3", "5&ttl=6", too_large] {
        for route in [
            "?",
            "/incr?",
            "/decr?",
            "/incrby?by=1&",
            "/incrbyfloat?by=1&",
        ] {
            let reply = post(&gateway, &format!("/a{route}ttl={ttl}"), "2").await;
            assert!(reply.refusal(400).starts_with("Invalid ttl."), "{reply:?}");
        }
    }
    assert_eq!(read(&gateway, "a").await.unwrap(), "1");
    assert_eq!(expiry(&gateway, "a").await, -1);
}

#[tokio::test]
async fn an_expired_value_is_gone_from_reads_and_lists() {
    let gateway = setup().start().await;
    write(&gateway, "/read?ttl=20", "").await;
    eventually("it expires", async || {
        read(&gateway, "read").await.is_none()
    })
    .await;
    write(&gateway, "/listed?ttl=20", "").await;
    eventually("it expires", async || list(&gateway).await.is_empty()).await;
    assert_eq!(read(&gateway, "listed").await, None);
}

#[tokio::test]
async fn the_list_is_in_order_of_expiry_then_id() {
    let gateway = setup().start().await;
    assert_eq!(gateway.get("/data/sets").send().await.text(), "[]");
    write(&gateway, "/b", "").await;
    let reply = gateway.get("/data/sets/").send().await;
    assert_eq!(reply.text(), r#"[{"id":"b","expireAtUtcTicks":-1}]"#);
    let media_type = reply.header("content-type");
    assert_eq!(media_type, Some("application/json; charset=utf-8"));
    for rest in [
        "/far2?ttl=9000000000000000000",
        "/far1?ttl=9000000000000999999",
        "/late?ttl=7200000",
        "/soon?ttl=3600000",
        "/a",
        "/Z",
    ] {
        write(&gateway, rest, "").await;
    }
    let ids: Vec<_> = list(&gateway).await.into_iter().map(|it| it.0).collect();
    assert_eq!(ids, ["Z", "a", "b", "soon", "late", "far1", "far2"]);
}

#[tokio::test]
async fn a_list_of_several_pages_is_one_json_array() {
    let gateway = setup().start().await;
    let ids: Vec<_> = (0..2000).map(|n| format!("{n:04}")).collect();
    join_all(ids.chunks(40).map(async |ids| {
        let mut connection = gateway.connect().await;
        for id in ids {
            let call = gateway.post(&format!("/data/sets/{id}"));
            assert_eq!(connection.send(call).await.status, 200);
        }
    }))
    .await;
    assert!(list(&gateway).await.into_iter().map(|it| it.0).eq(ids));
}

#[tokio::test]
async fn data_is_private_by_default_and_the_minted_token_opens_it() {
    let gateway = Gateway::with([]).start().await;
    let unknown = gateway.get("/no-such-route").send().await.refusal(404);
    for (method, path) in [
        ("GET", "/data/sets"),
        ("POST", "/data/sets/a"),
        ("POST", "/data/sets/a/incr"),
        ("POST", "/data/sets/bad%20id"),
        ("GET", "/data/sets/a"),
        ("PUT", "/data/sets/a"),
        ("DELETE", "/data/sets/a"),
    ] {
        let reply = gateway.call(method, path).send().await;
        assert_eq!(reply.refusal(404), unknown, "{method} {path}");
    }
    let token = std::fs::read_to_string(gateway.folder().join("data/admin-token")).unwrap();
    let reply = gateway.get("/data/sets").bearer(token.trim()).send().await;
    assert_eq!((reply.status, reply.text()), (200, "[]"));
}
