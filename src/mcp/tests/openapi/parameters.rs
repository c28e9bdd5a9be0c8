//! Arguments in the path, the query, headers and cookies.

use super::*;

fn taking(path: &str, parameters: Value) -> Only {
    Only::of(&posting(path, json!({"parameters": parameters}), json!({})))
}

#[test]
fn every_style_is_written_as_specified() {
    let values = [json!("a b"), json!(["a", "b,c"]), json!({"R": 1, "G": 2.0})];
    #[rustfmt::skip]
    let table = [
        ("path", "simple", false, ["a%20b", "a,b%2Cc", "R,1,G,2"]),
        ("path", "simple", true, ["a%20b", "a,b%2Cc", "R=1,G=2"]),
        ("path", "label", false, [".a%20b", ".a,b%2Cc", ".R,1,G,2"]),
        ("path", "label", true, [".a%20b", ".a.b%2Cc", ".R=1.G=2"]),
        ("path", "matrix", false, [";v=a%20b", ";v=a,b%2Cc", ";v=R,1,G,2"]),
        ("path", "matrix", true, [";v=a%20b", ";v=a;v=b%2Cc", ";R=1;G=2"]),
        ("query", "form", false, ["?v=a%20b", "?v=a,b%2Cc", "?v=R,1,G,2"]),
        ("query", "form", true, ["?v=a%20b", "?v=a&v=b%2Cc", "?R=1&G=2"]),
        ("query", "spaceDelimited", false, ["?v=a%20b", "?v=a%20b%2Cc", "?v=R%201%20G%202"]),
        ("query", "pipeDelimited", false, ["?v=a%20b", "?v=a%7Cb%2Cc", "?v=R%7C1%7CG%7C2"]),
        ("query", "deepObject", true, ["?v=a%20b", "?v%5B0%5D=a&v%5B1%5D=b%2Cc", "?v%5BR%5D=1&v%5BG%5D=2"]),
        ("header", "simple", false, ["a b", "a,b,c", "R,1,G,2"]),
        ("header", "simple", true, ["a b", "a,b,c", "R=1,G=2"]),
        ("cookie", "form", false, ["v=a%20b", "v=a,b%2Cc", "v=R,1,G,2"]),
        ("cookie", "form", true, ["v=a%20b", "v=a; v=b%2Cc", "R=1; G=2"]),
    ];
    for (place, style, explode, expected) in table {
        let path = if place == "path" { "/{v}" } else { "/" };
        let only = taking(
            path,
            json!([{"name": "v", "in": place, "style": style, "explode": explode}]),
        );
        let written = values.each_ref().map(|value| {
            let request = only.request(json!({"v": value}));
            match place {
                "header" => request.headers()["v"].to_str().unwrap().to_owned(),
                "cookie" => request.headers()["cookie"].to_str().unwrap().to_owned(),
                _ => request.uri().to_string()[1..].to_owned(),
            }
        });
        assert_eq!(written, expected, "{place} {style} {explode}");
    }
}

#[test]
fn styles_mix_in_one_query() {
    let only = taking(
        "/x",
        json!([
            {"name": "tags", "in": "query", "explode": false, "schema": {"type": "array"}},
            {"name": "t", "in": "query", "style": "deepObject", "schema": {"type": "object"}},
            {"name": "j", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}},
            {"name": "r", "in": "query", "allowReserved": true},
        ]),
    );
    let decoded = |arguments| {
        let target = only.target(arguments);
        percent_encoding::percent_decode_str(&target)
            .decode_utf8_lossy()
            .into_owned()
    };
    assert_eq!(
        decoded(json!({"tags": ["a", "b"], "t": {"id": 1}})),
        "/x?tags=a,b&t[id]=1"
    );
    assert_eq!(
        decoded(json!({"t": {"a": {"b": [true]}}})),
        "/x?t[a][b][0]=true"
    );
    assert_eq!(decoded(json!({"j": {"a": [1]}})), r#"/x?j={"a":[1]}"#);
    assert_eq!(only.target(json!({"r": "a/b:c&d#e"})), "/x?r=a/b:c%26d%23e");
    assert_eq!(only.target(json!({"tags": [], "r": null})), "/x");
    assert_eq!(only.target(Value::Null), "/x");
}

#[test]
fn swagger_2_collection_formats() {
    for (format, query) in [
        (None, "v=1,2"),
        (Some("ssv"), "v=1%202"),
        (Some("tsv"), "v=1%092"),
        (Some("pipes"), "v=1%7C2"),
        (Some("multi"), "v=1&v=2"),
    ] {
        let parameter = json!({"name": "v", "in": "query", "type": "array", "required": true,
            "items": {"type": "integer", "enum": [1, 2]}, "collectionFormat": format});
        let only = Only::of(
            &json!({"swagger": "2.0", "paths": {"/x": {"get": {"parameters": [parameter]}}}}),
        );
        assert_eq!(only.target(json!({"v": [1, 2]})), format!("/x?{query}"));
        assert_eq!(
            only.refusal(json!({"v": [1, 3]})),
            "invalid argument `v[1]`: the value is not one of [1,2]"
        );
    }
}

