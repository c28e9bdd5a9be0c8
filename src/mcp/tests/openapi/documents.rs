//! Whole documents: their formats, their servers and their faults.

use super::*;

pub(crate) const SHOP: &str = include_str!("shop.yaml");

fn listed(document: &[u8]) -> Value {
    json!(
        compile(document, &options(Naming::OperationId))
            .unwrap()
            .tools()
    )
}

#[test]
fn yaml_is_read_as_its_author_meant_it() {
    let only = Only(compile(SHOP.as_bytes(), &options(Naming::OperationId)).unwrap());
    assert_eq!(notes(&only.0), [""; 0]);
    assert_eq!((only.0.tools().len(), only.tool().name()), (2, "2024"));
    assert_eq!(only.0.base_url(), Some("https://shop.example:8443/v2"));
    assert_eq!(
        only.input()["properties"]["country"],
        json!({"type": "string", "enum": ["NO", "on", "y", "2024-01-01", "007", "1_000", "1.0"]})
    );
    let properties = only.output().unwrap()["properties"].take();
    assert!(properties["404"].is_object() && properties["null"].is_object());
    assert_eq!(
        only.body(json!({"id": "1", "body": {"seed": i64::MIN}})),
        format!(r#"{{"seed":{}}}"#, i64::MIN)
    );
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let json =
        serde_json::to_string_pretty(&echoing(&json!({"description": "é"}), json!({}))).unwrap();
    for text in [SHOP, &json] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [marked.as_bytes(), &wide] {
            assert_eq!(listed(saved), listed(text.as_bytes()));
        }
    }
}

#[test]
fn what_is_no_document_is_refused_with_the_cause() {
    for (text, cause) in [
        ("", "no `openapi` or `swagger` version"),
        ("<html>Sign in</html>", "no `openapi` or `swagger` version"),
        ("openapi: 4.0.0", "its version is \"4.0.0\""),
        ("openapi: 3.0.0\npaths: []", "`paths` is not a map"),
        (
            "{\n\"openapi\": }",
            "not valid JSON: expected value at line 2",
        ),
        ("openapi: 3.0.0\npaths: 'a", "not valid YAML"),
    ] {
        let error = compile(text.as_bytes(), &Options::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_base_url_of_each_version() {
    for (document, url) in [
        (
            json!({"swagger": "2.0", "host": "a.example", "basePath": "/v1/"}),
            Some("https://a.example/v1"),
        ),
        (
            json!({"swagger": 2.0, "host": "a.example", "schemes": ["http"]}),
            Some("http://a.example"),
        ),
        (json!({"swagger": "2.0", "basePath": "/v1"}), Some("/v1")),
        (
            json!({"openapi": "3.1.0", "servers": [{"url": "/api/v3"}]}),
            Some("/api/v3"),
        ),
        (
            json!({"openapi": "3.1.0", "servers": [{"url": "https://{unset}"}]}),
            None,
        ),
        (json!({"openapi": "3.1.0"}), None),
    ] {
        assert_eq!(compiled(&document, Naming::OperationId).base_url(), url);
    }
}

#[test]
fn a_bad_operation_is_skipped_and_the_rest_work() {
    let taking =
        |media_type, schema| json!({"post": {"requestBody": content(media_type, &schema)}});
    let json = "application/json";
    let api = compiled(
        &json!({"openapi": "3.1.0", "paths": {
            "/good": {"$ref": "#/components/pathItems/Good"},
            "/deep": taking(json, json!({"items": reference("Broken")})),
            "/outside": taking("multipart/form-data", json!({"$ref": "https://schemas.example/a.json"})),
            "/loop": taking(json, reference("Loop")),
            "/nameless": {"get": {"parameters": [{"in": "query"}]}},
            "/{open": {"get": {}},
            "/../up\n": {"get": {}},
            "/answer": {"get": {"responses": {"200": content(json, &reference("Broken"))}}},
        }, "components": {
            "pathItems": {"Good": {"get": {}}},
            "schemas": {"Broken": {"properties": {"a": reference("Gone")}}, "Loop": reference("Loop")},
        }}),
        Naming::OperationId,
    );
    assert_eq!(
        api.tools().iter().map(Tool::name).collect::<Vec<_>>(),
        ["get_good", "get_answer"]
    );
    assert!(api.tools()[1].output_schema().is_none());
    let mut notes = notes(&api);
    notes.sort();
    assert_eq!(
        notes,
        [
            "GET /../up : `get_.._up ` is skipped: its path has a `.` or `..` segment",
            "GET /answer: no output schema: `#/components/schemas/Gone` leads nowhere",
            "GET /nameless: `get_nameless` is skipped: a parameter has no `name` or no `in`",
            "GET /{open: `get_open` is skipped: its path has a `{` with no `}`",
            "POST /deep: `post_deep` is skipped: `#/components/schemas/Gone` leads nowhere",
            "POST /loop: `post_loop` is skipped: `#/components/schemas/Loop` leads only to further references",
            "POST /outside: `post_outside` is skipped: `https://schemas.example/a.json` is in another file, and only this one is read: bundle them",
        ]
    );
}
