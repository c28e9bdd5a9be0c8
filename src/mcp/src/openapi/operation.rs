//! Reading each operation of a document.

use std::fmt::Display;
use std::sync::Arc;

use http::Method;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::document::{Document, entries, server_url, text};
use super::output::Output;
use super::parameter::Credentials;
use super::request::{Argument, Call, Place};
use super::schema::{Converter, Id, Node, Part};
use super::style::Style;
use super::template::Template;
use super::{Diagnostic, Naming, Options, clip, names};

const METHODS: [&str; 9] = [
    "get", "put", "post", "delete", "options", "head", "patch", "trace", "query",
];
/// Beyond so many pairs, the required fields of an optional form are simply required.
const MAX_DEPENDENCIES: usize = 1024;

/// An operation whose schemas are not yet written.
pub(super) struct Operation {
    /// As `GET /pets`.
    pub(super) place: String,
    /// The name that it asks for.
    pub(super) name: String,
    pub(super) path: String,
    pub(super) server: Option<String>,
    pub(super) description: String,
    pub(super) call: Call,
    pub(super) input: Id,
    pub(super) output: Option<Output>,
}

/// An argument that has no name of its own yet.
pub(super) struct Offer {
    pub(super) argument: Argument,
    schema: Id,
}

/// What the parts of one operation are read with.
pub(super) struct Reader<'r, 'd> {
    pub(super) document: &'d Document,
    pub(super) converter: &'r mut Converter<'d>,
    pub(super) options: &'r Options,
    pub(super) credentials: &'r Arc<Credentials>,
    pub(super) path: &'d str,
    place: &'r str,
    diagnostics: &'r mut Vec<Diagnostic>,
}

impl Offer {
    pub(super) fn new(name: &str, place: Place, style: Style, schema: Id) -> Self {
        let argument = Argument {
            name: name.to_owned(),
            place,
            style,
            is_required: false,
        };
        Self { argument, schema }
    }
}

pub(super) fn skipped(place: &str, name: &str, cause: &str) -> Diagnostic {
    Diagnostic::new(
        place,
        format_args!("`{}` is skipped: {cause}", clip(name, 100)),
    )
}

