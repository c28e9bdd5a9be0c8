//! Files as people save them give the same gateway as clean ones.

use super::{Folder, stop};
use crate::support::Ports;

const CLEAN: [&str; 3] = [
    r#"functions:
  hidden:
    command: ["${PROGRAM}", "demo-hello"]
    annotations:
      SlimFaas/Function: "true"
      SlimFaas/ReplicasAtStart: "2"
      SlimFaas/DefaultVisibility: "${VISIBILITY}"
"#,
    "VISIBILITY=Private\n",
    r#"{"SlimFaas": {"CorsAllowOrigin": "https://shop.test"}}"#,
];

const TYPED: [&str; 3] = [
    "---
# Café
x-shared: &shared
  SlimFaas/Function: true   # unquoted
  SlimFaas/ReplicasAtStart: 2

Functions:
    hidden:
        command:
        - ${PROGRAM}
        - demo-hello
        annotations:
            <<: *shared
            SlimFaas/DefaultVisibility: >-
                ${VISIBILITY}",
    "export VISIBILITY = 'Private' # who may call\n\n# the end",
    r#"// Café
{
  "SlimFaas": { /* one shop */
    "CorsAllowOrigin": "https://shop.test",
  },
}"#,
];

#[tokio::test]
async fn a_byte_order_mark_crlf_anchors_comments_and_bare_values_change_nothing() {
    let from_windows = TYPED.map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    for [manifest, env_file, settings] in [CLEAN.map(str::to_owned), from_windows] {
        let folder = Folder::with(&[
            ("m.yaml", &manifest),
            ("m.env", &env_file),
            ("appsettings.json", &settings),
        ]);
        let program = folder.command("local").get_program().display().to_string();
        folder.write("program.env", &format!("PROGRAM='{program}'"));
        let ports = Ports::reserve();
        let options = "-f m.yaml --env-file m.env --env-file program.env";
        let (supervisor, client) = folder.up(options, &ports).await;
        assert_eq!(client.get("/function/hidden").send().await.status, 200);
        let status = client.get("/status-function/hidden").send().await.json();
        assert_eq!(status["NumberRequested"], 2, "{manifest}");
        assert_eq!(status["Visibility"], "Private", "{env_file}");
        let reply = client
            .get("/health")
            .header("origin", "https://shop.test")
            .send()
            .await;
        assert_eq!(
            reply.headers["access-control-allow-origin"],
            "https://shop.test"
        );
        assert_eq!(supervisor.stderr(), "");
        stop(supervisor).await;
    }
}
