//! schemathesis makes requests from the document, and holds each answer to it.
//!
//! `SLIMGATE_FUZZ` has further arguments for it, such as `--seed 7 --max-examples 500`.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{env, fs};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::json;

use super::{document, operations};
use crate::mcp::api;
use crate::real_clients::program;
use crate::support::{Function, Gateway, Setup, TOKEN, Upstream};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_headers_conformance,response_schema_conformance";
/// Far above the usual time, for a busy machine.
const PATIENCE: Duration = Duration::from_secs(900);

/// These never end, or need what these requests and this gateway lack, so only their refusals are checked.
const NEED_NOT_SUCCEED: [&str; 9] = [
    // schemathesis leaves out the document that it has read.
    "GET /openapi.json",
    "GET /status-function/{name}/logs",
    "GET /status-functions-stream",
    "GET /ws",
    "GET /cluster/restore",
    "POST /cluster/restore",
    "GET /mcp/{function}",
    // This gateway fails each run at once, so these succeed only by winning a race.
    "GET /job/{name}/{id}/logs",
    "DELETE /job/{name}/{id}",
];

/// An API and an MCP server that answer at once, whatever they are sent.
async fn serve(method: Method, uri: Uri, body: Bytes) -> Response {
    match (&method, uri.path()) {
        (&Method::POST, "/rpc" | "/fail") | (_, "/openapi.json") => {
            let body = String::from_utf8_lossy(&body).into_owned();
            api::serve(method, uri, HeaderMap::new(), body).await
        }
        (&Method::GET, "/rpc") => (StatusCode::METHOD_NOT_ALLOWED, "no").into_response(),
        _ => "ok".into_response(),
    }
}

/// The functions and jobs that `fuzzing_hooks.py` names.
fn gateway(api: &Upstream) -> Setup {
    let function = |name| Function::new(name, api.url());
    let rule = json!({ "Issuer": api.url(), "Audience": "tests" });
    let trigger = json!({ "MetricName": "calls", "Query": "1", "Threshold": 10 });
    let scale = json!({ "ReplicaMax": 2, "Triggers": [trigger] });
    // `serve` has no way to run these jobs, so no generated argument reaches a program.
    let job = |visibility| json!({ "Image": "none", "Visibility": visibility });
    let jobs = json!({ "Configurations": { "report": job("Public"), "private": job("Private") } });
    Gateway::with([
        function("hello")
            .annotation("SlimFaas/SubscribeEvents", "news")
            .annotation("SlimFaas/Scale", &scale.to_string()),
        function("steered"),
        function("pets").annotation("SlimGate/OpenApi", "/openapi.json"),
        function("server").annotation("SlimGate/Mcp", "/rpc"),
        function("private").annotation("SlimFaas/DefaultVisibility", "Private"),
        function("guarded")
            .annotation("SlimGate/OpenApi", "/openapi.json")
            .annotation("SlimGate/Auth", &rule.to_string()),
    ])
    .setting("SlimGate__AdminToken", TOKEN)
    .setting("SlimFaas__JobsConfiguration", jobs.to_string())
    .setting("SlimFaas__StatusStream__MaxSseClients", "1")
    // The stream that holds that seat is never read, and must outlast the slowest run.
    .setting(
        "SlimGate__SendTimeoutSeconds",
        PATIENCE.as_secs().to_string(),
    )
    .setting("SlimGate__Mcp__AllowedTargets", api.url())
}

/// Gives the operations that succeeded at least once.
async fn fuzz(gateway: &Gateway, api: &Upstream, is_admin_at_times: bool) -> BTreeSet<String> {
    // This takes the one seat, since schemathesis would read a stream for ever.
    let stream = gateway.get("/status-functions-stream?changes=true&activity=false");
    let _stream = stream.open().await;
    let hooks = "/tests/programs/fuzzing_hooks.py";
    let successes = gateway.folder().join("successes");
    let mut command = program("schemathesis");
    command
        .current_dir(gateway.folder())
        .args(["run", &gateway.url("/openapi.json"), "--checks", CHECKS])
        .args(["--phases", "examples,coverage,fuzzing"])
        .args(["--seed", "1", "--max-examples", "10", "--no-shrink"])
        .args(["--generation-database", "none", "--max-redirects", "0"])
        .args(["--suppress-health-check", "all", "--warnings", "off"])
        .args(["--request-timeout", "60", "--no-color"])
        .args(
            env::var("SLIMGATE_FUZZ")
                .unwrap_or_default()
                .split_whitespace(),
        )
        .env(
            "SCHEMATHESIS_HOOKS",
            [env!("CARGO_MANIFEST_DIR"), hooks].concat(),
        )
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("PYTHONHASHSEED", "0")
        .env("GATEWAY", gateway.url(""))
        .env("UPSTREAM", api.url())
        .env("ADMIN_TOKEN", TOKEN)
        .env("SUCCESSES", &successes)
        .envs(is_admin_at_times.then_some(("IS_ADMIN_AT_TIMES", "1")));
    let mut command = tokio::process::Command::from(command);
    let output = tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output());
    let output = output.await.unwrap().unwrap();
    let report = [output.stdout, output.stderr].concat();
    println!("{}", String::from_utf8_lossy(&report));
    assert!(output.status.success(), "schemathesis found faults");
    let successes = fs::read_to_string(successes).unwrap();
    successes.lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs schemathesis"]
async fn an_internal_caller_gets_no_500_and_no_answer_outside_the_document() {
    let api = Upstream::new(serve);
    let gateway = gateway(&api).setting("SlimGate__InternalNetworks", "127.0.0.1");
    let gateway = gateway.start().await;
    let succeeded = fuzz(&gateway, &api, true).await;

    // A run that met only refusals would say nothing of the schemas.
    let document = document(&gateway).await;
    let all = operations(&document).map(|(method, path, _)| format!("{method} {path}"));
    let untried =
        all.filter(|it| !succeeded.contains(it) && !NEED_NOT_SUCCEED.contains(&it.as_str()));
    assert_eq!(Vec::from_iter(untried), [""; 0], "these never succeeded");
}

#[tokio::test]
#[ignore = "needs schemathesis"]
async fn an_outsider_gets_no_500_and_no_answer_outside_the_document() {
    let api = Upstream::new(serve);
    let succeeded = fuzz(&gateway(&api).start().await, &api, false).await;

    assert!(succeeded.contains("GET /status-function/{name}"));
    let private = [
        "/data", "/cluster", "/debug", "/scaling", "/retry", "/purge",
    ];
    let leaks = (succeeded.iter()).filter(|it| private.iter().any(|word| it.contains(word)));
    assert_eq!(Vec::from_iter(leaks.cloned()), [""; 0]);
}
