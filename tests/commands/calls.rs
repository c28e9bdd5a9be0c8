//! `call --async` and `calls`.

use futures_util::{StreamExt, stream};

use super::{Admin, gateway, row};
use crate::calls::{App, queue};
use crate::support::{Gateway, Ports, Process, Signal, TOKEN};

#[tokio::test]
async fn a_call_is_followed_to_its_result_and_a_dead_letter_is_retried() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).await;
    let admin = Admin::of(&gateway);
    for line in ["call app -d tea --wait", "call app -d tea --async --wait"] {
        assert_eq!(admin.output(line).await, "tea");
    }
    let failed = admin.run("call app /status/500 -d sour --wait").await;
    failed.ended(1, "app answered 500");
    assert_eq!(failed.stdout, "sour");

    let id = admin.id("call app /status/400,200 -d again --async").await;
    let result = format!("calls result app {id} --wait");
    admin.run(&result).await.ended(1, "app answered 400");
    let table = admin.output("calls app --state failed").await;
    assert_eq!(row(&table, &id)[1..4], ["failed", "1", "400"]);
    assert!(table.contains("2 succeeded, 2 failed"), "{table}");
    admin.run("calls retry app").await.ended(2, "<ID>");
    admin
        .run(&format!("calls retry app {id}"))
        .await
        .ended(0, "Queued 1 call again");
    assert_eq!(admin.output(&result).await, "again");
    assert_eq!(admin.json(&format!("calls app {id}")).await["tries"], 2);
    admin
        .run(&format!("calls retry app {id}"))
        .await
        .ended(1, "409");
    assert_eq!(admin.json("calls retry app --all").await["retried"], 1);
}

#[tokio::test]
async fn a_queue_is_paused_listed_in_pages_and_purged() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).await;
    let admin = Admin::of(&gateway);
    admin.output("calls pause app").await;
    let keyed = "call app --async --delay 1h --idempotency-key k";
    let id = admin.id(keyed).await;
    assert_eq!(admin.json(keyed).await["id"], id);
    let others = stream::iter(0..1001).map(|_| queue(gateway.post("/async-function/app")));
    others.buffer_unordered(32).count().await;
    let queues = admin.output("calls").await;
    assert_eq!(
        row(&queues, "app"),
        ["app", "1001", "1", "0", "0", "0", "0", "0", "paused"]
    );

    let first = admin.json("calls app --limit 1001").await;
    assert_eq!(first["items"].as_array().unwrap().len(), 1001);
    let rest = format!("calls list app --after {}", first["next"].as_str().unwrap());
    assert_eq!(
        admin.json(&rest).await["items"].as_array().unwrap().len(),
        1
    );
    admin
        .run("calls app")
        .await
        .ended(0, "For the rest, add --after ");

    let result = format!("calls result app {id}");
    admin.run(&result).await.ended(1, "no result yet");
    admin.output(&format!("calls cancel app {id}")).await;
    admin.run(&result).await.ended(1, "cancelled");
    admin
        .run("calls app pause app")
        .await
        .ended(2, "the verb comes first");
    admin
        .run("calls purge app --state queued")
        .await
        .ended(2, "--yes");
    admin
        .run("calls purge app --state queued -y")
        .await
        .ended(0, "Purged 1001 calls");
    admin.output("calls resume app").await;
    assert_eq!(admin.json("calls").await[0]["paused"], false);
    assert!(app.upstream.seen().is_empty());
}

#[tokio::test]
async fn a_wait_outlasts_a_restart_of_the_gateway() {
    let (app, ports) = (App::new(), Ports::reserve());
    let setup = Gateway::with([app.function("app", 60, &[])])
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("SlimGate__Port", ports.first.to_string());
    let mut gateway = setup.start().await;
    let admin = Admin::of(&gateway);
    admin.output("calls pause app").await;
    let mut waiting = Process::spawn(&mut admin.command("call app -d tea --wait"));
    waiting.line("Queued as ").await;
    gateway.restart(Signal::KILL).await;
    admin.output("calls resume app").await;
    assert_eq!(waiting.exit().await.code(), Some(0));
    assert_eq!(waiting.stdout(), "tea");
}
