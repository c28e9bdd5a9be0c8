//! Converted schemas, which refer to each other by number, and what is known about each.

use std::sync::Arc;

use serde_json::Value;

pub(in crate::openapi) type Id = usize;

/// The schema that allows anything.
const ANY: Id = 0;
pub(super) const NULL: Id = 1;
/// A property that only travels the other way. It is neither offered nor refused.
pub(super) const UNLISTED: Id = 2;

/// A schema that is written in so few bytes is never worth a reference.
const SMALL_BYTES: usize = 96;
/// The keywords whose schemas apply to the same value as the schema that has them.
pub(super) const IN_PLACE: [&str; 8] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
];
/// How many schemas one value may have to meet, and in how long a chain.
const MAX_IN_PLACE: usize = 10_000;
const MAX_IN_PLACE_DEPTH: usize = 32;

/// A keyword's value.
#[derive(Debug)]
pub(in crate::openapi) enum Part {
    Json(String),
    One(Id),
    List(Vec<Id>),
    /// The names are JSON too.
    Map(Vec<String>, Vec<Id>),
}

#[derive(Debug)]
pub(super) struct Keyword {
    pub(super) name: &'static str,
    pub(super) part: Part,
    /// If not, it is only shown to clients.
    pub(super) is_checked: bool,
}

#[derive(Debug, Default)]
pub(in crate::openapi) struct Node {
    /// A schema whose keywords follow these, where they are not yet set.
    pub(in crate::openapi) base: Option<Id>,
    /// The base is written in place even if it is under `$defs` too.
    pub(in crate::openapi) spells_out_base: bool,
    pub(super) keywords: Vec<Keyword>,
    /// What the document calls it, if anything.
    pub(super) name: String,
    /// Null is let through, though the schema does not offer it.
    pub(super) tolerates_null: bool,
    /// It, or a schema below it, allows more than the document says.
    pub(super) is_loosened: bool,
    /// A broken reference in it or below it.
    fault: Option<Arc<str>>,
    /// About its length with everything below it in place. A cycle makes that `usize::MAX`.
    pub(super) full_size: usize,
    /// About its length with references for all but the small schemas below it.
    pub(super) own_size: usize,
}

#[derive(Debug)]
pub(in crate::openapi) struct Graph {
    pub(super) nodes: Vec<Node>,
}

impl Part {
    pub(super) fn json(value: &Value) -> Self {
        Self::Json(serde_json::to_string(value).unwrap_or_default())
    }

    pub(in crate::openapi) fn map<'n>(entries: impl IntoIterator<Item = (&'n str, Id)>) -> Self {
        let quoted = |(name, id)| (serde_json::to_string(name).unwrap_or_default(), id);
        let (names, ids) = entries.into_iter().map(quoted).unzip();
        Self::Map(names, ids)
    }

    /// Without the schemas in it.
    pub(super) fn length(&self) -> usize {
        match self {
            Self::Json(text) => text.len(),
            Self::One(_) => 0,
            Self::List(ids) => ids.len() + 2,
            Self::Map(names, _) => names.iter().map(|it| it.len() + 2).sum::<usize>() + 2,
        }
    }

    fn ids(&self) -> &[Id] {
        match self {
            Self::Json(_) => &[],
            Self::One(id) => std::slice::from_ref(id),
            Self::List(ids) | Self::Map(_, ids) => ids,
        }
    }

    fn ids_mut(&mut self) -> &mut [Id] {
        match self {
            Self::Json(_) => &mut [],
            Self::One(id) => std::slice::from_mut(id),
            Self::List(ids) | Self::Map(_, ids) => ids,
        }
    }
}

impl Node {
    /// [`ANY`], [`NULL`] and [`UNLISTED`].
    pub(super) fn built_in() -> Vec<Self> {
        vec![Self::default(), Self::of_type("null"), Self::default()]
    }

    pub(in crate::openapi) fn of_type(name: &str) -> Self {
        let mut node = Self::default();
        node.rule("type", &name.into());
        node
    }

    pub(in crate::openapi) fn on(base: Id) -> Self {
        Self {
            base: Some(base),
            ..Self::default()
        }
    }

    pub(super) fn broken(fault: String) -> Self {
        Self {
            fault: Some(fault.into()),
            ..Self::default()
        }
    }

    /// A keyword that is set already stays as it is.
    pub(in crate::openapi) fn set(&mut self, name: &'static str, part: Part, is_checked: bool) {
        if !self.has(name) {
            self.keywords.push(Keyword {
                name,
                part,
                is_checked,
            });
        }
    }

    /// Sets a keyword that values are checked against.
    pub(in crate::openapi) fn rule(&mut self, name: &'static str, value: &Value) {
        self.set(name, Part::json(value), true);
    }

    /// Sets a keyword that only clients see.
    pub(in crate::openapi) fn show(&mut self, name: &'static str, value: &Value) {
        self.set(name, Part::json(value), false);
    }

    pub(in crate::openapi) fn describe(&mut self, description: &str) {
        if !description.trim().is_empty() && !self.has("description") {
            self.show("description", &description.trim().into());
        }
    }

