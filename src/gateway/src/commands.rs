//! What each command does.

pub(crate) mod backup;
pub(crate) mod cluster;
pub(crate) mod demo;
pub(crate) mod hello;
pub(crate) mod import;
pub(crate) mod local;
mod operator;
pub(crate) mod recover;
mod remote;
pub(crate) mod restore;
pub(crate) mod serve;
pub(crate) mod token;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use slimgate_orchestrator::manifest::Manifest;

use crate::cli::ManifestFile;
use crate::settings::Settings;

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

fn unsupported(what: &str) -> Failure {
    refused(format_args!(
        "{what} is not supported by this version of slimgate"
    ))
}

impl ManifestFile {
    fn path(&self) -> Result<Option<&Path>, Failure> {
        match &self.files[..] {
            [] => Ok(None),
            [path] => Ok(Some(path)),
            _ => Err(unsupported("more than one -f")),
        }
    }

    fn load(&self) -> Result<Option<Manifest>, Failure> {
        self.path()?
            .map(Manifest::load)
            .transpose()
            .map_err(refused)
    }
}

fn load_settings(manifest: Option<&Manifest>) -> Result<Settings, Failure> {
    let given = manifest.map(|it| it.settings.clone());
    Settings::load(&given.unwrap_or_default()).map_err(refused)
}

/// For a process that has no log.
fn warn(warnings: &[impl Display]) {
    for warning in warnings {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
}
