//! Documents and arguments that could cost without end.

use http::{HeaderMap, StatusCode};
use serde_json::Map;

use super::*;

fn numbered(count: usize, schema: impl Fn(usize) -> Value) -> Value {
    (0..count)
        .map(|it| (it.to_string(), schema(it)))
        .collect::<Map<_, _>>()
        .into()
}

#[test]
fn a_schema_that_doubles_at_each_level_stays_small() {
    let twice = |it| json!({"properties": {"a": reference(it), "b": reference(it)}});
    let union = |it| json!({"anyOf": [reference(it), reference(it)]});
    for level in [&twice as &dyn Fn(usize) -> Value, &union] {
        let schemas = numbered(61, |it| {
            if it < 60 {
                level(it + 1)
            } else {
                json!({"type": "integer"})
            }
        });
        let only = Only::of(&echoing(&reference(0), schemas));
        assert!(only.input().to_string().len() < 64 << 10);
        assert_eq!(only.body(json!({"body": {"a": {}}})), r#"{"a":{}}"#);
    }
}

#[test]
fn long_chains_need_no_deep_stack() {
    const COUNT: usize = 2000;
    let next = |it| reference((it + 1) % COUNT);
    let nested = |it| json!({"type": "object", "properties": {"a": next(it), "b": next(it)}});
    let single = |it| json!({"type": "array", "items": next(it)});
    let extended = |it| json!({"allOf": [next(it)], "minLength": 1});
    for link in [&nested as &dyn Fn(usize) -> Value, &single, &extended] {
        let only = Only::of(&echoing(&reference(0), numbered(COUNT, link)));
        only.input();
        assert!(
            only.refusal(json!({"body": ""}))
                .starts_with("invalid argument `body`")
        );
    }
}

#[test]
fn a_fault_deep_in_a_recursive_union_is_found_at_once() {
    let member = |tag: &str| json!({"type": "object", "properties": {"next": reference("Node"), tag: {"type": "string"}}});
    let schemas = json!({"Node": {"oneOf": [member("a"), member("b"), member("c")]}});
    let only = Only::of(&echoing(&reference("Node"), schemas));
    let body = (0..100).fold(json!(1), |inner, _| json!({"next": inner}));
    assert!(
        only.refusal(json!({"body": body}))
            .starts_with("invalid argument `body")
    );
    let result = only.tool().result(
        StatusCode::OK,
        &HeaderMap::new(),
        body.to_string().as_bytes(),
    );
    assert!(!result.is_error());
}

#[test]
fn the_whole_list_is_bounded_when_every_operation_reaches_every_schema() {
    let schemas = numbered(400, |it| {
        let properties = numbered(5, |step| reference((it * 7 + step * 31 + 1) % 400));
        json!({"type": "object", "description": "d".repeat(2000), "properties": properties})
    });
    let paths = numbered(200, |it| {
        echoing(&reference(it), json!({}))["paths"]["/x"].take()
    });
    let document = json!({"openapi": "3.0.0", "paths": paths, "components": {"schemas": schemas}});
    let only = Only::of(&document);
    let sizes = only
        .0
        .tools()
        .iter()
        .map(|it| it.input_schema().get().len() + it.output_schema().unwrap().get().len());
    assert!(sizes.sum::<usize>() < 25 << 20);
    assert_eq!(only.0.tools().len(), 200);
    assert!(notes(&only.0)[0].contains("input schemas: 200 over 65536 bytes"));
    assert!(only.offers(json!({"0": {"1": {}}})) && !only.offers(json!({"0": {"1": 1}})));
}

#[test]
fn a_small_document_that_stands_for_a_huge_one_is_refused() {
    let levels = (1..30).map(|it| format!("a{it}: &a{it} [*a{0}, *a{0}, *a{0}]\n", it - 1));
    let aliases = format!("openapi: 3.0.0\na0: &a0 x\n{}", levels.collect::<String>());
    let shared = json!({"openapi": "3.1.0", "x-item": {"get": {"description": "d".repeat(1 << 20)}},
        "paths": numbered(1000, |_| json!({"$ref": "#/x-item"}))});
    for document in [aliases, shared.to_string(), " ".repeat((64 << 20) + 1)] {
        let error = compile(document.as_bytes(), &Options::default())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("the document is too large"), "{error}");
    }
}
