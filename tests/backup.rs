//! `slimgate backup` and `slimgate restore` on one node. `cluster::backup` has what needs peers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bytes::Bytes;

use crate::files::{content, on_disk, upload};
use crate::support::{
    Client, Gateway, Operator, Process, Setup, Signal, TOKEN, Upstream, eventually,
};

/// A node whose data anyone may use, and whose admin token is known.
pub(crate) fn node() -> Setup {
    open(Gateway::with([]))
}

fn open(setup: Setup) -> Setup {
    setup
        .setting("Data__DefaultVisibility", "Public")
        .setting("SlimGate__AdminToken", TOKEN)
}

/// Stores some of everything.
pub(crate) async fn fill(gateway: &Client) {
    for (path, size) in [
        ("/data/sets/empty", 0),
        ("/data/sets/brief?ttl=3600000", 10),
        ("/data/sets/large", 1 << 20),
        ("/data/hashsets?id=large", 3),
        ("/data/files?id=small&ttl=3600000", 100),
        ("/data/files?id=large", 700_000),
        ("/data/files?id=twin", 700_000),
    ] {
        let call = gateway.post(path).header("content-type", "text/csv");
        assert_eq!(call.body(content(1, size)).send().await.status, 200);
    }
}

/// All that callers can see of the data: the lists, and each value with its tag and type.
pub(crate) async fn everything(gateway: &Client) -> Vec<(String, Bytes)> {
    let mut all = Vec::new();
    for kind in ["sets", "hashsets", "files"] {
        let list = gateway.get(&format!("/data/{kind}")).send().await;
        for line in list.json().as_array().unwrap() {
            let path = format!("/data/{kind}/{}", line["id"].as_str().unwrap());
            let reply = gateway.get(&path).send().await;
            assert_eq!(reply.status, 200, "{path}");
            let headers = ["etag", "content-type"].map(|name| reply.header(name));
            all.push((format!("{path} {line} {headers:?}"), reply.body));
        }
    }
    all
}

pub(crate) async fn used(gateway: &Client) -> serde_json::Value {
    gateway.get("/cluster").bearer(TOKEN).send().await.json()["space"]["used"].take()
}

/// A filled node, and an operator who has its backup in the file `b`.
async fn backed_up() -> (Gateway, Operator) {
    let (gateway, operator) = (node().start().await, Operator::new());
    fill(&gateway).await;
    let backup = operator.run_at(&gateway, &["backup", "b"]).await;
    backup.ended(0, "Wrote and checked b");
    (gateway, operator)
}

