//! What reaches a terminal or a pipe, whatever the server sends.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::body::Body;
use axum::response::Redirect;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::OpenOptions;

use super::Admin;
use crate::real_clients::{output, program};
use crate::support::{Operator, Process, Upstream, piped_body, run, within};

const HOSTILE: &str = "a\u{1b}[2Jb\u{9b}c\u{7}\u{202e}d\te\nf";
const SHOWN: &str = "a\u{fffd}[2Jb\u{fffd}c\u{fffd}\u{fffd}d e f";

#[tokio::test]
async fn a_servers_text_stays_text() {
    let server = Upstream::new(async |uri: Uri| {
        let item = json!({ "Name": HOSTILE, "Error": HOSTILE, "id": HOSTILE, "Image": HOSTILE });
        let reason = json!({ "detail": HOSTILE });
        match uri.path() {
            "/status-functions" | "/data/sets" | "/status-jobs" => {
                (StatusCode::OK, Json(json!([item])))
            }
            "/status-function/f/scaling" => (
                StatusCode::OK,
                Json(json!({ "function": HOSTILE, "heldBy": [reason] })),
            ),
            "/async-calls/f" => (
                StatusCode::OK,
                Json(json!({ "items": [item], "detail": HOSTILE })),
            ),
            _ => (StatusCode::CONFLICT, Json(reason)),
        }
    });
    let admin = Admin::at(server.url());
    for line in [
        "status",
        "data list",
        "jobs",
        "explain f",
        "calls f",
        "wake f",
        "cluster",
    ] {
        let finished = admin.run(line).await;
        let all = finished.stdout + &finished.stderr;
        assert!(all.contains(SHOWN), "{line}: {all:?}");
        assert!(
            !all.replace('\n', "").contains(char::is_control),
            "{line}: {all:?}"
        );
    }
    assert_eq!(admin.json("status").await[0]["Name"], HOSTILE);
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_body_is_only_text_on_a_terminal() {
    const ON_A_TERMINAL: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    let server = Upstream::new(async || HOSTILE);
    let admin = Admin::at(server.url());
    for line in ["call f", "call f --json", "data get a", "jobs logs j a"] {
        let command = admin.command(&format!("{line} --url {}", server.url()));
        let mut python = program("python3");
        python
            .args(["-c", ON_A_TERMINAL])
            .arg(command.get_program());
        let shown = output(python.args(command.get_args())).await;
        assert!(shown.contains("[2Jb\u{fffd}c"), "{line}: {shown:?}");
        assert!(shown.contains("\nBytes that are not"), "{line}: {shown:?}");
        assert!(!shown.contains(['\u{1b}', '\u{7}']), "{line}: {shown:?}");
    }
    assert_eq!(admin.output("call f").await, HOSTILE);
}

#[tokio::test]
async fn a_redirect_is_told_and_not_followed() {
    let server = Upstream::new(async || Redirect::temporary("/there"));
    let moved = Admin::at(server.url()).run("call f").await;
    moved.ended(0, "f answered 307 Temporary Redirect, to /there");
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn a_wait_outlasts_a_gateway_that_is_too_busy() {
    let is_busy = Arc::new(AtomicBool::new(true));
    let server = Upstream::new(async move || match is_busy.swap(false, Ordering::SeqCst) {
        true => Err(StatusCode::TOO_MANY_REQUESTS),
        false => Ok(Json(json!({ "state": "succeeded", "endedAt": "now" }))),
    });
    let admin = Admin::at(server.url());
    admin.output("calls result f a --wait").await;
}

#[tokio::test]
async fn another_server_is_not_taken_for_a_gateway() {
    let server = Upstream::new(async || "<html>");
    let admin = Admin::at(server.url());
    for line in [
        "status",
        "explain f",
        "calls f",
        "jobs",
        "data list",
        "call f --async",
    ] {
        admin.run(line).await.ended(1, "not that of a slimgate");
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    let server = Upstream::new(async |uri: Uri| match uri.path() {
        "/status-functions" | "/data/sets" => Body::from("[]"),
        _ => Body::from_stream(stream::repeat(Ok::<_, Infallible>("endless\n"))),
    });
    let admin = Admin::at(server.url());
    for line in [
        "call f",
        "data get a",
        "data list",
        "status",
        "completions zsh",
        "local schema",
    ] {
        let (_, closed) = io::pipe().unwrap();
        for (out, code) in [
            (Stdio::from(closed), 0),
            (File::create("/dev/full").unwrap().into(), 1),
        ] {
            let mut command = tokio::process::Command::from(admin.command(line));
            let command = command.stdout(out).stderr(Stdio::null()).kill_on_drop(true);
            let status = within(line, command.status()).await.unwrap();
            assert_eq!(status.code(), Some(code), "{line}");
        }
    }
}

#[tokio::test]
async fn an_answer_is_printed_as_it_comes_and_one_that_breaks_off_fails() {
    let (pieces, body) = piped_body();
    let body = Arc::new(std::sync::Mutex::new(Some(body)));
    let server = Upstream::new(async move || body.lock().unwrap().take().unwrap());
    let admin = Admin::at(server.url());
    let mut call = Process::spawn(&mut admin.command("call f"));
    pieces
        .send(hyper::body::Frame::data("first\n".into()))
        .unwrap();
    call.line("first").await;
    server.hang_up().await;
    assert_eq!(call.exit().await.code(), Some(1));
    assert!(call.stderr().contains("broke off"), "{}", call.stderr());
}

#[tokio::test]
async fn large_bodies_take_little_memory() {
    const MIB: usize = 256;
    let server = Upstream::new(async |body: Body| {
        let sizes = body.into_data_stream().map(|it| it.unwrap().len());
        let size = sizes.fold(0, async |sum, it| sum + it).await;
        let piece = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20]));
        let end = stream::iter([Ok(format!("{size}\n").into())]).chain(stream::pending());
        Body::from_stream(stream::repeat(piece).take(MIB).chain(end))
    });
    let admin = Admin::at(server.url());
    let sparse = File::create(admin.operator.path("large")).unwrap();
    sparse.set_len((MIB << 20) as u64).unwrap();
    let pipe = admin.operator.path("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let call = Process::spawn(&mut admin.command("call f -d @large -o pipe"));
    // For writing too, so that it does not end before the command has opened it.
    let mut pipe = OpenOptions::new()
        .read_write(true)
        .open_receiver(pipe)
        .unwrap();
    let (mut filler, mut end) = ((&mut pipe).take((MIB << 20) as u64), [0; 10]);
    within(
        "the answer",
        tokio::io::copy(&mut filler, &mut tokio::io::sink()),
    )
    .await
    .unwrap();
    within("its end", pipe.read_exact(&mut end)).await.unwrap();
    assert_eq!(&end, b"268435456\n");
    assert!(call.peak_data_mib() < 48.0, "{}", call.peak_data_mib());
}

#[tokio::test]
async fn completions_offer_only_what_users_run() {
    let operator = Operator::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = run(&mut operator.command(&["completions", shell])).await;
        script.ended(0, "idempotency-key");
        assert!(!script.stdout.contains("local-keeper"), "{shell}");
    }
    operator.run(&["completions", "csh"]).await.ended(2, "bash");
}
