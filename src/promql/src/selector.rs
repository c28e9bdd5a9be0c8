//! Which series a selector picks.

use regex::Regex;

use crate::Labels;
use crate::labels::NAME;

#[derive(Debug, Clone)]
pub(crate) struct Selector {
    pub(crate) matchers: Vec<Matcher>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Matcher {
    pub(crate) label: String,
    pub(crate) test: Test,
    pub(crate) negated: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Test {
    Equal(String),
    /// A bucket's bound or a summary's quantile. Prometheus stores an exporter's `le="1"` as
    /// `le="1.0"`, so a query may have either spelling.
    Number(String, f64),
    /// A regular expression that only lists values. They are sorted.
    OneOf(Vec<String>),
    Pattern(Regex),
}

impl PartialEq for Test {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Equal(a), Self::Equal(b)) | (Self::Number(a, _), Self::Number(b, _)) => a == b,
            (Self::OneOf(a), Self::OneOf(b)) => a == b,
            (Self::Pattern(a), Self::Pattern(b)) => a.as_str() == b.as_str(),
            _ => false,
        }
    }
}

impl Matcher {
    pub(crate) fn accepts(&self, value: &str) -> bool {
        let passes = match &self.test {
            Test::Equal(text) => value == text,
            Test::Number(text, number) => value == text || value.parse() == Ok(*number),
            Test::OneOf(texts) => texts.binary_search_by(|t| t.as_str().cmp(value)).is_ok(),
            Test::Pattern(pattern) => pattern.is_match(value),
        };
        passes != self.negated
    }
}

impl Selector {
    /// The only metrics that can match, if the selector lists them.
    pub(crate) fn names(&self) -> Option<&[String]> {
        let on_name = |matcher: &&Matcher| matcher.label == NAME && !matcher.negated;
        let mut matchers = self.matchers.iter().filter(on_name);
        matchers.find_map(|matcher| match &matcher.test {
            Test::Equal(name) => Some(std::slice::from_ref(name)),
            Test::OneOf(names) => Some(names),
            Test::Number(..) | Test::Pattern(_) => None,
        })
    }

    /// The labels that `absent` reports: those which one `=` fixes, and no later matcher touches.
    pub(crate) fn implied_labels(&self) -> Labels {
        let mut fixed = std::collections::BTreeMap::new();
        for matcher in self.matchers.iter().filter(|m| m.label != NAME) {
            let label = matcher.label.as_str();
            if let Some(value) = fixed.get_mut(label) {
                *value = "";
            } else if let (Test::Equal(value) | Test::Number(value, _), false) =
                (&matcher.test, matcher.negated)
            {
                fixed.insert(label, value.as_str());
            }
        }
        fixed.into_iter().collect()
    }
}
