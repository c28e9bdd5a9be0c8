//! A parsed document: its version, its server, and where its references lead.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ptr;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{DocumentError, clip};

/// More references in a row are taken for a loop.
pub(super) const MAX_HOPS: usize = 64;
/// How many schemas [`Document::members`] gathers.
pub(super) const MAX_MEMBERS: usize = 256;
/// The keywords through which one value meets further schemas.
pub(super) const COMBINATORS: &[&str] = &["allOf", "anyOf", "oneOf"];
/// Sharing lets a small document stand for a huge one, so work is counted, in about bytes made.
const MAX_WORK: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Swagger2,
    OpenApi30,
    OpenApi31,
}

pub(super) struct Document {
    pub(super) root: Value,
    pub(super) version: Version,
    /// Few documents need it.
    anchors: OnceCell<Anchors>,
    work: Cell<usize>,
}

/// JSON pointers for the references that are not pointers from the root.
#[derive(Default)]
struct Anchors {
    by_reference: HashMap<String, String>,
    /// By the address of the schema that has the `$recursiveRef`.
    recursive: HashMap<usize, String>,
}

/// A scalar as text: YAML reads an unquoted name or version as a number.
pub(super) fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

/// `true` or `false`, also in quotes.
pub(super) fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

pub(super) fn is_set(value: &Value) -> bool {
    flag(value) == Some(true)
}

/// The items of a list, and none of anything else.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a map, and none of anything else.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    let map = value.as_object().map(|it| it.iter());
    (map.into_iter().flatten()).map(|(key, value)| (key.as_str(), value))
}

pub(super) fn address(value: &Value) -> usize {
    ptr::from_ref(value).addr()
}

impl Document {
    pub(super) fn new(root: Value) -> Result<Self, DocumentError> {
        let refuse = |cause: &str| Err(DocumentError::NotOpenApi(cause.into()));
        let Some(stated) = text(&root["openapi"]).or_else(|| text(&root["swagger"])) else {
            return refuse("it has no `openapi` or `swagger` version at its top");
        };
        let mut numbers = stated.trim().split('.');
        let version = match (numbers.next(), numbers.next()) {
            (Some("2"), _) => Version::Swagger2,
            (Some("3"), None | Some("0")) => Version::OpenApi30,
            (Some("3"), _) => Version::OpenApi31,
            _ => return refuse(&format!("its version is {:?}", clip(&stated, 20))),
        };
        if !matches!(root["paths"], Value::Object(_) | Value::Null) {
            return refuse("its `paths` is not a map");
        }
        Ok(Self {
            root,
            version,
            anchors: OnceCell::new(),
            work: Cell::new(0),
        })
    }

    pub(super) fn spend(&self, work: usize) {
        self.work.set(self.work.get().saturating_add(work));
    }

    pub(super) fn is_spent(&self) -> bool {
        self.work.get() > MAX_WORK
    }

    pub(super) fn base_url(&self) -> Option<String> {
        let root = &self.root;
        if self.version != Version::Swagger2 {
            return server_url(&root["servers"][0]);
        }
        let path = root["basePath"].as_str().map(|it| it.trim_matches('/'));
        let scheme = root["schemes"][0].as_str().unwrap_or("https");
        let url = match root["host"].as_str().filter(|it| !it.is_empty()) {
            Some(host) => format!("{scheme}://{host}/{}", path.unwrap_or_default()),
            None => format!("/{}", path?),
        };
        Some(url.trim().trim_end_matches('/').to_owned())
    }

    /// Where the value's own reference leads, if it has one.
    pub(super) fn target(&self, value: &Value) -> Result<Option<&Value>, String> {
        let keys = ["$ref", "$dynamicRef", "$recursiveRef"];
        let Some(reference) = keys.iter().find_map(|key| value[key].as_str()) else {
            return Ok(None);
        };
        self.spend(reference.len());
        let decoded = percent_decode_str(reference).decode_utf8_lossy();
        let from_root = |reference: &str| {
            let pointer = reference.strip_prefix('#').filter(|it| !it.is_empty())?;
            self.root.pointer(pointer)
        };
        let anchored = || {
            let anchors = self.anchors.get_or_init(|| Anchors::of(&self.root));
            if reference == "#" {
                return self.root.pointer(anchors.recursive.get(&address(value))?);
            }
            let named = |name: &str| self.root.pointer(anchors.by_reference.get(name)?);
            named(&decoded).or_else(|| {
                let (id, pointer) = decoded.split_once('#')?;
                named(id)?.pointer(pointer)
            })
        };
        let found = from_root(&decoded).or_else(|| from_root(reference));
        let shown = clip(reference, 200);
        match found.or_else(anchored) {
            Some(target) => Ok(Some(target)),
            None if reference.starts_with('#') => Err(format!("`{shown}` leads nowhere")),
            None => Err(format!(
                "`{shown}` is in another file, and only this one is read: bundle them"
            )),
        }
    }

