//! The queue, with local processes for runs.

use std::fs;

use serde_json::{Value, json};

use super::{column, runs, with_task};
use crate::job_contract::accepted;
use crate::local::nodes;
use crate::local::project::{Project, Running, kill, until_gone};
use crate::support::{Call, Signal, eventually, wait_for};

#[tokio::test]
async fn a_run_that_waits_for_a_dependency_holds_up_those_behind_it() {
    let mut project = with_task(Project::new(), 5, "echo ran");
    project.manifest["processes"]["db"] = json!({ "command": ["./absent"] });
    project.manifest["jobs"]["task"]["annotations"]["SlimFaas/DependsOn"] = "processes:db".into();
    let up = project.up().await;
    let task = runs(*up, "task");
    let free = || accepted(task.request(&json!({ "DependsOn": ["unknown"] })));
    let (before, blocked) = (free().await, task.start(&[]).await);
    let behind = accepted(task.request(&json!({ "DependsOn": [] }))).await;
    let log = task.call("GET", &format!("/{behind}/logs")).open().await;
    task.until(&before, "Succeeded").await;
    let statuses = column(&task.list().await, "Status");
    assert_eq!(statuses, ["Succeeded", "Queued", "Queued"]);
    let waits_for = &task.until(&blocked, "Queued").await["WaitsFor"];
    assert_eq!(*waits_for, json!(["processes:db"]));

    task.call("DELETE", &format!("/{blocked}")).send().await;
    assert_eq!(log.finish().await.text(), "ran\n");
}

#[tokio::test]
async fn a_cancelled_run_keeps_its_slot_until_its_process_has_ended() {
    // Each holds a folder as a lock, and lets go of it some time after it is told to stop.
    let script = "mkdir lock || exit 1; trap 'sleep 0.3; rmdir lock; exit' TERM; \
                  echo $$ >> begun; while $1; do sleep 0.05; done";
    let project = with_task(Project::new(), 1, script);
    let up = project.up().await;
    let task = runs(*up, "task");
    let (first, second) = (task.start(&["true"]).await, task.start(&["false"]).await);
    project.until_noted("begun", 1).await;
    task.call("DELETE", &format!("/{first}")).send().await;
    task.until(&second, "Succeeded").await;
    let history = task.call("GET", "?history=5").send().await.json();
    let statuses = column(history.as_array().unwrap(), "Status");
    assert_eq!(statuses, ["Succeeded", "Cancelled"]);
}

#[tokio::test]
async fn the_runs_of_a_removed_job_wait_and_can_be_cancelled() {
    let mut project = with_task(Project::new(), 1, "true");
    let free = project.manifest["jobs"].clone();
    project.manifest["processes"]["db"] = json!({ "command": ["./absent"] });
    project.manifest["jobs"]["task"]["annotations"]["SlimFaas/DependsOn"] = "processes:db".into();
    let up = project.up().await;
    let task = runs(*up, "task");
    let ids = [task.start(&[]).await, task.start(&[]).await];
    let mut redefine = async |mut up: Running, jobs| {
        up.process.signal(Signal::INT);
        up.process.exit().await;
        project.manifest["jobs"] = jobs;
        project.up().await
    };
    let up = redefine(up, json!({})).await;
    assert_eq!(column(&task.list().await, "Id"), ids);
    task.call("DELETE", &format!("/{}", ids[0])).send().await;
    let _up = redefine(up, free).await;
    task.until(&ids[1], "Succeeded").await;
    task.until(&ids[0], "Cancelled").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_run_starts_once_and_within_the_limit_while_leaders_are_killed() {
    const RUNS: usize = 45;
    let script = "echo +$1 >> events; sleep 0.05; echo -$1 >> events";
    let mut project = with_task(nodes::project(), 3, script);
    // With nothing left of a run, only the store can keep it from starting again.
    project.manifest["jobs"]["task"]["ttlSecondsAfterFinished"] = 0.into();
    let (up, nodes) = nodes::start(&project).await;
    let task = runs(*up, "task");
    let read = async |call: Call| -> Option<Value> {
        let reply = call.try_send().await.ok()?;
        (reply.status < 300).then(|| reply.json())
    };
    for number in 0..RUNS {
        let key = number.to_string();
        let request = || {
            task.request(&json!({ "Args": [key] }))
                .header("idempotency-key", &key)
        };
        wait_for("a run is queued", async || read(request()).await).await;
        if number % 20 == 12 {
            let leader = wait_for("a leader", async || {
                for (index, node) in nodes.iter().enumerate() {
                    let status = read(node.get("/cluster")).await?;
                    if status["leader"] == status["node"] {
                        return Some(index);
                    }
                }
                None
            });
            let leader = nodes::process_of(&up, leader.await).await;
            kill(leader);
            until_gone(&[leader]).await;
        }
    }
    eventually("every run is removed", async || {
        read(task.call("GET", "")).await == Some(json!([]))
    })
    .await;
    let history = wait_for("the history", async || {
        read(task.call("GET", "?history=99")).await
    });
    let history = history.await;
    let history = history.as_array().unwrap();
    assert_eq!(column(history, "Status"), ["Succeeded"; RUNS]);
    assert_eq!(column(history, "Tries"), [1; RUNS]);

    let events = fs::read_to_string(project.path("events")).unwrap();
    let (mut started, mut running) = (Vec::new(), 0);
    for event in events.lines() {
        started.extend(
            event
                .strip_prefix('+')
                .map(|it| it.parse::<usize>().unwrap()),
        );
        running += if event.starts_with('+') { 1 } else { -1 };
        assert!(running <= 3, "{events}");
    }
    started.sort_unstable();
    assert_eq!(started, Vec::from_iter(0..RUNS));
}
