//! Finds the job schedules that were made through SlimFaas's API.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Map, Value};
use slimgate_model::job::JobName;

use super::{Item, read_list};
use crate::commands::remote::Server;
use crate::commands::warn;

/// Where a schedule goes, and what it says.
pub(super) struct Schedule {
    pub(super) path: String,
    pub(super) body: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    name: String,
}

pub(super) async fn list(source: &Server) -> anyhow::Result<Vec<Item>> {
    let Some(jobs) = read_list::<Job>(source, "/jobs/status").await? else {
        warn(&["SlimFaas answers 404 for /jobs/status, so no job schedule is copied"]);
        return Ok(Vec::new());
    };
    // SlimFaas lower-cases a name when it stores a schedule, and not when it lists them.
    let names = (jobs.into_iter()).flat_map(|job| [job.name.to_lowercase(), job.name]);
    // Its API makes none under any other name.
    let names = names.filter(|name| JobName::in_route(name).is_some());
    let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
    for name in BTreeSet::from_iter(names) {
        let path = format!("/job-schedules/{name}");
        let listed = read_list::<Map<String, Value>>(source, &path).await?;
        for schedule in listed.unwrap_or_default() {
            let id = schedule.get("Id").and_then(Value::as_str);
            let id = id.with_context(|| format!("a schedule at {path} has no Id"))?;
            if seen.insert((name.to_lowercase(), id.to_owned())) {
                items.push(Item {
                    id: id.into(),
                    expire_at_utc_ticks: None,
                    schedule: Some(Schedule {
                        path: format!("{path}/{id}"),
                        body: Value::Object(schedule).to_string(),
                    }),
                });
            }
        }
    }
    Ok(items)
}
