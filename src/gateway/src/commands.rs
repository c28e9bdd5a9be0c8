//! What each command does.

pub(crate) mod ask;
pub(crate) mod backup;
pub(crate) mod cluster;
pub(crate) mod completions;
pub(crate) mod demo;
pub(crate) mod hello;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod local;
pub(crate) mod mcp_tools;
mod operator;
pub(crate) mod output;
pub(crate) mod recover;
mod remote;
pub(crate) mod restore;
pub(crate) mod serve;
pub(crate) mod stdio;
pub(crate) mod token;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use slimgate_orchestrator::manifest::Manifest;

use crate::cli::ManifestFile;
use crate::settings::Settings;
use crate::tls::Tls;

/// Why a command ended early.
pub(crate) enum Failure {
    /// What the user gave cannot work, and nothing was started.
    Refused(anyhow::Error),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn refused(why: impl Display) -> Failure {
    Failure::Refused(anyhow::anyhow!("{why:#}"))
}

impl ManifestFile {
    /// The manifest that `-f` names, if it names any.
    fn load(&self) -> Result<Option<Manifest>, Failure> {
        match self.files.is_empty() {
            true if self.env_files.is_empty() => Ok(None),
            true => Err(refused(
                "--env-file only fills in a manifest: name one with -f",
            )),
            false => self.load_or_default().map(Some),
        }
    }

    /// The manifest that `-f` names, or else local mode's.
    fn load_or_default(&self) -> Result<Manifest, Failure> {
        let default = Path::new(local::DEFAULT_FILE);
        let (file, overlays) = match self.files.split_first() {
            Some((file, overlays)) => (file.as_path(), overlays),
            None if default.exists() => (default, &[][..]),
            None => {
                return Err(refused(format_args!(
                    "there is no {} here: name a manifest with -f, or write one with \
                     `slimgate local init`",
                    default.display()
                )));
            }
        };
        Manifest::load(file, overlays, &self.env_files).map_err(|error| {
            // One edit should be able to fix everything.
            let settings = error.settings();
            match settings.and_then(|(values, lines)| Settings::load(values, lines).err()) {
                Some(more) => refused(format_args!("{error}\n{more}")),
                None => refused(error),
            }
        })
    }
}

fn load_settings(manifest: Option<&Manifest>) -> Result<Settings, Failure> {
    let given = manifest.map(|it| (it.settings.clone(), it.setting_lines.clone()));
    let (values, lines) = given.unwrap_or_default();
    Settings::load(&values, &lines).map_err(refused)
}

fn load_tls(settings: &Settings) -> Result<Option<Tls>, Failure> {
    let tls = settings.tls.as_ref().map(Tls::load);
    tls.transpose().map_err(refused)
}

/// For a process that has no log.
fn warn(warnings: &[impl Display]) {
    for warning in warnings {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
}
