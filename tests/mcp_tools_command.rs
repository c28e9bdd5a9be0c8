//! `slimgate mcp tools`, on files and URLs.

use std::fs;

use axum::response::{IntoResponse, Redirect};
use http::{StatusCode, Uri};
use serde_json::Value;

use crate::support::{Operator, Upstream};

const DOCUMENT: &str = "
openapi: 3.0.3
paths:
  /pets:
    get: {operationId: listPets}
    post:
      operationId: addPet
      requestBody: {$ref: '#/components/requestBodies/Gone'}
";

fn names(stdout: &str) -> Vec<Value> {
    let list: Value = serde_json::from_str(stdout).unwrap();
    let tools = list["tools"].as_array().unwrap();
    tools.iter().map(|it| it["name"].clone()).collect()
}

#[tokio::test]
async fn tools_go_to_standard_output_and_diagnostics_to_standard_error() {
    let operator = Operator::new();
    fs::write(operator.path("api.yaml"), DOCUMENT).unwrap();
    let run = operator.run(&["mcp", "tools", "api.yaml"]).await;
    assert_eq!(run.code, Some(0));
    assert_eq!(names(&run.stdout), ["listPets"]);
    assert_eq!(
        run.stderr,
        "warning: POST /pets: `addPet` is skipped: `#/components/requestBodies/Gone` leads nowhere\n"
    );
    let arguments = [
        "mcp",
        "tools",
        "api.yaml",
        "--slimfaas-names",
        "--prefix=shop",
    ];
    assert_eq!(
        names(&operator.run(&arguments).await.stdout),
        ["shop_get_pets"]
    );

    fs::write(operator.path("page"), "<html></html>").unwrap();
    for (source, cause) in [
        ("page", "not an OpenAPI"),
        ("absent", "cannot read absent"),
        ("ftp://127.0.0.1/api", "must start with http"),
    ] {
        operator
            .run(&["mcp", "tools", source])
            .await
            .ended(2, cause);
    }
}

#[tokio::test]
async fn a_url_is_followed_and_its_header_stays_with_its_origin() {
    let other = Upstream::new(async || DOCUMENT);
    let elsewhere = other.url();
    let first = Upstream::new(async move |uri: Uri| match uri.path() {
        "/moved" => Redirect::temporary(&elsewhere).into_response(),
        "/loop" => Redirect::temporary("/loop").into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let operator = Operator::new();
    let fetch = async |path| {
        let url = format!("{}{path}", first.url());
        operator
            .run(&["mcp", "tools", &url, "-H", "X-Key: k"])
            .await
    };
    assert_eq!(names(&fetch("/moved").await.stdout), ["listPets"]);
    assert_eq!(first.header("x-key").as_deref(), Some("k"));
    assert_eq!(other.header("x-key"), None);
    fetch("/loop").await.ended(1, "redirects over 5 times");
    fetch("/gone?key=secret")
        .await
        .ended(1, "/gone: The request for the document got 404");
}
