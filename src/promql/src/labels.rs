//! The identity of a series.

use std::fmt;
use std::sync::Arc;

/// The label that holds a metric's name.
pub(crate) const NAME: &str = "__name__";
/// The label that holds a bucket's upper bound.
pub(crate) const BOUND: &str = "le";

type Pair = (Arc<str>, Arc<str>);

/// A set of labels, cheap to clone. A label with an empty value is the same as none.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Arc<[Pair]>);

impl Labels {
    /// The labels of a series of the metric `name`.
    pub fn metric<'a>(name: &'a str, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        [(NAME, name)].into_iter().chain(labels).collect()
    }

    /// The value of a label, or `""`.
    pub fn get(&self, name: &str) -> &str {
        self.0
            .binary_search_by(|(other, _)| (**other).cmp(name))
            .map_or("", |index| &self.0[index].1)
    }

    /// The metric's name, or `""`.
    pub fn name(&self) -> &str {
        self.get(NAME)
    }

    /// Names and values, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Of two pairs with one name, the first counts.
    fn from_pairs(mut pairs: Vec<Pair>) -> Self {
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|later, earlier| later.0 == earlier.0);
        pairs.retain(|(_, value)| !value.is_empty());
        Self(pairs.into())
    }

    pub(crate) fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(name, _)| keep(name));
        Self(kept.cloned().collect())
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        self.filter(|other| other != name)
    }

    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        let first = [(name.into(), value.into())].into_iter();
        Self::from_pairs(first.chain(self.0.iter().cloned()).collect())
    }

    /// Adds a target's labels. As in Prometheus, a label that is in their way moves to
    /// `exported_<name>`.
    pub(crate) fn at_target(&self, added: &Self) -> Self {
        if added.0.is_empty() {
            return self.clone();
        }
        let mut pairs = Vec::with_capacity(added.len() + self.len());
        pairs.extend_from_slice(&added.0);
        for (name, value) in self.0.iter() {
            let mut name = name.clone();
            if !added.get(&name).is_empty() {
                while !added.get(&name).is_empty() || !self.get(&name).is_empty() {
                    name = format!("exported_{name}").into();
                }
            }
            pairs.push((name, value.clone()));
        }
        Self::from_pairs(pairs)
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let shared = |(name, value): (N, V)| (name.as_ref().into(), value.as_ref().into());
        Self::from_pairs(pairs.into_iter().map(shared).collect())
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{{", self.name())?;
        let others = self.iter().filter(|(name, _)| *name != NAME);
        for (index, (name, value)) in others.enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(f, "{comma}{name}={value:?}")?;
        }
        f.write_str("}")
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
