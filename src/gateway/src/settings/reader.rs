//! Hands out settings by name and type, and collects what is wrong with them.

use std::collections::BTreeMap;

use slimgate_orchestrator::manifest::MASK;

use super::source::{Entry, Sources, key};
use super::value::Parse;
use super::{SettingsError, unknown};

/// How much of a bad value an error repeats.
const SHOWN_CHARS: usize = 200;

/// Settings whose values an error never repeats. Jobs carry their containers' environment.
const SECRETS: &[&str] = &[
    "SlimGate__AdminToken",
    "SlimGate__ClusterSecret",
    "SlimGate__Tls__Certificate",
    "SlimGate__Tls__Key",
    "SlimGate__WorkerToken",
    "Kafka__SaslPassword",
    "SlimFaas__Process__Token",
    "SlimFaas__JobsConfiguration",
];

/// Each read takes its entries away, so what remains at the end is unknown.
pub(super) struct Reader {
    unread: BTreeMap<String, Entry>,
    /// Every name asked for so far, with the entry that set it.
    asked: BTreeMap<&'static str, Option<Entry>>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Reader {
    pub(super) fn new(sources: Sources) -> Self {
        Self {
            unread: sources.entries,
            asked: BTreeMap::new(),
            problems: sources.problems,
            warnings: Vec::new(),
        }
    }

    /// A single value. `None` if it is absent, blank or bad.
    pub(super) fn get<T>(&mut self, name: &'static str, parse: impl Parse<T>) -> Option<T> {
        for (_, entry) in self.section(name) {
            self.problems.push(format!(
                "{entry}: {name} takes one value, not a list or a section"
            ));
        }
        let entry = self.take(name)?;
        self.parse(&entry, &entry.value, &parse)
    }

    /// Replaces `field` if the setting is given.
    pub(super) fn set<T>(&mut self, name: &'static str, field: &mut T, parse: impl Parse<T>) {
        if let Some(value) = self.get(name, parse) {
            *field = value;
        }
    }

    /// Edits a list. A comma-separated value replaces all of it; an index replaces one element.
    pub(super) fn list<T>(&mut self, name: &'static str, list: &mut Vec<T>, parse: impl Parse<T>) {
        let mut rank = 0;
        if let Some(whole) = self.take(name) {
            *list = self.items(&whole, &parse);
            rank = whole.rank;
        }
        let mut slots: BTreeMap<usize, Vec<T>> =
            list.drain(..).map(|item| vec![item]).enumerate().collect();
        for (index, entry) in self.section(name) {
            match index.parse() {
                Ok(_) if entry.rank < rank => {}
                Ok(index) => drop(slots.insert(index, self.items(&entry, &parse))),
                Err(_) => self
                    .problems
                    .push(format!("{entry}: expected an index, as in {name}__0")),
            }
        }
        list.extend(slots.into_values().flatten());
    }

    /// Takes every entry beneath `name`, each with the rest of its key.
    pub(super) fn section(&mut self, name: &str) -> Vec<(String, Entry)> {
        self.starting_with(&format!("{name}__"))
    }

    /// Takes every entry whose name starts with `prefix`, each with the rest of its key.
    pub(super) fn starting_with(&mut self, prefix: &str) -> Vec<(String, Entry)> {
        let prefix = key(prefix);
        (self
            .unread
            .extract_if(.., |key, _| key.starts_with(&prefix)))
        .map(|(key, entry)| (key[prefix.len()..].to_owned(), entry))
        .collect()
    }

    /// Parses `text`, which is all or part of the entry's value. `None` if it is blank or bad.
    pub(super) fn parse<T>(
        &mut self,
        entry: &Entry,
        text: &str,
        parse: &impl Parse<T>,
    ) -> Option<T> {
        let text = text.trim();
        if text.is_empty() {
            return None;
        }
        let parsed = if text.contains(char::REPLACEMENT_CHARACTER) {
            Err("UTF-8 text".into())
        } else {
            parse(text)
        };
        parsed
            .map_err(|expected| self.problems.push(problem(entry, text, &expected)))
            .ok()
    }

    /// Refuses settings that were read earlier and do not fit together.
    pub(super) fn refuse(&mut self, names: &[&str], expected: &str) {
        for entry in names
            .iter()
            .filter_map(|name| self.asked.get(name)?.as_ref())
        {
            self.problems.push(problem(entry, &entry.value, expected));
        }
    }

    /// Refuses the settings for a fault that lies in no one entry.
    pub(super) fn report(&mut self, problem: String) {
        self.problems.push(problem);
    }

    /// Warns of something that does not stop the start.
    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Warns that a setting that was read earlier changes nothing.
    pub(super) fn warn_of_no_effect(&mut self, name: &str) {
        if let Some(Some(entry)) = self.asked.get(name) {
            self.warnings
                .push(format!("{entry} has no effect in this build"));
        } else {
            self.warnings
                .push(format!("{name} has no effect in this build"));
        }
    }

    /// Every name that was asked for.
    pub(super) fn known(&self) -> Vec<&'static str> {
        self.asked.keys().copied().collect()
    }

    /// The warnings, or every problem.
    pub(super) fn finish(mut self) -> Result<Vec<String>, SettingsError> {
        if !self.problems.is_empty() {
            return Err(SettingsError(self.problems));
        }
        let known = self.known();
        let unknown = self
            .unread
            .values()
            .filter_map(|entry| unknown::warning(entry, &known));
        self.warnings.extend(unknown);
        Ok(self.warnings)
    }

    fn take(&mut self, name: &'static str) -> Option<Entry> {
        let entry = self.unread.remove(&key(name));
        self.asked.insert(name, entry.clone());
        entry
    }

    fn items<T>(&mut self, entry: &Entry, parse: &impl Parse<T>) -> Vec<T> {
        entry
            .value
            .split(',')
            .filter_map(|item| self.parse(entry, item, parse))
            .collect()
    }
}

fn problem(entry: &Entry, text: &str, expected: &str) -> String {
    // A collector's key comes in its headers, or in its URL.
    let name = key(&entry.name);
    let may_hold_a_key = name.ends_with("_headers") || name.ends_with("_endpoint");
    if may_hold_a_key || SECRETS.iter().any(|secret| name.starts_with(&key(secret))) {
        return format!("{entry} has a bad value, not shown: expected {expected}");
    }
    let text = if entry.has_variable() { MASK } else { text };
    let mut shown: String = text.chars().take(SHOWN_CHARS).collect();
    if shown.len() < text.len() {
        shown.push('…');
    }
    format!("{entry} is {shown:?}: expected {expected}")
}
