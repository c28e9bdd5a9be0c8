//! The names of tools and arguments.

use std::collections::HashSet;

use super::*;

fn named(ids: &[&str], options: &Options) -> Api {
    let paths = ids
        .iter()
        .map(|id| (format!("/{id}"), json!({"get": {"operationId": id}})));
    let document = json!({"openapi": "3.1.0", "paths": paths.collect::<serde_json::Map<_, _>>()});
    compile(document.to_string().as_bytes(), options).unwrap()
}

fn names(api: &Api) -> Vec<&str> {
    api.tools().iter().map(Tool::name).collect()
}

#[test]
fn legal_names_stay_and_others_are_repaired_around_them() {
    let api = named(
        &["repos/get", "a.b", "a_b", "list pets!", "Ok-1"],
        &Options::default(),
    );
    let names = names(&api);
    assert_eq!(
        [names[0], names[2], names[3], names[4]],
        ["repos_get", "a_b", "list_pets", "Ok-1"]
    );
    assert!(names[1].starts_with("a_b_") && is_legal(names[1], "_"));
}

#[test]
fn an_absent_foreign_or_repeated_id_still_gives_a_name() {
    let api = compiled(
        &json!({"openapi": "3.0.0", "paths": {
            "/pet/{petId}": {"get": {}, "put": {"operationId": "更新", "summary": "A", "description": "B"}},
            "/a": {"get": {"operationId": "same"}, "put": {"operationId": "same"}},
        }}),
        Naming::OperationId,
    );
    assert_eq!(names(&api)[..3], ["get_pet_petId", "put_pet_petId", "same"]);
    assert_eq!(api.tool(names(&api)[3]).unwrap().method(), "PUT");
    assert_eq!(api.tools()[0].description(), "GET /pet/{petId}");
    assert_eq!(api.tools()[1].description(), "A — B");
}

#[test]
fn long_names_with_a_prefix_are_distinct_stable_and_callable() {
    let stem = "x".repeat(64);
    let ids = [
        format!("{stem}a{stem}"),
        format!("{stem}b{stem}"),
        stem.clone(),
    ];
    let ids = ids.each_ref().map(String::as_str);
    for naming in [Naming::OperationId, Naming::SlimFaas] {
        for prefix in ["shop", &"p".repeat(80)] {
            let prefix = Some(prefix.to_owned());
            let options = Options {
                prefix,
                ..options(naming)
            };
            let api = named(&ids, &options);
            assert_eq!(names(&api).iter().collect::<HashSet<_>>().len(), 3);
            for (name, id) in names(&api).into_iter().zip(ids) {
                assert!(is_legal(name, "_"), "{name}");
                assert!(
                    name.starts_with("shop_") || name.starts_with("ppppp"),
                    "{name}"
                );
                assert_eq!(api.tool(name).unwrap().path(), format!("/{id}"));
            }
            assert_eq!(names(&named(&ids[1..2], &options)), names(&api)[1..2]);
        }
    }
}

#[test]
fn only_slimfaas_callers_may_vary_the_prefix() {
    let with = |naming| Options {
        prefix: Some("Shop".into()),
        ..options(naming)
    };
    let api = named(&["v1.0"], &with(Naming::SlimFaas));
    assert_eq!(
        (api.tools()[0].name(), api.tools()[0].bare_name()),
        ("Shop_get_v1_0", "get_v1_0")
    );
    for name in [
        "Shop_get_v1_0",
        "sHOP_get_v1_0",
        "get_v1_0",
        "shop_get_v1.0",
    ] {
        assert!(api.tool(name).is_some(), "{name}");
    }
    assert!(api.tool("Shop_GET_v1_0").is_none() && api.tool("Shopé").is_none());
    let api = named(&["list"], &with(Naming::OperationId));
    assert!(api.tool("Shop_list").is_some() && api.tool("list").is_none());
}

#[test]
fn illegal_argument_names_get_aliases_that_map_back() {
    let long = "n".repeat(70);
    let wire = [
        "filter[id]",
        "ids[]",
        "$top",
        "top",
        "Date<",
        "Date>",
        "名",
        &long,
    ];
    let parameters = wire.map(|name| json!({"name": name, "in": "query"}));
    let only = Only::of(&posting("/x", json!({"parameters": parameters}), json!({})));
    let aliases = only.arguments();
    assert_eq!(
        aliases[..6],
        ["filter_id", "ids", "top_query", "top", "Date_lt", "Date_gt"]
    );
    for (alias, name) in aliases.iter().zip(wire) {
        assert!(is_legal(alias, "_.-"), "{alias}");
        for used in [alias.as_str(), name] {
            let request = only.request(json!({used: "v"}));
            let query = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            assert_eq!(query.collect::<Vec<_>>(), [(name.into(), "v".into())]);
        }
    }
}
