//! Host names, and who serves each.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use foldhash::HashMap;

/// The longest name that DNS has.
const MAX_NAME_BYTES: usize = 253;

/// An entry of `SlimGate/Hosts`: a name, or `*.` and a name for every name below that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern(String);

impl HostPattern {
    /// A wildcard's key starts with its dot, as no name does.
    fn key(&self) -> &str {
        self.0.trim_start_matches('*')
    }
}

impl FromStr for HostPattern {
    /// What was expected.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let name = text.strip_prefix("*.").unwrap_or(&text);
        let is_letter = |it: u8| it.is_ascii_alphanumeric() || matches!(it, b'-' | b'_');
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_letter);
        if !name.is_ascii() {
            Err("host names in their ASCII form, which starts with xn--")
        } else if name.parse::<Ipv4Addr>().is_ok() {
            Err("host names and no address, since probes reach the gateway by its address")
        } else if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
            Err("a list such as app.example.com,*.example.org, with no scheme, port or path")
        } else {
            Ok(Self(text))
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A claim to a host that an older function has.
#[derive(Clone, Debug)]
pub struct HostConflict<T> {
    /// What both claim.
    pub host: HostPattern,
    /// Who serves it.
    pub keeper: T,
    /// Who does not.
    pub loser: T,
}

/// Who serves each host.
#[derive(Debug)]
pub struct Hosts<T> {
    owners: HashMap<String, T>,
    conflicts: Vec<HostConflict<T>>,
}

impl<T> Default for Hosts<T> {
    fn default() -> Self {
        Self {
            owners: HashMap::default(),
            conflicts: Vec::new(),
        }
    }
}

impl<T: Clone> Hosts<T> {
    /// Gives `claimant` those of `hosts` that nobody has yet. So the oldest must claim first.
    pub fn claim(&mut self, claimant: &T, hosts: &[HostPattern]) {
        for (at, host) in hosts.iter().enumerate() {
            match self.owners.entry(host.key().to_owned()) {
                Entry::Vacant(entry) => drop(entry.insert(claimant.clone())),
                Entry::Occupied(_) if hosts[..at].contains(host) => {}
                Entry::Occupied(entry) => self.conflicts.push(HostConflict {
                    host: host.clone(),
                    keeper: entry.get().clone(),
                    loser: claimant.clone(),
                }),
            }
        }
    }

    /// Who serves a request's `Host`, whatever its port. A name beats a wildcard, and a longer
    /// wildcard a shorter one.
    pub fn find(&self, authority: &[u8]) -> Option<&T> {
        let name = host_name(authority)?;
        let name = match name.bytes().any(|it| it.is_ascii_uppercase()) {
            true => Cow::Owned(name.to_ascii_lowercase()),
            false => Cow::Borrowed(name),
        };
        let endings = name.match_indices('.').map(|(at, _)| &name[at..]);
        [&*name]
            .into_iter()
            .chain(endings)
            .find_map(|key| self.owners.get(key))
    }

    /// Whether no host is claimed.
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// The claims that came too late.
    pub fn conflicts(&self) -> &[HostConflict<T>] {
        &self.conflicts
    }
}

/// The name in a request's `Host`, without its port or a closing dot. An address has none.
pub fn host_name(authority: &[u8]) -> Option<&str> {
    let name = str::from_utf8(authority).ok()?.split(':').next()?;
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['.', '['])
        && name.parse::<Ipv4Addr>().is_err();
    is_name.then_some(name)
}
