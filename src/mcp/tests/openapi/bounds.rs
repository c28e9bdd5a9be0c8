//! Documents and arguments that could cost without end, and damaged ones.

use http::{HeaderMap, StatusCode};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Map;

use super::documents::SHOP;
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

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let keyed = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (key.replace('/', "~1"), it));
    let listed =
        (value.as_array().into_iter().flatten().enumerate()).map(|(at, it)| (at.to_string(), it));
    for (step, child) in keyed.chain(listed) {
        all.push(format!("{at}/{step}"));
        pointers(child, &format!("{at}/{step}"), all);
    }
}

/// Whatever compiles has valid schemas and legal names, and takes any arguments and answer.
fn exercise(document: &[u8], naming: Naming, value: &Value) {
    let Ok(api) = compile(document, &options(naming)) else {
        return;
    };
    for tool in api.tools() {
        assert!(is_legal(tool.name(), "_-"));
        tool.output_schema().map(|it| checked(it.get()));
        let mut arguments = json!({"id": "1"});
        for name in checked(tool.input_schema().get())["properties"]
            .as_object()
            .unwrap()
            .keys()
        {
            assert!(is_legal(name, "_.-"));
            let before = arguments.clone();
            arguments[name] = value.clone();
            match tool.request(&arguments) {
                Ok(request) => assert!(request.uri().path().starts_with('/')),
                Err(_) => arguments = before,
            }
        }
        let result = tool.result(
            StatusCode::OK,
            &HeaderMap::new(),
            value.to_string().as_bytes(),
        );
        assert!(!result.is_error());
    }
}

fn oddity() -> impl Strategy<Value = Value> {
    let values = json!([null, true, false, -1, 1e300, "", "é{/..", "#", "object", [], [[]], {}, {"data": "AA"},
        {"$ref": "#"}, {"$ref": "#/paths"}, {"$ref": "#/components/schemas/Order"}, {"parts": [{"note": 1}]}]);
    prop::sample::select(values.as_array().unwrap().clone())
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_change_of_values_panics(
        changes in prop::collection::vec((any::<[Index; 3]>(), oddity(), 0..4), 1..8),
        version in prop::sample::select(vec!["2.0", "3.0.3", "3.1.0"]),
        naming in prop::sample::select(vec![Naming::OperationId, Naming::SlimFaas]),
        argument in oddity(),
    ) {
        let keys = ["allOf", "oneOf", "not", "items", "type", "enum", "nullable", "required", "$ref", "pattern",
            "properties", "patternProperties", "dependencies", "discriminator", "schema", "in", "/{a}é{"];
        let text = SHOP.replace("-9223372036854776000", "0").replace(".inf", "9").replace("null:", "nil:");
        let mut document: Value = serde_saphyr::from_str(&text).unwrap();
        document["openapi"] = version.into();
        for ([to, from, key], odd, kind) in changes {
            let mut all = Vec::new();
            pointers(&document, "", &mut all);
            let value = if kind % 2 == 0 { odd } else { document.pointer(from.get::<String>(&all)).unwrap().clone() };
            match document.pointer_mut(to.get::<String>(&all)).unwrap() {
                Value::Object(map) if kind < 2 => drop(map.insert(key.get(&keys).to_string(), value)),
                place => *place = value,
            }
        }
        exercise(document.to_string().as_bytes(), naming, &argument);
    }

    #[test]
    fn no_change_of_bytes_panics(changes in prop::collection::vec(any::<(Index, u8)>(), 1..4), argument in oddity()) {
        let mut document = SHOP.as_bytes().to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut document) = byte;
        }
        exercise(&document, Naming::OperationId, &argument);
    }
}
