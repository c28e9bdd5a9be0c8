//! The layers above admission, and visibility.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::header::AUTHORIZATION;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use slimgate_layers::adapt::App;
use slimgate_layers::body_limit::BodyLimitLayer;
use slimgate_layers::mcp_meta::{BUDGET_BYTES, MAX_BODY_BYTES, Mapping, McpMetaLayer};
use slimgate_layers::model::{Body, Catalog, Cause, Refusal, Request, Target};
use slimgate_layers::reply::ReplyLayer;
use slimgate_layers::resolve::{ByPath, ResolveLayer};
use slimgate_layers::visibility::VisibilityLayer;
use tower::{Layer, ServiceExt};

use crate::{call_to, mirror, publish, request, tags_of};

fn mcp_layer() -> McpMetaLayer {
    McpMetaLayer::new(
        Mapping::new([("authToken".into(), AUTHORIZATION)].into()).expect("an allowed header"),
    )
}

fn mcp_call(visibility: &str, body: Body) -> Request {
    let annotations = [
        ("SlimGate/Mcp", "/mcp"),
        ("SlimFaas/DefaultVisibility", visibility),
    ];
    call_to(
        &publish(&Catalog::default(), "f", &annotations, &[]),
        "POST /mcp",
    )
    .map(|_| body)
}

#[tokio::test(start_paused = true)]
async fn a_call_is_held_until_the_first_catalog() {
    let catalog = Catalog::default();
    let by_path = ByPath {
        catalog: catalog.clone(),
        private_prefixes: [].into(),
    };
    let resolve = ResolveLayer(by_path).layer(mirror());
    let call = |line| tokio::spawn(resolve.clone().oneshot(request(line, &[])));

    assert!(call("GET /health").await.unwrap().is_ok());
    assert_eq!(
        call("GET /function/f").await.unwrap().unwrap_err().cause(),
        Cause::NotReady
    );
    let held = call("GET /Function/f/x");
    tokio::time::sleep(Duration::from_secs(1)).await;
    publish(&catalog, "f", &[], &[]);
    catalog.mark_complete();
    let response = held.await.unwrap().unwrap();
    assert!(
        matches!(&tags_of(&response).target, Some(Target::Function(call)) if call.prefix_len == 11)
    );
}

#[tokio::test]
async fn an_mcp_error_does_not_betray_a_private_function() {
    let stack = mcp_layer()
        .refuse_after_visibility()
        .layer(VisibilityLayer.layer(mirror()));
    for (visibility, cause) in [("Private", Cause::NotFound), ("Public", Cause::BadRequest)] {
        let call = mcp_call(visibility, "[".repeat(1000).into());
        assert_eq!(
            stack.clone().oneshot(call).await.unwrap_err().cause(),
            cause
        );
    }
}

#[tokio::test(start_paused = true)]
async fn mcp_messages_share_a_budget_and_have_a_deadline() {
    let stack = mcp_layer().layer(mirror());
    let send = |body: Body| stack.clone().oneshot(mcp_call("Public", body));
    let large = Bytes::from(vec![b'x'; MAX_BODY_BYTES]);

    let mut held = Vec::new();
    for _ in 0..BUDGET_BYTES / MAX_BODY_BYTES {
        held.push(send(large.clone().into()).await.unwrap());
    }
    assert_eq!(
        send(large.clone().into()).await.unwrap_err().cause(),
        Cause::NodeBusy
    );
    let small = send(r#"{"params":{"_meta":{"authToken":"t"}}}"#.into())
        .await
        .unwrap();
    assert_eq!(small.headers()[AUTHORIZATION], "Bearer t");
    held.pop();
    assert!(send(large.into()).await.is_ok());

    let silent = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Refusal>>());
    assert_eq!(
        send(Body::new(silent)).await.unwrap_err().cause(),
        Cause::SlowBody
    );
}

#[tokio::test]
async fn a_body_of_unknown_length_fails_when_it_passes_the_limit() {
    for (limit, cause) in [(8, None), (7, Some(Cause::TooLarge))] {
        let frames = ["four", "more"].map(|it| Ok::<_, Refusal>(Frame::data(Bytes::from(it))));
        let upload =
            request("POST /", &[]).map(|_| Body::new(StreamBody::new(stream::iter(frames))));
        let echo = BodyLimitLayer(limit)
            .layer(mirror())
            .oneshot(upload)
            .await
            .unwrap();
        assert_eq!(
            echo.into_body().collect().await.err().map(|it| it.cause()),
            cause
        );
    }
}

#[tokio::test]
async fn a_handlers_refusal_becomes_a_problem_without_its_note() {
    let refuse = async || {
        Refusal::new(Cause::StoreBusy, "Try \"later\".")
            .with_note("private")
            .with_retry_after(Duration::from_secs(3))
    };
    let stack = ReplyLayer.layer(App(axum::Router::new().fallback(refuse)));
    let Ok(response) = stack.oneshot(request("GET /", &[])).await;
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "3");
    assert_eq!(
        response.headers()["content-type"],
        "application/problem+json"
    );
    let text = str::from_utf8(response.body().as_bytes().unwrap()).unwrap();
    let problem: serde_json::Value = serde_json::from_str(text).unwrap();
    assert_eq!(problem["detail"], "Try \"later\".");
    assert!(!text.contains("private"));
}
