//! Dead letters, lists, and steering a queue.

use serde_json::json;

use super::{App, gateway, list, queue};
use crate::support::{Operator, Signal, TOKEN};

#[tokio::test]
async fn every_call_reports_its_fate_and_dead_letters_can_be_replayed() {
    let app = App::new();
    let functions = [
        app.function("app", 60, &[0]),
        app.function("gone", 60, &[1; 99]),
    ];
    let mut gateway = gateway(functions).start().await;
    let good = queue(gateway.post("/async-function/app")).await;
    let bad = queue(
        gateway
            .post("/async-function/app/status/500,500,500,200")
            .body("kept"),
    )
    .await;
    let orphan = queue(gateway.post("/async-function/gone/status/503")).await;
    assert_eq!(bad.ended(&gateway).await, "failed 2 500");
    orphan.until(&gateway, "retrying 1 503").await;

    let manifest = json!({ "functions": { "app": { "urls": [app.upstream.url()] } } });
    std::fs::write(gateway.folder().join("manifest.yaml"), manifest.to_string()).unwrap();
    gateway.restart(Signal::TERM).await;
    assert_eq!(good.brief(&gateway).await, "succeeded 1 200");
    let brief = orphan.brief(&gateway).await;
    assert!(
        brief.starts_with("retrying") && brief.ends_with("503"),
        "{brief}"
    );
    assert_eq!(list(&gateway, "gone").await["reason"], "unknown-function");
    let failed = list(&gateway, "app?state=failed").await;
    assert_eq!(
        failed["items"],
        json!([gateway.get(&bad.location).send().await.json()])
    );
    assert_eq!(failed["next"], json!(null));

    gateway.post(&good.at("/retry")).send().await.refusal(409);
    assert_eq!(gateway.post(&bad.at("/retry")).send().await.status, 202);
    assert_eq!(bad.ended(&gateway).await, "succeeded 4 200");
    assert_eq!(gateway.get(&bad.at("/result")).send().await.text(), "kept");
    assert_eq!(list(&gateway, "app?state=failed").await["items"], json!([]));
}

#[tokio::test]
async fn a_queue_can_be_paged_paused_retried_and_purged() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).start().await;
    let post = async |path: &str| {
        gateway
            .post(&format!("/async-calls/app/{path}"))
            .send()
            .await
    };
    let mut failed = Vec::new();
    for _ in 0..5 {
        queue(gateway.post("/async-function/app"))
            .await
            .ended(&gateway)
            .await;
        let call = queue(gateway.post("/async-function/app/status/400,200")).await;
        call.ended(&gateway).await;
        failed.push(call);
    }
    let (mut listed, mut query) = (Vec::new(), Some(String::new()));
    while let Some(after) = query {
        let page = list(&gateway, &format!("app?state=failed&limit=2{after}")).await;
        let items = page["items"].as_array().unwrap();
        assert!(items.len() <= 2);
        listed.extend(items.iter().map(|it| it["id"].as_str().unwrap().to_owned()));
        query = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    assert_eq!(listed, Vec::from_iter(failed.iter().map(|it| &*it.id)));

    assert_eq!(post("pause").await.status, 204);
    let doomed = queue(gateway.post("/async-function/app/doomed")).await;
    assert_eq!(list(&gateway, "app").await["reason"], "paused");
    assert_eq!(
        post("purge?state=queued").await.json(),
        json!({ "purged": 1 })
    );
    assert_eq!(doomed.brief(&gateway).await, "404");
    let retried = post("retry").await;
    assert_eq!(
        (retried.status, retried.json()),
        (202, json!({ "retried": 5 }))
    );
    assert_eq!(failed[0].brief(&gateway).await, "queued 1 400");
    assert_eq!(post("resume").await.status, 204);
    for call in &failed {
        assert_eq!(call.ended(&gateway).await, "succeeded 2 200");
    }
    assert_eq!(app.upstream.seen().len(), 15);
    assert_eq!(list(&gateway, "app").await["reason"], json!(null));

    for bad in ["purge", "purge?state=all"] {
        assert!(post(bad).await.refusal(400).contains("state"));
    }
    gateway
        .get("/async-calls/app?limit=0")
        .send()
        .await
        .refusal(400);
    gateway
        .post("/async-calls/other/pause")
        .send()
        .await
        .refusal(404);
}

#[tokio::test]
async fn a_backup_brings_waiting_calls_and_dead_letters_to_another_store() {
    let (app, operator) = (App::new(), Operator::new());
    let node = || gateway([app.function("app", 60, &[])]).setting("SlimGate__AdminToken", TOKEN);
    let (old, new) = tokio::join!(node().start(), node().start());
    let dead = queue(old.post("/async-function/app/status/400").body("why")).await;
    dead.ended(&old).await;
    old.post("/async-calls/app/pause").send().await;
    let waiting = queue(old.post("/async-function/app").body(vec![1; 200_000])).await;
    operator
        .run_at(&old, &["backup", "b"])
        .await
        .ended(0, "Wrote");
    operator
        .run_at(&new, &["restore", "b"])
        .await
        .ended(0, "Restored");

    assert_eq!(new.get(&dead.at("/result")).send().await.text(), "why");
    new.post("/async-calls/app/resume").send().await;
    let result = new.get(&waiting.at("/result?wait=50")).send().await;
    assert!(result.body == vec![1; 200_000]);
}
