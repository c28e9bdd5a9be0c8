//! Writing one self-contained schema out of the graph, within a size limit.
//!
//! A schema of modest size with no cycle is written in full, since some clients refuse any `$ref`.
//! In any other, what is used twice goes under `$defs`. Where even that is over the limit, the
//! parts farthest from the root keep only their type.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::graph::{Graph, IN_PLACE, Id, Keyword, Node, Part, UNLISTED};

const MAX_BYTES: usize = 512 << 10;
const MIN_BYTES: usize = 512;
const MAX_FULL_BYTES: usize = 64 << 10;
/// Deeper schemas go under `$defs`, since JSON parsers limit nesting.
const MAX_DEPTH: usize = 20;
/// A looser schema below one of these would make the whole stricter.
const NEGATING: [&str; 7] = [
    "not",
    "if",
    "then",
    "else",
    "maxContains",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Who reads the schema.
#[derive(Clone, Copy, Default)]
pub(in crate::openapi) struct Purpose {
    /// Our validator, which must not refuse a call that the API would take. Otherwise a client.
    pub(in crate::openapi) is_check: bool,
    /// The body is a merge patch, where any property may be absent or null.
    pub(in crate::openapi) is_patch: bool,
    pub(in crate::openapi) omits_patterns: bool,
    /// A reference for a part of a value is negated twice, which means the same, but gives one
    /// error in place of all those behind it.
    pub(in crate::openapi) is_stepwise: bool,
}

struct Plan {
    /// How often each schema that fits is used. `None` if all are written in full.
    uses: Option<HashMap<Id, u32>>,
    size: usize,
    is_cut: bool,
}

struct Writer<'g> {
    nodes: &'g [Node],
    plan: Plan,
    purpose: Purpose,
    is_loose: bool,
    /// What is being written is for a property or an item.
    is_in_part: bool,
    definitions: IndexMap<Id, String>,
    taken: HashSet<&'g str>,
    text: String,
}

impl Graph {
    /// The largest limit for each schema that keeps all of them within the budget.
    pub(in crate::openapi) fn share(
        &self,
        roots: impl Iterator<Item = Id> + Clone,
        budget: usize,
    ) -> usize {
        let mut limit = MAX_BYTES;
        // A try ends where the budget does, so it costs no more than writing would.
        let spend = |left: usize, root, limit| left.checked_sub(self.plan(root, limit).size);
        while limit > MIN_BYTES
            && (roots
                .clone()
                .try_fold(budget, |left, root| spend(left, root, limit)))
            .is_none()
        {
            limit /= 2;
        }
        limit
    }

    fn plan(&self, root: Id, limit: usize) -> Plan {
        let mut plan = Plan {
            uses: None,
            size: self.nodes[root].full_size,
            is_cut: false,
        };
        if plan.size <= limit.min(MAX_FULL_BYTES) {
            return plan;
        }
        plan.size = self.nodes[root].own_size;
        let limit = limit + plan.size;
        let uses = plan.uses.insert(HashMap::from_iter([(root, 1)]));
        let mut queue = VecDeque::from([root]);
        while let Some(id) = queue.pop_front() {
            for child in (self.nodes[id].children()).filter(|it| !self.nodes[*it].is_small()) {
                if let Some(count) = uses.get_mut(&child) {
                    *count += 1;
                } else if plan.size + self.nodes[child].own_size <= limit {
                    plan.size += self.nodes[child].own_size;
                    uses.insert(child, 1);
                    queue.push_back(child);
                } else {
                    plan.is_cut = true;
                }
            }
        }
        plan
    }

    /// The schema as JSON, and whether parts were cut from it.
    pub(in crate::openapi) fn write(
        &self,
        root: Id,
        limit: usize,
        purpose: Purpose,
    ) -> (String, bool) {
        let plan = self.plan(root, limit);
        let is_loose = plan.is_cut || self.nodes[root].is_loosened;
        let mut writer = Writer {
            nodes: &self.nodes,
            purpose,
            is_loose: is_loose || purpose.is_patch || purpose.omits_patterns,
            is_in_part: false,
            definitions: IndexMap::new(),
            taken: HashSet::default(),
            text: String::with_capacity(plan.size),
            plan,
        };
        writer.text.push('{');
        writer.keywords(root, 0, true);
        writer.definitions();
        writer.close('}');
        writer.text.pop();
        (writer.text, writer.plan.is_cut)
    }
}

