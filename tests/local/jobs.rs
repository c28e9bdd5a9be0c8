//! A manifest's jobs, as processes.

use std::{env, fs};

use serde_json::{Value, json};

use super::nodes;
use super::project::{DEPENDS_ON, Project, Running, is_alive, kill, until_gone};
use crate::contract::Subject;
use crate::job_contract::{self, Runs, accepted};
use crate::support::{Client, Signal, TOKEN, eventually, job, pod, run};

const LOGS: &str = ".slimfaas/test/logs";

/// Its job `task` gives a script the request's arguments, and has one try.
fn project(script: &str) -> Project {
    let mut project = Project::new();
    project.manifest["jobs"]["task"] = json!({
        "command": ["sh", "-c", script, "task"],
        "annotations": { "SlimFaas/Job": true, "SlimFaas/NumberParallelJob": 20 },
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": 600,
    });
    project
}

fn runs<'a>(up: &Running, name: &'a str) -> Runs<'a> {
    let (gateway, token) = (**up, TOKEN);
    Runs(Subject { gateway, token }, name)
}

#[tokio::test]
async fn the_contract_holds_for_processes_under_three_nodes() {
    let (name, annotations) = job_contract::function();
    let program = env::current_exe().unwrap();
    let keys = json!({
        "command": [program, "--exact", "--nocapture", pod::TEST],
        "environment": { "AS_POD": 1, "PORTS": "{port}" },
        "annotations": annotations,
    });
    let mut project = nodes::project().function(name, keys);
    project.manifest["settings"]["SlimGate__AdminToken"] = TOKEN.into();
    let gateway = format!("127.0.0.1:{}", project.ports.first);
    let command = [&[program.to_str().unwrap()], &job::ARGUMENTS[..]].concat();
    for job in job_contract::jobs() {
        project.manifest["jobs"][job.name] = json!({
            "command": command,
            "environment": Value::from_iter(job_contract::environment(&gateway)),
            "annotations": job.annotations(),
            "backoffLimit": job.backoff_limit,
            "ttlSecondsAfterFinished": job.ttl_seconds,
        });
    }
    let (up, nodes) = nodes::start(&project).await;
    let restart = async || {
        let old = up.children("local-node");
        old.iter().copied().for_each(kill);
        until_gone(&old).await;
        for node in nodes {
            nodes::until_whole(node).await;
        }
    };
    let (gateway, token) = (Client::at(*up, "127.0.0.2"), TOKEN);
    job_contract::check(Subject { gateway, token }, restart).await;
}

#[tokio::test]
async fn a_run_stays_queued_until_its_process_runs() {
    let mut project = project("echo ran");
    // It cannot be started until its program is there.
    project.manifest["processes"]["db"] = json!({ "command": ["./db", "-c", "exec sleep 600"] });
    project.manifest["jobs"]["free"] = project.manifest["jobs"]["task"].clone();
    project.manifest["jobs"]["task"]["annotations"][DEPENDS_ON] = "processes:db".into();
    let up = project.up().await;
    let (task, free) = (runs(&up, "task"), runs(&up, "free"));
    let id = task.start(&[]).await;
    free.until(&free.start(&[]).await, "Succeeded").await;
    assert_eq!(task.list().await[0]["Status"], "Queued");
    std::os::unix::fs::symlink("/bin/sh", project.path("db")).unwrap();
    task.until(&id, "Succeeded").await;
}

