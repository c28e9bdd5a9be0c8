//! `slimgate jobs`, on local processes.

use serde_json::{Value, json};

use super::{Admin, row};
use crate::local::project::Project;
use crate::support::{Process, run};

/// Each job is a script, which gets the run's arguments.
fn project(jobs: &[(&str, &str)]) -> Project {
    let mut project = Project::new();
    for (name, script) in jobs {
        let command = ["sh", "-c", script, name];
        project.manifest["jobs"][name] =
            json!({ "command": command, "annotations": { "SlimFaas/Job": true } });
    }
    project
}

#[tokio::test]
async fn a_run_gets_its_arguments_and_its_end_is_the_exit_code() {
    let project = project(&[
        ("echo", r#"printf '%s|' "$WORD" "$@""#),
        ("sour", "echo x >>tries; wc -l <tries; exit 3"),
    ]);
    let up = project.up().await;
    let admin = Admin::of(&up);
    let mut command = admin.command("jobs run echo --follow -e WORD=a=b -- --json $HOME");
    let followed = run(command.arg("two words")).await;
    followed.ended(0, "Queued as ");
    assert_eq!(followed.stdout.trim_end(), "a=b|--json|$HOME|two words|");

    let keyed = "jobs run echo once --idempotency-key k";
    let id = admin.id(keyed).await;
    let ended = admin.json(&format!("{keyed} --wait")).await;
    assert_eq!((&ended["Id"], &ended["ExitCode"]), (&json!(id), &json!(0)));
    assert_eq!(admin.id(&format!("jobs logs echo {id}")).await, "|once|");
    let runs = admin.output("jobs echo").await;
    assert_eq!(row(&runs, &id)[1..4], ["Succeeded", "0", "1"]);
    assert_eq!(runs.lines().count(), 3, "{runs}");

    let failed = admin.run("jobs run sour --follow").await;
    failed.ended(1, "the run failed: it exited with the code 3");
    assert_eq!(Vec::from_iter(failed.stdout.split_whitespace()), ["1", "2"]);

    admin
        .run("jobs run ehco")
        .await
        .ended(1, "there is no job ehco");
    admin.run("jobs run echo --image x").await.ended(1, "400");
    let bad = admin.run("jobs run echo -e a-secret").await;
    bad.ended(2, "NAME=VALUE");
    assert!(!bad.stderr.contains("a-secret"));
}

#[tokio::test]
async fn cancelling_a_run_ends_the_wait_for_it() {
    let project = project(&[("slow", "echo begun; exec sleep 600")]);
    let up = project.up().await;
    let admin = Admin::of(&up);
    let mut following = Process::spawn(&mut admin.command("jobs run slow --follow"));
    following.line("begun").await;
    assert_eq!(row(&admin.output("jobs").await, "slow")[1], "1/1");
    let late = admin.run("jobs run slow --wait --timeout 100ms").await;
    late.ended(1, "gave up after");
    let runs = admin.json("jobs slow").await;
    assert_eq!(runs[1]["Status"], "Queued");
    let id = runs[0]["Id"].as_str().unwrap();
    admin.output(&format!("jobs cancel slow {id}")).await;
    assert_eq!(following.exit().await.code(), Some(1));
    assert!(following.stderr().contains("the run was cancelled"));
}

#[tokio::test]
async fn a_schedule_is_made_listed_and_deleted() {
    let project = project(&[("echo", "true")]);
    let up = project.up().await;
    let admin = Admin::of(&up);
    let id = admin
        .id("jobs schedule echo @yearly --time-zone Asia/Tokyo -- -x")
        .await;
    let table = admin.output("jobs schedules").await;
    let cells = row(&table, &id);
    assert_eq!(
        [cells[0], cells[3], cells[4]],
        ["echo", "Asia/Tokyo", "@yearly"]
    );
    assert!(cells[2].ends_with("-12-31T15:00:00Z"), "{table}");
    assert_eq!(row(&admin.output("jobs").await, "echo")[3], cells[2]);
    assert_eq!(
        up.get("/job-schedules/echo").send().await.json()[0]["Args"],
        json!(["-x"])
    );

    admin.run("jobs schedule echo soon").await.ended(1, "400");
    let delete = format!("jobs unschedule echo {id}");
    admin.output(&delete).await;
    assert_eq!(
        admin.json("jobs schedules echo").await,
        Value::Array(Vec::new())
    );
    admin.run(&delete).await.ended(1, "there is no schedule");
}
