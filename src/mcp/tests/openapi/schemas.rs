//! Each dialect's schemas as JSON Schema 2020-12.

use super::*;

fn converted(schema: Value) -> Value {
    Only::of(&echoing(&schema, json!({}))).input()["properties"]["body"].take()
}

fn in_31(mut document: Value) -> Only {
    document["openapi"] = "3.1.0".into();
    Only::of(&document)
}

#[test]
fn keywords_are_translated_and_malformed_ones_dropped() {
    for (from, to) in [
        (json!({}), json!({})),
        (json!(true), json!({})),
        (json!(false), json!({"not": {}})),
        (
            json!({"minimum": 1, "exclusiveMinimum": true, "maximum": 5, "exclusiveMaximum": false}),
            json!({"exclusiveMinimum": 1, "maximum": 5}),
        ),
        (
            json!({"exclusiveMinimum": 1, "maxLength": 5.0, "minLength": "2"}),
            json!({"exclusiveMinimum": 1, "maxLength": 5, "minLength": 2}),
        ),
        (
            json!({"type": ["integer", null, "integer"], "enum": [1, null]}),
            json!({"type": ["integer", "null"], "enum": [1, null]}),
        ),
        (
            json!({"type": "string", "enum": [1, 2.0], "default": 1}),
            json!({"type": "string", "enum": ["1", "2.0"], "default": "1"}),
        ),
        (
            json!({"type": "array", "example": [1], "xml": {}, "x-a": 1}),
            json!({"type": "array", "items": {}, "examples": [[1]]}),
        ),
        (
            json!({"items": [{"const": 1}], "additionalItems": false}),
            json!({"prefixItems": [{"const": 1}], "items": false}),
        ),
        (
            json!({"properties": {"a": {}}, "anyOf": [{"required": ["a", "a"]}]}),
            json!({"properties": {"a": {}}, "anyOf": [{"required": ["a"]}]}),
        ),
        (
            json!({"properties": {"$ref": {}, "nullable": {}}, "default": {"$ref": "x"}}),
            json!({"properties": {"$ref": {}, "nullable": {}}, "default": {"$ref": "x"}}),
        ),
        (
            json!({"type": "any", "required": true, "enum": [], "multipleOf": 0, "minItems": -1, "allOf": [], "$id": "x"}),
            json!({}),
        ),
    ] {
        assert_eq!(converted(from), to);
    }
}

#[test]
fn extensions_that_widen_a_type_are_honoured() {
    let schema = json!({"properties": {
        "port": {"type": "string", "format": "int-or-string"},
        "size": {"type": "string", "enum": ["S"], "x-ms-enum": {"modelAsString": true}},
    }});
    let only = Only::of(&echoing(&schema, json!({})));
    assert!(only.offers(json!({"port": 80})) && only.offers(json!({"port": "http"})));
    assert_eq!(
        only.body(json!({"body": {"size": "XL"}})),
        r#"{"size":"XL"}"#
    );
}

#[test]
fn nullable_allows_null_and_keeps_the_type() {
    let schema = json!({"properties": {
        "state": {"type": "string", "enum": ["on"], "nullable": true},
        "plain": {"type": "string", "nullable": false},
        "linked": {"allOf": [reference("Id")], "nullable": true},
        "beside": {"$ref": "#/components/schemas/Id", "x-nullable": true},
        "union": {"oneOf": [{"type": "string"}, {"type": "integer"}], "nullable": true},
    }});
    let document = echoing(&schema, json!({"Id": {"type": "string"}}));
    let only = Only::of(&document);
    let nulls = json!({"state": null, "linked": null, "beside": null, "union": null});
    assert!(only.offers(nulls.clone()));
    assert_eq!(only.body(json!({"body": nulls})), nulls.to_string());
    assert!(jsonschema::is_valid(&only.output().unwrap(), &nulls));
    for wrong in [
        json!({"plain": null}),
        json!({"state": "off"}),
        json!({"linked": 1}),
    ] {
        assert!(!only.offers(wrong.clone()));
        assert!(
            only.refusal(json!({"body": wrong}))
                .starts_with("invalid argument `body.")
        );
    }
    assert_eq!(
        only.output().unwrap()["properties"]["plain"],
        json!({"type": "string"})
    );

    // In 3.1 the keyword has no meaning, but its author's is clear.
    let modern = in_31(document);
    assert!(!modern.offers(nulls.clone()));
    assert_eq!(modern.body(json!({"body": nulls})), nulls.to_string());
}