    pub(super) fn list(&mut self, name: &'static str, ids: Vec<Id>) {
        if !ids.is_empty() {
            self.set(name, Part::List(ids), true);
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.keywords.iter().any(|it| it.name == name)
    }

    pub(super) fn is_small(&self) -> bool {
        self.full_size <= SMALL_BYTES
    }

    /// Without the schemas below it.
    fn length(&self) -> usize {
        let keywords = self.keywords.iter();
        2 + (keywords.map(|it| it.name.len() + 4 + it.part.length())).sum::<usize>()
    }

    /// About the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + self.length() + 32 * self.children().count()
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Id> {
        let below = self.keywords.iter().flat_map(|it| it.part.ids());
        below.copied().chain(self.base)
    }

    fn in_place(&mut self) -> impl Iterator<Item = &mut Id> {
        let keywords = (self.keywords.iter_mut()).filter(|it| IN_PLACE.contains(&it.name));
        (keywords.flat_map(|it| it.part.ids_mut())).chain(&mut self.base)
    }
}

/// Each node after those that it leads to, except where that closes a cycle.
fn bottom_up(edges: &[Vec<Id>]) -> Vec<Id> {
    let mut order = Vec::with_capacity(edges.len());
    let mut is_seen = vec![false; edges.len()];
    let mut path = Vec::new();
    for start in 0..edges.len() {
        if !std::mem::replace(&mut is_seen[start], true) {
            path.push((start, edges[start].iter()));
        }
        while let Some((id, rest)) = path.last_mut() {
            match rest.find(|it| !is_seen[**it]) {
                Some(&next) => {
                    is_seen[next] = true;
                    path.push((next, edges[next].iter()));
                }
                None => {
                    order.push(*id);
                    path.pop();
                }
            }
        }
    }
    order
}

impl Graph {
    pub(super) fn new(nodes: Vec<Node>) -> Self {
        let mut graph = Self { nodes };
        graph.cut_endless_checks();
        let edges: Vec<Vec<_>> = (graph.nodes.iter().map(|it| it.children().collect())).collect();
        graph.tell_ancestors(&edges);
        graph.measure(&edges);
        graph
    }

    /// A broken reference in a schema or below it.
    pub(in crate::openapi) fn fault(&self, id: Id) -> Option<&str> {
        self.nodes[id].fault.as_deref()
    }

    /// A schema that is its own `allOf` sends a validator round for ever, and a tower of unions
    /// nearly so. Such a link is replaced by one that allows anything.
    fn cut_endless_checks(&mut self) {
        let edges = self.nodes.iter_mut();
        let edges: Vec<Vec<_>> = (edges.map(|it| it.in_place().map(|id| *id).collect())).collect();
        let mut costs = vec![None::<(usize, usize)>; edges.len()];
        for id in bottom_up(&edges) {
            let (mut count, mut depth, mut is_cut) = (1, 1, false);
            for child in self.nodes[id].in_place() {
                match costs[*child] {
                    Some((more, below))
                        if count + more <= MAX_IN_PLACE && below < MAX_IN_PLACE_DEPTH =>
                    {
                        count += more;
                        depth = usize::max(depth, below + 1);
                    }
                    _ => (*child, is_cut) = (ANY, true),
                }
            }
            costs[id] = Some((count, depth));
            let base = self.nodes[id].base;
            self.nodes[id].tolerates_null |= base.is_some_and(|it| self.nodes[it].tolerates_null);
            self.nodes[id].is_loosened |= is_cut;
        }
    }

    fn tell_ancestors(&mut self, edges: &[Vec<Id>]) {
        let has_news = |id: &Id| self.nodes[*id].is_loosened || self.nodes[*id].fault.is_some();
        let mut news: Vec<_> = (0..edges.len()).filter(has_news).collect();
        let mut parents = vec![Vec::new(); edges.len()];
        for (parent, children) in edges.iter().enumerate() {
            children.iter().for_each(|it| parents[*it].push(parent));
        }
        while let Some(id) = news.pop() {
            let fault = self.nodes[id].fault.clone();
            for &parent in &parents[id] {
                let node = &mut self.nodes[parent];
                if !node.is_loosened || node.fault.is_none() && fault.is_some() {
                    node.is_loosened = true;
                    node.fault = node.fault.take().or_else(|| fault.clone());
                    news.push(parent);
                }
            }
        }
    }

    fn measure(&mut self, edges: &[Vec<Id>]) {
        const REFERENCE_BYTES: usize = 32;
        (self.nodes.iter_mut()).for_each(|it| it.full_size = usize::MAX);
        for id in bottom_up(edges) {
            let length = self.nodes[id].length();
            let (mut full, mut own) = (length, length + self.nodes[id].name.len());
            for child in edges[id].iter().map(|it| &self.nodes[*it]) {
                full = full.saturating_add(child.full_size);
                own += match child.is_small() {
                    true => child.full_size,
                    false => REFERENCE_BYTES + child.name.len(),
                };
            }
            (self.nodes[id].full_size, self.nodes[id].own_size) = (full, own);
        }
    }
}
