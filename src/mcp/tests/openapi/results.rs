//! Answers as tool results, and output schemas.

use std::io::Write;

use flate2::write::GzEncoder;
use http::{HeaderMap, StatusCode};

use super::*;

const JSON: (&str, &str) = ("content-type", "application/json");

fn returning(schema: Value) -> Only {
    Only::of(&echoing(&schema, json!({})))
}

/// The result, whose structured content must fit the output schema.
fn result(only: &Only, status: u16, headers: &[(&str, &str)], body: &[u8]) -> Value {
    let headers = headers
        .iter()
        .map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
    let (status, headers): (_, HeaderMap) =
        (StatusCode::from_u16(status).unwrap(), headers.collect());
    let result = json!(only.tool().result(status, &headers, body));
    if let Some(structured) = result.get("structuredContent") {
        assert!(
            jsonschema::is_valid(&only.output().unwrap(), structured),
            "{result}"
        );
    }
    result
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn json_is_read_with_a_charset_a_byte_order_mark_or_gzip() {
    let only = returning(json!({"type": "object"}));
    let text = r#"{"a": "é"}"#;
    let expected = json!({"content": [{"type": "text", "text": text}], "structuredContent": {"a": "é"}, "isError": false});
    for (headers, body) in [
        (
            vec![("content-type", "application/json;charset=UTF-8")],
            text.as_bytes().to_vec(),
        ),
        (
            vec![("content-type", "Application/Hal+JSON")],
            format!("\u{feff}{text}").into_bytes(),
        ),
        (
            vec![JSON, ("content-encoding", "gzip")],
            gzip(text.as_bytes()),
        ),
        (vec![], text.as_bytes().to_vec()),
    ] {
        assert_eq!(result(&only, 200, &headers, &body), expected, "{headers:?}");
    }
    for (body, cause) in [
        (gzip(&vec![0; 33 << 20]), "over 32 MiB"),
        (b"junk".into(), "cannot be unpacked"),
    ] {
        let result = result(&only, 200, &[("content-encoding", "gzip")], &body);
        assert!(
            result["isError"] == true && result.to_string().contains(cause),
            "{result}"
        );
    }
}

#[test]
fn text_stays_text_and_bytes_stay_bytes() {
    let only = returning(json!({}));
    let item = |media_type, disposition, body: &[u8]| {
        let headers = [
            ("content-type", media_type),
            ("content-disposition", disposition),
        ];
        result(&only, 200, &headers, body)["content"][0].take()
    };
    let attached = r#"attachment; filename="a; b.csv""#;
    assert_eq!(
        item("text/csv; charset=latin1", attached, b"\xe9"),
        json!({"type": "text", "text": "é"})
    );
    assert_eq!(
        item("application/atom+xml", attached, b"<a/>")["text"],
        "<a/>"
    );
    let bytes = &[0, 0xff, 0x80];
    assert_eq!(
        item("image/png", "", bytes),
        json!({"type": "image", "mimeType": "image/png", "data": "AP+A"})
    );
    assert_eq!(item("audio/mpeg", "", bytes)["type"], "audio");
    assert_eq!(item("text/plain", "", bytes)["resource"]["blob"], "AP+A");
    for (disposition, name) in [
        ("", "download"),
        (attached, "a; b.csv"),
        ("inline; filename=x; filename*=UTF-8''%C3%A9", "é"),
    ] {
        let mut resource = item("application/pdf", disposition, bytes)["resource"].take();
        let uri = resource["uri"].take();
        assert_eq!(
            uri.as_str()
                .unwrap()
                .strip_prefix("slimfaas://tool-result/")
                .unwrap()
                .len(),
            32
        );
        assert_eq!(
            resource,
            json!({"uri": null, "name": name, "mimeType": "application/pdf", "size": 3, "blob": "AP+A"})
        );
    }
}

#[test]
fn a_failure_is_an_error_with_its_status() {
    let only = returning(json!({"type": "object"}));
    let error = |text| json!({"content": [{"type": "text", "text": text}], "isError": true});
    assert_eq!(
        result(&only, 401, &[JSON], b"{}"),
        error("HTTP 401 Unauthorized\n{}")
    );
    assert_eq!(result(&only, 302, &[], b""), error("HTTP 302 Found"));
    let empty = result(&only, 204, &[], b"");
    assert_eq!(
        (&empty["content"][0]["text"], &empty["isError"]),
        (&json!("HTTP 204 No Content"), &json!(false))
    );
    assert_eq!(empty["structuredContent"], json!({}));
}

#[test]
fn an_answer_that_is_no_object_is_wrapped() {
    let object = json!({"type": "object"});
    for (schema, body, structured) in [
        (json!({"type": "array"}), "[1]", json!({"items": [1]})),
        (json!({"type": "array"}), "null", json!({"items": []})),
        (json!({"type": "integer"}), "1", json!({"value": 1})),
        (
            json!({"oneOf": [object, {"type": "string"}]}),
            "{}",
            json!({"value": {}}),
        ),
        (
            json!({"oneOf": [object, object]}),
            r#"{"a":1}"#,
            json!({"a": 1}),
        ),
    ] {
        assert_eq!(
            result(&returning(schema), 201, &[JSON], body.as_bytes())["structuredContent"],
            structured
        );
    }
}

#[test]
fn an_answer_that_strays_from_the_document_is_still_a_result() {
    let only = returning(
        json!({"required": ["name", "gone"], "additionalProperties": false, "properties": {
            "name": {"type": "string"},
            "state": {"type": "string", "enum": ["on"]},
            "a/b": {"type": "integer"},
            "ids": {"type": "array", "items": {"type": "integer"}},
        }}),
    );
    let body = r#"{"name":null,"state":"new","a/b":"1","ids":["x",2],"extra":1}"#;
    let result = result(&only, 200, &[JSON], body.as_bytes());
    assert_eq!(
        result["structuredContent"],
        json!({"name": null, "state": "new", "ids": [null, 2], "extra": 1,
            "slimgate/misfits": {"/a~1b": "1", "/ids/0": "x"}})
    );
    assert_eq!(
        (&result["content"][0]["text"], &result["isError"]),
        (&json!(body), &json!(false))
    );
}

#[test]
fn a_misfit_deep_in_a_recursive_answer_costs_only_itself() {
    let tree =
        json!({"properties": {"n": {"type": "integer"}, "kids": {"items": reference("Tree")}}});
    let only = Only::of(&echoing(&reference("Tree"), json!({"Tree": tree})));
    let body = br#"{"kids":[{"n":1,"kids":[{"n":"x"},{"n":2}]}]}"#;
    assert_eq!(
        result(&only, 200, &[JSON], body)["structuredContent"],
        json!({"kids": [{"n": 1, "kids": [{}, {"n": 2}]}], "slimgate/misfits": {"/kids/0/kids/0/n": "x"}})
    );
}

#[test]
fn an_answer_of_another_type_is_never_lost() {
    let of = |kind: &str| json!({"type": kind});
    for (kind, body, structured) in [
        ("object", "[1]", json!({"slimgate/misfits": {"": [1]}})),
        ("object", "done", json!({"slimgate/misfits": {"": "done"}})),
        (
            "array",
            "{}",
            json!({"items": [], "slimgate/misfits": {"/items": {}}}),
        ),
        ("array", "", json!({"items": []})),
        ("string", "bare", json!({"value": "bare"})),
    ] {
        let result = result(&returning(of(kind)), 200, &[JSON], body.as_bytes());
        assert_eq!(result["structuredContent"], structured);
        assert_eq!(result["isError"], false);
    }
    let counts = json!({"type": "object", "additionalProperties": of("integer")});
    for schema in [of("integer"), counts] {
        let result = result(&returning(schema), 200, &[JSON], br#"{"a":"b"}"#);
        let text = result["content"][0]["text"].as_str().unwrap();
        assert!(text.contains("succeeded") && text.ends_with(r#"{"a":"b"}"#));
        assert_eq!(result["isError"], true);
    }
    let theirs = Only(compiled(
        &echoing(&of("object"), json!({})),
        Naming::SlimFaas,
    ));
    assert_eq!(
        result(&theirs, 200, &[], b"done"),
        json!({"content": [{"type": "text", "text": "done"}], "isError": false})
    );
}

#[test]
fn structured_content_keeps_every_digit() {
    const LONG: &str = "[123456789012345678901234567890,0.10000000000000000001]";
    let only = returning(json!({"type": "array", "items": {"type": "number"}}));
    let result = (only.tool()).result(StatusCode::OK, &HeaderMap::new(), LONG.as_bytes());
    let json = serde_json::to_string(&result).unwrap();
    assert!(json.contains(&format!(r#"{{"items":{LONG}}}"#)), "{json}");
}

#[test]
fn the_output_schema_is_that_of_every_success_or_none() {
    let (pet, error) = (
        json!({"properties": {"pet": {}}}),
        json!({"properties": {"code": {}}}),
    );
    let (pet, error) = (
        content("application/json", &pet),
        content("application/json", &error),
    );
    for (responses, has_schema) in [
        (json!({"default": error, "201": pet}), true),
        (json!({"2XX": pet, "200": pet, "400": error}), true),
        (json!({"default": error}), false),
        (json!({"200": pet, "204": {}}), false),
    ] {
        let document = posting("/x", json!({"responses": responses}), json!({}));
        let expected = json!({"type": "object", "properties": {"pet": {}}});
        assert_eq!(
            Only::of(&document).output(),
            has_schema.then_some(expected),
            "{responses}"
        );
        let off = Only(compile(document.to_string().as_bytes(), &Options::default()).unwrap());
        assert!(off.output().is_none());
        assert!(
            result(&off, 200, &[JSON], b"{}")
                .get("structuredContent")
                .is_none()
        );
    }
}

#[test]
fn a_request_asks_for_what_the_operation_gives() {
    for (method, media_type, ours, slimfaas) in [
        (
            "get",
            "application/json",
            "application/json",
            "application/json",
        ),
        ("get", "application/pdf", "*/*", "*/*"),
        ("post", "application/json", "application/json", "*/*"),
    ] {
        let operation = json!({"responses": {"200": content(media_type, &json!({}))}});
        let document = json!({"openapi": "3.0.0", "paths": {"/x": {method: operation}}});
        for (naming, accept) in [(Naming::OperationId, ours), (Naming::SlimFaas, slimfaas)] {
            assert_eq!(
                Only(compiled(&document, naming))
                    .request(Value::Null)
                    .headers()["accept"],
                accept
            );
        }
    }
}
