//! Lays one file over another. Maps merge, lists and text replace, and null deletes.

use std::collections::HashMap;
use std::rc::Rc;

use slimgate_model::setting;

use super::field::{Field, Pass};
use super::format::is_anchor_holder;
use super::tree::{Node, Value};

type Entries = Vec<(String, Node)>;

/// Where a map is, which decides when two of its keys are the same.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    Settings,
    /// A map of programs by name, such as `functions`.
    Programs,
    Program,
    /// `annotations` or `environment`.
    Exact,
    Other,
}

impl Level {
    fn fold(self, key: &str) -> String {
        match self {
            Self::Exact => key.to_owned(),
            Self::Settings => setting::key(key),
            _ => key.to_ascii_lowercase(),
        }
    }

    fn under(self, folded_key: &str) -> Self {
        match (self, folded_key) {
            (Self::Top, "settings") => Self::Settings,
            (Self::Top, "functions" | "processes" | "jobs") => Self::Programs,
            (Self::Programs, _) => Self::Program,
            (Self::Program, "annotations" | "environment") => Self::Exact,
            _ => Self::Other,
        }
    }
}

/// Merges files from left to right, and reports keys that one file repeats.
pub(super) fn merge(files: Vec<Node>, pass: &Rc<Pass>) -> Option<Node> {
    let mut merged: Option<Node> = None;
    let mut are_maps = true;
    for mut file in files {
        let at = Field::root(file.place.clone(), pass.clone());
        if matches!(file.value, Value::Text(_) | Value::List(_)) {
            file.value.mismatch(&at, super::shape::A_MAP);
            are_maps = false;
        }
        drop_repeats(&mut file, Level::Top, &at);
        merged = Some(match (merged, &file.value) {
            (None, _) => file,
            // An overlay with every line commented out changes nothing.
            (Some(below), Value::Null) => below,
            (below, _) => lay(below, file, Level::Top),
        });
    }
    merged.filter(|_| are_maps)
}

fn drop_repeats(node: &mut Node, level: Level, at: &Field) {
    let Value::Map(entries) = &mut node.value else {
        return;
    };
    let mut seen = HashMap::new();
    entries.retain_mut(|(key, node)| {
        if level == Level::Top && is_anchor_holder(key) {
            return false;
        }
        let (folded, at) = (level.fold(key), at.key(key, &node.place));
        if let Some(first) = seen.get(&folded) {
            at.error(format_args!("is given twice: also at {first}"));
            return false;
        }
        drop_repeats(node, level.under(&folded), &at);
        seen.insert(folded, node.place.clone());
        true
    });
}

fn lay(below: Option<Node>, above: Node, level: Level) -> Node {
    let Value::Map(entries) = above.value else {
        return above;
    };
    let (place, kept) = match below {
        Some(Node {
            place,
            value: Value::Map(kept),
        }) => (place, kept),
        _ => (above.place, Vec::new()),
    };
    let value = Value::Map(lay_entries(kept, entries, level));
    Node { place, value }
}

fn lay_entries(below: Entries, above: Entries, level: Level) -> Entries {
    let positions: HashMap<_, _> = (below.iter().enumerate())
        .map(|(position, (key, _))| (level.fold(key), position))
        .collect();
    let mut merged: Vec<_> = below.into_iter().map(Some).collect();
    for (key, node) in above {
        let folded = level.fold(&key);
        let position = positions.get(&folded).copied().unwrap_or_else(|| {
            merged.push(None);
            merged.len() - 1
        });
        let (first_spelling, below) = merged[position].take().unzip();
        if !matches!(node.value, Value::Null) {
            let node = lay(below, node, level.under(&folded));
            merged[position] = Some((first_spelling.unwrap_or(key), node));
        }
    }
    merged.into_iter().flatten().collect()
}