#[test]
fn one_name_reaches_each_of_its_places() {
    let body = content(
        "application/json",
        &json!({"properties": {"id": {"type": "integer"}}}),
    );
    let only = Only::of(&json!({"openapi": "3.0.3",
        "components": {"parameters": {"Id": {"name": "id", "in": "path", "schema": {"type": "string"}}}},
        "paths": {"/u/{id}": {
            "summary": "Users",
            "parameters": [{"$ref": "#/components/parameters/Id"}, {"name": "id", "in": "query", "required": true}],
            "put": {"requestBody": body, "parameters": [{"name": "id", "in": "query"}, {"name": "body", "in": "query"}]},
        }},
    }));
    assert_eq!(only.arguments(), ["id", "id_query", "body_query", "body"]);
    assert_eq!(only.input()["required"], json!(["id", "body"]));
    let request =
        only.request(json!({"id": "a/b?c", "id_query": "q", "body_query": "b", "body": {"id": 7}}));
    assert_eq!(request.method(), "PUT");
    assert_eq!(request.uri(), "/u/a%2Fb%3Fc?id=q&body=b");
    assert_eq!(request.body(), r#"{"id":7}"#);
}

#[test]
fn a_path_value_cannot_lead_elsewhere() {
    let only = taking("/u/{id}/x", json!([]));
    for value in ["..", ".", "../admin", "a/../b", "..\\a", "..;", ""] {
        assert!(
            only.refusal(json!({"id": value}))
                .starts_with("invalid argument `id`"),
            "{value}"
        );
    }
    assert_eq!(
        only.refusal(json!({})),
        "invalid argument `id`: it is required"
    );
    assert_eq!(only.target(json!({"id": "%2e%2e"})), "/u/%252e%252e/x");
    assert_eq!(only.target(json!({"id": "a..b#é"})), "/u/a..b%23%C3%A9/x");
    let joined = taking("/u/{a}.{b}", json!([{"name": "b", "in": "path"}]));
    assert!(
        joined
            .refusal(json!({"a": "x/", "b": "."}))
            .contains("`..` segment")
    );
}

#[test]
fn paths_as_generators_write_them() {
    let scope = json!([{"name": "a", "in": "path", "x-ms-skip-url-encoding": true}]);
    let query =
        json!([{"name": "a", "in": "query"}, {"name": "comp", "in": "query", "required": true}]);
    for (path, parameters, target) in [
        ("/{a}/x", scope, "/b/c/x"),
        ("/v1/{+a}:run", json!([]), "/v1/b/c:run"),
        ("/v1/{a=shelves/*}", json!([]), "/v1/b/c"),
        (
            "x y/{a}/{a}#second",
            json!([{"name": "A", "in": "path"}]),
            "/x%20y/%2Fb%2Fc/%2Fb%2Fc",
        ),
        ("/x?comp=list&a={a}", query, "/x?comp=list&a=%2Fb%2Fc"),
    ] {
        let only = taking(path, parameters);
        assert_eq!(only.arguments(), ["a"], "{path}");
        assert_eq!(only.target(json!({"a": "/b/c"})), target);
    }
}

#[test]
fn arguments_set_no_credentials() {
    let headers = [
        "Authorization",
        "cookie",
        "Host",
        "X_Forwarded_For",
        "x-key",
        "X-Trace",
    ];
    let mut parameters = headers
        .map(|name| json!({"name": name, "in": "header"}))
        .to_vec();
    parameters.extend(["key", "filter"].map(|name| json!({"name": name, "in": "query"})));
    let mut document = posting("/x", json!({"parameters": parameters}), json!({}));
    document["components"]["securitySchemes"] = json!({
        "a": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "b": {"type": "apiKey", "in": "query", "name": "key"},
    });
    let only = Only::of(&document);
    assert_eq!(only.arguments(), ["X-Trace", "filter"]);
    assert!(
        only.refusal(json!({"filter": {"key": "k"}}))
            .contains("cannot set `key`")
    );
    assert!(
        only.refusal(json!({"X-Trace": "a\r\nHost: b"}))
            .contains("`X-Trace`")
    );
    assert_eq!(
        only.refusal(json!({"Authorization": "Bearer t"})),
        "invalid argument `Authorization`: the tool has no such argument; it takes [X-Trace, filter]"
    );
    let lenient = Only(compiled(&document, Naming::SlimFaas));
    assert!(
        !lenient
            .request(json!({"Authorization": "t"}))
            .headers()
            .contains_key("authorization")
    );
    assert_eq!(only.refusal(json!([])), "the arguments must be an object");
}

#[test]
fn a_header_that_cannot_be_sent_costs_the_tool_only_if_it_is_required() {
    for is_required in [false, true] {
        let blank = json!({"name": "", "in": "header", "required": is_required});
        let document = posting("/x", json!({"parameters": [blank]}), json!({}));
        let api = compiled(&document, Naming::OperationId);
        assert_eq!(api.tools().is_empty(), is_required);
        assert!(notes(&api)[0].contains("no header can be called"));
    }
}

#[test]
fn a_branch_with_a_slash_cannot_lead_to_another_operation() {
    let branch = json!({"name": "b", "in": "path", "x-multi-segment": true});
    let only = Only::of(&posting("/{b}", json!({"parameters": [branch]}), json!({})));
    assert_eq!(only.target(json!({"b": "a/protection"})), "/a%2Fprotection");
}
