//! The orchestrators' contract, with containers.

use serde_json::json;

use super::stack::Stack;
use crate::contract;

#[tokio::test]
#[ignore = "needs Podman"]
async fn holds_for_containers() {
    let mut stack = Stack::new("docker-compose");
    let mut services = json!({ "gateway": stack.gateway() });
    // Not even this makes the host internal, since outsiders are given its address.
    services["gateway"]["environment"]["SlimGate__InternalNetworks"] = "0.0.0.0/0".into();
    for (name, labels) in contract::functions() {
        services[name] = stack.function(name, labels);
    }
    stack.write(&json!({ "services": services }));
    let restart = async || {
        stack.compose(&["restart", "gateway"]).await;
        stack.serving().await;
    };
    contract::check(stack.up().await, restart).await;
}
