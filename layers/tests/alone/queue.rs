use std::time::Duration;

use slimgate_layers::model::{Catalog, FunctionCall, Tags, Target};
use slimgate_layers::queue::{AsyncCall, QueueLayer};
use tower::{Layer, ServiceExt};

use crate::{mirror, publish, request};

#[tokio::test]
async fn an_async_call_is_queued_with_its_terms_and_any_other_request_passes() {
    let queue = QueueLayer(async |call: AsyncCall| {
        assert_eq!(call.delay, Duration::from_millis(1500));
        assert_eq!(call.key.unwrap(), "k");
        Ok("7".to_owned())
    });
    let terms = [("slimgate-delay", "1.5"), ("idempotency-key", "k")];
    let send = async |headers: &[(&str, &str)], is_async: bool| {
        let mut request = request("POST /", headers);
        let call = FunctionCall {
            function: publish(&Catalog::default(), "app", &[], &[]),
            prefix_len: 0,
        };
        Tags::of_mut(&mut request).target = is_async.then_some(Target::Async(call));
        queue.layer(mirror()).oneshot(request).await
    };
    let accepted = send(&terms, true).await.unwrap();
    assert_eq!(accepted.status(), 202);
    assert_eq!(accepted.headers()["location"], "/async-calls/app/7");
    assert_eq!(send(&terms, false).await.unwrap().status(), 200);
    let twice = send(&[terms[1], terms[1]], true).await;
    assert_eq!(twice.unwrap_err().status(), 400);
}