pub(super) fn read_all(
    converter: &mut Converter<'_>,
    options: &Options,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Operation> {
    let document = converter.document;
    let credentials = Arc::new(Credentials::of(document));
    let mut operations = Vec::new();
    // Azure lists apart the paths that differ only in their query.
    let paths = entries(&document.root["paths"]).chain(entries(&document.root["x-ms-paths"]));
    for (path, item) in paths.filter(|(path, _)| !path.starts_with("x-")) {
        let shared = document.follow(item).unwrap_or_else(|fault| {
            diagnostics.push(Diagnostic::new(path, format_args!("skipped: {fault}")));
            item
        });
        let inherited = entries(shared).filter(|(key, _)| item.get(key).is_none());
        for (key, operation) in entries(item).chain(inherited) {
            document.spend(path.len() + 16);
            if document.is_spent() {
                return operations;
            }
            let method = METHODS.iter().find(|it| it.eq_ignore_ascii_case(key));
            let Some(method) = method.and_then(|it| it.to_uppercase().parse::<Method>().ok())
            else {
                continue;
            };
            let place = format!("{method} {path}");
            let id =
                text(&operation["operationId"]).filter(|_| options.naming == Naming::OperationId);
            let name = names::of_operation(id.as_deref(), method.as_str(), path);
            let mut reader = Reader {
                document,
                converter,
                options,
                credentials: &credentials,
                path,
                place: &place,
                diagnostics,
            };
            match reader.operation(&name, method, [item, shared], operation) {
                Ok(operation) => operations.push(operation),
                Err(cause) => diagnostics.push(skipped(&place, &name, &cause)),
            }
        }
    }
    if operations.is_empty() && diagnostics.is_empty() {
        diagnostics.push(Diagnostic::new(
            "the document",
            "it has no operations under `paths`",
        ));
    }
    operations
}

impl<'d> Reader<'_, 'd> {
    pub(super) fn note(&mut self, message: impl Display) {
        self.document.spend(1024);
        self.diagnostics.push(Diagnostic::new(self.place, message));
    }

    fn operation(
        &mut self,
        name: &str,
        method: Method,
        [item, shared]: [&'d Value; 2],
        operation: &'d Value,
    ) -> Result<Operation, String> {
        self.document.spend(1024 + name.len());
        let operation = self.document.follow(operation)?;
        if !operation.is_object() {
            return Err("it is not a map".into());
        }
        let of_item = |key| item.get(key).unwrap_or(&shared[key]);
        let (template, placeholders) = Template::parse(self.path)?;
        let declared = self.declared([of_item("parameters"), &operation["parameters"]])?;
        let sent = match self.options.naming {
            Naming::SlimFaas if method == Method::GET => None,
            _ => self.body(operation, &declared)?,
        };
        let (body, in_body) = sent.unzip();
        let mut offers = self.parameters(declared, &template, &placeholders)?;
        offers.extend(in_body.into_iter().flatten());
        let is_optional = body.as_ref().is_some_and(|it| !it.is_required);
        let (arguments, input) = self.input(offers, is_optional);

        let server = (server_url(&operation["servers"][0]))
            .or_else(|| server_url(&of_item("servers")[0]))
            .filter(|_| self.options.naming == Naming::OperationId);
        self.document.spend(server.as_ref().map_or(0, String::len));
        let successes = self.successes(operation);
        let description = describe(operation).or_else(|| describe(item));
        let description = description.unwrap_or_else(|| self.place.to_owned());
        self.document.spend(description.len());
        Ok(Operation {
            place: self.place.to_owned(),
            name: name.to_owned(),
            path: self.path.to_owned(),
            server,
            description,
            input,
            output: (self.options.structured_content)
                .then(|| self.output(&successes))
                .flatten(),
            call: Call {
                accept: self.accept(&method, &successes),
                method,
                template,
                arguments,
                body,
                credentials: Arc::clone(self.credentials),
                naming: self.options.naming,
            },
        })
    }

    /// Names the arguments, and makes the schema of all of them.
    fn input(
        &mut self,
        offers: Vec<Offer>,
        is_body_optional: bool,
    ) -> (IndexMap<String, Argument>, Id) {
        // The body is last, and has the first claim to its name.
        let whole = offers
            .last()
            .filter(|it| matches!(it.argument.place, Place::Body));
        let others = &offers[..offers.len() - usize::from(whole.is_some())];
        let claims = whole.into_iter().chain(others).map(|it| &it.argument);
        let mut names = names::of_arguments(claims.map(|it| (it.name.as_str(), it.place.name())));
        names.rotate_left(usize::from(whole.is_some()));

        let mut root = Node::of_type("object");
        let schemas = names
            .iter()
            .zip(&offers)
            .map(|(name, it)| (name.as_str(), it.schema));
        root.set("properties", Part::map(schemas), true);
        let arguments = offers.into_iter().map(|it| it.argument);
        let arguments: IndexMap<_, _> = names.into_iter().zip(arguments).collect();
        self.document
            .spend(arguments.values().map(|it| 256 + it.name.len()).sum());

        let select = |wanted: &dyn Fn(&Argument) -> bool| -> Vec<&str> {
            let selected = arguments.iter().filter(|(_, it)| wanted(it));
            selected.map(|(name, _)| name.as_str()).collect()
        };
        let is_field = |it: &Argument| matches!(it.place, Place::Field(_));
        let (fields, needed) = (
            select(&is_field),
            select(&|it| is_field(it) && it.is_required),
        );
        // An optional form may be left out, but only as a whole.
        let depends =
            is_body_optional && (1..=MAX_DEPENDENCIES).contains(&(fields.len() * needed.len()));
        let required = select(&|it| it.is_required && !(depends && is_field(it)));
        root.rule("required", &required.into());
        if depends && fields.len() > 1 {
            let rules = fields
                .iter()
                .map(|it| (it.to_string(), needed.clone().into()));
            root.rule("dependentRequired", &rules.collect::<Map<_, _>>().into());
        }
        if self.options.naming == Naming::OperationId {
            root.show("additionalProperties", &false.into());
        }
        (arguments, self.converter.add(root))
    }
}

fn describe(operation: &Value) -> Option<String> {
    let texts = ["summary", "description"].map(|it| text(&operation[it]).unwrap_or_default());
    match [texts[0].trim(), texts[1].trim()] {
        ["", ""] => None,
        [only, ""] | ["", only] => Some(only.to_owned()),
        [summary, description] if summary == description => Some(summary.to_owned()),
        both => Some(both.join(" — ")),
    }
}
