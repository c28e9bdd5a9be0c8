//! APIs and servers that the settings name.

use serde_json::json;

use super::api::{self, TOOLS};
use super::caller::Mcp;
use crate::support::{ClosedPort, Gateway, Setup, Upstream, run};
use crate::tls::Authority;

fn with(settings: &[(&str, &str)]) -> Setup {
    let add = |setup: Setup, (name, value): &(&str, &str)| {
        setup.setting(&format!("SlimGate__Mcp__{name}"), value)
    };
    settings.iter().fold(Gateway::with([]), add)
}

#[tokio::test]
async fn one_api_sees_each_callers_token_and_another_only_its_own_key() {
    let (api, elsewhere) = (api::upstream(), api::upstream());
    let setup = with(&[
        (
            "Apis__Theirs__OpenApi",
            &format!("{}/openapi.json", api.url()),
        ),
        ("Apis__Theirs__PassToken", "true"),
        ("Apis__Theirs__Visibility", "Public"),
        (
            "Apis__keyed__OpenApi",
            &format!("{}/openapi.json", elsewhere.url()),
        ),
        ("Apis__keyed__BaseUrl", &format!("{}/v2/?key=k", api.url())),
        ("Apis__keyed__Token", "own"),
        ("Apis__keyed__Headers__X-Api-Key", "own"),
        ("Apis__keyed__Visibility", "Public"),
        ("Apis__closed__OpenApi", "pets.json"),
        ("Servers__remote__Url", &format!("{}/rpc", api.url())),
        ("Servers__remote__Token", "own"),
        ("Servers__remote__Visibility", "Public"),
    ]);
    let gateway = setup
        .file("pets.json", api::document().to_string())
        .start()
        .await;
    let both = async |token: &str| {
        let mcp = |path| {
            Mcp::new(&gateway, path)
                .speaking("2025-11-25")
                .meta(json!({ "authToken": token }))
        };
        for (path, prefix) in [("/mcp/Theirs", ""), ("/mcp", "theirs_")] {
            let seen = mcp(path).call(&format!("{prefix}purge"), json!({})).await;
            assert_eq!(seen["headers"]["authorization"], format!("Bearer {token}"));
        }
        let seen = mcp("/mcp/keyed")
            .call("addPet", json!({ "shop": "a", "body": {} }))
            .await;
        assert_eq!(seen["line"], "POST /v2/pets?shop=a&key=k");
        assert_eq!(seen["headers"]["x-api-key"], "own");
        let relayed = mcp("/mcp/remote").call("echo", json!({})).await;
        for seen in [
            seen,
            relayed,
            mcp("/mcp").call("remote_echo", json!({})).await,
        ] {
            assert_eq!(seen["headers"]["authorization"], "Bearer own");
            assert!(!seen.to_string().contains(token), "{seen}");
        }
    };
    tokio::join!(both("token-of-ann"), both("token-of-bob"));
    assert_eq!(
        (elsewhere.seen().len(), elsewhere.header("authorization")),
        (1, None)
    );
    Mcp::new(&gateway, "/mcp/closed")
        .try_list()
        .await
        .refusal(404);
}

#[tokio::test]
async fn a_key_follows_no_redirect_to_another_origin_and_tls_is_verified() {
    let (api, other, authority) = (api::upstream(), api::upstream(), Authority::new());
    let secure = |signer: &Authority| {
        Upstream::on(
            ClosedPort::new(),
            Some(signer.acceptor("localhost")),
            api::serve,
        )
    };
    let (good, forged) = (secure(&authority), secure(&Authority::new()));
    let https = |it: &Upstream| format!("https://localhost:{}", it.address.port());
    let mut setup = with(&[]).setting("SlimGate__InternalNetworks", "127.0.0.1");
    for (name, url) in [
        ("plain", api.url()),
        ("good", https(&good)),
        ("forged", https(&forged)),
    ] {
        let key = |key| format!("SlimGate__Mcp__Apis__{name}__{key}");
        setup = setup
            .setting(&key("OpenApi"), "pets.json")
            .setting(&key("BaseUrl"), url);
    }
    let setup = setup.file("pets.json", api::document().to_string());
    let setup = setup
        .file("roots.pem", authority.0.pem())
        .setting("SSL_CERT_FILE", "roots.pem");
    let gateway = setup.start().await;
    let mcp = Mcp::new(&gateway, "/mcp/plain");
    assert_eq!(mcp.names().await, TOOLS);
    assert_eq!(
        mcp.call("go", json!({ "to": "/next" })).await["line"],
        "GET /next"
    );
    assert!(
        mcp.failure("go", json!({ "to": other.url() }))
            .await
            .contains("redirects")
    );
    assert!(
        mcp.failure("go", json!({ "to": "" }))
            .await
            .contains("over 5 times")
    );
    Mcp::new(&gateway, "/mcp/good")
        .call("purge", json!({}))
        .await;
    let failure = Mcp::new(&gateway, "/mcp/forged")
        .failure("purge", json!({}))
        .await;
    assert!(failure.contains("certificate"), "{failure}");
    assert!(other.seen().is_empty() && forged.seen().is_empty());
}

#[tokio::test]
async fn bad_settings_are_named_and_their_values_are_not() {
    let mut setup = with(&[
        ("Apis__a__OpenApi", "https://user:hush@localhost/"),
        ("Apis__b__Token", "hush"),
        ("Apis__c__Tool", "hush"),
        ("Apis__d__OpenApi", "missing.json"),
        ("Servers__e__Headers__Host", "hush"),
        ("AllowedTargets__0", "https://*.localhost"),
    ]);
    let finished = run(setup.command()).await;
    for part in [
        "a__OpenApi",
        "b__OpenApi is missing",
        "c__Tool",
        "d__OpenApi",
        "e__Headers",
        "wildcard",
    ] {
        assert!(
            finished.stderr.contains(part),
            "{part}: {}",
            finished.stderr
        );
    }
    assert!(finished.code != Some(0) && !finished.stderr.contains("hush"));
}