#[test]
fn all_of_offers_requires_and_sends_the_fields_of_each_part() {
    let part = |name: &str| json!({"type": "object", "required": [name], "properties": {name: {"type": "string"}}, "additionalProperties": false});
    let only = Only::of(&echoing(
        &json!({"allOf": [reference("A"), part("b")]}),
        json!({"A": part("a")}),
    ));
    let body = &only.input()["properties"]["body"];
    assert_eq!(
        body["properties"],
        json!({"a": {"type": "string"}, "b": {"type": "string"}})
    );
    assert_eq!(
        only.body(json!({"body": {"a": "1", "b": "2"}})),
        r#"{"a":"1","b":"2"}"#
    );
    for (given, missing) in [("a", "b"), ("b", "a")] {
        assert!(!only.offers(json!({given: "1"})));
        assert_eq!(
            only.refusal(json!({"body": {given: "1"}})),
            format!("invalid argument `body.{missing}`: it is required")
        );
    }
}

#[test]
fn cycles_and_chains_keep_their_meaning() {
    let schemas = json!({
        "Tree": {"allOf": [reference("Tree"), {"properties": {
            "kids": {"type": "array", "items": {"allOf": [reference("Tree")]}},
            "next": {"allOf": [reference("Tree"), {"properties": {"back": reference("Tree")}}]},
            "leaf": reference("A"),
        }}]},
        "A": reference("B"), "B": reference("C"), "C": {"type": "integer"},
        "Loop": {"anyOf": [reference("Loop"), {"type": "string"}]},
    });
    let only = Only::of(&echoing(&reference("Tree"), schemas.clone()));
    let deep = |leaf| json!({"kids": [{"next": {"back": {"kids": [{"leaf": leaf}]}}}]});
    assert!(only.offers(deep(json!(1))) && !only.offers(deep(json!("1"))));
    assert_eq!(
        only.refusal(json!({"body": deep(json!("1"))})),
        r#"invalid argument `body.kids[0].next.back.kids[0].leaf`: the value is not of type "integer""#
    );
    assert!(only.input()["properties"]["body"]["properties"].is_object());
    assert!(only.output().unwrap()["properties"].is_object());

    let endless = Only::of(&echoing(&reference("Loop"), schemas));
    assert!(!endless.tool().input_schema().get().contains("$ref"));
    assert_eq!(endless.body(json!({"body": "a"})), r#""a""#);
}

#[test]
fn a_schema_without_cycles_has_no_reference() {
    let schemas = json!({"A": {"description": "a".repeat(500)}});
    let only = Only::of(&echoing(
        &json!({"properties": {"x": reference("A"), "y": reference("A")}}),
        schemas,
    ));
    assert!(!serde_json::to_string(only.tool()).unwrap().contains("$ref"));
}

#[test]
fn references_may_have_escapes_anchors_and_siblings() {
    let schemas = json!({
        "a/b~c «d»": {"type": "string", "description": "inner"},
        "Pasted": {"$defs": {"Id": {"$anchor": "id", "type": "integer"}}},
        "List": {"$recursiveAnchor": true, "type": "array", "items": {"$recursiveRef": "#"}},
    });
    let beside = json!({"$ref": "#/components/schemas/a~1b~0c%20%C2%ABd»", "description": "outer", "maxLength": 1});
    let schema = json!({"properties": {"s": beside, "a": {"$ref": "#id"}, "d": {"$ref": "#/$defs/Id"}, "l": reference("List")}});
    let document = echoing(&schema, schemas);
    let old = Only::of(&document).input();
    assert_eq!(
        old["properties"]["body"]["properties"]["s"],
        json!({"type": "string", "description": "outer"})
    );
    let modern = in_31(document);
    assert!(modern.offers(json!({"s": "a", "a": 1, "d": 1, "l": [[[]]]})));
    for wrong in [
        json!({"s": "ab"}),
        json!({"s": 1}),
        json!({"a": ""}),
        json!({"d": ""}),
        json!({"l": [[1]]}),
    ] {
        assert!(!modern.offers(wrong.clone()), "{wrong}");
    }
}

#[test]
fn a_property_is_listed_only_in_its_direction() {
    let schema = json!({"required": ["id", "secret"], "additionalProperties": false,
        "properties": {"id": reference("Id"), "secret": {"writeOnly": true}}});
    let only = Only::of(&echoing(
        &schema,
        json!({"Id": {"type": "string", "readOnly": true}}),
    ));
    let body = &only.input()["properties"]["body"];
    assert_eq!(
        (&body["properties"], &body["required"]),
        (&json!({"secret": {}}), &json!(["secret"]))
    );
    assert_eq!(
        only.output().unwrap()["properties"],
        json!({"id": {"type": ["string", "null"]}})
    );
    // What was read may be sent back.
    assert_eq!(
        only.body(json!({"body": {"id": "1", "secret": 1}})),
        r#"{"id":"1","secret":1}"#
    );
}

#[test]
fn a_discriminator_shows_its_values() {
    let heir = |name: &str| json!({"allOf": [reference("Pet"), {"properties": {name: {"type": "integer"}}}]});
    let schemas = json!({
        "Pet": {"properties": {"kind": {"type": "string"}}, "oneOf": [reference("Cat"), reference("Dog")],
            "discriminator": {"propertyName": "kind", "mapping": {"cat": "#/components/schemas/Cat"}}},
        "Cat": heir("lives"), "Dog": heir("bones"),
    });
    let only = Only::of(&echoing(&reference("Pet"), schemas));
    assert!(only.offers(json!({"kind": "cat", "lives": 9})) && only.offers(json!({"kind": "Dog"})));
    assert!(
        !only.offers(json!({"kind": "cow"})) && !only.offers(json!({"kind": "cat", "lives": ""}))
    );
    assert_eq!(
        only.body(json!({"body": {"kind": "Dog"}})),
        r#"{"kind":"Dog"}"#
    );
}

#[test]
fn an_error_in_a_union_is_that_of_the_member_that_was_meant() {
    let member = |tag: &str| json!({"type": "object", "required": [tag], "properties": {"type": {"enum": [tag]}}});
    let only = Only::of(&echoing(
        &json!({"oneOf": [{"type": "string"}, member("a"), member("b")]}),
        json!({}),
    ));
    assert_eq!(
        only.refusal(json!({"body": {"type": "b"}})),
        "invalid argument `body.b`: it is required"
    );
    assert!(
        only.refusal(json!({"body": 1}))
            .contains("none of the forms")
    );
    assert_eq!(
        only.body(json!({"body": {"a": 1, "b": 2}})),
        r#"{"a":1,"b":2}"#
    );
}

#[test]
fn patterns_are_kept_only_in_a_syntax_that_all_clients_read() {
    for (source, kept) in [
        (r"^[a-z]\d+$", Some(r"^[a-z]\d+$")),
        (r"\A[\w-.\_]+\-\:\z", Some(r"^[\w\-._]+-:$")),
        ("/^a+$/", Some("^a+$")),
        ("^(?!a).*$", Some("^(?!a).*$")),
        (r"^\p{L}+$", None),
        ("(?i)abc", None),
        ("(?P<n>a)", None),
        ("(?<!a+)b", None),
        ("[[:alpha:]]", None),
        ("a++", None),
        ("(", None),
    ] {
        let only = Only::of(&echoing(&json!({"pattern": source}), json!({})));
        assert_eq!(
            only.input()["properties"]["body"]["pattern"].as_str(),
            kept,
            "{source}"
        );
        assert_eq!(
            only.0.diagnostics().len(),
            usize::from(kept.is_none()),
            "{source}"
        );
    }
    let with = |pattern| {
        Only::of(&echoing(
            &json!({"type": "string", "pattern": pattern}),
            json!({}),
        ))
    };
    assert!(
        with("^a$")
            .refusal(json!({"body": "b"}))
            .contains("does not match")
    );
    // Neither one that backtracks nor one too large to compile gets in the way of a call.
    for pattern in [r"^(?=a)(a+)+\1$", "^((a|bc){1,1000}d?){1,1000}$"] {
        let only = with(pattern);
        only.request(json!({"body": "a".repeat(60) + "!"}));
        assert!(only.refusal(json!({"body": 1})).contains("not of type"));
    }
}
