//! `prefix`, `after` and `limit` on a list.

use futures_util::future::join_all;

use super::{list, list_at, setup, write};
use crate::support::{Client, eventually};

async fn ids(client: &Client, query: &str) -> Vec<String> {
    let lines = list_at(client, &format!("/data/sets?{query}")).await;
    lines.into_iter().map(|line| line.0).collect()
}

#[tokio::test]
async fn a_selection_is_in_order_of_id() {
    let gateway = setup().start().await;
    for rest in ["/b", "/a.2", "/a.1?ttl=3600000", "/a?ttl=7200000", "/Z"] {
        write(&gateway, rest, "").await;
    }
    write(&gateway, "/a.0?ttl=1", "").await;
    eventually("it expires", async || list(&gateway).await.len() == 5).await;
    for (query, expected) in [
        ("prefix=", "Z a a.1 a.2 b"),
        ("after=", "Z a a.1 a.2 b"),
        ("limit=9223372036854775807", "Z a a.1 a.2 b"),
        ("limit=2", "Z a"),
        ("prefix=a", "a a.1 a.2"),
        ("Prefix=a.&LIMIT=1", "a.1"),
        ("prefix=A", ""),
        ("after=a", "a.1 a.2 b"),
        ("after=a.11", "a.2 b"),
        ("after=b", ""),
        ("prefix=a&after=Z", "a a.1 a.2"),
        ("prefix=a&after=a.1", "a.2"),
        ("prefix=a&after=c", ""),
    ] {
        assert_eq!(ids(&gateway, query).await.join(" "), expected, "{query}");
    }
    let mut whole = list(&gateway).await;
    whole.sort();
    assert_eq!(list_at(&gateway, "/data/sets?limit=5").await, whole);
}

#[tokio::test]
async fn a_bad_selection_is_refused() {
    let gateway = setup().start().await;
    let queries = "limit=0 limit=-1 limit=x limit=1.5 limit=1&limit=2 prefix=a* after=a%00";
    for query in queries.split(' ') {
        let reply = gateway.get(&format!("/data/sets?{query}")).send().await;
        let name = query.split('=').next().unwrap();
        assert!(reply.refusal(400).starts_with(&format!("Invalid {name}.")));
    }
}

#[tokio::test]
async fn paging_visits_each_value_once() {
    let gateway = setup().start().await;
    let all: Vec<_> = (0..2100).map(|n| format!("{n:04}")).collect();
    join_all(all.chunks(42).map(async |ids| {
        let mut connection = gateway.connect().await;
        for (id, ttl) in ids.iter().zip(["", "3600000"].iter().cycle()) {
            let call = gateway.post(&format!("/data/sets/{id}?ttl={ttl}"));
            assert_eq!(connection.send(call).await.status, 200);
        }
    }))
    .await;
    for limit in [300, 1000, 1001, 2100] {
        let mut after = "";
        for expected in all.chunks(limit) {
            let page = ids(&gateway, &format!("limit={limit}&after={after}")).await;
            assert_eq!(page, expected);
            after = expected.last().unwrap();
        }
    }
}
