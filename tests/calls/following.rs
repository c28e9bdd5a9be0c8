//! What the caller of an async call can ask for, and learn.

use super::{App, gateway, gauge, queue};
use crate::support::{Call, piped_body};

#[tokio::test]
async fn a_wait_holds_until_the_call_ends_and_the_result_is_the_functions_own() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).start().await;
    let call = gateway
        .post("/async-function/app/hold?token=s3cret")
        .bearer("s3cret");
    let call = queue(call.body("hello")).await;
    app.until_called(1).await;
    assert_eq!(gateway.get(&call.at("/result")).send().await.status, 202);
    let running = gateway.get(&call.at("?wait=0.05")).send().await;
    assert_eq!(running.json()["state"], "running");
    assert_eq!(running.json()["id"], call.id);
    assert!(!running.text().contains("s3cret"));
    for bad in ["?wait=-1", "?wait=soon", "?wait=NaN"] {
        assert!(
            gateway
                .get(&call.at(bad))
                .send()
                .await
                .refusal(400)
                .contains("wait")
        );
    }

    let waiting = tokio::spawn(gateway.get(&call.at("?wait=1000")).send());
    app.release(1);
    let ended = waiting.await.unwrap().json();
    assert_eq!(ended["state"], "succeeded");
    let times = ["createdAt", "startedAt", "endedAt"].map(|it| ended[it].as_str().unwrap());
    assert!(times.is_sorted() && times[0].ends_with('Z'), "{times:?}");
    let result = gateway.get(&call.at("/result")).send().await;
    assert_eq!((result.status, result.text()), (200, "hello"));
    assert_eq!(result.header("content-type"), Some("text/x-echo"));
    assert_eq!(result.header("set-cookie"), None);

    let failed = queue(
        gateway
            .post("/async-function/app/status/418")
            .body("teapot"),
    )
    .await;
    let result = gateway.get(&failed.at("/result?wait=60")).send().await;
    assert_eq!((result.status, result.text()), (418, "teapot"));
}

#[tokio::test]
async fn a_cancelled_call_is_not_run_or_is_broken_off() {
    let app = App::new();
    let function = app.function("app", 60, &[0]);
    let gateway = gateway([function.annotation("SlimFaas/NumberParallelRequest", "1")]);
    let gateway = gateway.start().await;
    let running = queue(gateway.post("/async-function/app/hold")).await;
    let waiting = queue(gateway.post("/async-function/app/never")).await;
    let last = queue(gateway.post("/async-function/app/last")).await;
    app.until_called(1).await;
    for call in [&waiting, &waiting, &running] {
        assert_eq!(
            gateway.call("DELETE", &call.location).send().await.status,
            204
        );
    }
    assert_eq!(last.ended(&gateway).await, "succeeded 1 200");
    gateway.until_calls("app", 0, 0).await;
    assert_eq!(app.upstream.targets(), ["/hold", "/last"]);
    assert_eq!(waiting.brief(&gateway).await, "cancelled 0 null");
    assert_eq!(running.brief(&gateway).await, "cancelled 1 null");
    gateway
        .get(&running.at("/result"))
        .send()
        .await
        .refusal(410);
    gateway
        .call("DELETE", &last.location)
        .send()
        .await
        .refusal(409);
}

#[tokio::test]
async fn a_delayed_call_runs_no_sooner_than_asked() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[])]).start().await;
    let delayed = |delay| {
        gateway
            .post("/async-function/app")
            .header("SlimGate-Delay", delay)
    };
    let late = queue(delayed("3600")).await;
    let began = std::time::Instant::now();
    let soon = queue(delayed("0.5")).await;
    assert_eq!(soon.ended(&gateway).await, "succeeded 1 200");
    assert!(began.elapsed().as_millis() >= 498);
    assert_eq!(app.upstream.header("slimgate-delay"), None);
    assert_eq!(late.brief(&gateway).await, "queued 0 null");
    assert_eq!(
        gauge(&gateway, "slimfaas_function_queue_ready_items").await,
        0.0
    );
    assert_eq!(
        gauge(&gateway, "slimgate_function_queue_delayed_items").await,
        1.0
    );
    for bad in ["-1", "soon", "", "inf", "31622401"] {
        assert!(
            delayed(bad)
                .send()
                .await
                .refusal(400)
                .contains("SlimGate-Delay")
        );
    }
}

#[tokio::test]
async fn a_key_makes_a_repeat_by_the_same_caller_harmless() {
    let app = App::new();
    let gateway = gateway(["app", "other"].map(|name| app.function(name, 60, &[])));
    let gateway = gateway.start().await;
    let keyed = |call: Call| call.header("Idempotency-Key", "order-1").body("a");
    let post = |source, path| keyed(gateway.at(source).post(path));
    let original = || post("127.0.0.1", "/async-function/app/x");
    let (first, second) = tokio::join!(queue(original()), queue(original()));
    assert_eq!(first, second);
    first.ended(&gateway).await;
    assert_eq!(queue(original()).await, first);
    assert_eq!(app.upstream.seen().len(), 1);

    for other in [
        original().body("b"),
        post("127.0.0.1", "/async-function/app/x?y"),
        keyed(gateway.call("PUT", "/async-function/app/x")),
    ] {
        other.send().await.refusal(422);
    }
    let ann = queue(original().bearer("ann")).await;
    assert_eq!(
        queue(post("127.0.0.2", "/async-function/app/x").bearer("ann")).await,
        ann
    );
    for other in [
        original().bearer("bob"),
        post("127.0.0.2", "/async-function/app/x"),
        post("127.0.0.1", "/async-function/other/x"),
    ] {
        assert!(![&first.id, &ann.id].contains(&&queue(other).await.id));
    }
    let long = gateway
        .post("/async-function/app")
        .header("Idempotency-Key", &"k".repeat(256));
    long.send().await.refusal(400);
}

#[tokio::test]
async fn large_bodies_and_results_pass_whole_up_to_their_limits() {
    let app = App::new();
    let gateway = gateway([app.function("app", 60, &[0])])
        .setting("SlimGate__MaxAsyncResultBytes", "2000000")
        .setting("Kestrel__Limits__MaxRequestBodySize", "3000000");
    let gateway = gateway.start().await;
    let bytes = |size| Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(size));
    let post = || gateway.post("/async-function/app/status/500,200");
    for size in [120 << 10, (120 << 10) + 1, 2_000_000] {
        let (body, (frames, chunked)) = (bytes(size), piped_body());
        for piece in body.chunks(50_000) {
            frames
                .send(hyper::body::Frame::data(piece.to_vec().into()))
                .unwrap();
        }
        drop(frames);
        let call = queue(post().body(chunked)).await;
        assert_eq!(call.ended(&gateway).await, "succeeded 2 200");
        assert_eq!(
            app.upstream.header("content-length"),
            Some(size.to_string())
        );
        assert!(gateway.get(&call.at("/result")).send().await.body == body);
    }
    let call = queue(post().body(bytes(2_000_001))).await;
    assert_eq!(call.ended(&gateway).await, "succeeded 2 200");
    let detail = gateway.get(&call.at("/result")).send().await.refusal(410);
    assert!(detail.contains("SlimGate__MaxAsyncResultBytes"));

    let (_never, body) = piped_body();
    post()
        .header("content-length", "3000001")
        .body(body)
        .send()
        .await
        .refusal(413);
}
