//! Requests and answers.

use hyper::body::Frame;
use serde_json::json;

use super::*;
use crate::support::{Signal, piped_body};

/// One file that travels in the log, and one that does not.
const SIZES: [usize; 2] = [100, 2 * BLOCK + 100];

#[tokio::test]
async fn files_of_every_size_come_back_whole_after_a_crash() {
    let limit = "Kestrel__Limits__MaxRequestBodySize";
    let mut gateway = setup().setting(limit, "10").start().await;
    let sizes = [0, 1, 32_768, 32_769, BLOCK, BLOCK + 1, 5 * BLOCK - 1];
    for size in sizes {
        store(&gateway, &format!("sized-{size}"), &content(1, size)).await;
        let (frames, body) = piped_body();
        for piece in content(2, size).chunks(20_000) {
            let piece = Bytes::copy_from_slice(piece);
            frames.send(Frame::data(piece)).unwrap();
        }
        drop(frames);
        let chunked = gateway.post(&format!("/data/files?id=chunked-{size}"));
        assert_eq!(chunked.body(body).send().await.status, 200);
        store(&gateway.http2(), &format!("h2-{size}"), &content(3, size)).await;
    }
    gateway.restart(Signal::KILL).await;
    for size in sizes {
        assert_stored(
            &gateway.http2(),
            &format!("sized-{size}"),
            &content(1, size),
        )
        .await;
        assert_stored(&gateway, &format!("chunked-{size}"), &content(2, size)).await;
        assert_stored(&gateway, &format!("h2-{size}"), &content(3, size)).await;
    }
}

#[tokio::test]
async fn a_page_with_an_odd_name_is_only_ever_a_download() {
    let gateway = setup().start().await;
    let name = "inline; filename*=UTF-8''%C3%A9%22%0D%0ASet-Cookie%3A%20a.html";
    let page = gateway
        .post("/data/files")
        .body("<script>alert(1)</script>");
    let page = page.header("content-type", "text/html");
    let stored = page.header("content-disposition", name).send().await;
    let plain_text = Some("text/plain; charset=utf-8");
    assert_eq!(stored.header("content-type"), plain_text);
    assert_eq!(stored.text().len(), 32);
    for method in ["GET", "HEAD"] {
        let reply = gateway.call(method, &path(stored.text())).send().await;
        for (header, expected) in [
            ("content-type", "text/html"),
            ("content-length", "25"),
            ("accept-ranges", "bytes"),
            ("etag", stored.header("etag").unwrap()),
            ("x-content-type-options", "nosniff"),
            ("content-security-policy", "default-src 'none'; sandbox"),
            (
                "content-disposition",
                "attachment; filename=\"____Set-Cookie: a.html\"; \
                 filename*=UTF-8''%C3%A9%22__Set-Cookie%3A%20a.html",
            ),
        ] {
            assert_eq!(reply.header(header), Some(expected), "{method}");
        }
        assert_eq!(reply.body.is_empty(), method == "HEAD");
    }

    store(&gateway, "r.pdf", &content(1, 5)).await;
    let plain = gateway.get(&path("r.pdf")).send().await;
    let name = "attachment; filename=r.pdf; filename*=UTF-8''r.pdf";
    assert_eq!(plain.header("content-disposition"), Some(name));
    let any_type = Some("application/octet-stream");
    assert_eq!(plain.header("content-type"), any_type);
}