#[tokio::test]
async fn each_kind_of_schedule_starts_a_process_with_its_arguments_and_variables() {
    let mut project = project(r#"echo $$ >> "$SLIMFAAS_JOB_NAME-$1-$WORD""#);
    let often = |argument: &str| {
        let word = json!({ "Name": "WORD", "Value": "set" });
        json!({ "Schedule": "@every 1s", "Args": [argument], "Environments": [word] })
    };
    let jobs = &mut project.manifest["jobs"];
    jobs["own"] = jobs["task"].clone();
    let annotation = json!([often("annotation")]).to_string();
    jobs["own"]["annotations"]["SlimFaas/Schedules"] = annotation.into();
    let setting = json!({ "Schedules": { "Task": [often("setting")], "own": [often("setting")] } });
    project.manifest["settings"]["SlimFaas__JobsConfiguration"] = setting.to_string().into();
    let up = project.up().await;
    let post = up.post("/job-schedules/task");
    let post = post.header("content-type", "application/json");
    assert_eq!(post.body(often("api").to_string()).send().await.status, 201);
    for file in ["task-setting-set", "task-api-set", "own-annotation-set"] {
        eventually(file, async || project.noted(file).len() >= 2).await;
    }
    assert!(!project.path("own-setting-set").exists());
}

#[tokio::test]
async fn only_the_manifests_own_text_is_filled_in() {
    let script =
        r#"printf '%s|' "$1" "$URL" "$WORD" "$SLIMFAAS_JOB_NAME" "$SLIMFAAS_JOB_RUN_NAME""#;
    let mut project = project(script);
    project.manifest["jobs"]["task"]["environment"] = json!({ "URL": "{entrypoint}", "WORD": "a" });
    let mut up = project.up().await;
    let task = runs(&up, "task");
    let word = json!({ "Name": "WORD", "Value": "{entrypoint}" });
    let body = json!({ "Args": ["{entrypoint}"], "Environments": [word] });
    let id = accepted(task.request(&body)).await;
    let run = task.until(&id, "Succeeded").await;
    let (url, name) = (up.url(""), run["Name"].as_str().unwrap());
    let line = format!("{{entrypoint}}|{url}|{{entrypoint}}|task|{name}|");
    assert_eq!(task.logs(&id).await, format!("{line}\n"));
    up.process.line(&format!("[job/task/{id}] {line}")).await;
    let file = project.path(&format!("{LOGS}/{name}.log"));
    assert!(file.exists());
    task.call("DELETE", &format!("/{id}")).send().await;
    eventually("its log is deleted", async || !file.exists()).await;
}

#[tokio::test]
async fn a_failure_without_an_exit_of_its_own_gives_its_cause() {
    let mut project = project("kill -9 $$");
    project.manifest["jobs"]["absent"] = project.manifest["jobs"]["task"].clone();
    project.manifest["jobs"]["absent"]["command"] = json!(["./absent"]);
    let setting = json!({ "Configurations": { "boxed": { "Image": "reg.test/etl:1" } } });
    project.manifest["settings"]["SlimFaas__JobsConfiguration"] = setting.to_string().into();
    let up = project.up().await;
    for (name, code, cause) in [
        ("task", json!(137), "SIGKILL"),
        ("absent", Value::Null, "cannot run ./absent"),
        ("boxed", Value::Null, "runs no image"),
    ] {
        let job = runs(&up, name);
        let run = job.until(&job.start(&[]).await, "Failed").await;
        assert_eq!(run["ExitCode"], code, "{run}");
        assert!(run["Error"].as_str().unwrap().contains(cause), "{run}");
    }
}

#[tokio::test]
async fn a_run_takes_its_children_with_it_however_it_ends() {
    let project = project("sleep 600 & echo $! >> children; $1");
    let up = project.up().await;
    let task = runs(&up, "task");
    task.until(&task.start(&["true"]).await, "Succeeded").await;
    assert!(!is_alive(project.noted("children")[0]));
    let id = task.start(&["wait"]).await;
    let children = project.until_noted("children", 2).await;
    task.call("DELETE", &format!("/{id}")).send().await;
    until_gone(&children).await;
}

#[tokio::test]
async fn the_next_up_retries_a_run_that_was_cut_short_and_no_other() {
    let mut project = project("echo $$ >> $1; echo $1; until [ -e $1.go ]; do sleep 0.05; done");
    project.manifest["jobs"]["task"]["backoffLimit"] = 1.into();
    project.touch("done.go");
    let mut up = project.up().await;
    let task = runs(&up, "task");
    let (done, cut) = (task.start(&["done"]).await, task.start(&["cut"]).await);
    task.until(&done, "Succeeded").await;
    let first = project.until_noted("cut", 1).await;
    up.process.signal(Signal::INT);
    assert!(up.process.exit().await.success());
    assert!(!is_alive(first[0]));

    project.touch("cut.go");
    let _up = project.up().await;
    assert_eq!(task.until(&cut, "Succeeded").await["Tries"], 2);
    assert_eq!(["done", "cut"].map(|it| project.noted(it).len()), [1, 2]);
    assert_eq!(task.logs(&done).await, "done\n");
}

#[tokio::test]
async fn a_followed_log_is_whole_across_its_two_files() {
    let script = "echo first; until [ -e go ]; do sleep 0.05; done; cat flood";
    let project = project(script);
    let flood = String::from_iter((0..100).map(|it| format!("{it:03}").repeat(33_000) + "\n"));
    fs::write(project.path("flood"), &flood).unwrap();
    let up = project.up().await;
    let task = runs(&up, "task");
    let id = task.start(&[]).await;
    task.until(&id, "Running").await;
    let mut logs = task.call("GET", &format!("/{id}/logs")).open().await;
    assert_eq!(logs.piece().await.unwrap(), "first\n");
    project.touch("go");
    assert!(logs.finish().await.text() == flood);
    assert!(task.logs(&id).await == format!("first\n{flood}"));
}

#[tokio::test]
async fn serve_refuses_jobs_that_it_would_never_run() {
    let serve = project("true");
    let ended = run(&mut serve.command(&["serve", "-f", "slimfaas.local.yaml"])).await;
    assert_eq!(ended.code, Some(2), "{ended:?}");
    assert!(
        ended.stderr.contains("jobs.task has a command"),
        "{ended:?}"
    );
}
