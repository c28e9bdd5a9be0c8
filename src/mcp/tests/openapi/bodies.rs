//! Request bodies of each media type.

use super::*;

/// The bytes 00 FF 80.
const DATA: &str = "AP+A";

fn sending(media_type: &str, schema: Value) -> Only {
    Only::of(&posting(
        "/x",
        json!({"requestBody": content(media_type, &schema)}),
        json!({}),
    ))
}

/// The parts of a multipart request, with their bytes escaped.
fn parts(request: &Request<Bytes>) -> Vec<String> {
    let media_type = request.headers()["content-type"].to_str().unwrap();
    let boundary = media_type
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    let body = request
        .body()
        .escape_ascii()
        .to_string()
        .replace(r"\r\n", "|")
        .replace("\\\"", "'");
    let body = body.strip_suffix(&format!("--{boundary}--|")).unwrap();
    let start = format!("--{boundary}|Content-Disposition: form-data; ");
    body.split(&start).skip(1).map(str::to_owned).collect()
}

#[test]
fn json_is_exactly_the_body_argument() {
    for (media_type, schema, body) in [
        (
            "application/json",
            json!({"properties": {"only": {}}}),
            json!({"only": 1}),
        ),
        (
            "application/json; charset=utf-8",
            json!({"type": "array"}),
            json!([1]),
        ),
        (
            "application/vnd.api+json",
            json!({"type": "string"}),
            json!("text"),
        ),
        (
            "application/json-patch+json",
            json!({"type": "array"}),
            json!([{"op": "remove", "path": "/a"}]),
        ),
        (
            "application/merge-patch+json",
            json!({"required": ["a"], "properties": {"b": {"type": "string"}}}),
            json!({"b": null}),
        ),
    ] {
        let request = sending(media_type, schema).request(json!({"body": body}));
        assert_eq!(request.headers()["content-type"], media_type);
        assert_eq!(request.body(), &body.to_string());
    }
}

#[test]
fn a_body_may_be_optional_referenced_or_given_as_leftover_arguments() {
    let operation = json!({"requestBody": {"$ref": "#/components/requestBodies/Pet"}});
    let mut document = posting("/pet/{id}", operation, json!({}));
    document["components"]["requestBodies"] =
        json!({"Pet": {"content": {"application/json": {"schema": {"required": ["name"]}}}}});
    for naming in [Naming::OperationId, Naming::SlimFaas] {
        let only = Only(compiled(&document, naming));
        let bare = only.request(json!({"id": "1"}));
        assert!(bare.body().is_empty() && !bare.headers().contains_key("content-type"));
        assert_eq!(
            only.body(json!({"id": "1", "body": {"name": "a"}})),
            r#"{"name":"a"}"#
        );
        assert_eq!(
            only.body(json!({"id": "1", "name": "a"})),
            r#"{"name":"a"}"#
        );
        assert_eq!(
            only.refusal(json!({"id": "1", "age": 1})),
            "invalid argument `body.name`: it is required"
        );
    }
}

#[test]
fn the_best_of_several_types_is_sent() {
    let object = json!({"type": "object", "properties": {"a": {}}});
    let upload = json!({"properties": {"a": {"type": "string", "format": "binary"}}});
    let (json, multipart) = ("application/json", "multipart/form-data");
    let merge = "application/merge-patch+json";
    for (types, schema, ours, slimfaas) in [
        (
            vec!["application/json-patch+json", "application/xml", json],
            &object,
            json,
            json,
        ),
        (
            vec!["application/json-patch+json", merge],
            &object,
            merge,
            merge,
        ),
        (vec![multipart, json], &object, json, multipart),
        (vec![json, multipart], &upload, multipart, multipart),
        (vec!["*/*"], &object, json, json),
    ] {
        let content: serde_json::Map<_, _> = (types
            .iter()
            .map(|it| (it.to_string(), json!({"schema": schema}))))
        .collect();
        let document = posting(
            "/x",
            json!({"requestBody": {"content": content}}),
            json!({}),
        );
        for (naming, sent) in [(Naming::OperationId, ours), (Naming::SlimFaas, slimfaas)] {
            assert_eq!(
                compiled(&document, naming).tools()[0].content_type(),
                Some(sent),
                "{types:?}"
            );
        }
    }
}

