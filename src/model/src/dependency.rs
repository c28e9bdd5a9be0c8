//! What a function needs to have running before it starts.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::str::FromStr;

use crate::{FunctionName, InvalidName};

const PROCESS_PREFIX: &str = "processes:";

/// One entry of `SlimFaas/DependsOn`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// Another function.
    Function(FunctionName),
    /// An entry of a manifest's `processes`. Only local mode has those.
    Process(String),
}

impl Dependency {
    /// Reads a comma list or a JSON array. An entry that is repeated counts once.
    pub fn list(text: &str) -> Option<Vec<Self>> {
        let names: Vec<String> = match text.trim_start().starts_with('[') {
            true => serde_json::from_str(text).ok()?,
            false => text.split(',').map(str::to_owned).collect(),
        };
        let mut seen = HashSet::new();
        let names = names.iter().map(|name| name.trim());
        (names.filter(|name| !name.is_empty() && seen.insert(*name)))
            .map(|name| name.parse().ok())
            .collect()
    }

    /// The function, unless it is a process.
    pub fn function(&self) -> Option<&FunctionName> {
        match self {
            Self::Function(name) => Some(name),
            Self::Process(_) => None,
        }
    }
}

impl FromStr for Dependency {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        match text.split_at_checked(PROCESS_PREFIX.len()) {
            Some((prefix, name)) if prefix.eq_ignore_ascii_case(PROCESS_PREFIX) => {
                Ok(Self::Process(name.trim().to_owned()))
            }
            _ => text.parse().map(Self::Function),
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => name.fmt(f),
            Self::Process(name) => write!(f, "{PROCESS_PREFIX}{name}"),
        }
    }
}

/// Functions that wait for one another. It is shown as `a -> b -> a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle(Vec<FunctionName>);

impl Cycle {
    /// Finds cycles that share no function, so that every other cycle meets one of them.
    ///
    /// The cost is about linear in the functions and their entries. A name that is not among
    /// `functions` depends on nothing.
    pub fn find<'a>(
        functions: impl IntoIterator<Item = (&'a FunctionName, &'a [Dependency])>,
    ) -> Vec<Self> {
        let mut unvisited: BTreeMap<_, _> = functions.into_iter().collect();
        let mut cycles = Vec::new();
        // A chain may be thousands long, so the walk keeps its own stack.
        let mut path: Vec<(&FunctionName, std::slice::Iter<Dependency>)> = Vec::new();
        let mut depth_of = BTreeMap::new();
        loop {
            let next = match path.last_mut() {
                Some((_, entries)) => entries.find_map(Dependency::function),
                None => match unvisited.keys().next() {
                    Some(first) => Some(*first),
                    None => return cycles,
                },
            };
            let Some(next) = next else {
                path.pop().and_then(|(name, _)| depth_of.remove(name));
                continue;
            };
            if let Some(entries) = unvisited.remove(next) {
                depth_of.insert(next, path.len());
                path.push((next, entries.iter()));
            } else if let Some(&depth) = depth_of.get(next) {
                let members: Vec<_> = path.drain(depth..).map(|it| it.0.clone()).collect();
                for name in &members {
                    depth_of.remove(name);
                }
                cycles.push(Self(members));
            }
        }
    }

    /// Its functions. Each depends on the next, and the last on the first.
    pub fn members(&self) -> &[FunctionName] {
        &self.0
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|name| write!(f, "{name} -> "))?;
        self.0.first().map_or(Ok(()), |name| name.fmt(f))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(graph: &[(&str, &str)]) -> Vec<String> {
        let parse = |(name, list): &(&str, &str)| (name.parse().unwrap(), Dependency::list(list));
        let graph: Vec<(FunctionName, _)> = graph.iter().map(parse).collect();
        let found = Cycle::find(graph.iter().map(|it| (&it.0, it.1.as_deref().unwrap())));
        found.iter().map(Cycle::to_string).collect()
    }

    #[test]
    fn a_comma_list_and_a_json_array_read_the_same() {
        let expected = vec![
            Dependency::Function("api".parse().unwrap()),
            Dependency::Process("db".into()),
        ];
        for text in [" api , processes:db,api,", r#"["api", "Processes:db"]"#] {
            assert_eq!(Dependency::list(text).as_ref(), Some(&expected), "{text}");
        }
        for text in ["a b", "[api]", "process:db"] {
            assert_eq!(Dependency::list(text), None, "{text}");
        }
    }

    #[test]
    fn cycles_are_named_and_shared_dependencies_are_none() {
        let diamond = [("a", "b,c"), ("b", "d"), ("c", "d,processes:a,unknown")];
        assert_eq!(cycles(&diamond), [""; 0]);
        let graph = [("a", "b,e"), ("b", "c"), ("c", "d,b"), ("e", "e")];
        assert_eq!(cycles(&graph), ["b -> c -> b", "e -> e"]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let names: Vec<_> = (0..50_000).map(|index| format!("f{index}")).collect();
        let next = names.iter().cycle().skip(1);
        let ring: Vec<_> = (names.iter().zip(next))
            .map(|(a, b)| (&**a, &**b))
            .collect();
        assert_eq!(cycles(&ring).len(), 1);
    }
}
