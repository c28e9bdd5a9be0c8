//! Who is internal in local mode. Only Linux has 127.0.0.2 without being told.
#![cfg(target_os = "linux")]

use std::net::Ipv4Addr;

use serde_json::json;

use super::project::Project;
use crate::support::{Client, run};

fn project() -> Project {
    let private = json!({ "annotations": { "SlimFaas/DefaultVisibility": "Private" } });
    Project::new()
        .function("open", json!({}))
        .function("secret", private)
}

#[tokio::test]
async fn both_ports_keep_the_callers_address_and_listen_on_loopback_alone() {
    let project = project();
    let up = project.up().await;
    for port in [up.address.port(), project.ports.first + 1] {
        let outsider = Client::new((Ipv4Addr::LOCALHOST, port).into()).at("127.0.0.2");
        assert_eq!(
            outsider.get("/function/open/").send().await.json()["caller"],
            "127.0.0.2"
        );
        assert!(
            Client::new(([127, 0, 0, 3], port).into())
                .socket()
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn an_outsider_neither_sees_nor_wakes_a_private_function_without_the_token() {
    let project = project();
    let up = project.up().await;
    let outsider = up.at("127.0.0.2");
    for path in [
        "/function/secret/",
        "/wake-function/secret",
        "/status-function/secret",
        "/data/sets",
    ] {
        outsider.get(path).send().await.refusal(404);
    }
    let names = async |client: Client| {
        let list = client.get("/status-functions").send().await.json();
        Vec::from_iter(list.as_array().unwrap().iter().map(|it| it["Name"].clone()))
    };
    assert_eq!(names(outsider).await, ["open"]);
    assert_eq!(names(*up).await, ["open", "secret"]);
    assert_eq!(outsider.post("/wake-functions").send().await.status, 204);
    up.until_size("open", (1, 1)).await;
    assert_eq!(up.size("secret").await, (0, 0));

    let token = run(&mut project.command(&["token"])).await.stdout;
    let reply = outsider
        .get("/function/secret/")
        .bearer(token.trim())
        .send()
        .await;
    assert_eq!(reply.status, 200);
}

#[tokio::test]
async fn a_forged_forwarding_header_leaves_a_private_function_asleep() {
    let project = project();
    let up = project.up().await;
    let outsider = up.at("127.0.0.2");
    for (header, value) in [
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-for", "::1"),
        ("x-forwarded-for", "127.0.0.1, 127.0.0.1"),
        ("x-real-ip", "127.0.0.1"),
        ("forwarded", "for=127.0.0.1"),
    ] {
        for path in ["/function/secret/", "/wake-function/secret", "/data/sets"] {
            outsider
                .post(path)
                .header(header, value)
                .send()
                .await
                .refusal(404);
        }
        let all = outsider.post("/wake-functions").header(header, value);
        assert_eq!(all.send().await.status, 204);
    }
    // A wake that was let through has been acted on by the time that a later one has.
    up.describe("open").await;
    assert_eq!(up.size("secret").await, (0, 0));
    assert_eq!(project.noted("secret/started"), [0; 0]);
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_not_internal() {
    let project = project();
    let up = project.up().await;
    for (header, value, status) in [
        ("origin", "http://localhost:5173", 200),
        ("origin", "http://127.0.0.1:3000", 200),
        ("host", "localhost", 200),
        ("origin", "https://site.example", 404),
        ("origin", "http://localhost.example", 404),
        ("origin", "null", 404),
        ("host", "rebound.example", 404),
    ] {
        for path in ["/data/sets", "/function/secret/"] {
            let reply = up.get(path).header(header, value).send().await;
            assert_eq!(reply.status, status, "{path} with {header}: {value}");
        }
    }
}

#[tokio::test]
async fn the_console_says_why_a_caller_was_refused() {
    let project = project();
    let mut up = project.up().await;
    up.at("127.0.0.2")
        .get("/function/secret")
        .send()
        .await
        .refusal(404);
    let line = up.process.line("127.0.0.2 is an outsider").await;
    assert!(line.contains("SlimGate__InternalNetworks"), "{line}");
}
