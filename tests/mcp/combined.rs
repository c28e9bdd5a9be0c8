//! `/mcp`: the tools of every function.

use std::collections::BTreeSet;

use serde_json::json;

use super::api::{self, TOOLS};
use super::caller::{Mcp, api_function, names, server_function};
use crate::support::{ClosedPort, Gateway};

#[tokio::test]
async fn what_is_dead_is_left_out_with_a_diagnostic_and_what_is_private_without() {
    let (api, dead) = (api::upstream(), ClosedPort::new());
    let functions = [
        api_function("pets", &api),
        server_function("server", &api),
        api_function("odd", &api).annotation("SlimGate/OpenApi", "/fail"),
        api_function("hidden", &api).annotation("SlimFaas/DefaultVisibility", "Private"),
    ];
    let setup = Gateway::with(functions)
        .setting("SlimGate__Mcp__Servers__dead__Url", dead.url())
        .setting("SlimGate__Mcp__Servers__dead__Visibility", "Public");
    let gateway = setup.start().await;
    let list = async |path| {
        Mcp::new(&gateway, path)
            .result("tools/list", json!({}))
            .await
    };
    let all = list("/mcp").await;
    let pets = TOOLS.map(|it| format!("pets_{it}"));
    let server = ["server_echo", "server_drop"].map(String::from);
    assert_eq!(names(&all["tools"]), [&pets[..], &server].concat());
    let diagnostics = &all["_meta"]["slimgate/diagnostics"];
    assert_eq!(
        (&diagnostics[0]["function"], &diagnostics[1]["function"]),
        (&json!("dead"), &json!("odd"))
    );
    assert!(diagnostics[1]["message"].as_str().unwrap().contains("401"));
    assert!(!all.to_string().contains("hidden"));

    let path = "/mcp?functions=server,hidden,none";
    let picked = list(path).await;
    assert_eq!(names(&picked["tools"]), server);
    let diagnostics = &picked["_meta"]["slimgate/diagnostics"];
    assert_eq!(
        diagnostics[0]["message"],
        diagnostics[1]["message"].as_str().unwrap()
    );
    let picked = Mcp::new(&gateway, path);
    assert!(picked.lacks("pets_purge").await && picked.lacks("hidden_purge").await);
    let seen = picked.call("server_echo", json!({ "a": 1 })).await;
    assert!(seen["body"].as_str().unwrap().contains(r#""name":"echo""#));
}

#[tokio::test]
async fn long_and_similar_names_stay_legal_distinct_and_callable() {
    let (api, long) = (api::upstream(), "x".repeat(60));
    let mut document = api::document();
    document["paths"]["/admin/purge"]["delete"]["operationId"] = format!("{long}_1").into();
    document["paths"]["/fail"]["get"]["operationId"] = format!("{long}_2").into();
    let functions = [
        "pet",
        "pet_s",
        "pet-s",
        &format!("{long}1"),
        &format!("{long}2"),
    ];
    let setup = Gateway::with(functions.map(|it| api_function(it, &api)))
        .file("long.json", document.to_string())
        .setting("SlimGate__InternalNetworks", "127.0.0.1")
        .setting("SlimGate__Mcp__Apis__a.file__OpenApi", "long.json")
        .setting("SlimGate__Mcp__Apis__a.file__BaseUrl", api.url());
    let gateway = setup.start().await;
    let mcp = Mcp::new(&gateway, "/mcp");
    let all = mcp.names().await;
    assert_eq!(BTreeSet::from_iter(&all).len(), 6 * TOOLS.len());
    assert!(all.iter().all(|it| it.len() <= 64 && !it.contains('.')));
    let mut callers = BTreeSet::new();
    for tools in all.chunks(TOOLS.len()) {
        let seen = mcp.call(&tools[2], json!({})).await;
        callers.insert(seen["headers"]["x-forwarded-prefix"].to_string());
        assert!(mcp.failure(&tools[3], json!({})).await.contains("401"));
    }
    assert_eq!(callers.len(), 6);
}
