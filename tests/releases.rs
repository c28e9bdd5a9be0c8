//! What each release stored opens, whole, in this one.
//!
//! `releases/<version>/` has a data folder that was left by `kill -9`, with each file gzipped, and a
//! backup of it. They are never written again. To add a release's, run the last test here with
//! `SLIMGATE_KEEP_DATA=tests/releases/<version>`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Call, Client, Function, Gateway, Operator, Reply, Setup, Signal, TOKEN, Upstream, eventually,
};

/// The longest that ended calls and idempotency keys can be kept.
const TEN_YEARS: &str = "315360000";

/// Too large for the log, as a file and as a call's body.
fn large() -> String {
    (0..30_000).map(|n| format!("{:03}, ", n % 251)).collect()
}

fn function() -> Upstream {
    Upstream::new(async |uri: Uri, body: String| match uri.path() {
        "/refuse" => (StatusCode::CONFLICT, body),
        _ => (StatusCode::OK, format!("{uri}: {body}")),
    })
}

fn node(function: &Upstream) -> Setup {
    let jobs = json!({"Configurations": {"report": {"Image": "etl:1", "NumberParallelJob": 0}}});
    Gateway::with([Function::new("app", function.url())])
        .setting("SlimGate__AdminToken", TOKEN)
        .setting("SlimFaas__JobsConfiguration", jobs.to_string())
        .setting("SlimGate__AsyncResultSeconds", TEN_YEARS)
        .setting("SlimGate__DeadLetterSeconds", TEN_YEARS)
        .setting("SlimGate__IdempotencyKeySeconds", TEN_YEARS)
}

async fn ok(call: Call) -> Reply {
    let reply = call.bearer(TOKEN).send().await;
    assert!((200..300).contains(&reply.status), "{reply:?}");
    reply
}

async fn post(gateway: &Client, path: &str, kind: &str, body: impl ToString) -> Reply {
    let call = gateway.post(path).header("content-type", kind);
    ok(call.body(body.to_string())).await
}

async fn read(gateway: &Client, path: &str) -> String {
    ok(gateway.get(path)).await.text().to_owned()
}

/// Queues a call whose idempotency key is its path, and gives its location.
async fn queue(gateway: &Client, path: &str, body: &str) -> String {
    let call = gateway.post(&format!("/async-function/app{path}"));
    let reply = ok(call.header("idempotency-key", path).body(body.to_owned())).await;
    reply.header("location").unwrap().to_owned()
}

/// Leaves some of everything in the state file, and more in the log alone.
async fn write(gateway: &Client) {
    let century = "ttl=3155760000000";
    for (path, body) in [
        ("/data/sets/text".into(), "first".into()),
        ("/data/sets/empty".into(), String::new()),
        ("/data/sets/gone".into(), "deleted below".into()),
        (format!("/data/sets/large?{century}"), large()),
        ("/data/sets/count/incrby?by=40".into(), String::new()),
        ("/data/hashsets?id=text".into(), "hashed".into()),
        (format!("/data/files?id=small&{century}"), "a,b".into()),
        ("/data/files?id=large".into(), large()),
    ] {
        post(gateway, &path, "text/csv", body).await;
    }
    for (path, body) in [("/done", large()), ("/refuse", "no".into())] {
        let call = queue(gateway, path, &body).await;
        read(gateway, &format!("{call}?wait=50")).await;
    }
    ok(gateway.post("/async-calls/app/pause")).await;
    queue(gateway, "/waiting?a=1", &large()).await;
    let json = "application/json";
    let schedule = json!({"Schedule": "0 3 29 2 *", "TimeZone": "Asia/Tokyo", "Args": ["leap"]});
    post(gateway, "/job-schedules/report", json, schedule).await;

    eventually("a snapshot", async || {
        post(gateway, "/data/sets/text", "text/csv", "first").await;
        let metrics = read(gateway, "/metrics").await;
        metrics.contains("slimdata_snapshot_last_trigger{cause=\"entries\"} 1")
            && metrics.contains("slimdata_snapshot_in_progress 0")
    })
    .await;

    post(gateway, "/data/sets/text", "text/csv", "second").await;
    post(gateway, "/data/sets/count/incrby?by=2", "text/csv", "").await;
    ok(gateway.call("DELETE", "/data/sets/gone")).await;
    queue(gateway, "/later", "small").await;
    let run = post(gateway, "/job/report", json, json!({"Args": ["all"]})).await;
    let run = run.header("location").unwrap();
    post(gateway, "/data/sets/run", "text/csv", run).await;
}

