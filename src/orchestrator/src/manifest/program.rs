//! The rules that functions, processes and jobs share: a command, its folder and its placeholders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Program;
use super::field::Field;
use super::format::{self, Command, Variables};
use super::placeholder::Placeholder;
use super::scalar::{Argument, Text};
use super::shape::{Item, Key};

/// What one program's keys can refer to.
pub(super) struct Scope<'a> {
    /// The first manifest's folder.
    pub(super) folder: &'a Path,
    /// Each process, and whether it has a port.
    pub(super) processes: BTreeMap<&'a str, bool>,
}

/// Whose text is checked, which decides the placeholders that have a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Function,
    Job,
    Process { has_port: bool },
}

impl<'a> Scope<'a> {
    pub(super) fn new(project: &'a format::Project, folder: &'a Path) -> Self {
        let processes = project.processes.value.0.iter();
        let has_port = |it: &Key<format::Process>| it.value.port.is_given || it.is_bad;
        Self {
            folder,
            processes: processes
                .map(|(name, it)| (&**name, has_port(it)))
                .collect(),
        }
    }

    pub(super) fn program(
        &self,
        owner: Owner,
        command: &Key<Command>,
        directory: &Key<Text>,
        environment: &Key<Variables>,
    ) -> Program {
        let checked = |text: &String, at: &Field| {
            self.check_placeholders(owner, text, at);
            text.clone()
        };
        let arguments = command.value.iter().flat_map(|list| list.values());
        let variables = (environment.value.0.iter())
            .filter_map(|(name, it)| Some((name.clone(), checked(&it.value.as_ref()?.0, it))));
        let Text(path) = &directory.value;
        let found = self
            .locate(path)
            .canonicalize()
            .ok()
            .filter(|it| it.is_dir());
        Program {
            command: arguments.map(|(text, at)| checked(&text.0, at)).collect(),
            working_directory: found.unwrap_or_else(|| {
                directory.refuse(path, "a folder that exists");
                self.folder.to_owned()
            }),
            environment: variables.collect(),
        }
    }

    pub(super) fn check_placeholders(&self, owner: Owner, text: &str, at: &Field) {
        for name in Placeholder::candidates(text) {
            let uses = || format!("uses {{{}}}", at.shown(name));
            match Placeholder::named(name) {
                Some(Placeholder::Port) if owner == (Owner::Process { has_port: false }) => {
                    at.error(format_args!(
                        "{}, but the process has no port: add `port: auto`",
                        uses()
                    ));
                }
                Some(Placeholder::Port) if owner == Owner::Job => {
                    at.warn(format_args!(
                        "{}, which stays as typed: a job has no port",
                        uses()
                    ));
                }
                Some(Placeholder::Replica) if owner != Owner::Function => {
                    at.warn(format_args!(
                        "{}, which is filled in only for a function",
                        uses()
                    ));
                }
                Some(Placeholder::PortOf(process)) => match self.processes.get(process) {
                    Some(true) => {}
                    Some(false) => at.error(format_args!(
                        "{}, but that process has no port: give it `port: auto`",
                        uses()
                    )),
                    None => self.refuse_unknown_process(process, &uses(), at),
                },
                None if ["process.", "processes."].iter().any(|it| name.starts_with(it))
                    && name.to_ascii_lowercase().ends_with(".port")
                    // JavaScript's `${process.env.PORT}` is no slip.
                    && !name.starts_with("process.env.") =>
                {
                    at.warn(format_args!(
                        "{}, which stays as typed: a port is {{processes.<name>.port}}",
                        uses()
                    ));
                }
                _ => {}
            }
        }
    }

    /// Reports that `at`, which `uses` the process `name`, does so in vain.
    pub(super) fn refuse_unknown_process(&self, name: &str, uses: &str, at: &Field) {
        let advice = at.suggest(name, self.processes.keys().copied());
        at.error(format_args!(
            "{uses}, but processes has no such entry{advice}"
        ));
    }

    /// A path of the manifest. No shell reads it, so `~` would be a folder's name.
    pub(super) fn locate(&self, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(path),
        }
    }
}

/// Reports a command that is absent from an `entry` that could be read.
pub(super) fn require_command<T>(entry: &Key<T>, command: &Key<Command>, or_else: &str) {
    if !command.is_given && !entry.is_bad {
        command.error(format_args!(
            "is missing: expected {}{or_else}",
            Argument::LIST
        ));
    }
}
