//! What web pages can do with local mode, in a real browser.

use std::os::unix::process::CommandExt;
use std::process::Command;

use axum::response::Html;
use rustix::process::kill_process_group;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::project::{Project, Running, pid};
use crate::support::{Process, Signal, Upstream, within};

/// No other name resolves, so the browser can reach nothing but this machine.
const NAMES: &str =
    "MAP foreign.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1";

/// Chromium, with all its processes in one group.
pub(super) struct Browser {
    process: Process,
    _profile: TempDir,
}

impl Browser {
    pub(super) fn open(url: &str) -> Self {
        Self::with_flags(&[], url)
    }

    pub(super) fn with_flags(flags: &[&str], url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("chromium");
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", profile.path())
            .env("TMPDIR", profile.path())
            // Its sandbox refuses to run as root, as in a container.
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--no-first-run",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
            ])
            .args([
                "--no-proxy-server",
                &format!("--host-resolver-rules={NAMES}"),
            ])
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(flags)
            .arg(url);
        Self {
            process: Process::spawn(command.process_group(0)),
            _profile: profile,
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(pid(self.process.id()), Signal::KILL);
    }
}

async fn start() -> (Project, Running) {
    let private = json!({ "annotations": { "SlimFaas/DefaultVisibility": "Private" } });
    let project = Project::new()
        .function("open", json!({}))
        .function("secret", private);
    let up = project.up().await;
    let stored = up.post("/data/sets?id=key").body("kept").send().await;
    assert_eq!(stored.status, 200);
    (project, up)
}

/// Opens the page at `host`, on a port of its own, and gives what its requests to `gateway` got.
async fn visit(host: &str, gateway: &str) -> Value {
    let (sender, mut results) = tokio::sync::mpsc::unbounded_channel();
    let site = Upstream::new(async move |body: String| {
        if !body.is_empty() {
            sender.send(body).unwrap();
        }
        Html(include_str!("../programs/page.html"))
    });
    let port = site.address.port();
    let _browser = Browser::open(&format!("http://{host}:{port}/?gateway={gateway}"));
    let results = within("the page's results", results.recv()).await;
    serde_json::from_str(&results.unwrap()).unwrap()
}

fn says(result: &Value, text: &str) -> bool {
    result[1].as_str().unwrap().contains(text)
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_page_on_another_loopback_port_calls_functions_and_uses_the_data() {
    let (_project, up) = start().await;
    let results = visit("localhost", &up.url("")).await;
    assert_eq!(results["public"], json!([200, "1"]));
    assert_eq!(results["private"], json!([200, "2"]));
    assert_eq!(results["value"], json!([200, "kept"]));
    assert!(says(&results["list"], "\"key\""), "{results}");
    assert!(says(&results["functions"], "secret"), "{results}");
    assert_eq!(up.get("/data/sets/key").send().await.text(), "overwritten");
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_page_from_a_foreign_origin_gets_nothing_private() {
    let (project, up) = start().await;
    // The second is a page that has pointed its own name at this machine.
    let by_its_own_name = format!("http://foreign.test:{}", up.address.port());
    for gateway in [up.url(""), by_its_own_name] {
        let results = visit("foreign.test", &gateway).await;
        assert_eq!(results["public"], json!([200, "1"]));
        for request in ["private", "value", "list"] {
            assert_eq!(results[request][0], 404, "{request}: {results}");
        }
        let functions = &results["functions"];
        assert!(
            says(functions, "open") && !says(functions, "secret"),
            "{results}"
        );
    }
    assert_eq!(up.get("/data/sets/key").send().await.text(), "kept");
    assert_eq!(up.size("secret").await, (0, 0));
    assert_eq!(project.noted("secret/started"), [0; 0]);
}
