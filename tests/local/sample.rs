//! The project in `config/project`, as it is shipped.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::json;

use super::project::{Project, Running};
use crate::contract::Subject;
use crate::job_contract::Runs;
use crate::support::{Signal, TOKEN};

const MANIFEST: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/config/project/slimfaas.local.yaml"
);

#[tokio::test]
#[ignore = "needs python3, node and redis-server"]
async fn the_sample_project_runs() {
    // This overlay moves its ports and its state out of the way.
    let mut project = Project::new();
    project.manifest["state"] = json!({ "mode": "ephemeral" });
    let arguments = ["local", "up", "-f", MANIFEST, "-f", "slimfaas.local.yaml"];
    let mut up = Running::start(&mut project.command(&arguments)).await;
    assert_eq!(up.size("visits").await, (0, 0));
    for (name, greeting) in [
        ("Ada", "Hello, Ada. This is visit 1.\n"),
        ("Zo%C3%AB", "Hello, Zoë. This is visit 1.\n"),
        ("Ada", "Hello, Ada. This is visit 2.\n"),
    ] {
        let reply = up.get(&format!("/function/greeter/{name}")).send().await;
        assert_eq!((reply.status, reply.text()), (200, greeting));
    }

    let (gateway, token) = (*up, TOKEN);
    let report = Runs(Subject { gateway, token }, "report");
    let id = report.start(&["Ada", "Zoë"]).await;
    report.until(&id, "Succeeded").await;
    assert_eq!(report.logs(&id).await, "Ada: 2\nZoë: 1\n");

    let redis = (Ipv4Addr::LOCALHOST, project.ports.first + 2);
    assert!(TcpStream::connect(redis).is_ok());
    up.process.signal(Signal::INT);
    assert_eq!(up.process.exit().await.code(), Some(0));
    up.process.line("[function/greeter/0] Goodbye.").await;
    assert!(TcpStream::connect(redis).is_err());
}
