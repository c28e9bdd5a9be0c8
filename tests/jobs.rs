//! The routes, queues and schedules of jobs. `job_contract` has what each orchestrator must do.

mod access;
mod queue;
mod routes;
mod schedules;

use serde_json::{Value, json};

use crate::contract::Subject;
use crate::job_contract::Runs;
use crate::local::project::Project;
use crate::support::{Client, Gateway, TOKEN};

/// A gateway that cannot run jobs, so each run fails as soon as it has a slot.
async fn gateway(definitions: Value) -> Gateway {
    let setting = json!({ "Configurations": definitions }).to_string();
    let setup = Gateway::with([]).setting("SlimGate__AdminToken", TOKEN);
    (setup
        .setting("SlimFaas__JobsConfiguration", setting)
        .start())
    .await
}

/// A definition whose runs stay queued.
fn held(visibility: &str) -> Value {
    json!({ "Image": "reg.test/etl:1", "Visibility": visibility, "NumberParallelJob": 0 })
}

/// Adds the job `task`, which gives `script` the request's arguments and has one try.
fn with_task(mut project: Project, parallel: u32, script: &str) -> Project {
    project.manifest["jobs"]["task"] = json!({
        "command": ["sh", "-c", script, "task"],
        "annotations": { "SlimFaas/Job": true, "SlimFaas/NumberParallelJob": parallel },
        "backoffLimit": 0,
    });
    project
}

fn runs(gateway: Client, name: &str) -> Runs<'_> {
    let token = TOKEN;
    Runs(Subject { gateway, token }, name)
}

/// One key of each item.
fn column(items: &[Value], key: &str) -> Vec<Value> {
    items.iter().map(|it| it[key].clone()).collect()
}
