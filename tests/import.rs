//! `slimgate import`, from a stand-in for SlimFaas.

mod slimfaas;

use http::StatusCode;

use self::slimfaas::{Data, Fault, Stored, ticks_in};
use crate::backup::{everything, node};
use crate::files::content;
use crate::support::{Operator, Upstream};

fn put(data: &Data, path: &str, size: usize, ticks: Option<i64>, faults: &[Fault]) {
    let stored = Stored {
        bytes: content(1, size),
        ticks,
        faults: faults.to_vec(),
    };
    data.lock().unwrap().insert(format!("/data/{path}"), stored);
}

#[tokio::test]
async fn everything_is_copied_with_its_expiry_and_a_second_run_changes_nothing() {
    let (data, in_an_hour) = (Data::default(), ticks_in(3_600_000));
    let copied = [
        ("sets/empty", 0, None, &[][..]),
        ("sets/brief", 5, Some(in_an_hour), &[Fault::Status(503)]),
        ("sets/large", 1 << 20, Some(i64::MAX), &[Fault::Cut]),
        ("hashsets/brief", 7, None, &[]),
        ("files/empty", 0, None, &[]),
        (
            "files/brief",
            3 << 20,
            Some(in_an_hour),
            &[Fault::Cut, Fault::Status(429)],
        ),
    ];
    for (path, size, ticks, faults) in copied {
        put(&data, path, size, ticks, faults);
    }
    put(&data, "hashsets/expired", 1, Some(ticks_in(-1)), &[]);
    put(&data, "sets/deleted", 1, None, &[Fault::Deleted]);
    let (source, gateway, operator) = (
        slimfaas::start(&data),
        node().start().await,
        Operator::new(),
    );
    let import = ["import", "--from", &source.url(), "--overwrite"];

    let first = operator.run_at(&gateway, &import[..3]).await;
    first.ended(
        0,
        "sets: 3 copied, 0 already there, 1 expired or deleted, 0 failed",
    );
    first.ended(0, "does not tell when a hashset expires");
    for (path, size, ticks, _) in copied {
        let reply = gateway.get(&format!("/data/{path}")).send().await;
        assert!(
            reply.status == 200 && reply.body == content(1, size),
            "{path}"
        );
        let (kind, id) = path.split_once('/').unwrap();
        let list = gateway
            .get(&format!("/data/{kind}?prefix={id}"))
            .send()
            .await;
        let found = list.json()[0]["expireAtUtcTicks"].as_i64().unwrap_or(-1);
        // An expiry counts from the end of the copy. This allows a minute.
        assert!(
            found.abs_diff(ticks.unwrap_or(-1)) < 600_000_000,
            "{path} {found}"
        );
    }
    let file = gateway.get("/data/files/brief").send().await;
    assert_eq!(file.header("content-type"), Some("application/pdf"));
    assert!(
        file.header("content-disposition")
            .unwrap()
            .contains("r%C3%A9.pdf")
    );
    let has_no_token = |head: &http::request::Parts| !head.headers.contains_key("authorization");
    assert!(source.seen().iter().all(has_no_token));

    gateway.post("/data/sets/brief").body("newer").send().await;
    let before = everything(&gateway).await;
    let second = operator.run_at(&gateway, &import[..3]).await;
    second.ended(0, "files: 0 copied, 2 already there");
    assert!(before.len() == copied.len() && everything(&gateway).await == before);
    operator
        .run_at(&gateway, &import)
        .await
        .ended(0, "sets: 3 copied");
    assert_eq!(
        gateway.get("/data/sets/brief").send().await.body,
        content(1, 5)
    );
}

#[tokio::test]
async fn what_cannot_be_copied_is_named_and_the_rest_is_copied() {
    let data = Data::default();
    for path in ["sets/..", "sets/line\n", "sets/good", "files/good"] {
        put(&data, path, 1, None, &[]);
    }
    put(&data, "files/lost", 1, None, &[Fault::Status(404)]);
    put(&data, "files/broken", 1, None, &[Fault::Status(500)]);
    let (source, gateway) = (slimfaas::start(&data), node().start().await);
    let import = ["import", "--from", &source.url()];
    let import = Operator::new().run_at(&gateway, &import).await;
    for part in [
        "4 could not be copied",
        "\"..\"",
        "\"line\\n\"",
        "\"lost\"",
        "\"broken\"",
    ] {
        import.ended(1, part);
    }
    assert_eq!(everything(&gateway).await.len(), 2);
}

#[tokio::test]
async fn a_private_source_or_a_full_target_stops_it_with_the_cause() {
    let (data, operator) = (Data::default(), Operator::new());
    put(&data, "sets/large", 100_000, None, &[]);
    let gateway = node().setting("SlimGate__QuotaBytes", "1000").start().await;
    for (source, cause) in [
        (
            Upstream::new(async || StatusCode::NOT_FOUND),
            "Data__DefaultVisibility",
        ),
        (Upstream::new(async || "<html>"), "not a list"),
        (slimfaas::start(&data), "SlimGate__QuotaBytes"),
    ] {
        let import = ["import", "--from", &source.url()];
        operator.run_at(&gateway, &import).await.ended(1, cause);
    }
}
