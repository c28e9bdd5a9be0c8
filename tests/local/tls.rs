//! TLS at the entrypoint of local mode.

use std::fs;
use std::net::Ipv4Addr;

use axum::response::Html;
use serde_json::json;

use super::browser::Browser;
use super::nodes;
use super::project::{Project, kill};
use crate::front_tls::{HOST, handshake, speak, start};
use crate::support::{Client, Function, Gateway, Upstream, run, within};
use crate::tls::Authority;

pub(crate) fn with_tls(project: &mut Project) -> Client {
    let port = project.ports.last;
    let settings = &mut project.manifest["settings"];
    settings["SlimGate__Tls__Certificate"] = "app.pem".into();
    settings["SlimGate__Tls__Port"] = port.into();
    Client::new((Ipv4Addr::LOCALHOST, port).into())
}

#[tokio::test]
async fn every_node_takes_tls_at_the_entrypoint_also_after_a_restart() {
    let hosts = json!({ "annotations": { "SlimGate/Hosts": HOST } });
    let (authority, mut project) = (Authority::new(), nodes::project().function("api", hosts));
    let secure = with_tls(&mut project);
    let refused = run(&mut project.command(&["local", "validate"])).await;
    refused.ended(2, "app.pem for TLS");
    fs::write(project.path("app.pem"), authority.issue(&[HOST]).combined()).unwrap();

    let (mut up, _) = nodes::start(&project).await;
    up.process
        .line(&format!("https://{}", secure.address))
        .await;
    let tls = authority.connector("http/1.1");
    let call = async || {
        let mut connection = speak(handshake(&tls, secure, HOST).await).await;
        let reply = connection.send(secure.get("/").header("host", HOST)).await;
        assert!(reply.json()["pid"].is_number(), "{reply:?}");
    };
    for _ in 0..10 {
        call().await;
    }
    let killed = up.children("node");
    assert_eq!(killed.len(), 3);
    killed.iter().copied().for_each(kill);
    super::project::until_gone(&killed).await;
    call().await;
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_browser_is_redirected_and_loads_a_page_by_its_host_name_in_http2() {
    const PAGE: &str = "<script>
        const hop = performance.getEntriesByType('navigation')[0].nextHopProtocol;
        fetch('/report', { method: 'POST', body: `${location.href} ${hop} ${isSecureContext}` });
        </script>";
    let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let site = Upstream::new(async move |body: String| {
        if !body.is_empty() {
            sender.send(body).unwrap();
        }
        Html(PAGE)
    });
    let (authority, host) = (Authority::new(), "foreign.test");
    let function = Function::new("site", site.url()).annotation("SlimGate/Hosts", host);
    let setup = (authority.secure(Gateway::with([function])))
        .file("app.pem", authority.issue(&[host]).combined())
        .setting("SlimGate__Tls__RedirectHttp", "true");
    let (gateway, secure) = start(setup).await;
    let url = format!("http://{host}:{}/shop", gateway.address.port());
    let _browser = Browser::with_flags(&["--ignore-certificate-errors"], &url);
    let report = within("the page's report", reports.recv()).await.unwrap();
    let port = secure.address.port();
    assert_eq!(report, format!("https://{host}:{port}/shop h2 true"));
}
