//! An operation's path, query, header and cookie parameters, as arguments.

use std::borrow::Cow;
use std::collections::HashSet;

use http::HeaderName;
use indexmap::IndexMap;
use serde_json::Value;

use super::Naming;
use super::document::{Document, Version, entries, is_set, items, text};
use super::media::Media;
use super::operation::{Offer, Reader};
use super::request::Place;
use super::schema::{Node, Use};
use super::style::{self, Kind, Style};
use super::template::{Placeholder, Template};

/// Headers that carry credentials, frame the message, or say who calls.
const RESERVED_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "dpop",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-real-ip",
];
const RESERVED_PREFIXES: [&str; 5] = [
    "proxy-",
    "slimfaas-",
    "slimgate-",
    "x-forwarded-",
    "x-slimfaas-",
];

/// Parameters by their `in` and their name.
pub(super) type Declared<'d> = IndexMap<(&'d str, String), &'d Value>;

/// The place and the name of each of a document's API keys, in lower case.
#[derive(Debug)]
pub(super) struct Credentials(HashSet<(String, String)>);

impl Credentials {
    pub(super) fn of(document: &Document) -> Self {
        let root = &document.root;
        let schemes = entries(&root["securityDefinitions"]);
        let schemes = schemes.chain(entries(&root["components"]["securitySchemes"]));
        let keys = schemes.filter_map(|(_, scheme)| {
            let scheme = document.follow(scheme).ok()?;
            let (place, name) = (scheme["in"].as_str()?, scheme["name"].as_str()?);
            document.spend(place.len() + name.len());
            Some((place.to_owned(), name.to_ascii_lowercase()))
        });
        Self(keys.collect())
    }

    pub(super) fn include(&self, place: &str, name: &str) -> bool {
        self.0.contains(&(place.into(), name.to_ascii_lowercase()))
    }
}

fn is_reserved(header: &HeaderName) -> bool {
    // CGI and its heirs read `_` as `-`.
    let name = header.as_str().replace('_', "-");
    RESERVED_HEADERS.contains(&&*name) || RESERVED_PREFIXES.iter().any(|it| name.starts_with(it))
}

