//! The stream's settings, and watchers who do not read.

use std::time::Instant;

use serde_json::json;

use super::watcher::Watcher;
use super::{TOKEN, as_admin, gateway};
use crate::support::{Function, Signal, Upstream, eventually};

const STREAM: &str = "/status-functions-stream";

#[tokio::test]
async fn clients_and_events_are_limited_as_set() {
    let app = Upstream::echo();
    let gateway = gateway([Function::new("app", app.url())])
        .setting("SlimFaas__StatusStream__MaxSseClients", "1")
        .setting("SlimFaas__StatusStream__RecentActivityLimit", "3")
        .setting("SlimFaas__StatusStream__LiveEventSamplingRatio", "0");
    let gateway = gateway.start().await;
    let mut watcher = as_admin(&gateway, "?changes=true").await;
    watcher.next("state").await;
    let outsider = gateway.get(STREAM).open().await;
    assert_eq!(outsider.status, 200);
    for refused in [gateway.get(STREAM), gateway.get(STREAM).bearer(TOKEN)] {
        let refused = refused.send().await;
        assert_eq!(
            (refused.status, refused.text()),
            (429, "Too many status stream clients.")
        );
    }
    gateway.get("/function/app").send().await;
    watcher.until_calls("app", 1).await;
    assert!(!watcher.text.contains("event: activity"));
    let own = gateway.get("/internal/activity-events").bearer(TOKEN);
    assert_eq!(own.send().await.json().as_array().unwrap().len(), 3);
    drop(watcher);
    let has_room = async || gateway.get(STREAM).bearer(TOKEN).open().await.status == 200;
    eventually("its place is free", has_room).await;
}

#[tokio::test]
async fn outsiders_have_a_hundred_streams_and_record_no_private_call() {
    let app = Upstream::echo();
    let secret =
        Function::new("secret", app.url()).annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = gateway([Function::new("app", app.url()), secret])
        .start()
        .await;
    let mut outsiders = Vec::new();
    for _ in 0..100 {
        outsiders.push(Watcher::open(gateway.get(STREAM)).await);
    }
    assert_eq!(gateway.get(STREAM).send().await.status, 429);
    outsiders[0].next("state").await;
    for path in ["/function/secret", "/function/app"] {
        assert_eq!(gateway.get(path).bearer(TOKEN).send().await.status, 200);
    }
    outsiders[0].events(4).await;
    let state = as_admin(&gateway, "").await.next("state").await;
    let recorded = state["RecentActivity"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(recorded.map(|it| &it["Function"])),
        ["app"; 4]
    );
}

#[tokio::test]
async fn a_watcher_gets_its_share_of_events_in_frames_of_the_size_set() {
    let app = Upstream::echo();
    let gateway = gateway([Function::new("app", app.url())])
        .setting("SlimFaas__StatusStream__MaxLiveEventsPerSecond", "2")
        .setting("SlimFaas__StatusStream__LiveActivityBatchSize", "1");
    let gateway = gateway.start().await;
    let mut watcher = as_admin(&gateway, "?changes=true").await;
    let began = Instant::now();
    watcher.next("state").await;
    for _ in 0..20 {
        gateway.get("/function/app").send().await;
    }
    watcher.events(2).await;
    watcher.until_calls("app", 20).await;
    let sent = watcher.text.matches("event: activity").count() as u64;
    assert!(
        (2..=2 * (began.elapsed().as_secs() + 2)).contains(&sent),
        "{sent}"
    );
    assert!(!watcher.text.contains("activity_batch"));
}

#[tokio::test]
async fn with_the_front_disabled_states_come_and_nothing_is_recorded() {
    let app = Upstream::echo();
    let gateway = gateway([Function::new("app", app.url())]);
    let gateway = gateway
        .setting("SlimFaas__EnableFront", "false")
        .start()
        .await;
    let mut watcher = as_admin(&gateway, "?changes=true").await;
    let state = watcher.next("state").await;
    assert!(state["FrontEnabled"] == false && state["FrontMessage"].is_string());
    gateway.get("/function/app").send().await;
    let call = gateway
        .post("/async-function/app")
        .header("slimgate-delay", "600");
    call.send().await;
    watcher.until(|it| it["Queues"][0]["Length"] == 1).await;
    watcher.until_calls("app", 0).await;
    let own = gateway.get("/internal/activity-events").bearer(TOKEN);
    assert_eq!(own.send().await.json(), json!([]));
}

#[tokio::test]
async fn a_watcher_who_reads_nothing_holds_up_neither_others_nor_a_shutdown() {
    let app = Upstream::echo();
    // A frame is then a megabyte, and twenty are more than any socket holds.
    let events = Vec::from_iter((0..40).map(|it| format!("{it:0>500}"))).join(",");
    let function = |it| Function::new(&format!("fn{it}"), app.url());
    let functions = (0..50).map(|it| function(it).annotation("SlimFaas/SubscribeEvents", &events));
    let gateway = gateway(functions).setting("SlimGate__ShutdownTimeoutSeconds", "600");
    let mut gateway = gateway.start().await;
    let _stuck = [
        gateway.get(STREAM).open().await,
        gateway.http2().get(STREAM).open().await,
    ];
    let mut reader = as_admin(&gateway, "?changes=true").await;
    let mut skip = async |frames| {
        for _ in 0..frames {
            reader.next("changes").await;
        }
    };
    skip(30).await;
    let before = gateway.process.anonymous_mib();
    skip(40).await;
    let grown = gateway.process.anonymous_mib() - before;
    assert!(grown < 20.0, "{grown} MiB");

    gateway.process.signal(Signal::TERM);
    assert_eq!(reader.stream.finish().await.status, 200);
    assert_eq!(gateway.process.exit().await.code(), Some(0));
}