#[tokio::test]
async fn a_backup_is_private_and_restores_everything_into_an_empty_node_only() {
    let (old, operator) = backed_up().await;
    assert_eq!(operator.names(), ["b"]);
    let mode = fs::metadata(operator.path("b"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);

    let mut new = node().start().await;
    let restore = operator.run_at(&new, &["restore", "b"]).await;
    restore.ended(0, "Restored");
    let expected = everything(&old).await;
    assert_eq!(expected.len(), 7);
    assert!(everything(&new).await == expected);
    let used_before = used(&old).await;
    eventually("the same use", async || used(&new).await == used_before).await;

    let again = operator.run_at(&new, &["restore", "b", "--yes"]).await;
    again.ended(1, "only into an empty one");
    new.restart(Signal::KILL).await;
    assert!(everything(&new).await == expected);

    for id in ["large", "twin"] {
        assert_eq!(on_disk(&new.folder().join("data")).len(), 1);
        new.call("DELETE", &format!("/data/files/{id}"))
            .send()
            .await;
    }
    let is_collected = async || on_disk(&new.folder().join("data")).is_empty();
    eventually("the restored file is collected", is_collected).await;
}

#[tokio::test]
#[ignore = "needs script, of util-linux"]
async fn at_a_terminal_only_a_typed_yes_replaces_a_file_and_there_is_a_progress_bar() {
    let (gateway, operator) = (node().start().await, Operator::new());
    fill(&gateway).await;
    fs::write(operator.path("b"), "old").unwrap();
    let backup = operator.command_at(&gateway, &["backup", "b"]);
    let words = std::iter::once(backup.get_program()).chain(backup.get_args());
    let line = Vec::from_iter(words.map(|word| format!("'{}'", word.display()))).join(" ");
    let typing = async |answer: &str| {
        let script = r#"echo "$0" | TERM=xterm script -qec "$1" /dev/null"#;
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(operator.path(""));
        crate::support::run(shell.args(["-c", script, answer, &line])).await
    };
    for answer in ["", "n", "yesterday"] {
        typing(answer).await.ended(2, "nothing was changed");
        assert_eq!(fs::read(operator.path("b")).unwrap(), b"old");
    }
    typing(" Yes").await.ended(0, "/s, ");
    assert!(fs::metadata(operator.path("b")).unwrap().len() > 1 << 20);
}

#[tokio::test]
async fn a_killed_node_is_backed_up_from_its_folder_and_restored_into_a_new_one() {
    let (mut old, operator) = (node().start().await, Operator::new());
    fill(&old).await;
    let (expected, data) = (everything(&old).await, old.folder().join("data"));
    let backup = ["backup", "b", "--data", data.to_str().unwrap()];
    operator.run(&backup).await.ended(2, "is in use");
    old.process.signal(Signal::KILL);
    old.process.exit().await;
    operator.run(&backup).await.ended(0, "7 values and files");

    let over_old = operator.run(&["restore", "b", "--data", backup[3]]).await;
    over_old.ended(2, "is not empty");
    let restore = operator.run(&["restore", "b", "--data", "new"]).await;
    restore.ended(0, "Restored");
    let new = node().setting("SlimData__Directory", operator.path("new"));
    assert!(everything(&*new.start().await).await == expected);
    old.restart(Signal::KILL).await;
    assert!(everything(&old).await == expected);

    let typo = operator.run(&["backup", "c", "--data", "typo"]).await;
    typo.ended(2, "holds no data");
    assert_eq!(operator.names(), ["b", "new"]);
}

#[tokio::test]
async fn a_cut_or_altered_archive_is_refused_before_anything_is_written() {
    let (_old, operator) = backed_up().await;
    let (new, whole) = (node().start().await, fs::read(operator.path("b")).unwrap());
    let index = async || new.metric("slimdata_raft_last_log_index", &[]).await;
    let before = index().await;
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    for (bytes, cause) in [
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (flipped(5000), "altered"),
        (flipped(whole.len() - 5000), "altered"),
        ([&whole[..], b"\n"].concat(), "altered"),
        (
            b"just some text, and no backup".to_vec(),
            "not a slimgate backup",
        ),
    ] {
        fs::write(operator.path("bad"), bytes).unwrap();
        let live = operator.run_at(&new, &["restore", "bad"]).await;
        live.ended(1, cause);
        let stopped = operator.run(&["restore", "bad", "--data", "new"]).await;
        stopped.ended(1, cause);
    }
    assert_eq!(index().await, before);
    assert_eq!(operator.names(), ["b", "bad"]);
}

#[tokio::test]
async fn an_interrupted_restore_serves_nothing_until_another_has_finished() {
    let (other, operator) = backed_up().await;
    let whole = fs::read(operator.path("b")).unwrap();
    let (wanted, mut new) = (node().start().await, node().start().await);
    upload(&wanted, "only", &content(2, 100_000)).send().await;
    let backup = operator.run_at(&wanted, &["backup", "wanted"]).await;
    backup.ended(0, "Wrote");
    drop(other);

    // Among the rows, in a file's bytes, and just before the end.
    for length in [600_000, whole.len() - 300_000, whole.len() - 1] {
        let call = new.post("/cluster/restore").bearer(TOKEN);
        let reply = call.body(whole[..length].to_vec()).send().await;
        assert!(reply.refusal(400).contains("cut short"));
        new.restart(Signal::KILL).await;
        assert_eq!(new.get("/ready").send().await.status, 503);
        for call in [new.get("/data/sets"), new.post("/data/sets/a")] {
            assert!(call.send().await.refusal(503).contains("restore"));
        }
    }
    let status = operator.run_at(&new, &["cluster"]).await;
    status.ended(1, "restore");
    let backup = operator.run_at(&new, &["backup", "half"]).await;
    backup.ended(1, "restore");

    let restore = operator.run_at(&new, &["restore", "wanted"]).await;
    restore.ended(0, "Restored");
    assert_eq!(new.get("/ready").send().await.status, 200);
    assert!(everything(&new).await == everything(&wanted).await);
    let is_tidy = async || on_disk(&new.folder().join("data")).len() == 1;
    eventually("only the wanted file is left", is_tidy).await;
}

#[tokio::test]
async fn a_backup_that_does_not_fit_is_refused_and_one_that_just_fits_is_not() {
    let (old, operator) = backed_up().await;
    let kinds = used(&old).await;
    let needed: u64 = (kinds.as_object().unwrap().values())
        .map(|it| it.as_u64().unwrap())
        .sum();
    for (quota, code, part) in [
        (needed - 1, 1, "SlimGate__QuotaBytes"),
        (needed, 0, "Restored"),
    ] {
        let new = node().setting("SlimGate__QuotaBytes", quota.to_string());
        let new = new.start().await;
        operator
            .run_at(&new, &["restore", "b"])
            .await
            .ended(code, part);
        assert_eq!(new.get("/ready").send().await.status, 200);
    }
}

#[tokio::test]
async fn backup_and_restore_need_the_admin_token_even_from_inside() {
    let gateway = node().setting("SlimGate__InternalNetworks", "127.0.0.1/32");
    let (gateway, operator) = (gateway.start().await, Operator::new());
    for (method, path) in [("GET", "/cluster/backup"), ("POST", "/Cluster/Restore/")] {
        gateway.call(method, path).send().await.refusal(403);
        let outsider = gateway.at("127.0.0.2").call(method, path);
        outsider.send().await.refusal(404);
    }
    let arguments = ["backup", "b", "--url", &gateway.url("")];
    operator.run(&arguments).await.ended(1, "slimgate token");
    assert!(operator.names().is_empty());
    // With the gateway's environment, the command finds the token as `slimgate token` does.
    let mut command = operator.command(&arguments);
    let backup = crate::support::run(command.env("SlimGate__AdminToken", TOKEN)).await;
    backup.ended(0, "Wrote");
}

#[tokio::test]
async fn an_earlier_backup_is_replaced_only_on_request_and_by_a_whole_one() {
    let (gateway, operator) = backed_up().await;
    let read = || fs::read(operator.path("b")).unwrap();
    let first = read();
    gateway.post("/data/sets/later").send().await;
    let unasked = operator.run_at(&gateway, &["backup", "b"]).await;
    unasked.ended(2, "--yes");

    let (replace, half) = (["backup", "b", "--yes"], first[..first.len() / 2].to_vec());
    let cutting = Upstream::new(async move || half);
    let cut = operator
        .run_at(&Client::new(cutting.address), &replace)
        .await;
    cut.ended(1, "cut short");
    let (stuck, _permits) = Upstream::stuck();
    let mut waiting =
        Process::spawn(&mut operator.command_at(&Client::new(stuck.address), &replace));
    eventually("it has asked", async || !stuck.seen().is_empty()).await;
    waiting.signal(Signal::INT);
    assert_eq!(waiting.exit().await.code(), Some(1));
    assert!(read() == first);
    assert_eq!(operator.names(), ["b"]);

    operator
        .run_at(&gateway, &replace)
        .await
        .ended(0, "8 values");
    assert!(read() != first);
}

#[tokio::test]
async fn a_lost_file_costs_only_itself_and_the_exit_code_says_so() {
    let (old, operator) = backed_up().await;
    fs::remove_file(&on_disk(&old.folder().join("data"))[0]).unwrap();
    let backup = operator.run_at(&old, &["backup", "rest"]).await;
    backup.ended(1, "lacks the bytes of 1 ");
    let new = node().start().await;
    let restore = operator.run_at(&new, &["restore", "rest"]).await;
    restore.ended(0, "lacks the bytes of 1 ");
    assert_eq!(
        new.get("/data/files/small").send().await.body,
        content(1, 100)
    );
    assert_eq!(new.get("/data/files/large").send().await.status, 404);
}

#[tokio::test]
async fn queued_calls_are_delivered_after_a_restore() {
    let (app, operator) = (Upstream::echo(), Operator::new());
    let old = open(Gateway::before(app.url())).start().await;
    let pause = old.post("/async-calls/app/pause").bearer(TOKEN);
    assert!(pause.send().await.status < 300);
    // One body is in the state, and the other is stored as a file is.
    let mut calls = Vec::new();
    for body in [content(1, 100), content(2, 600_000)] {
        let accepted = old
            .post("/async-function/app")
            .body(body.clone())
            .send()
            .await;
        calls.push((accepted.header("location").unwrap().to_owned(), body));
    }
    operator
        .run_at(&old, &["backup", "b"])
        .await
        .ended(0, "Wrote");

    let new = open(Gateway::before(app.url())).start().await;
    operator
        .run_at(&new, &["restore", "b"])
        .await
        .ended(0, "Restored");
    assert!(app.seen().is_empty());
    new.post("/async-calls/app/resume")
        .bearer(TOKEN)
        .send()
        .await;
    for (location, body) in calls {
        let result = format!("{location}/result");
        let has_result = async || new.get(&result).send().await.body == body;
        eventually("the call's result", has_result).await;
    }
    assert_eq!(app.seen().len(), 2);
}
