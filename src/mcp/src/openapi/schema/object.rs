//! The schemas of objects: properties, inheritance and discriminators.

use std::ptr;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};

use super::graph::UNLISTED;
use super::{Converter, Id, Node, Part, Use, constrains};
use crate::openapi::document::{COMBINATORS, MAX_MEMBERS, entries, items, text};

impl<'d> Converter<'d> {
    /// A schema and all that it extends, if they are plain objects that can be written as one.
    /// Models read that far better, and generators close each part with `additionalProperties:
    /// false`, which taken literally no value could meet.
    pub(super) fn mergeable(&self, schema: &'d Value) -> Option<Vec<&'d Value>> {
        let document = self.document;
        let members = document.members(schema, &["allOf"]);
        let is_plain = |member: &&'d Value| {
            let allows = |(keyword, value): (&str, &'d Value)| match keyword {
                "type" => *value == "object",
                "properties" | "required" => true,
                "additionalProperties" => value.is_boolean(),
                // A parent that lists its heirs: this one has chosen itself.
                "oneOf" | "anyOf" => (items(value).iter())
                    .any(|heir| document.follow(heir).is_ok_and(|it| ptr::eq(it, schema))),
                _ => !constrains(keyword),
            };
            document.spend(member.as_object().map_or(0, Map::len));
            member.is_object() && document.target(member).is_ok() && entries(member).all(allows)
        };
        let can_merge = members.len() < MAX_MEMBERS
            && (schema["type"].is_null() || schema["type"] == "object")
            && schema["patternProperties"].is_null()
            && members[1..].iter().all(is_plain);
        can_merge.then_some(members)
    }

    /// Sets the keywords of objects from a schema, which is the first member, and its parents.
    pub(super) fn object(&mut self, node: &mut Node, members: &[&'d Value], usage: Use) {
        let (usage, other_way) = match usage {
            Use::Output => (Use::Output, "writeOnly"),
            Use::Input | Use::Upload => (Use::Input, "readOnly"),
        };
        let mut schemas = IndexMap::<_, Vec<_>>::new();
        for (name, schema) in members.iter().flat_map(|it| entries(&it["properties"])) {
            schemas.entry(name).or_default().push(schema);
        }
        let mut properties = IndexMap::new();
        for (name, schemas) in schemas {
            let id = match schemas[..] {
                _ if (schemas.iter()).any(|it| self.document.has_flag(it, other_way)) => UNLISTED,
                [schema] => self.link(schema, usage),
                _ => {
                    let mut both = Node::default();
                    both.list(
                        "allOf",
                        schemas.iter().map(|it| self.link(it, usage)).collect(),
                    );
                    self.add(both)
                }
            };
            properties.insert(name, id);
        }
        if !properties.is_empty() {
            let part = Part::map(properties.iter().map(|(name, id)| (*name, *id)));
            node.set("properties", part, true);
        }
        if usage == Use::Input {
            let required = members.iter().flat_map(|it| items(&it["required"]));
            let required = required
                .inspect(|_| self.document.spend(16))
                .filter_map(text);
            let required: IndexSet<_> =
                (required.filter(|name| properties.get(&**name) != Some(&UNLISTED))).collect();
            if !required.is_empty() {
                node.rule("required", &required.into_iter().collect());
            }
            self.dependencies(node, members[0]);
        }
        if self.patterned(node, members[0], usage) {
            let mut stated = members.iter().map(|it| &it["additionalProperties"]);
            let closed = stated.find(|it| !it.is_null() && **it != true);
            let others = closed.unwrap_or(&members[0]["additionalProperties"]);
            self.one(node, "additionalProperties", others, usage);
        }
    }

    /// Sets `patternProperties`. Unless all of them are kept, no property is known to be additional.
    fn patterned(&mut self, node: &mut Node, schema: &'d Value, usage: Use) -> bool {
        let mut kept = IndexMap::new();
        for (source, schema) in entries(&schema["patternProperties"]) {
            let Some(pattern) = self.pattern(source).filter(|it| !it.backtracks) else {
                node.is_loosened = true;
                return false;
            };
            kept.insert(pattern.text, self.link(schema, usage));
        }
        if !kept.is_empty() {
            let part = Part::map(kept.iter().map(|(pattern, id)| (pattern.as_str(), *id)));
            node.set("patternProperties", part, true);
        }
        true
    }

    fn dependencies(&mut self, node: &mut Node, schema: &'d Value) {
        let (mut required, mut schemas) = (Map::new(), IndexMap::new());
        let keywords = ["dependencies", "dependentRequired", "dependentSchemas"];
        for (name, value) in keywords.iter().flat_map(|it| entries(&schema[it])) {
            if let Value::Array(names) = value {
                let names: IndexSet<_> = names.iter().filter_map(text).collect();
                required.insert(name.into(), names.into_iter().collect());
            } else {
                schemas.insert(name, self.link(value, Use::Input));
            }
        }
        if !required.is_empty() {
            node.rule("dependentRequired", &required.into());
        }
        if !schemas.is_empty() {
            node.set("dependentSchemas", Part::map(schemas), true);
        }
    }

    /// Shows the discriminator's value on each member of a union that does not state it itself.
    pub(super) fn tag(&mut self, ids: &mut [Id], members: &'d [Value], discriminator: &'d Value) {
        let document = self.document;
        let tag = discriminator["propertyName"].as_str().unwrap_or_default();
        let mut mapped = IndexMap::<_, Vec<_>>::new();
        for (value, target) in entries(&discriminator["mapping"]) {
            let name = target.as_str().and_then(|it| it.rsplit('/').next());
            mapped.entry(name).or_default().push(value);
        }
        for (id, member) in ids.iter_mut().zip(members) {
            let Some(name) = member["$ref"].as_str().and_then(|it| it.rsplit('/').next()) else {
                continue;
            };
            let parts = document.members(member, COMBINATORS);
            let stated = parts.iter().filter_map(|it| it["properties"].get(tag));
            let stated: Vec<_> = stated
                .flat_map(|it| document.members(it, COMBINATORS))
                .collect();
            let is_fixed = |it: &&Value| items(&it["enum"]).len() == 1 || !it["const"].is_null();
            let is_free = !stated.is_empty() && stated.iter().all(|it| it["enum"].is_null());
            let values = match mapped.get(&Some(name)) {
                _ if stated.iter().any(is_fixed) => continue,
                Some(values) => json!(values),
                None if is_free => json!([name]),
                None => continue,
            };
            let mut tagged = Node::default();
            tagged.show("properties", &json!({tag: {"enum": values}}));
            tagged.list("allOf", vec![*id]);
            *id = self.add(tagged);
        }
    }
}
