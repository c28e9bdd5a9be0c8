//! `SlimGate/McpTools`: which tools a caller may list and call.

use std::str::FromStr;

/// A list such as `get_*, !get_secret, delete_*=admin`. With no entries, every tool is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolRules {
    /// If there are any, a tool that is neither here nor in `scoped` is denied.
    allowed: Vec<String>,
    denied: Vec<String>,
    scoped: Vec<(String, Vec<String>)>,
}

impl ToolRules {
    /// Whether every caller may use every tool.
    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty() && self.denied.is_empty() && self.scoped.is_empty()
    }

    /// The scopes that a caller needs for `tool`, or `None` if nobody may use it.
    pub fn scopes_for(&self, tool: &str) -> Option<Vec<&str>> {
        let is_in = |patterns: &[String]| patterns.iter().any(|it| matches(it, tool));
        let entries = self.scoped.iter().filter(|(it, _)| matches(it, tool));
        let scopes: Vec<_> = entries.flat_map(|it| &it.1).map(String::as_str).collect();
        let is_allowed = self.allowed.is_empty() || !scopes.is_empty() || is_in(&self.allowed);
        (is_allowed && !is_in(&self.denied)).then_some(scopes)
    }

    /// Every scope that some tool needs.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.scoped.iter().flat_map(|it| &it.1).map(String::as_str)
    }
}

impl FromStr for ToolRules {
    /// What was expected.
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let expected = || "a list such as get_*, !get_secret, delete_*=admin".to_owned();
        // Anything else would match no tool, and a denial would then deny nothing.
        let pattern = |text: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-/*".contains(&byte);
            let text = Some(text.trim()).filter(|it| !it.is_empty() && it.bytes().all(is_plain));
            text.map(str::to_owned).ok_or_else(expected)
        };
        let is_scope = |it: &String| {
            it.bytes()
                .all(|it| it.is_ascii_graphic() && !b"\"\\".contains(&it))
        };
        let mut rules = Self::default();
        let entries = list.split([',', '\n']).map(str::trim);
        for entry in entries.filter(|it| !it.is_empty()) {
            if let Some(name) = entry.strip_prefix('!') {
                rules.denied.push(pattern(name)?);
            } else if let Some((name, scopes)) = entry.split_once('=') {
                let scopes: Vec<_> = scopes.split_whitespace().map(str::to_owned).collect();
                if scopes.is_empty() || !scopes.iter().all(is_scope) {
                    return Err(expected());
                }
                rules.scoped.push((pattern(name)?, scopes));
            } else {
                rules.allowed.push(pattern(entry)?);
            }
        }
        Ok(rules)
    }
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    let rest = |between| {
        (middle.split('*')).try_fold(between, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    between.and_then(rest).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_wins_and_plain_names_close_the_rest() {
        for (list, tool, expected) in [
            ("", "any", Some(vec![])),
            ("!drop", "drop", None),
            ("!drop", "dropped", Some(vec![])),
            ("get_*", "put_a", None),
            ("get_*, !*secret*", "get_secrets", None),
            ("a*b*c", "a-b-c", Some(vec![])),
            ("ab*ba", "aba", None),
            ("put_*=write", "get_a", Some(vec![])),
            (
                "get_*, put_*=w x:y, *_a=z",
                "put_a",
                Some(vec!["w", "x:y", "z"]),
            ),
        ] {
            let rules: ToolRules = list.parse().unwrap();
            assert_eq!(rules.scopes_for(tool), expected, "{list} on {tool}");
        }
    }

    #[test]
    fn what_could_match_no_tool_is_refused() {
        for list in ["Deny:drop", "a b", "!", "a=", "!a=b", "a=\"b\"", "[\"a\"]"] {
            assert!(list.parse::<ToolRules>().is_err(), "{list}");
        }
    }
}
