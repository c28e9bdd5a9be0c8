//! The `{…}` that local mode fills in when it starts a process.

use std::collections::BTreeMap;

/// Text in braces that stands for a value. Any other text in braces is the user's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placeholder<'a> {
    Port,
    Replica,
    Entrypoint,
    PortOf(&'a str),
}

impl<'a> Placeholder<'a> {
    pub(super) fn named(name: &'a str) -> Option<Self> {
        match name {
            "port" => Some(Self::Port),
            "replica" => Some(Self::Replica),
            "entrypoint" => Some(Self::Entrypoint),
            _ => (name.strip_prefix("processes.")?.strip_suffix(".port")).map(Self::PortOf),
        }
    }

    /// Each text that stands in braces in `text`.
    pub(super) fn candidates(text: &str) -> impl Iterator<Item = &str> {
        (text.split('{').skip(1)).filter_map(|piece| Some(piece.split_once('}')?.0))
    }
}

/// The values of the placeholders for one process.
#[derive(Clone, Copy)]
pub struct Placeholders<'a> {
    /// The entrypoint's port. `{entrypoint}` is its URL, with no slash at the end.
    pub entrypoint_port: u16,
    /// `{processes.<name>.port}`, for each process that has a port.
    pub process_ports: &'a BTreeMap<String, u16>,
    /// `{port}`.
    pub port: Option<u16>,
    /// `{replica}`, which only functions have.
    pub replica: Option<usize>,
}

impl Placeholders<'_> {
    /// Fills in `text` in one pass. Braces around anything that has no value stay as they are.
    pub fn expand(&self, text: &str) -> String {
        let mut pieces = text.split('{');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let found = piece.split_once('}');
            match found.and_then(|(name, rest)| Some((self.value(name)?, rest))) {
                Some((value, rest)) => filled.extend([value.as_str(), rest]),
                None => filled.extend(["{", piece]),
            }
        }
        filled
    }

    fn value(&self, name: &str) -> Option<String> {
        Some(match Placeholder::named(name)? {
            Placeholder::Port => self.port?.to_string(),
            Placeholder::Replica => self.replica?.to_string(),
            Placeholder::Entrypoint => format!("http://127.0.0.1:{}", self.entrypoint_port),
            Placeholder::PortOf(process) => self.process_ports.get(process)?.to_string(),
        })
    }
}