/// Checks all that [`write`] left, and runs the calls that waited.
async fn check(gateway: &Client) {
    let expiring = async |kind: &str| -> Vec<(Value, bool)> {
        let list = ok(gateway.get(&format!("/data/{kind}"))).await.json();
        let line = |it: &Value| (it["id"].clone(), it["expireAtUtcTicks"] != -1);
        list.as_array().unwrap().iter().map(line).collect()
    };
    let sets = ["count", "empty", "run", "text", "large"];
    let sets = sets.map(|id| (json!(id), id == "large"));
    assert_eq!(expiring("sets").await, sets);
    let files = [(json!("large"), false), (json!("small"), true)];
    assert_eq!(expiring("files").await, files);
    for (path, value) in [
        ("sets/text", "second"),
        ("sets/empty", ""),
        ("sets/large", &large()),
        ("sets/count", "42"),
        ("hashsets/text", "hashed"),
        ("files/small", "a,b"),
        ("files/large", &large()),
    ] {
        let stored = read(gateway, &format!("/data/{path}")).await;
        assert!(stored == value, "{path}");
    }
    let file = ok(gateway.get("/data/files/large")).await;
    assert_eq!(file.header("content-type"), Some("text/csv"));

    let run = read(gateway, "/data/sets/run").await;
    assert_eq!(ok(gateway.get(&run)).await.json()["Status"], "Queued");
    let schedules = ok(gateway.get("/job-schedules/report")).await.json();
    let shown = ["Schedule", "TimeZone", "Args"].map(|key| &schedules[0][key]);
    assert_eq!(json!(shown), json!(["0 3 29 2 *", "Asia/Tokyo", ["leap"]]));

    let calls = [
        ("/done", large(), "succeeded"),
        ("/refuse", "no".into(), "failed"),
        ("/waiting?a=1", large(), "queued"),
        ("/later", "small".into(), "queued"),
    ];
    let mut locations = Vec::new();
    for (path, body, state) in &calls {
        locations.push(queue(gateway, path, body).await);
        let call = ok(gateway.get(locations.last().unwrap())).await.json();
        assert_eq!(call["state"], *state, "{path}");
    }
    let all = ok(gateway.get("/async-calls/app")).await.json();
    assert_eq!(all["items"].as_array().unwrap().len(), calls.len());
    assert_eq!(all["paused"], true);
    ok(gateway.post("/async-calls/app/resume")).await;
    for ((path, body, state), location) in calls.iter().zip(locations) {
        let result = gateway.get(&format!("{location}/result?wait=50"));
        let result = result.bearer(TOKEN).send().await;
        let expected = match *state {
            "failed" => (409, body.clone()),
            _ => (200, format!("{path}: {body}")),
        };
        assert!((result.status, result.text().into()) == expected, "{path}");
    }
}

/// Copies a tree, giving each file's bytes and new name by `recode`.
fn copy(from: &Path, to: &Path, recode: fn(File, PathBuf) -> (Box<dyn Read>, PathBuf)) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to, recode);
        } else if entry.file_name() != "reserve" {
            let (mut bytes, to) = recode(File::open(from).unwrap(), to);
            io::copy(&mut bytes, &mut File::create_new(to).unwrap()).unwrap();
        }
    }
}

async fn opens(kept: &Path) {
    let operator = Operator::new();
    copy(kept, &operator.path(""), |file, name| {
        (Box::new(GzDecoder::new(file)), name.with_extension(""))
    });
    let function = function();
    let old = node(&function).setting("SlimData__Directory", operator.path("data"));
    check(&*old.start().await).await;

    let new = node(&function).start().await;
    let restore = operator.run_at(&new, &["restore", "backup"]).await;
    restore.ended(0, "Restored");
    check(&new).await;
}

#[tokio::test]
async fn the_folder_and_the_backup_of_each_release_open_whole() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases");
    assert!(releases.join("0.1.0").is_dir());
    for release in fs::read_dir(releases).unwrap() {
        opens(&release.unwrap().path()).await;
    }
}

#[tokio::test]
async fn what_this_build_would_add_to_them_opens_too() {
    let (function, operator, temporary) = (function(), Operator::new(), TempDir::new().unwrap());
    let setup = node(&function).setting("SlimData__SnapshotIntervalEntries", "100");
    let mut gateway = setup.start().await;
    write(&gateway).await;
    let backup = operator.run_at(&gateway, &["backup", "backup"]).await;
    backup.ended(0, "Wrote and checked");
    gateway.process.signal(Signal::KILL);
    gateway.process.exit().await;
    fs::rename(gateway.folder().join("data"), operator.path("data")).unwrap();

    let kept =
        std::env::var_os("SLIMGATE_KEEP_DATA").map_or(temporary.path().into(), PathBuf::from);
    copy(&operator.path(""), &kept, |file, name| {
        let packed = GzEncoder::new(file, Compression::default());
        (Box::new(packed), name.with_added_extension("gz"))
    });
    opens(&kept).await;
}
