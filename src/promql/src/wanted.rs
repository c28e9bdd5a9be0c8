//! The metric names that some queries can select.

use std::collections::BTreeSet;

use crate::Query;
use crate::labels::NAME;
use crate::selector::Matcher;

/// The metrics that are worth keeping from a scrape.
#[derive(Debug, Clone, Default)]
pub struct Wanted {
    names: BTreeSet<String>,
    /// For each selector that lists no names, what it asks of a name: possibly nothing.
    open: Vec<Vec<Matcher>>,
}

impl Wanted {
    /// Adds all that a query can select.
    pub fn add(&mut self, query: &Query) {
        for selector in query.selectors() {
            if let Some(names) = selector.names() {
                self.names.extend(names.iter().cloned());
                continue;
            }
            let on_name = selector.matchers.iter().filter(|m| m.label == NAME);
            let on_name = on_name.cloned().collect();
            if !self.open.contains(&on_name) {
                self.open.push(on_name);
            }
        }
    }

    /// Whether a metric is wanted.
    pub fn contains(&self, name: &str) -> bool {
        let accepts = |matchers: &Vec<Matcher>| matchers.iter().all(|m| m.accepts(name));
        self.names.contains(name) || self.open.iter().any(accepts)
    }

    /// The names that are spelled out, in order. A selector such as `{__name__=~"a.*"}` wants
    /// more than these.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Whether it wants more than its [`names`](Self::names).
    pub fn has_patterns(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether nothing is wanted.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.open.is_empty()
    }
}

impl<'a> FromIterator<&'a Query> for Wanted {
    fn from_iter<I: IntoIterator<Item = &'a Query>>(queries: I) -> Self {
        let mut wanted = Self::default();
        queries.into_iter().for_each(|query| wanted.add(query));
        wanted
    }
}
