//! A document's schemas, in whichever dialect, as one graph of JSON Schema 2020-12.
//!
//! Each schema is converted once for each use, from a work list, so neither cycles nor sharing
//! cost anything here. Only known keywords with well-formed values get through.

mod graph;
mod object;
mod pattern;
mod scalar;
mod write;

use std::collections::VecDeque;

use foldhash::HashMap;
use serde_json::{Value, json};

pub(super) use self::graph::{Graph, Id, Node, Part};
use self::pattern::Pattern;
pub(super) use self::write::Purpose;
use super::document::{Document, MAX_HOPS, Version, address, endless, flag, is_set, items};
use super::{Diagnostic, file, names};

/// The keywords that hold schemas, apart from `allOf`.
const APPLICATORS: &[&str] = &[
    "additionalProperties",
    "anyOf",
    "contains",
    "dependentSchemas",
    "if",
    "items",
    "not",
    "oneOf",
    "patternProperties",
    "prefixItems",
    "properties",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// What a schema describes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Use {
    /// An argument.
    Input,
    /// A field of a multipart body, where a binary string is a file.
    Upload,
    /// An answer. Clients refuse a result that does not fit, and APIs stray from their documents,
    /// so only the structure is kept, and null is allowed unless it is expressly forbidden.
    Output,
}

pub(super) struct Converter<'d> {
    pub(super) document: &'d Document,
    nodes: Vec<Node>,
    known: HashMap<(usize, Use), Id>,
    pending: VecDeque<(Id, &'d Value, Use)>,
    patterns: HashMap<&'d str, Option<Pattern>>,
    diagnostics: Vec<Diagnostic>,
    file: Option<Id>,
}

fn constrains(keyword: &str) -> bool {
    APPLICATORS.contains(&keyword)
        || scalar::constrains(keyword)
        || matches!(keyword, "pattern" | "required" | "dependentRequired")
}

impl<'d> Converter<'d> {
    pub(super) fn new(document: &'d Document) -> Self {
        Self {
            document,
            nodes: Node::built_in(),
            known: HashMap::default(),
            pending: VecDeque::new(),
            patterns: HashMap::default(),
            diagnostics: Vec::new(),
            file: None,
        }
    }

