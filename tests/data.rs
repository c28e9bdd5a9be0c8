//! `/data`, as its callers see it.

mod conditions;
mod counters;
mod durability;
mod hashsets;
mod limits;
mod lists;
mod values;

use crate::support::{Client, Gateway, Reply, Setup};

const MIB: usize = 1 << 20;

/// A gateway whose data is open to every caller.
fn setup() -> Setup {
    Gateway::with([]).setting("Data__DefaultVisibility", "Public")
}

/// Posts to what follows `/data/sets`.
async fn post(client: &Client, rest: &str, value: impl Into<axum::body::Body>) -> Reply {
    let call = client.post(&format!("/data/sets{rest}"));
    call.body(value).send().await
}

/// Posts, and gives the text of the 200.
async fn write(client: &Client, rest: &str, value: impl Into<axum::body::Body>) -> String {
    let reply = post(client, rest, value).await;
    assert_eq!(reply.status, 200, "{rest}: {reply:?}");
    reply.text().to_owned()
}

async fn read(client: &Client, id: &str) -> Option<bytes::Bytes> {
    let reply = client.get(&format!("/data/sets/{id}")).send().await;
    assert!(matches!(reply.status, 200 | 404), "{reply:?}");
    (reply.status == 200).then_some(reply.body)
}

/// Each id with its `expireAtUtcTicks`.
async fn list(client: &Client) -> Vec<(String, i64)> {
    list_at(client, "/data/sets").await
}

async fn list_at(client: &Client, path: &str) -> Vec<(String, i64)> {
    let reply = client.get(path).send().await;
    assert_eq!(reply.status, 200, "{reply:?}");
    let lines = reply.json();
    let lines = lines.as_array().unwrap().iter().map(|line| {
        let id = line["id"].as_str().unwrap().to_owned();
        (id, line["expireAtUtcTicks"].as_i64().unwrap())
    });
    lines.collect()
}

async fn expiry(client: &Client, id: &str) -> i64 {
    let lines = list(client).await;
    lines.iter().find(|line| line.0 == id).unwrap().1
}