    /// The value at the end of a chain of references.
    pub(super) fn follow<'d>(&'d self, mut value: &'d Value) -> Result<&'d Value, String> {
        for _ in 0..MAX_HOPS {
            match self.target(value)? {
                Some(target) => value = target,
                None => return Ok(value),
            }
        }
        Err(endless(value))
    }

    /// A schema and, nearest first, those that it reaches by references and the given keywords.
    pub(super) fn members<'d>(&'d self, schema: &'d Value, through: &[&str]) -> Vec<&'d Value> {
        let mut members = vec![schema];
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            next += 1;
            let below = through.iter().flat_map(|key| match &member[key] {
                one @ Value::Object(_) => std::slice::from_ref(one),
                list => items(list),
            });
            for found in self.target(member).ok().flatten().into_iter().chain(below) {
                if members.len() == MAX_MEMBERS {
                    break;
                }
                if !members.iter().any(|it| ptr::eq(*it, found)) {
                    members.push(found);
                }
            }
        }
        self.spend(32 * members.len());
        members
    }

    /// Whether a schema, or one that it extends, sets a flag such as `readOnly`.
    pub(super) fn has_flag(&self, schema: &Value, name: &str) -> bool {
        let members = self.members(schema, &["allOf"]);
        members.iter().find_map(|it| flag(&it[name])) == Some(true)
    }

    /// The types that a schema states or implies, each once, apart from null.
    pub(super) fn types<'d>(&'d self, schema: &'d Value) -> Vec<&'d str> {
        let mut types = Vec::new();
        for member in self.members(schema, COMBINATORS) {
            match &member["type"] {
                Value::String(name) => types.push(name.as_str()),
                Value::Array(names) => types.extend(names.iter().take(8).filter_map(Value::as_str)),
                _ if member["properties"].is_object() => types.push("object"),
                _ if member["items"].is_object() => types.push("array"),
                _ => {}
            }
        }
        types.retain(|it| *it != "null");
        types.sort_unstable();
        types.dedup();
        types
    }
}

pub(super) fn endless(value: &Value) -> String {
    let reference = clip(value["$ref"].as_str().unwrap_or("#"), 200);
    format!("`{reference}` leads only to further references")
}

/// A server's address, with each variable at its default and no `/` at the end.
pub(super) fn server_url(server: &Value) -> Option<String> {
    let mut rest = server["url"].as_str()?;
    let mut url = String::new();
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}')?;
        let variable = &server["variables"][name];
        url.push_str(before);
        url.push_str(&text(&variable["default"]).or_else(|| text(&variable["enum"][0]))?);
        (url.len() <= usize::from(u16::MAX)).then_some(())?;
        rest = after;
    }
    Some((url + rest).trim().trim_end_matches('/').to_owned())
}

impl Anchors {
    fn of(root: &Value) -> Self {
        let mut anchors = Self::default();
        anchors.gather(root, &mut String::new(), None);
        anchors
    }

    /// `scope` is the length of the pointer to the schema that `#` means here.
    fn gather(&mut self, value: &Value, pointer: &mut String, mut scope: Option<usize>) {
        // Each anchor keeps a copy of its pointer.
        const MAX_POINTER_BYTES: usize = 1024;
        const MAX_ANCHORS: usize = 100_000;
        let length = pointer.len();
        if length > MAX_POINTER_BYTES
            || self.by_reference.len() + self.recursive.len() > MAX_ANCHORS
        {
            return;
        }
        if value["$recursiveAnchor"] == true || value["$id"].is_string() {
            scope = Some(length);
        }
        let escape = |key: &str| key.replace('~', "~0").replace('/', "~1");
        for (key, child) in entries(value) {
            let mut name = |reference: String, pointer: String| {
                self.by_reference.entry(reference).or_insert(pointer);
            };
            match (key, child.as_str(), scope) {
                ("$anchor" | "$dynamicAnchor", Some(it), _) => {
                    name(format!("#{it}"), pointer.clone());
                }
                ("$id", Some(id), _) => {
                    let file = id.rsplit('/').next().unwrap_or(id);
                    name(id.into(), pointer.clone());
                    name(file.into(), pointer.clone());
                }
                // A schema pasted in whole still refers to its definitions as from its own top.
                ("$defs" | "definitions", None, _) => {
                    for inner in entries(child)
                        .take(MAX_ANCHORS)
                        .map(|(inner, _)| escape(inner))
                    {
                        name(
                            format!("#/{key}/{inner}"),
                            format!("{pointer}/{key}/{inner}"),
                        );
                    }
                }
                ("$ref" | "$recursiveRef", Some("#"), Some(scope)) => {
                    (self.recursive).insert(address(value), pointer[..scope].into());
                }
                _ => {}
            }
        }
        let keyed = entries(value).map(|(key, child)| (escape(key), child));
        let listed = (items(value).iter().enumerate()).map(|(at, child)| (at.to_string(), child));
        for (step, child) in keyed.chain(listed) {
            pointer.push('/');
            pointer.push_str(&step);
            self.gather(child, pointer, scope);
            pointer.truncate(length);
        }
    }
}
