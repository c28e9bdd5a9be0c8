//! Gathers settings as text, from files, the manifest and the environment, into one flat map.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{bail, ensure};
use jsonc_parser::ast::Value;
use jsonc_parser::{CollectOptions, ParseOptions};
pub(super) use slimgate_model::setting::{META_SECTION, key};
use slimgate_orchestrator::manifest::{SettingLine, SettingLines, read_text};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
// A name is repeated for each value beneath it, so a file's size alone does not bound memory.
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUES: usize = 10_000;

/// Where a value was written.
#[derive(Clone)]
pub(super) enum Origin {
    File {
        path: Rc<Path>,
        line: usize,
    },
    /// A local node is handed the values alone.
    Manifest(Option<SettingLine>),
    Environment,
}

/// One name and its value, as the user wrote them.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) origin: Origin,
    /// The position of its source: a higher one wins.
    pub(super) rank: usize,
}

impl Entry {
    /// Whether a manifest's `${NAME}` gave some of the value, so that no message may repeat it.
    pub(super) fn has_variable(&self) -> bool {
        matches!(&self.origin, Origin::Manifest(Some(line)) if line.has_variable)
    }
}

impl fmt::Display for Entry {
    /// The name and where it stands. Never the value, which may be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.escape_debug();
        match &self.origin {
            Origin::File { path, line } => write!(f, "{name} ({}, line {line})", path.display()),
            Origin::Manifest(Some(line)) => write!(f, "{name} ({})", line.place),
            Origin::Manifest(None) => write!(f, "{name} (the manifest's settings)"),
            Origin::Environment => write!(f, "{name} (the environment)"),
        }
    }
}

/// The winning entry for each [`key`], and the files that could not be read.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) problems: Vec<String>,
}

impl Sources {
    pub(super) fn gather(
        folders: &[PathBuf],
        manifest: &BTreeMap<String, String>,
        environment: &BTreeMap<String, String>,
    ) -> Self {
        let stage = (environment.iter().chain(manifest))
            .find(|(name, _)| name.eq_ignore_ascii_case("ASPNETCORE_ENVIRONMENT"))
            .map_or("Production", |(_, stage)| stage.trim());
        let names = [
            "appsettings.json".to_owned(),
            format!("appsettings.{stage}.json"),
        ];
        let files = names
            .iter()
            .flat_map(|name| folders.iter().map(move |f| f.join(name)));

        let mut sources = Self::default();
        let mut rank = 0;
        for path in files {
            rank += 1;
            match read_file(&path, rank) {
                Ok(entries) => sources.add(entries),
                Err(error) => sources
                    .problems
                    .push(format!("{}: {error}", path.display())),
            }
        }
        for (values, origin) in [
            (manifest, Origin::Manifest(None)),
            (environment, Origin::Environment),
        ] {
            rank += 1;
            sources.add(values.iter().map(|(name, value)| Entry {
                name: name.clone(),
                value: value.clone(),
                origin: origin.clone(),
                rank,
            }));
        }
        sources
    }

    /// Notes where the manifest's entries were written.
    pub(super) fn written_at(mut self, lines: &SettingLines) -> Self {
        for entry in self.entries.values_mut() {
            if let Origin::Manifest(line) = &mut entry.origin {
                *line = lines.get(&entry.name).cloned();
            }
        }
        self
    }

    fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.entries
            .extend(entries.into_iter().map(|entry| (key(&entry.name), entry)));
    }
}

/// The entries of a JSON file, in order. A file that does not exist has none.
fn read_file(path: &Path, rank: usize) -> anyhow::Result<Vec<Entry>> {
    let text = match read_text(path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read?,
    };
    let text = text.trim_start_matches('\u{feff}');
    let tree =
        jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default())?;
    let mut file = Flattened {
        path: path.into(),
        rank,
        line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        entries: Vec::new(),
    };
    match &tree.value {
        Some(Value::Object(root)) => {
            for property in &root.properties {
                file.add(property.name.as_str(), &property.value, 1)?;
            }
        }
        Some(_) => bail!("expected a JSON object, such as {{\"SlimGate\": {{\"Port\": 5000}}}}"),
        None => {}
    }
    Ok(file.entries)
}

/// A JSON tree on its way to environment-style names.
struct Flattened {
    path: Rc<Path>,
    rank: usize,
    line_ends: Vec<usize>,
    entries: Vec<Entry>,
}

impl Flattened {
    fn add(&mut self, name: &str, value: &Value<'_>, depth: usize) -> anyhow::Result<()> {
        let start = jsonc_parser::common::Ranged::start(value);
        let line = self.line_ends.partition_point(|&end| end < start) + 1;
        ensure!(
            depth <= MAX_DEPTH,
            "line {line} is nested deeper than the limit of {MAX_DEPTH}"
        );
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            "the name on line {line} is longer than the limit of {MAX_NAME_BYTES} bytes"
        );
        let value = match value {
            Value::Object(object) => {
                return object.properties.iter().try_for_each(|property| {
                    let name = format!("{name}__{}", property.name.as_str());
                    self.add(&name, &property.value, depth + 1)
                });
            }
            Value::Array(array) if !array.elements.is_empty() => {
                return (array.elements.iter().enumerate()).try_for_each(|(index, element)| {
                    self.add(&format!("{name}__{index}"), element, depth + 1)
                });
            }
            Value::Array(_) | Value::NullKeyword(_) => String::new(),
            Value::StringLit(text) => text.value.to_string(),
            Value::NumberLit(number) => number.value.to_owned(),
            Value::BooleanLit(flag) => flag.value.to_string(),
        };
        ensure!(
            self.entries.len() < MAX_VALUES,
            "more than the limit of {MAX_VALUES} values"
        );
        self.entries.push(Entry {
            name: name.to_owned(),
            value,
            origin: Origin::File {
                path: self.path.clone(),
                line,
            },
            rank: self.rank,
        });
        Ok(())
    }
}
