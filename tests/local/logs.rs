//! Log files, and what `--clean` deletes.

use std::fs;

use serde_json::json;

use super::project::{Project, Running};
use crate::support::{Signal, run};

const STATE: &str = ".slimfaas/test";

async fn stop(mut up: Running) -> String {
    up.process.signal(Signal::TERM);
    assert_eq!(up.process.exit().await.code(), Some(0));
    up.process.stdout()
}

#[tokio::test]
async fn each_childs_lines_go_to_the_console_and_to_its_file() {
    let mut project = Project::new()
        .function("api", json!({}))
        .process("db", json!({ "port": "auto" }));
    project.manifest["cluster"]["nodeLogLevel"] = "Information".into();
    let up = project.up().await;
    up.describe("api").await;
    project.until_noted("db/started", 1).await;
    let console = stop(up).await;
    for (label, file, text) in [
        ("function/api/0", "api-0", "starting on"),
        ("process/db", "process-db", "starting on"),
        ("node/slimfaas-0", "slimfaas-0", "stopped"),
    ] {
        let kept = fs::read_to_string(project.path(&format!("{STATE}/logs/{file}.log"))).unwrap();
        let prefix = format!("[{label}] ");
        let shown = console.lines().filter_map(|it| it.strip_prefix(&prefix));
        assert_eq!(Vec::from_iter(shown), Vec::from_iter(kept.lines()));
        assert!(kept.contains(text), "{kept}");
    }
}

#[tokio::test]
async fn a_flood_leaves_two_bounded_files_that_end_with_the_last_line() {
    let keys = json!({ "restartPolicy": "never", "environment": { "FLOOD_MIB": 20, "EXIT": 0 } });
    let project = Project::new().process("loud", keys);
    let up = project.up().await;
    let read = |name: &str| fs::read(project.path(&format!("{STATE}/logs/process-loud.{name}")));
    project.until_noted("loud/flooded", 1).await;
    let console = stop(up).await;
    assert_eq!(console.matches("[process/loud] ~").count(), 20 << 10);
    let [older, newer] = ["log.1", "log"].map(|it| read(it).unwrap());
    assert!((7 << 20..=8 << 20).contains(&older.len()) && newer.len() < 8 << 20);
    assert!(str::from_utf8(&newer).unwrap().contains("last words\n"));
    assert!(read("log.2").is_err());
}

#[tokio::test]
async fn clean_deletes_the_data_and_the_logs_of_this_project_only() {
    let mut project = Project::new();
    let up = project.up().await;
    assert_eq!(
        up.post("/data/sets?id=key").body("x").send().await.status,
        200
    );
    stop(up).await;
    let log = project.path(&format!("{STATE}/logs/old-0.log"));
    fs::create_dir_all(log.parent().unwrap()).unwrap();
    fs::write(&log, "").unwrap();

    let clean = ["local", "up", "--clean"];
    fs::create_dir_all(project.path("mine/data")).unwrap();
    project.touch("mine/data/notes");
    for (folder, cause) in [
        (STATE, "belongs to the project"),
        ("mine", "not slimgate's"),
    ] {
        project.manifest["name"] = "other".into();
        project.manifest["state"]["directory"] = folder.into();
        let refused = run(&mut project.command(&clean)).await;
        assert_eq!(refused.code, Some(2));
        assert!(refused.stderr.contains(cause), "{refused:?}");
    }
    assert!(log.exists() && project.path("mine/data/notes").exists());

    project.manifest["name"] = "test".into();
    project.manifest["state"]["directory"] = STATE.into();
    let up = Running::start(&mut project.command(&clean)).await;
    up.get("/data/sets/key").send().await.refusal(404);
    assert!(!log.exists());
}