#[test]
fn raw_bytes_arrive_intact_in_each_form_of_a_file() {
    let only = sending(
        "application/octet-stream",
        json!({"type": "string", "format": "binary"}),
    );
    for arguments in [
        json!({"body": {"data": DATA, "mimeType": "image/png"}}),
        json!({"body": "AP\n+A"}),
        json!({"file": format!("data:image/png;base64,{DATA}")}),
    ] {
        let request = only.request(arguments);
        assert_eq!(
            request.headers()["content-type"],
            "application/octet-stream"
        );
        assert_eq!(request.body(), &[0, 0xff, 0x80][..]);
    }
    assert!(
        only.refusal(json!({"body": "not base64!"}))
            .contains("`body`: the file's data is not base64")
    );
    let request = sending("image/*", Value::Null)
        .request(json!({"body": {"data": DATA, "mimeType": "image/png"}}));
    assert_eq!(request.headers()["content-type"], "image/png");
}

#[test]
fn json_that_is_described_as_a_file_is_taken_as_text_or_as_a_value() {
    let only = sending(
        "application/json",
        json!({"type": "string", "format": "binary"}),
    );
    for body in [json!(r#"{"a":1}"#), json!({"a": 1})] {
        assert_eq!(only.body(json!({"body": body})), r#"{"a":1}"#);
    }
}

#[test]
fn text_and_xml_are_strings() {
    let xml = sending("application/xml", json!({"type": "object"}));
    assert_eq!(
        xml.input()["properties"]["body"],
        json!({"type": "string", "description": "Sent as application/xml."})
    );
    assert_eq!(xml.body(json!({"body": "<a/>"})), "<a/>");
    assert_eq!(
        sending("text/plain", json!({"type": "integer"})).body(json!({"body": 5})),
        "5"
    );
}

#[test]
fn a_form_has_one_argument_for_each_field() {
    let form = "application/x-www-form-urlencoded";
    let schema = json!({"allOf": [
        {"properties": {"q": {"type": "string"}, "id": {"readOnly": true}}, "required": ["q", "id"]},
        {"properties": {"tags": {"type": "array"}, "card": {"type": "object"}, "meta": {"type": "object"}}},
    ]});
    let media = json!({"schema": schema, "encoding": {"card": {"style": "deepObject"}}});
    let only = Only::of(&posting(
        "/x",
        json!({"requestBody": {"content": {form: media}}}),
        json!({}),
    ));
    assert_eq!(only.arguments(), ["q", "tags", "card", "meta"]);
    let request = only.request(json!({"q": "a&b é", "tags": [1, 2], "card": {"n": 4}, "meta": {}}));
    assert_eq!(request.headers()["content-type"], form);
    assert_eq!(
        request.body(),
        "q=a%26b%20%C3%A9&tags=1&tags=2&card%5Bn%5D=4&meta=%7B%7D"
    );
    assert_eq!(only.body(json!({"body": {"q": "a"}})), "q=a");
    assert_eq!(only.body(json!({})), "");
    assert_eq!(
        only.refusal(json!({"tags": []})),
        "invalid argument `q`: it is required"
    );
    assert_eq!(
        sending(form, json!({"type": "object"})).body(json!({"body": {"any": 1}})),
        "any=1"
    );
}

#[test]
fn a_form_that_can_hold_nothing_is_no_argument() {
    let media =
        json!({"schema": {"type": "object", "properties": {}, "additionalProperties": false}});
    let body = json!({"content": {"application/x-www-form-urlencoded": media}});
    let only = Only::of(&posting("/x", json!({"requestBody": body}), json!({})));
    assert_eq!(
        (only.arguments().len(), only.tool().content_type()),
        (0, None)
    );
}

#[test]
fn multipart_carries_files_lists_and_objects() {
    let file = json!({"type": "string", "format": "binary"});
    let schema = json!({"properties": {
        "photo": {"type": "string", "contentMediaType": "application/octet-stream"},
        "more": {"anyOf": [file, {"type": "array", "items": file}]},
        "tags": {"type": "array"},
        "meta": {"properties": {"n": {"type": "integer"}}},
    }});
    let document = posting(
        "/x",
        json!({"requestBody": content("multipart/form-data", &schema)}),
        json!({}),
    );
    let only = Only::of(&document);
    assert_eq!(
        only.input()["properties"]["photo"]["required"],
        json!(["data"])
    );
    let photo = json!({"data": DATA, "filename": "a\"\n.png", "mimeType": "image/png"});
    let request = only.request(
        json!({"photo": photo, "more": [DATA, {"data": ""}], "tags": ["a", 1], "meta": {"n": 1}}),
    );
    assert_eq!(
        parts(&request),
        [
            r"name='photo'; filename='a%22%0A.png'|Content-Type: image/png||\x00\xff\x80|",
            r"name='more'; filename='more'|Content-Type: application/octet-stream||\x00\xff\x80|",
            "name='more'; filename='more'|Content-Type: application/octet-stream|||",
            "name='tags'||a|",
            "name='tags'||1|",
            "name='meta'|Content-Type: application/json||{'n':1}|",
        ]
    );
    let forged = json!({"photo": {"data": DATA, "mimeType": "a/b\r\nX: y"}});
    assert!(only.refusal(forged).contains("`mimeType`"));

    let slimfaas = Only(compiled(&document, Naming::SlimFaas));
    assert_eq!(
        parts(&slimfaas.request(json!({"meta.n": 1}))),
        ["name='meta.n'||1|"]
    );
    assert_eq!(
        sending("multipart/form-data", Value::Null).arguments(),
        ["file"]
    );
}

#[test]
fn swagger_2_bodies_and_form_data() {
    let with = |parameters, naming| {
        let paths = json!({"/x": {"post": {"parameters": parameters}}});
        Only(compiled(&json!({"swagger": "2.0", "paths": paths}), naming))
    };
    let body = json!([{"name": "pet", "in": "body", "schema": {"type": "object"}}]);
    assert_eq!(with(&body, Naming::OperationId).arguments(), ["body"]);
    let slimfaas = with(&body, Naming::SlimFaas);
    assert_eq!(slimfaas.arguments(), ["pet"]);
    for name in ["pet", "body"] {
        assert_eq!(slimfaas.body(json!({name: {"a": 1}})), r#"{"a":1}"#);
    }
    let field = json!([{"name": "size", "in": "formData", "type": "string", "description": "Size", "enum": ["s", "m"]}]);
    let form = with(&field, Naming::SlimFaas);
    assert_eq!(
        form.input()["properties"]["size"]["description"],
        "Size (s, m)"
    );
    assert_eq!(form.body(json!({"size": "s"})), "size=s");
    let file = json!([{"name": "scan", "in": "formData", "type": "file"}]);
    assert_eq!(
        parts(&with(&file, Naming::OperationId).request(json!({"scan": {"data": DATA}}))),
        [r"name='scan'; filename='scan'|Content-Type: application/octet-stream||\x00\xff\x80|"]
    );
}

#[test]
fn long_numbers_keep_every_digit() {
    const ID: &str = "123456789012345678901234567891";
    const FIELDS: &str = r#""sum":0.10000000000000000001,"ids":[18446744073709551617]"#;
    let operation = json!({
        "parameters": [{"name": "id", "in": "path", "schema": {"type": "integer"}}],
        "requestBody": content("application/json", &json!({"type": "object"})),
    });
    let only = Only::of(&posting("/x/{id}", operation, json!({})));
    for rest in [format!(r#""body":{{{FIELDS}}}"#), FIELDS.into()] {
        let json = format!(r#"{{"id":{ID},{rest}}}"#);
        let request = only.tool().request_from_json(&json).unwrap();
        assert_eq!(request.uri().path(), format!("/x/{ID}"));
        assert_eq!(*request.body(), format!("{{{FIELDS}}}"));
    }
}
