//! Seeded random changes to a document.

use http::{HeaderMap, StatusCode};
use proptest::prelude::*;
use proptest::sample::select;
use slimgate_fuzz::{altered, damaged, mistyped, seeded, word};

use super::documents::SHOP;
use super::*;

const KEYS: &str = "allOf¦oneOf¦anyOf¦not¦items¦type¦enum¦const¦nullable¦required¦$ref¦pattern¦\
    properties¦patternProperties¦additionalProperties¦dependencies¦discriminator¦schema¦in¦name¦\
    style¦explode¦content¦default¦format¦minimum¦exclusiveMinimum¦multipleOf¦maxLength¦/{a}é{";
const YAML_WORDS: &str = "\n¦  ¦: ¦- ¦{¦}¦[¦]¦'¦#¦&a ¦*a¦<<: ¦!¦|¦$ref: ¦~";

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

fn oddities() -> Value {
    json!(["é{/..", "#", "object", "array", "path", "header", "deepObject", "binary", "(", {"data": "AA"},
        {"$ref": "#"}, {"$ref": "#/paths"}, {"$ref": "#/components/schemas/Order"}, {"parts": [{"note": 1}]}])
}

fn argument() -> impl Strategy<Value = Value> {
    let oddity = select(oddities().as_array().unwrap().clone());
    prop_oneof![oddity.clone(), altered(oddity, "data¦note¦é", oddities())]
}

fn shop() -> impl Strategy<Value = Value> {
    let text = SHOP.replace("-9223372036854776000", "0");
    let text = text.replace(".inf", "9").replace("null:", "nil:");
    let document: Value = serde_saphyr::from_str(&text).unwrap();
    word("2.0¦3.0.3¦3.1.0").prop_map(move |version| {
        let mut document = document.clone();
        document["openapi"] = version.into();
        document
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_change_of_values_gives_a_broken_tool(
        document in altered(shop(), KEYS, oddities()),
        naming in select(vec![Naming::OperationId, Naming::SlimFaas]),
        argument in argument(),
    ) {
        exercise(document.to_string().as_bytes(), naming, &argument);
    }

    #[test]
    fn no_change_of_bytes_gives_a_broken_tool(
        document in prop_oneof![damaged(Just(SHOP)), mistyped(Just(SHOP), YAML_WORDS).prop_map(Vec::from)],
        argument in argument(),
    ) {
        exercise(&document, Naming::OperationId, &argument);
    }
}
