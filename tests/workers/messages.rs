//! Async calls and events, as text messages.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Hub, configured, until_workers};
use crate::support::{Reply, Worker};

async fn call_back(worker: &mut Worker, request: &Value, status: u16) {
    let id = request["payload"]["elementId"].as_str().unwrap();
    let payload = json!({ "elementId": id, "statusCode": status });
    worker.say(3, id, payload).await;
}

/// The call's state and last status, once it has ended.
async fn outcome(hub: &Hub, accepted: &Reply) -> Value {
    let path = format!("{}?wait=50", accepted.header("location").unwrap());
    let call = hub.get(&path).send().await.json();
    json!([call["state"], call["lastStatus"], call["tries"]])
}

#[tokio::test]
async fn an_event_goes_once_to_every_worker_even_a_full_one() {
    let hub = Hub::start().await;
    let configuration =
        json!({ "subscribeEvents": [{ "name": "a b" }], "numberParallelRequestPerPod": 1 });
    let mut full = hub.worker(configuration.clone()).await;
    let _call = tokio::spawn(hub.get("/function/job").send());
    full.bare_call().await;
    let mut workers = [full, hub.worker(configuration).await];
    for (method, rest, body, path, query, sent) in [
        ("POST", "/x/y%21?k=1", "hi", "x/y!", "?k=1", json!("aGk=")),
        ("POST", "", "", "", "", json!("")),
        ("GET", "/", "", "", "", Value::Null),
    ] {
        let event = hub.call(method, &format!("/publish-event/a%20b{rest}"));
        assert_eq!(event.header("x-a", "1").body(body).send().await.status, 204);
        for worker in &mut workers {
            let mut event = worker.hear(4).await;
            assert_eq!(event["correlationId"].as_str().unwrap().len(), 32);
            assert_eq!(event["payload"]["headers"].take()["X-A"], json!(["1"]));
            let expected = json!({
                "eventName": "a b", "method": method, "path": path, "query": query, "headers": null, "body": sent,
            });
            assert_eq!(event["payload"], expected);
            worker.sync().await;
        }
    }
}

#[tokio::test]
async fn events_do_not_pile_up_for_workers_that_do_not_read() {
    let hub = Hub::start().await;
    let mut configuration = configured(&json!({ "DefaultPublish": { "HttpTimeout": 4 } }));
    configuration["subscribeEvents"] = json!([{ "name": "e" }]);
    let _workers = join_all((0..8).map(|_| hub.worker(configuration.clone()))).await;
    let before = hub.process.peak_resident_mib();
    let publish = |_| hub.post("/publish-event/e").body(vec![0; 750 << 10]).send();
    for reply in join_all((0..40).map(publish)).await {
        assert_eq!(reply.status, 204);
    }
    assert!(hub.metric("slimgate_event_failures_total", &[]).await > 0.0);
    let grown = hub.process.peak_resident_mib() - before;
    assert!(grown < 128.0, "312 MiB of messages, and {grown} MiB kept");
}

#[tokio::test]
async fn a_body_that_no_message_can_hold_is_refused_when_it_comes() {
    let hub = Hub::start().await;
    let mut worker = hub
        .worker(json!({ "subscribeEvents": [{ "name": "e" }] }))
        .await;
    for (path, status) in [("/publish-event/e", 204), ("/async-function/job", 202)] {
        let detail = hub
            .post(path)
            .body(vec![0; 768 << 10])
            .send()
            .await
            .refusal(413);
        let limit: usize = detail.split(' ').find_map(|it| it.parse().ok()).unwrap();
        assert!(limit > 760 << 10, "{detail}");
        let largest = tokio::spawn(hub.post(path).body(vec![0; limit]).send());
        let message = worker.next().await.unwrap();
        assert!((limit / 3 * 4..=1 << 20).contains(&message.len()));
        assert_eq!(largest.await.unwrap().status, status);
    }
}

#[tokio::test]
async fn an_async_call_is_tried_by_the_workers_own_configuration() {
    let hub = Hub::start().await;
    let policy = json!({ "HttpTimeout": 3, "TimeoutRetries": [0, 0], "HttpStatusRetries": [418] });
    let mut worker = hub
        .worker(configured(&json!({ "DefaultAsync": policy })))
        .await;
    let call = hub.post("/async-function/JOB/a/b?c").body("hi");
    let accepted = call.header("authorization", "Basic eA==").send().await;
    let id = accepted.header("slimfaas-element-id").unwrap();
    // A status to retry, then silence, then the last try.
    for (number, status) in [(1, Some(418)), (2, None), (3, Some(201))] {
        let mut request = worker.hear(2).await;
        assert_eq!(request["correlationId"], id);
        let headers = request["payload"]["headers"].take();
        assert_eq!(headers["Authorization"], json!(["Basic eA=="]));
        assert_eq!(headers["Host"], json!([hub.address.to_string()]));
        assert!(
            !headers.to_string().to_lowercase().contains("slimfaas-"),
            "{headers}"
        );
        let expected = json!({
            "elementId": id, "method": "POST", "path": "a/b", "query": "?c", "headers": null,
            "body": "aGk=", "isLastTry": number == 3, "tryNumber": number,
        });
        assert_eq!(request["payload"], expected);
        if let Some(status) = status {
            call_back(&mut worker, &request, status).await;
        }
    }
    assert_eq!(outcome(&hub, &accepted).await, json!(["succeeded", 201, 3]));
    let listed = hub.get("/async-calls/JOB").send().await.json();
    assert_eq!(listed["items"][0]["id"], id);
}

#[tokio::test]
async fn only_the_final_callback_of_the_right_connection_ends_a_call() {
    let hub = Hub::start().await;
    let mut worker = hub.worker(json!({})).await;
    let accepted = hub.post("/async-function/job").send().await;
    let request = worker.hear(2).await;
    let id = accepted.header("slimfaas-element-id").unwrap();

    let mut other = hub.worker(json!({})).await;
    call_back(&mut other, &request, 400).await;
    other.sync().await;
    let by_http = hub.post(&format!("/async-function-callback/job/{id}/error"));
    by_http.send().await.refusal(404);
    call_back(&mut worker, &request, 202).await;
    worker.say(3, "", json!({ "elementId": id })).await;
    assert_eq!(outcome(&hub, &accepted).await, json!(["succeeded", 200, 1]));
}

#[tokio::test]
async fn calls_outlast_their_workers_and_a_full_worker_costs_no_try() {
    let hub = Hub::start().await;
    let mut configuration = configured(&json!({ "DefaultAsync": { "TimeoutRetries": [0] } }));
    configuration["numberParallelRequestPerPod"] = 1.into();
    let mut worker = hub.worker(configuration.clone()).await;
    let sync = tokio::spawn(hub.get("/function/job").send());
    let stream = worker.bare_call().await;
    let accepted = hub.post("/async-function/job").send().await;
    crate::support::eventually("a try is handed back", async || {
        let labels = [("function", "job"), ("code", "503")];
        hub.metric("slimgate_function_calls_total", &labels).await > 0.0
    })
    .await;
    worker.answer(&stream, json!({}), "").await;
    sync.await.unwrap();
    assert_eq!(worker.hear(2).await["payload"]["tryNumber"], 1);

    drop(worker);
    until_workers(**hub, 0).await;
    hub.post("/async-function/job").send().await.refusal(404);
    let mut worker = hub.worker(configuration).await;
    let request = worker.hear(2).await;
    assert_eq!(request["payload"]["tryNumber"], 2);
    call_back(&mut worker, &request, 200).await;
    assert_eq!(outcome(&hub, &accepted).await, json!(["succeeded", 200, 2]));
}
