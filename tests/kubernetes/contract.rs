//! The orchestrators' contract, with Deployments.

use serde_json::json;

use super::{Namespace, TOKEN, function};
use crate::contract::{self, Subject};

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn holds_for_deployments() {
    let space = Namespace::new().await;
    for (name, annotations) in contract::functions() {
        space.apply(&function(name, annotations)).await;
    }
    let subject = Subject {
        gateway: space.install(json!({ "replicas": 1 })).await,
        token: TOKEN,
    };
    let restart = async || {
        space.delete_pods(&["slimgate-0"]).await;
        space.ready_pod("slimgate-0").await;
        space.service("slimgate").await;
    };
    contract::check(subject, restart).await;
}