impl<'d> Reader<'_, 'd> {
    /// Those of the path item, and over them those of the operation.
    pub(super) fn declared(&self, lists: [&'d Value; 2]) -> Result<Declared<'d>, String> {
        let mut declared = Declared::new();
        for parameter in lists.into_iter().flat_map(items) {
            let parameter = self.document.follow(parameter)?;
            let (Some(place), Some(name)) = (parameter["in"].as_str(), text(&parameter["name"]))
            else {
                return Err("a parameter has no `name` or no `in`".into());
            };
            self.document.spend(64 + name.len());
            let key = match place {
                "header" => name.to_ascii_lowercase(),
                _ => name.into_owned(),
            };
            declared.insert((place, key), parameter);
        }
        Ok(declared)
    }

    /// One argument for each placeholder, in their order, and then the other parameters.
    pub(super) fn parameters(
        &mut self,
        mut declared: Declared<'d>,
        template: &Template,
        placeholders: &[Placeholder<'d>],
    ) -> Result<Vec<Offer>, String> {
        let mut offers = Vec::new();
        for placeholder in placeholders {
            // Routers ignore the case of a placeholder, so documents get it wrong.
            let exact = declared.get_index_of(&("path", placeholder.name.to_owned()));
            let index = exact.or_else(|| {
                self.document.spend(declared.len());
                let mut keys = declared.keys();
                keys.position(|(at, name)| {
                    *at == "path" && name.eq_ignore_ascii_case(placeholder.name)
                })
            });
            let parameter = index.map(|it| std::mem::replace(&mut declared[it], &Value::Null));
            offers.push(self.in_path(placeholder, parameter.unwrap_or(&Value::Null)));
        }
        for ((place, _), parameter) in declared.into_iter().filter(|(_, it)| !it.is_null()) {
            let name = text(&parameter["name"]).unwrap_or_default();
            self.document.spend(template.query.len());
            let (place, explodes, escaped) = match place {
                "body" | "formData" => continue,
                _ if self.credentials.include(place, &name) => continue,
                "query" if template.fixes(&name) => continue,
                "path" if !self.path.contains(&format!("={{{name}}}")) => {
                    self.note(format_args!(
                        "`{name}` is left out: the path has no place for it"
                    ));
                    continue;
                }
                "query" | "path" if is_set(&parameter["allowReserved"]) => {
                    (Place::Query, true, Some(style::KEEPING_RESERVED))
                }
                "query" | "path" => (Place::Query, true, Some(style::STRICT)),
                "cookie" => (Place::Cookie, true, Some(style::IN_COOKIE)),
                "header" => match HeaderName::try_from(name.trim()) {
                    Ok(header) if is_reserved(&header) => continue,
                    Ok(header) => (Place::Header(header), false, None),
                    Err(_) if is_set(&parameter["required"]) => {
                        return Err(format!("no header can be called `{name}`"));
                    }
                    Err(_) => {
                        self.note(format_args!(
                            "`{name}` is left out: no header can be called so"
                        ));
                        continue;
                    }
                },
                other => return Err(format!("`{name}` is in `{other}`, which is no known place")),
            };
            let style = self.style(Style::new(Kind::Plain, explodes, escaped), parameter);
            let node = self.schema_of(parameter, Use::Input);
            let mut offer = Offer::new(&name, place, style, self.converter.add(node));
            offer.argument.is_required = is_set(&parameter["required"]);
            offers.push(offer);
        }
        Ok(offers)
    }

    fn in_path(&mut self, placeholder: &Placeholder<'d>, parameter: &'d Value) -> Offer {
        let takes_slashes = placeholder.takes_slashes
            || ["allowReserved", "x-ms-skip-url-encoding"]
                .iter()
                .any(|it| is_set(&parameter[it]));
        let escaped = [style::STRICT, style::KEEPING_SLASHES][usize::from(takes_slashes)];
        let style = self.style(Style::new(Kind::Plain, false, Some(escaped)), parameter);
        let mut node = match parameter.is_null() {
            true => Node::of_type("string"),
            false => self.schema_of(parameter, Use::Input),
        };
        // An empty value would lead to another operation.
        let schema = self.source(parameter);
        let least = match self.document.types(schema)[..] {
            [] | ["string"] => Some("minLength"),
            ["array"] => Some("minItems"),
            ["object"] => Some("minProperties"),
            _ => None,
        };
        let members = self.document.members(schema, &["allOf"]);
        let is_free = |key| members.iter().all(|it| it[key].is_null());
        if let Some(least) = least.filter(|it| is_free(*it) && is_free("enum")) {
            node.rule(least, &1.into());
        }
        let mut offer = Offer::new(
            placeholder.name,
            Place::Path,
            style,
            self.converter.add(node),
        );
        offer.argument.is_required = true;
        offer
    }

    pub(super) fn style(&self, mut default: Style, parameter: &Value) -> Style {
        if self.document.version == Version::Swagger2 {
            return default.collected(parameter);
        }
        match entries(&parameter["content"]).next() {
            Some((media_type, _)) if Media::of(media_type) == Media::Json => {
                default.kind = Kind::Json;
                default
            }
            _ => default.declared(parameter),
        }
    }

    /// A parameter of Swagger 2 is its own schema.
    fn source(&self, parameter: &'d Value) -> &'d Value {
        let content = entries(&parameter["content"]).next();
        let stated = content.map_or(parameter, |(_, media)| media).get("schema");
        stated.unwrap_or(parameter)
    }

    /// A parameter's schema under its description.
    pub(super) fn schema_of(&mut self, parameter: &'d Value, usage: Use) -> Node {
        let schema = self.converter.link(self.source(parameter), usage);
        let mut node = Node::on(schema);
        let mut description = text(&parameter["description"]).unwrap_or_default();
        let values: Vec<_> = items(&parameter["enum"]).iter().filter_map(text).collect();
        if self.options.naming == Naming::SlimFaas && !values.is_empty() {
            description = Cow::from(format!("{description} ({})", values.join(", ")));
        }
        node.describe(&description);
        if is_set(&parameter["deprecated"]) {
            node.show("deprecated", &true.into());
        }
        node
    }
}
