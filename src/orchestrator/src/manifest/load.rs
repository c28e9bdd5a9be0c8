//! From files to a [`Manifest`]: parse each, merge them, then read and check the result.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::field::{Field, Pass};
use super::shape::Key;
use super::source::Source;
use super::tree::{self, Node, Value};
use super::{Manifest, Problem, SettingLines, env_file, overlay, project};

/// Everything that is wrong with a manifest, one problem a line.
#[derive(thiserror::Error)]
#[error("{}", problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct ManifestError {
    problems: Vec<Problem>,
    /// The manifest with defaults for its bad values, unless a file could not be parsed.
    draft: Option<Box<Manifest>>,
}

impl ManifestError {
    /// The settings that could be read, so that their faults can be reported with the others.
    pub fn settings(&self) -> Option<(&std::collections::BTreeMap<String, String>, &SettingLines)> {
        (self.draft.as_ref()).map(|draft| (&draft.settings, &draft.setting_lines))
    }

    fn new(mut problems: Vec<Problem>, draft: Option<Manifest>) -> Self {
        problems.sort_by(|a, b| a.place.cmp(&b.place));
        let draft = draft.map(Box::new);
        Self { problems, draft }
    }
}

/// Leaves the draft out, which holds secrets.
impl std::fmt::Debug for ManifestError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.problems.fmt(f)
    }
}

impl Manifest {
    /// Reads `file`, lays the `overlays` over it from left to right, and checks the result.
    ///
    /// `${NAME}` is taken from this process's environment, or else from the last of `env_files`
    /// that has it.
    pub fn load(
        file: &Path,
        overlays: &[PathBuf],
        env_files: &[PathBuf],
    ) -> Result<Self, ManifestError> {
        let paths = (overlays.iter().chain(env_files)).map(PathBuf::as_path);
        let (mut sources, mut problems) = (Vec::new(), Vec::new());
        for (rank, path) in std::iter::once(file).chain(paths).enumerate() {
            match Source::read(rank, path) {
                Ok(source) => sources.push(source),
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(ManifestError::new(problems, None));
        }
        let (overlays, env_files) = sources[1..].split_at(overlays.len());
        read(&sources[0], overlays, env_files, std::env::vars_os())
    }

    /// Checks `text` as if it were the file at `path`, with no variable set.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ManifestError> {
        read(&Source::new(0, path, text), &[], &[], std::iter::empty())
    }
}

pub(super) fn read(
    first: &Source,
    overlays: &[Source],
    env_files: &[Source],
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Manifest, ManifestError> {
    let mut pass = Pass::default();
    for file in env_files {
        (pass.variables).add(env_file::parse(file, pass.errors.get_mut()));
    }
    pass.variables.add(environment);
    let pass = Rc::new(pass);
    let files = || std::iter::once(first).chain(overlays);
    let draft = merge(files(), &pass).and_then(|root| {
        let folder = first.folder();
        let folder = folder
            .map_err(|it| pass.errors.borrow_mut().push(it))
            .ok()?;
        let at = Field::root(root.place, pass.clone());
        if matches!(root.value, Value::Null) {
            at.error("is empty: expected keys such as functions and settings");
        }
        Some(project::read(&Key::read(&root.value, at, None), &folder))
    });
    let mut problems = pass.errors.take();
    match draft {
        Some(manifest) if problems.is_empty() => Ok(manifest),
        draft => {
            problems.extend(files().filter_map(tree::no_break_space));
            Err(ManifestError::new(problems, draft))
        }
    }
}

/// `None` if a file is not a YAML map. Checking the others alone would find false faults.
fn merge<'a>(files: impl Iterator<Item = &'a Source>, pass: &Rc<Pass>) -> Option<Node> {
    let parse = |file| tree::parse(file).map_err(|it| pass.errors.borrow_mut().extend(it));
    let trees: Vec<_> = files.map(parse).collect();
    let trees: Vec<_> = trees.into_iter().collect::<Result<_, _>>().ok()?;
    overlay::merge(trees, pass)
}
