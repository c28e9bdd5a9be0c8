//! `slimgate token`: the admin or worker token of a gateway on this machine.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use slimgate_orchestrator::local::state;
use slimgate_orchestrator::manifest::Manifest;

use super::output::print;
use super::{Failure, demo, load_settings, local};
use crate::cli::{ManifestFile, Mode};
use crate::routes::minted_worker_token;
use crate::settings::Settings;

/// A gateway that the user may mean.
struct Candidate {
    name: &'static str,
    /// Only a supervisor shows that it runs.
    is_running: bool,
    /// `None` if no token is set and none has been made.
    token: Option<String>,
}

/// The likeliest first.
fn candidates(
    mode: Option<Mode>,
    for_workers: bool,
    file: &ManifestFile,
) -> Result<Vec<Candidate>, Failure> {
    // Env files with no -f can only be for local mode's default manifest.
    let given = match file.files.is_empty() {
        true => None,
        false => file.load()?,
    };
    let wanted = |candidate| mode.is_none_or(|mode| mode == candidate);
    let mut candidates = Vec::new();
    if wanted(Mode::Serve) {
        let settings = load_settings(given.as_ref())?;
        let token = match set(&settings, for_workers) {
            None => minted(&settings.data_folder()?, for_workers)?,
            token => token,
        };
        candidates.push(Candidate {
            name: "serve",
            is_running: false,
            token,
        });
    }
    let default = Path::new(local::DEFAULT_FILE);
    if wanted(Mode::Local) {
        if let Some(manifest) = &given {
            candidates.push(supervised("local", manifest, for_workers)?);
        } else if mode.is_some() || default.exists() {
            candidates.push(supervised("local", &file.load_or_default()?, for_workers)?);
        }
    }
    if mode == Some(Mode::Demo) || mode.is_none() && given.is_none() {
        candidates.push(supervised("demo", &demo::manifest()?, for_workers)?);
    }
    candidates.sort_by_key(|it| !it.is_running);
    Ok(candidates)
}

/// What `slimgate token` would print.
pub(super) fn of_this_machine() -> Option<String> {
    let candidates = candidates(None, false, &ManifestFile::default()).ok()?;
    candidates.into_iter().find_map(|it| it.token)
}

pub(crate) fn run(
    mode: Option<Mode>,
    for_workers: bool,
    file: &ManifestFile,
) -> Result<(), Failure> {
    let candidates = candidates(mode, for_workers, file)?;
    let mut found = (candidates.iter()).filter_map(|it| Some((it.name, it.token.as_ref()?)));
    let (name, token) = found.next().ok_or_else(|| {
        anyhow!(
            "there is no token yet: a gateway makes one when it first starts. Run this in the \
             gateway's folder, with the same -f and environment"
        )
    })?;
    if let Some((other, _)) = found.find(|(_, other)| *other != token) {
        let note = format!("This is the token of `{name}`; see also `slimgate token {other}`.");
        writeln!(io::stderr(), "{note}")?;
    }
    Ok(print(token)?)
}

fn supervised(
    name: &'static str,
    manifest: &Manifest,
    for_workers: bool,
) -> Result<Candidate, Failure> {
    let folder = state::find(manifest);
    let token = match (set(&load_settings(Some(manifest))?, for_workers), &folder) {
        (None, Some(folder)) => minted(&state::data_directory(folder, 0), for_workers)?,
        (token, _) => token,
    };
    Ok(Candidate {
        name,
        is_running: folder.is_some_and(|it| state::is_in_use(&it)),
        token,
    })
}

fn set(settings: &Settings, for_workers: bool) -> Option<String> {
    match for_workers {
        true => settings.worker_token.clone(),
        false => settings.admin_token.clone(),
    }
}

fn minted(folder: &Path, for_workers: bool) -> anyhow::Result<Option<String>> {
    match slimgate_store::read_admin_token(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(token) if for_workers => Ok(Some(minted_worker_token(&token))),
        token => (token.map(Some))
            .with_context(|| format!("cannot read the token in {}", folder.display())),
    }
}
