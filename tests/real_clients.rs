//! Clients and servers that others wrote, on both sides of the gateway.
//!
//! They need `curl` and a `python3` with the packages of `.ci/requirements.txt` on `PATH`.

use std::process::Command;

use crate::support::{Gateway, Process, Upstream, run};
use crate::websockets;

/// A program that sees none of the machine's proxy settings.
pub(crate) fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME");
    command.env_clear().envs(kept);
    command
}

pub(crate) fn python(script: &str) -> Command {
    let mut command = program("python3");
    let path = format!("{}/tests/programs/{script}", env!("CARGO_MANIFEST_DIR"));
    command.args(["-u", &path]);
    command
}

pub(crate) fn curl() -> Command {
    let mut command = program("curl");
    command.args(["--disable", "--silent", "--show-error", "--fail"]);
    command
}

pub(crate) async fn output(command: &mut Command) -> String {
    let finished = run(command).await;
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished.stdout
}

/// Starts a server that prints its URL, and a gateway before it.
async fn behind_a_gateway(command: &mut Command) -> (Process, Gateway) {
    let mut server = Process::spawn(command);
    let url = server.line("http://127.0.0.1:").await;
    (server, Gateway::before(url).start().await)
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_uploads_and_downloads_in_each_protocol() {
    let app = Upstream::new(async |body: String| body);
    // Over 1 MiB, where curl starts to send `Expect: 100-continue`.
    let text = "0123456789\n".repeat(150_000);
    let gateway = Gateway::before(app.url()).file("upload", &text);
    let gateway = gateway.start().await;
    for (flags, version) in [
        (&["--http1.1"][..], "1.1"),
        (&["--http1.1", "-H", "Transfer-Encoding: chunked"], "1.1"),
        // This offers an upgrade to h2c, which the gateway passes over.
        (&["--http2"], "1.1"),
        (&["--http2-prior-knowledge"], "2"),
    ] {
        let mut curl = curl();
        curl.current_dir(gateway.folder())
            .args(flags)
            .args(["--data-binary", "@upload", "--write-out", "%{http_version}"])
            .arg(gateway.url("/function/app"));
        assert!(
            output(&mut curl).await == text.clone() + version,
            "{flags:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs python3 with grpcio"]
async fn grpc_calls_succeed_fail_and_stream_both_ways() {
    let (_server, gateway) = behind_a_gateway(&mut python("grpc_server.py")).await;
    let mut client = python("grpc_client.py");
    client.args([&gateway.address.to_string(), "/function/app"]);
    let expected = [
        "unary: HELLO, trailer x-length=5",
        "large: 3000000 bytes",
        "failing: NOT_FOUND no such thing",
        "chat: ONE TWO THREE, OK",
    ];
    assert_eq!(Vec::from_iter(output(&mut client).await.lines()), expected);
}

#[tokio::test]
#[ignore = "needs python3 with websockets"]
async fn a_websocket_client_talks_pings_and_closes_cleanly() {
    let app = websockets::echo_function();
    let gateway = Gateway::before(app.url()).start().await;
    let mut client = python("websocket_client.py");
    client.arg(format!("ws://{}/function/app/chat", gateway.address));
    let expected = ["text: hello", "binary: intact", "pong", "closed: 1000"];
    assert_eq!(Vec::from_iter(output(&mut client).await.lines()), expected);
}

#[tokio::test]
#[ignore = "needs curl, and python3 with fastapi and uvicorn"]
async fn a_fastapi_redirect_leads_back_through_the_gateway() {
    let (_server, gateway) = behind_a_gateway(&mut python("fastapi_app.py")).await;
    let mut curl = curl();
    curl.args([
        "--location",
        "--write-out",
        " %{num_redirects} %{url_effective}",
    ])
    .arg(gateway.url("/function/app/items?limit=2"));
    let landed = gateway.url("/function/app/items/?limit=2");
    assert_eq!(output(&mut curl).await, format!("[0,1] 1 {landed}"));
}
