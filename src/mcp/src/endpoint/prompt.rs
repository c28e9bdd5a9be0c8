//! `mcp_prompt`: a caller's choice among a document's tools, and its own words for them.

use std::collections::HashSet;

use serde_json::value::to_raw_value;
use serde_json::{Map, Value};
use slimgate_model::Refusal;

use super::query::bad;
use crate::listed::Listed;
use crate::toolbox::Toolbox;

/// The default one changes nothing. It names a tool as a call may.
#[derive(Default)]
pub(super) struct Prompt {
    /// If there are none, every tool is active.
    active: Vec<String>,
    overrides: Vec<Override>,
}

struct Override {
    name: String,
    members: Vec<(&'static str, Value)>,
}

fn fault(what: &str) -> Refusal {
    bad("mcp_prompt", what)
}

/// Gives each member that is not null, under the one of `names` that it is in any case.
fn members(
    object: Map<String, Value>,
    names: &[&'static str],
) -> Result<Vec<(&'static str, Value)>, Refusal> {
    let named = |(key, value): (String, Value)| {
        // Ignoring a misspelt `activeTools` would offer every tool.
        let name = names.iter().find(|it| it.eq_ignore_ascii_case(&key));
        let expected = || fault(&format!("has {key:.64}: expected {}", names.join(", ")));
        Ok((*name.ok_or_else(expected)?, value))
    };
    object
        .into_iter()
        .filter(|it| !it.1.is_null())
        .map(named)
        .collect()
}

impl Prompt {
    pub(super) fn new(json: Map<String, Value>) -> Result<Self, Refusal> {
        let mut prompt = Self::default();
        for (name, value) in members(json, &["activeTools", "tools"])? {
            if name == "activeTools" {
                let names = serde_json::from_value(value);
                prompt.active =
                    names.map_err(|_| fault("needs a list of names for activeTools"))?;
            } else {
                let tools: Vec<_> = serde_json::from_value(value)
                    .map_err(|_| fault("needs a list of objects for tools"))?;
                prompt.overrides = tools
                    .into_iter()
                    .map(Override::new)
                    .collect::<Result<_, _>>()?;
            }
        }
        Ok(prompt)
    }

    /// Refuses an override that no operation could carry out.
    pub(super) fn check(&self, toolbox: &Toolbox) -> Result<(), Refusal> {
        match self.overrides.iter().find(|it| it.index(toolbox).is_none()) {
            Some(Override { name, .. }) => {
                Err(fault(&format!("has {name:.64}, which is no operation")))
            }
            None => Ok(()),
        }
    }

    /// Without structured content, a client would refuse every result of a tool with such a schema.
    pub(super) fn drop_output_schemas(&mut self) {
        for change in &mut self.overrides {
            change.members.retain(|it| it.0 != "outputSchema");
        }
    }

    /// Whether the tool at `index` is listed, and so can be called.
    pub(super) fn offers(&self, toolbox: &Toolbox, index: usize) -> bool {
        let mut names = self
            .active
            .iter()
            .chain(self.overrides.iter().map(|it| &it.name));
        self.active.is_empty() || names.any(|it| toolbox.find(it) == Some(index))
    }

    /// The active tools in the document's order, and then those that only an override names.
    pub(super) fn tools(&self, toolbox: &Toolbox) -> Vec<(usize, Listed)> {
        let named: HashSet<_> = self
            .active
            .iter()
            .filter_map(|it| toolbox.find(it))
            .collect();
        let is_active = |index: &usize| self.active.is_empty() || named.contains(index);
        let entry = |index: usize| (index, toolbox.listed[index].clone());
        let active = (0..toolbox.listed.len()).filter(is_active);
        let mut tools: indexmap::IndexMap<_, _> = active.map(entry).collect();
        for change in &self.overrides {
            if let Some(index) = change.index(toolbox) {
                let listed = tools.entry(index).or_insert_with(|| entry(index).1);
                let raw = |(name, value): &(_, Value)| Some((*name, to_raw_value(value).ok()?));
                *listed = listed.with(&change.members.iter().filter_map(raw).collect::<Vec<_>>());
            }
        }
        tools.into_iter().collect()
    }
}

impl Override {
    fn new(json: Map<String, Value>) -> Result<Self, Refusal> {
        // The last is in what `/tools` gives, which people copy from. It never changes a request.
        let names = [
            "name",
            "description",
            "inputSchema",
            "outputSchema",
            "endpoint",
        ];
        let (mut name, mut kept) = (None, Vec::new());
        for member in members(json, &names)? {
            match member {
                ("name", Value::String(text)) => name = Some(text),
                ("endpoint", _) => {}
                ("outputSchema", Value::Object(schema)) if schema.is_empty() => {}
                ("description", Value::String(_))
                | ("inputSchema" | "outputSchema", Value::Object(_)) => kept.push(member),
                (key, _) => {
                    return Err(fault(&format!(
                        "has a tool whose {key} is of the wrong type"
                    )));
                }
            }
        }
        let name = name.ok_or_else(|| fault("has a tool with no name"))?;
        Ok(Self {
            name,
            members: kept,
        })
    }

    fn index(&self, toolbox: &Toolbox) -> Option<usize> {
        toolbox.find(&self.name)
    }
}
