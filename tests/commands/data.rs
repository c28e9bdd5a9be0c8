//! `slimgate data`.

use std::fs;

use serde_json::json;

use super::{Admin, gateway, noise, row};
use crate::support::{TOKEN, Upstream};

#[tokio::test]
async fn values_are_set_read_listed_and_deleted() {
    let gateway = gateway([]).await;
    let admin = Admin::of(&gateway);
    admin.run("data set a.1 @tea").await.ended(0, "Stored a.1.");
    admin
        .run("data set a.2 -5 --ttl 2d")
        .await
        .ended(0, "for 48h");
    admin
        .run("data set b x --ttl 90s")
        .await
        .ended(0, "for 1m 30s");
    admin.run("data set b x --ttl 90").await.ended(2, "unit");
    let typed = admin.run("data set b x --content-type a/b").await;
    typed.ended(2, "--kind files");
    admin.output("data set a.1 other --kind hashsets").await;
    assert_eq!(admin.output("data get a.1").await, "@tea");
    assert_eq!(
        admin.json("data --kind hashsets get a.1").await["value"],
        "other"
    );
    assert_eq!(admin.output("data incr a.2 -2").await, "-7\n");
    admin.run("data incr a.1").await.ended(1, "409");

    let table = admin.output("data list --prefix a.").await;
    assert_eq!(
        (table.lines().count(), row(&table, "a.1")),
        (3, vec!["a.1", "-"])
    );
    let expiry: jiff::Timestamp = row(&table, "a.2")[1].parse().unwrap();
    let left = expiry.duration_since(jiff::Timestamp::now());
    assert_eq!((left.as_mins() + 30) / 60, 48);
    let first = json!([{ "id": "a.1", "expireAtUtcTicks": -1 }]);
    assert_eq!(admin.json("data list --limit 1").await, first);
    assert_eq!(admin.json("data --limit 1").await, first);

    admin
        .as_outsider("data get a.1")
        .await
        .ended(1, "give --token");
    admin.output("data delete a.1").await;
    admin
        .run("data get a.1")
        .await
        .ended(1, "there is no id a.1 ");
    admin.run("data get b?x=1").await.ended(2, "An id is");
    admin
        .run("data set b x --ttl 0s")
        .await
        .ended(1, "Invalid ttl");
}

#[tokio::test]
async fn a_file_passes_byte_for_byte_and_a_large_value_is_refused() {
    let gateway = gateway([]).await;
    let (admin, bytes) = (Admin::of(&gateway), noise(3 << 20));
    let stored = admin
        .piped("data set f --kind files --content-type a/b", &bytes)
        .await;
    assert!(stored.status.success());
    let reply = gateway.get("/data/files/f").bearer(TOKEN).send().await;
    assert_eq!(reply.header("content-type"), Some("a/b"));
    assert!(admin.piped("data get f --kind files", &[]).await.stdout == bytes);
    admin.output("data get f --kind files -o copy").await;
    assert!(fs::read(admin.operator.path("copy")).unwrap() == bytes);
    admin
        .run("data set f --file copy")
        .await
        .ended(2, "--kind files");
}

#[tokio::test]
async fn a_list_of_several_pages_is_one_document() {
    for count in [10_000, 10_001] {
        let server = Upstream::new(async move |uri: http::Uri| {
            let query = form_urlencoded::parse(uri.query().unwrap().as_bytes());
            let query: std::collections::HashMap<_, _> = query.collect();
            let ids = (0..count).map(|it| format!("{it:05}"));
            let page = ids.filter(|it| **it > *query["after"]);
            let page = page.take(query["limit"].parse().unwrap());
            axum::Json(Vec::from_iter(page.map(|id| json!({ "id": id }))))
        });
        let admin = Admin::at(server.url());
        assert_eq!(
            admin.json("data list").await.as_array().unwrap().len(),
            count
        );
        assert_eq!(admin.output("data").await.lines().count(), 1 + count);
    }
}
