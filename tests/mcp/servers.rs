//! Functions and remote servers that speak MCP themselves.

mod agent;
mod official;
mod passing;
mod server;
mod sleeping;
mod stdio;

use serde_json::{Value, json};

use crate::local::project::{IDLE, Project, Running};

/// The manifest's entry for the test server, which sleeps after a second.
fn entry(environment: Value, mut annotations: Value) -> Value {
    annotations["SlimGate/Mcp"] = "/rpc".into();
    annotations[IDLE] = 1.into();
    json!({ "command": server::command(), "environment": environment, "annotations": annotations })
}

/// Returns once the gateway has asked the function for its lists, and it sleeps again.
async fn until_learnt(project: &Project, up: &Running, name: &str) {
    project.until_noted(&format!("{name}/started"), 1).await;
    up.until_size(name, (0, 0)).await;
}
