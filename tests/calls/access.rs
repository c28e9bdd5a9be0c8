//! Who may make, follow, end and steer async calls.

use std::process::Command;

use tempfile::TempDir;

use super::{App, OUTSIDER, gateway, queue};
use crate::support::{Process, run, slimgate};

#[tokio::test]
async fn no_spelling_of_a_private_path_is_queued_for_an_outsider() {
    let app = App::new();
    let function = app.function("app", 60, &[]);
    let function = function.annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin");
    let gateway = gateway([function]).start().await;
    let outsider = gateway.at(OUTSIDER);
    for path in [
        "/admin",
        "/ADMIN",
        "//admin",
        "/x/../admin",
        "/x/%2e%2e/admin",
        "/x%2F..%2Fadmin",
        "/%61dmin",
    ] {
        outsider
            .post(&format!("/async-function/app{path}"))
            .send()
            .await
            .refusal(404);
    }
    let public = queue(outsider.post("/async-function/app/open")).await;
    assert_eq!(public.ended(&outsider).await, "succeeded 1 200");
    assert_eq!(app.upstream.targets(), ["/open"]);

    let private = queue(gateway.post("/async-function/app/admin")).await;
    assert_eq!(private.ended(&gateway).await, "succeeded 1 200");
    for (method, suffix) in [("GET", ""), ("GET", "/result"), ("DELETE", "")] {
        outsider
            .call(method, &private.at(suffix))
            .send()
            .await
            .refusal(404);
    }
    // The same call's number, with another secret.
    let mut guess = public.location.clone().into_bytes();
    let digit = guess.len() - 14;
    guess[digit] = if guess[digit] == b'0' { b'1' } else { b'0' };
    gateway
        .get(str::from_utf8(&guess).unwrap())
        .send()
        .await
        .refusal(404);
}

#[tokio::test]
async fn an_outsider_can_neither_end_its_own_call_nor_steer_the_queue() {
    let app = App::new();
    let secret = app.function("secret", 60, &[]);
    let secret = secret.annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = gateway([app.function("app", 60, &[]), secret])
        .start()
        .await;
    let outsider = gateway.at(OUTSIDER);
    let call = queue(outsider.post("/async-function/app/status/202")).await;
    call.until(&outsider, "running 1 202").await;
    let callback = format!("/async-function-callback/app/{}/success", call.id);
    for path in [
        &callback,
        &call.at("/retry"),
        "/async-calls/app/retry",
        "/async-calls/app/pause",
        "/async-calls/app/resume",
        "/async-calls/app/purge?state=running",
        "/async-function/secret",
    ] {
        outsider.post(path).send().await.refusal(404);
    }
    outsider.get("/async-calls/app").send().await.refusal(404);
    assert_eq!(call.brief(&outsider).await, "running 1 202");

    queue(gateway.post("/async-function/secret")).await;
    assert!(
        !outsider
            .get("/metrics")
            .send()
            .await
            .text()
            .contains("secret")
    );
}

/// An address of the gateway's own machine never names a replica, so the gateway runs in a network
/// namespace that gets the replicas' addresses only once it has started.
#[tokio::test]
#[ignore = "needs unshare, nsenter, ip and curl"]
async fn an_untrusted_replica_may_call_back_for_its_own_function_only() {
    let folder = TempDir::new().unwrap();
    let manifest = r#"functions:
  one: { urls: ["http://10.0.0.1:1"], annotations: &untrusted { SlimFaas/DefaultTrust: Untrusted } }
  two: { urls: ["http://10.0.0.12:1"], annotations: *untrusted }
"#;
    std::fs::write(folder.path().join("manifest.yaml"), manifest).unwrap();
    let script = r#"ip link set lo up && exec "$0" serve -f manifest.yaml"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "--map-root-user", "sh", "-c", script]);
    command.arg(slimgate(folder.path()).get_program());
    command.current_dir(folder.path());
    let mut gateway = Process::spawn(command.env("SlimData__Directory", "data"));
    gateway.line("listening").await;

    let script = r#"
        curl() { command curl --noproxy '*' --silent --output /dev/null "$@"; }
        until curl --fail 127.0.0.1:5000/serving; do sleep 0.05; done
        for address in 10.0.0.1 10.0.0.12; do
            ip address add $address dev lo
            for name in one two; do
                curl --interface $address --write-out '%{http_code} ' --data '' \
                    127.0.0.1:5000/async-function-callback/$name/unknown/success
            done
        done"#;
    let mut command = Command::new("nsenter");
    command.args(["--target", &gateway.id().to_string(), "--user", "--net"]);
    command.args(["--preserve-credentials", "sh", "-ec", script]);
    assert_eq!(run(&mut command).await.stdout, "200 404 404 200 ");
}