    pub(super) fn add(&mut self, node: Node) -> Id {
        self.document.spend(node.weight());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The node that a schema of the document will be.
    pub(super) fn link(&mut self, mut schema: &'d Value, usage: Use) -> Id {
        let mut name = None;
        for _ in 0..MAX_HOPS {
            let is_alone = schema.as_object().is_some_and(|it| it.len() == 1);
            let target = is_alone.then(|| self.document.target(schema).ok().flatten());
            let Some(target) = target.flatten() else {
                return self.link_named(schema, name, usage);
            };
            name = schema["$ref"].as_str();
            schema = target;
        }
        self.add(Node::broken(endless(schema)))
    }

    fn link_named(&mut self, schema: &'d Value, reference: Option<&str>, usage: Use) -> Id {
        let next = self.nodes.len();
        let id = *self.known.entry((address(schema), usage)).or_insert(next);
        if id == next {
            self.nodes.push(Node::default());
            self.pending.push_back((id, schema, usage));
        }
        if let Some(reference) = reference.filter(|_| self.nodes[id].name.is_empty()) {
            self.nodes[id].name = names::of_definition(reference);
        }
        id
    }

    /// The schema of a file argument. [`file::File`] checks one, since it takes other forms too.
    pub(super) fn file(&mut self) -> Id {
        let id = self.file.unwrap_or_else(|| {
            let mut node = Node::default();
            node.name = "File".into();
            node.show("type", &json!("object"));
            node.show("properties", &file::properties());
            node.show("required", &json!(["data"]));
            self.add(node)
        });
        *self.file.insert(id)
    }

    pub(super) fn finish(mut self, diagnostics: &mut Vec<Diagnostic>) -> Graph {
        while let Some((id, schema, usage)) = self.pending.pop_front() {
            if self.document.is_spent() {
                break;
            }
            let mut node = self.convert(schema, usage).unwrap_or_else(Node::broken);
            self.document.spend(node.weight());
            node.name = std::mem::take(&mut self.nodes[id].name);
            self.nodes[id] = node;
        }
        diagnostics.append(&mut self.diagnostics);
        Graph::new(self.nodes)
    }

    fn convert(&mut self, schema: &'d Value, usage: Use) -> Result<Node, String> {
        let mut node = Node::default();
        let Some(keywords) = schema.as_object() else {
            if *schema == false && usage != Use::Output {
                node.rule("not", &json!({}));
            }
            return Ok(node);
        };
        if usage == Use::Upload && file::is_file(schema) {
            scalar::describe(&mut node, schema);
            node.base = Some(self.file());
            return Ok(node);
        }
        scalar::annotate(&mut node, schema, usage);

        let is_31 = self.document.version == Version::OpenApi31;
        let stated = flag(&schema["nullable"]).or_else(|| flag(&schema["x-nullable"]));
        // 3.1 has no `nullable`, so null is not offered. Its author meant it, so it is not refused.
        node.tolerates_null = stated == Some(true) && is_31;
        let is_nullable = stated == Some(true) && !is_31 && usage != Use::Output;

        let target = self.document.target(schema)?;
        let all_of = items(&schema["allOf"]);
        // Before 3.1, constraints beside a reference do not count.
        let adds_nothing = target.is_some() && !is_31 || !keywords.keys().any(|it| constrains(it));
        if adds_nothing && usize::from(target.is_some()) + all_of.len() == 1 {
            let base = self.parents(schema, target, usage)[0];
            match is_nullable {
                true => node.list("anyOf", vec![base, graph::NULL]),
                false => node.base = Some(base),
            }
            return Ok(node);
        }

        let has_parents = target.is_some() || !all_of.is_empty();
        let merged = has_parents.then(|| self.mergeable(schema)).flatten();
        let keeps_parents = has_parents && merged.is_none();
        let is_compound = keeps_parents
            || (["anyOf", "oneOf", "not", "const", "if"].iter())
                .any(|it| keywords.contains_key(*it));
        // Null in `type` would not get past the other keywords.
        let outer = (is_nullable && is_compound).then(|| std::mem::take(&mut node));
        let lists_null = match usage {
            Use::Output => stated != Some(false),
            _ => is_nullable && !is_compound,
        };
        let members = merged.unwrap_or_else(|| vec![schema]);
        let typed = members.iter().find(|it| !it["type"].is_null());
        scalar::set_type(&mut node, typed.unwrap_or(&schema), lists_null);
        if let Some(described) = members.iter().find(|it| it["description"].is_string())
            && outer.is_none()
        {
            scalar::describe(&mut node, described);
        }
        node.tolerates_null |= members[1..].iter().any(|it| is_set(&it["nullable"]));
        if usage != Use::Output {
            scalar::constrain(&mut node, schema, lists_null);
            self.conditions(&mut node, schema);
        }
        self.object(&mut node, &members, usage);
        self.array(&mut node, schema, usage);
        self.unions(&mut node, schema, usage);
        if keeps_parents {
            node.list("allOf", self.parents(schema, target, usage));
        }
        Ok(match outer {
            Some(mut outer) => {
                outer.list("anyOf", vec![self.add(node), graph::NULL]);
                outer
            }
            None => node,
        })
    }

    /// The reference's target and the members of `allOf`.
    fn parents(&mut self, schema: &'d Value, target: Option<&'d Value>, usage: Use) -> Vec<Id> {
        let target = target.map(|it| self.link_named(it, schema["$ref"].as_str(), usage));
        let all_of = self.link_all(&schema["allOf"], usage);
        target.into_iter().chain(all_of).collect()
    }

    fn link_all(&mut self, list: &'d Value, usage: Use) -> Vec<Id> {
        items(list).iter().map(|it| self.link(it, usage)).collect()
    }

    /// Sets a keyword that holds one schema.
    fn one(&mut self, node: &mut Node, keyword: &'static str, schema: &'d Value, usage: Use) {
        match schema {
            Value::Bool(_) if usage != Use::Output => node.rule(keyword, schema),
            Value::Object(_) => node.set(keyword, Part::One(self.link(schema, usage)), true),
            _ => {}
        }
    }

    fn array(&mut self, node: &mut Node, schema: &'d Value, usage: Use) {
        let (first, rest) = match &schema["items"] {
            tuple @ Value::Array(_) => (tuple, &schema["additionalItems"]),
            rest => (&schema["prefixItems"], rest),
        };
        node.list("prefixItems", self.link_all(first, usage));
        self.one(node, "items", rest, usage);
        // Some model APIs refuse an array without `items`.
        if schema["type"] == "array" && schema["unevaluatedItems"].is_null() {
            node.show("items", &json!({}));
        }
    }

    fn unions(&mut self, node: &mut Node, schema: &'d Value, usage: Use) {
        for keyword in ["anyOf", "oneOf"] {
            let mut members = self.link_all(&schema[keyword], usage);
            if usage == Use::Output {
                node.list("anyOf", members);
                continue;
            }
            if let Some(tag) = schema["discriminator"]["propertyName"].as_str()
                && !members.is_empty()
            {
                node.show("required", &json!([tag]));
                self.tag(
                    &mut members,
                    items(&schema[keyword]),
                    &schema["discriminator"],
                );
            }
            node.list(keyword, members);
        }
    }

    /// The keywords that only a request is held to.
    fn conditions(&mut self, node: &mut Node, schema: &'d Value) {
        let keywords = [
            "not",
            "if",
            "then",
            "else",
            "contains",
            "propertyNames",
            "unevaluatedItems",
            "unevaluatedProperties",
        ];
        for keyword in keywords {
            self.one(node, keyword, &schema[keyword], Use::Input);
        }
        if let Some(source) = schema["pattern"].as_str() {
            let pattern = self.pattern(source);
            node.is_loosened |= pattern.as_ref().is_none_or(|it| it.backtracks);
            if let Some(Pattern { text, backtracks }) = pattern {
                node.set("pattern", Part::json(&text.into()), !backtracks);
            }
        }
    }

    fn pattern(&mut self, source: &'d str) -> Option<Pattern> {
        let pattern = self.patterns.entry(source).or_insert_with(|| {
            let pattern = Pattern::portable(source);
            if pattern.is_none() {
                let message = "left out, since some clients' regular expressions cannot read it";
                (self.diagnostics).push(Diagnostic::new(&format!("pattern `{source}`"), message));
            }
            pattern
        });
        pattern.clone()
    }
}
