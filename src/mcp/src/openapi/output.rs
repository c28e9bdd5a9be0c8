//! An operation's successful answer: what to ask for, and the tool's output schema.

use http::{HeaderValue, Method};
use serde_json::{Value, json};

use super::Naming;
use super::document::{Version, entries, items};
use super::file::is_file;
use super::media::{self, Media};
use super::operation::Reader;
use super::schema::{Id, Node, Part, Use};

#[derive(Clone, Copy, Debug)]
pub(super) struct Output {
    pub(super) schema: Id,
    /// The property that holds an answer that is no object, since a result must be one.
    pub(super) wrapper: Option<&'static str>,
}

/// One successful answer of an operation.
pub(super) struct Success<'d> {
    /// Its JSON type and the schema of that.
    json: Option<(&'d str, &'d Value)>,
    has_types: bool,
}

impl<'d> Reader<'_, 'd> {
    pub(super) fn successes(&mut self, operation: &'d Value) -> Vec<Success<'d>> {
        let document = self.document;
        let produces = operation
            .get("produces")
            .unwrap_or(&document.root["produces"]);
        let responses = entries(&operation["responses"]);
        document.spend(responses.clone().count());
        // `default` is mostly the error.
        let responses = responses.filter(|(status, _)| status.starts_with('2'));
        let successes = responses.map(|(_, response)| {
            let response = document.follow(response).unwrap_or_else(|fault| {
                self.note(format_args!("no output schema: {fault}"));
                &Value::Null
            });
            let mut types: Vec<_> = match document.version {
                Version::Swagger2 => (items(produces).iter().filter_map(Value::as_str))
                    .map(|it| (it, &response["schema"]))
                    .collect(),
                _ => (entries(&response["content"]).map(|(it, media)| (it, &media["schema"])))
                    .collect(),
            };
            if types.is_empty() && response["schema"].is_object() {
                types.push((media::JSON, &response["schema"]));
            }
            document.spend(types.iter().map(|(it, _)| 64 + it.len()).sum());
            let first = |media| types.iter().find(|(it, _)| Media::of(it) == media);
            let exact = types
                .iter()
                .find(|(it, _)| media::essence(it) == media::JSON);
            // Spring says `*/*` for whatever a method returns.
            let is_structured =
                |(_, it): &&(_, &'d Value)| matches!(document.types(it)[..], ["object" | "array"]);
            let json = exact.or_else(|| first(Media::Json));
            Success {
                json: json
                    .or_else(|| first(Media::Any).filter(is_structured))
                    .copied(),
                has_types: !types.is_empty(),
            }
        });
        successes.collect()
    }

    /// The `Accept` header.
    pub(super) fn accept(&self, method: &Method, successes: &[Success<'d>]) -> HeaderValue {
        let json = successes.iter().find_map(|it| Some(it.json?.0));
        let is_known = successes.iter().any(|it| it.has_types);
        let wanted = match self.options.naming {
            Naming::SlimFaas if method != Method::GET => None,
            Naming::SlimFaas if !is_known => Some(media::JSON),
            _ => json.map(|it| if it.contains('*') { media::JSON } else { it }),
        };
        let wanted = wanted.and_then(|it| HeaderValue::try_from(it).ok());
        wanted.unwrap_or(HeaderValue::from_static("*/*"))
    }

    /// There is none unless every success has the same schema, since each result must fit it.
    pub(super) fn output(&mut self, successes: &[Success<'d>]) -> Option<Output> {
        let (_, schema) = successes.first()?.json?;
        let is_alike = |it: &Success<'d>| it.json.is_some_and(|(_, it)| it == schema);
        if !successes[1..].iter().all(is_alike) {
            return None;
        }
        let target = self.document.follow(schema).map_err(|fault| {
            self.note(format_args!("no output schema: {fault}"));
        });
        (!is_file(target.ok()?)).then_some(())?;
        let (wrapper, mut node) = match self.document.types(schema)[..] {
            [] => return None,
            ["object"] => (None, Node::of_type("object")),
            ["array"] => (Some("items"), Node::of_type("array")),
            [one @ ("string" | "integer" | "number" | "boolean")] if !self.is_nullable(schema) => {
                (Some("value"), Node::of_type(one))
            }
            _ => (Some("value"), Node::default()),
        };
        node.base = Some(self.converter.link(schema, Use::Output));
        node.spells_out_base = true;
        let mut schema = self.converter.add(node);
        if let Some(wrapper) = wrapper {
            let mut root = Node::of_type("object");
            root.set("properties", Part::map([(wrapper, schema)]), true);
            root.rule("required", &json!([wrapper]));
            schema = self.converter.add(root);
        }
        Some(Output { schema, wrapper })
    }

    fn is_nullable(&self, schema: &'d Value) -> bool {
        let is_single = self
            .document
            .follow(schema)
            .is_ok_and(|it| it["type"].is_string());
        !is_single || self.document.has_flag(schema, "nullable")
    }
}
