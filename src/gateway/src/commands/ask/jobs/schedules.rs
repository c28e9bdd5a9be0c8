//! `slimgate jobs schedules`, `schedule` and `unschedule`.

use clap::Args;
use http::Method;
use serde_json::{Value, json};
use slimgate_model::job::{JobName, JobRequest};
use slimgate_store::Id;

use super::definitions;
use super::run::{Order, submit};
use crate::commands::Failure;
use crate::commands::ask::gateway::{Gateway, items};
use crate::commands::ask::time;
use crate::commands::output::{Table, text};

const ROUTE: &str = "job-schedules";

#[derive(Args)]
pub(super) struct Arguments {
    /// The job
    name: JobName,
    /// When, in quotes, such as '30 6 * * mon-fri' or @daily
    cron: String,
    #[command(flatten)]
    order: Order,
    /// An IANA name such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", alias = "timezone")]
    time_zone: Option<String>,
}

impl Arguments {
    pub(super) async fn run(self, gateway: &Gateway) -> Result<(), Failure> {
        let request = JobRequest {
            schedule: Some(self.cron),
            time_zone: self.time_zone,
            ..self.order.request()?
        };
        definitions(gateway, Some(&self.name)).await?;
        let id = submit(gateway, (ROUTE, &self.name), &request, None).await?;
        gateway.show(&json!({ "Id": id }), || &id)
    }
}

/// Those of the configuration and those of the API.
pub(super) async fn list(gateway: &Gateway, name: Option<&JobName>) -> Result<(), Failure> {
    let jobs = definitions(gateway, name).await?;
    let schedules = Value::from_iter(jobs.iter().flat_map(|job| {
        let objects = items(&job["Schedules"]).iter().filter_map(Value::as_object);
        objects.cloned().map(|mut schedule| {
            schedule.insert("Job".into(), job["Name"].clone());
            schedule
        })
    }));
    gateway.show(&schedules, || {
        Table::of(
            ["JOB", "ID", "NEXT RUN", "ZONE", "SCHEDULE"],
            items(&schedules),
            |it| {
                let [job, id, cron] = ["Job", "Id", "Schedule"].map(|key| text(&it[key]));
                let zone = it["TimeZone"].as_str().unwrap_or("UTC").to_owned();
                [
                    job,
                    id,
                    time::unix(&it["NextExecutionTimestamp"]),
                    zone,
                    cron,
                ]
            },
        )
    })
}

pub(super) async fn delete(gateway: &Gateway, name: &JobName, id: &Id) -> Result<(), Failure> {
    let subject = format!("schedule {id} of {name} that can be deleted");
    (gateway.order(Method::DELETE, &format!("/{ROUTE}/{name}/{id}"), &subject)).await?;
    gateway.show(&json!({ "Id": id }), || format!("Deleted {id}."))
}