#[tokio::test]
async fn a_range_is_served_while_its_tag_holds() {
    let gateway = setup().start().await;
    for size in SIZES {
        let bytes = content(1, size);
        let tag = store(&gateway, "f", &bytes).await;
        let ranged = |range: &str| gateway.get(&path("f")).header("range", range);
        let (third, last) = (size / 3, size - 1);
        for (range, from, to) in [
            ("bytes=0-0".to_owned(), 0, 0),
            (format!("bytes={third}-{}", 2 * third), third, 2 * third),
            (format!("bytes={third}-"), third, last),
            ("bytes=-7".to_owned(), size - 7, last),
        ] {
            let reply = ranged(&range).header("if-range", &tag).send().await;
            let part = format!("bytes {from}-{to}/{size}");
            assert_eq!(reply.header("content-range"), Some(&*part));
            assert!(reply.status == 206 && reply.body == bytes[from..=to]);
        }
        let past = ranged(&format!("bytes={size}-")).send().await;
        past.refusal(416);
        let whole = format!("bytes */{size}");
        assert_eq!(past.header("content-range"), Some(&*whole));

        let newer = content(2, size);
        store(&gateway, "f", &newer).await;
        let stale = ranged("bytes=5-").header("if-range", &tag).send().await;
        assert!(stale.status == 200 && stale.body == newer);
    }
}

#[tokio::test]
async fn conditions_guard_reads_writes_and_deletes() {
    let gateway = setup().start().await;
    for size in SIZES {
        let (id, old, new) = ("offered", content(1, size), content(2, size));
        let first = upload(&gateway, id, &old).header("if-none-match", "*");
        let tag = first.send().await.header("etag").unwrap().to_owned();
        let cached = gateway.get(&path(id)).header("if-none-match", &tag);
        assert_eq!(cached.send().await.status, 304);
        assert_eq!(offer(&gateway, 1 << 20, &["If-None-Match: *"]).await, 412);
        for status in [200, 412] {
            let swap = upload(&gateway, id, &new).header("if-match", &tag);
            assert_eq!(swap.send().await.status, status);
        }
        let stale = gateway.call("DELETE", &path(id)).header("if-match", &tag);
        stale.send().await.refusal(412);
        assert_stored(&gateway, id, &new).await;
        delete(&gateway, id).await;
    }
}

#[tokio::test]
async fn the_list_goes_by_id_and_ids_are_the_files_own() {
    let gateway = setup().start().await;
    let longest = "z".repeat(200);
    for query in ["b", "a&ttl=9223372036854775807", &longest] {
        let reply = upload(&gateway, query, &content(1, BLOCK)).send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }
    let line = |id: &str, ticks: i64| json!({ "id": id, "expireAtUtcTicks": ticks });
    let all = json!([line("a", i64::MAX), line("b", -1), line(&longest, -1)]);
    assert_eq!(gateway.get("/data/files").send().await.json(), all);
    let page = gateway.get("/data/files?after=a&limit=1").send().await;
    assert_eq!(page.json(), json!([line("b", -1)]));
    assert_eq!(gateway.get("/data/sets").send().await.text(), "[]");
    gateway.get("/data/sets/b").send().await.refusal(404);
}

#[tokio::test]
async fn a_bad_request_names_its_fault_and_changes_nothing() {
    let gateway = setup().start().await;
    let (old, new) = (content(1, 9), content(2, 9));
    store(&gateway, "f", &old).await;
    let long = format!("attachment; filename={}", "n".repeat(1025));
    let named = upload(&gateway, "f", &new).header("content-disposition", &long);
    let reserved = "sf-internal-x-internal";
    for (call, status, word) in [
        (upload(&gateway, "a%2Fb", &new), 400, "Invalid id"),
        (upload(&gateway, reserved, &new), 400, "reserved"),
        (upload(&gateway, "f&ttl=0", &new), 400, "Invalid ttl"),
        (named, 400, "file name"),
        (gateway.get(&path("a%20b")), 400, "Invalid id"),
        (gateway.get(&path(reserved)), 404, "no such"),
        (gateway.call("DELETE", &path(reserved)), 404, "no such"),
        (gateway.post(&path("f")), 405, "method"),
    ] {
        let detail = call.send().await.refusal(status);
        assert!(detail.contains(word), "{detail}");
    }
    assert_stored(&gateway, "f", &old).await;
    delete(&gateway, "never-stored").await;
}

#[tokio::test]
async fn files_are_private_by_default() {
    let gateway = Gateway::with([]).start().await;
    assert_eq!(offer(&gateway.at("127.0.0.2"), 1 << 20, &[]).await, 404);
}