/// Each value is written with a comma after it, which the closing bracket takes back.
impl<'g> Writer<'g> {
    fn close(&mut self, bracket: char) {
        if self.text.ends_with(',') {
            self.text.pop();
        }
        self.text.extend([bracket, ',']);
    }

    fn definitions(&mut self) {
        if self.definitions.is_empty() {
            return;
        }
        self.text.push_str(r#""$defs":{"#);
        // Writing one may add more.
        let mut next = 0;
        while let Some((&id, name)) = self.definitions.get_index(next) {
            self.text.extend(["\"", name, "\":{"]);
            self.keywords(id, 1, true);
            self.close('}');
            next += 1;
        }
        self.close('}');
    }

    fn reference(&mut self, id: Id) {
        let number = self.definitions.len();
        let name = self.definitions.entry(id).or_insert_with(|| {
            let name = self.nodes[id].name.as_str();
            match name {
                // No name from the document has a `@`.
                "" => format!("schema@{number}"),
                _ if self.taken.insert(name) => name.to_owned(),
                _ => format!("{name}@{number}"),
            }
        });
        let (open, close) = match self.purpose.is_stepwise && self.is_in_part {
            true => (r#""not":{"not":{"#, "\"}},"),
            false => ("", "\","),
        };
        self.text
            .extend([open, r##""$ref":"#/$defs/"##, name, close]);
    }

    fn schema(&mut self, id: Id, depth: usize, may_be_null: bool) {
        let adds_null = may_be_null || self.nodes[id].tolerates_null && self.purpose.is_check;
        self.text
            .push_str(if adds_null { r#"{"anyOf":[{"# } else { "{" });
        self.keywords(id, depth, false);
        self.close('}');
        if adds_null {
            self.text.push_str(r#"{"type":"null"}]},"#);
        }
    }

    /// Writes the keywords of a schema and its bases, or a reference in their place.
    fn keywords(&mut self, mut id: Id, depth: usize, mut is_in_place: bool) {
        let nodes = self.nodes;
        let spells_out = nodes[id].spells_out_base;
        let mut overridden: Vec<&str> = Vec::new();
        loop {
            let node = &nodes[id];
            let uses = match &self.plan.uses {
                Some(uses) if !node.is_small() => uses.get(&id).copied().unwrap_or(0),
                _ => 1,
            };
            let fits = uses > 0;
            if fits && !is_in_place && !node.is_small() && (uses > 1 || depth > MAX_DEPTH) {
                return self.reference(id);
            }
            let kept = node.keywords.iter().filter(|it| fits || it.name == "type");
            for keyword in kept.filter(|it| !overridden.contains(&it.name)) {
                self.keyword(node, keyword, depth);
            }
            let Some(base) = node.base.filter(|_| fits) else {
                return;
            };
            overridden.extend(node.keywords.iter().map(|it| it.name));
            (id, is_in_place) = (base, spells_out);
        }
    }

    fn keyword(&mut self, node: &Node, keyword: &'g Keyword, depth: usize) {
        let Purpose {
            is_check,
            omits_patterns,
            ..
        } = self.purpose;
        let in_patch = self.purpose.is_patch && depth > 0;
        let name = match keyword.name {
            _ if is_check && !keyword.is_checked => return,
            "required" if in_patch => return,
            "pattern" | "patternProperties" if omits_patterns => return,
            "additionalProperties" if omits_patterns && node.has("patternProperties") => return,
            // The members of real unions overlap, and their APIs do not mind.
            "oneOf" if (is_check || self.is_loose) && node.has("anyOf") => return,
            "oneOf" if is_check || self.is_loose => "anyOf",
            name if self.is_loose && NEGATING.contains(&name) => return,
            name => name,
        };
        self.text.extend(["\"", name, "\":"]);
        let was_in_part = self.is_in_part;
        self.is_in_part |= !IN_PLACE.contains(&name);
        match &keyword.part {
            Part::Json(json) => self.text.extend([json, ","]),
            Part::One(id) => {
                self.schema(*id, depth + 1, in_patch && name == "additionalProperties")
            }
            Part::List(ids) => {
                self.text.push('[');
                ids.iter().for_each(|id| self.schema(*id, depth + 1, false));
                self.close(']');
            }
            Part::Map(names, ids) => {
                self.text.push('{');
                for (name, &id) in names.iter().zip(ids) {
                    if id != UNLISTED || is_check {
                        self.text.extend([name, ":"]);
                        self.schema(id, depth + 1, in_patch);
                    }
                }
                self.close('}');
            }
        }
        self.is_in_part = was_in_part;
    }
}
