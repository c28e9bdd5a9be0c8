//! The state folder, which one project owns and one supervisor uses at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::manifest::Manifest;

const MARKER: &str = ".slimfaas-local.json";
const DATA: &str = "data";
const LOGS: &str = "logs";
const LOCK: &str = ".slimgate.lock";

/// Why a state folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// A supervisor holds its lock.
    #[error("it is in use by another slimgate; stop that one first")]
    InUse,
    /// Its marker names another project.
    #[error("it belongs to the project {0:?}; set state.directory to another folder")]
    OtherProject(String),
    /// Its marker has another number of nodes.
    #[error(
        "it was made with cluster.nodes: {0}; go back to that, or add --clean to delete its data"
    )]
    OtherSize(u32),
    /// It has no marker, and a folder that slimgate would take for its own.
    #[error(
        "its folder {0} holds files that are not slimgate's; set state.directory to another folder"
    )]
    Foreign(&'static str),
    /// Its marker cannot be understood.
    #[error("its {MARKER} is not slimgate's ({0}); set state.directory to another folder")]
    BadMarker(#[from] serde_json::Error),
    /// It cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Marker {
    project: String,
    nodes: u32,
    entrypoint_port: u16,
    node_http_port_base: u16,
}

/// A state folder that this process holds.
pub(super) struct State {
    pub(super) folder: PathBuf,
    _temporary: Option<TempDir>,
    _lock: File,
}

impl State {
    pub(super) fn open(manifest: &Manifest, clean: bool) -> Result<Self, StateError> {
        let (folder, temporary) = match &manifest.state_directory {
            Some(folder) => (folder.clone(), None),
            None => {
                let temporary = temporary_folder(manifest)?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        if !folder.exists() {
            fs::create_dir_all(&folder)?;
            // It will hold the admin token, and is usually inside a repository.
            fs::write(folder.join(".gitignore"), "*\n")?;
        }
        let lock = File::create(folder.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        mark(&folder, manifest, clean)?;
        Ok(Self {
            folder,
            _temporary: temporary,
            _lock: lock,
        })
    }
}

/// The state folder that local mode has made for `manifest`, if any.
pub fn find(manifest: &Manifest) -> Option<PathBuf> {
    match &manifest.state_directory {
        Some(folder) => folder.join(MARKER).exists().then(|| folder.clone()),
        None => temporary_folders(manifest).find(|it| is_in_use(it)),
    }
}

/// Whether a supervisor is running on a state folder.
pub fn is_in_use(folder: &Path) -> bool {
    File::open(folder.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A node's data, inside a state folder.
pub fn data_directory(folder: &Path, node: u16) -> PathBuf {
    folder.join(DATA).join(format!("slimfaas-{node}"))
}

/// How the jobs' runs ended, inside a state folder.
pub(super) fn ended_runs(folder: &Path) -> PathBuf {
    folder.join(DATA).join("slimfaas-runs")
}

/// The log files, from a node's [`data_directory`].
pub fn logs_beside(data_directory: &Path) -> Option<PathBuf> {
    data_directory.ancestors().nth(2).map(logs)
}

/// The log files, inside a state folder.
pub(super) fn logs(folder: &Path) -> PathBuf {
    folder.join(LOGS)
}

/// With `clean`, it first deletes the data and the logs, but only under this project's marker.
fn mark(folder: &Path, manifest: &Manifest, clean: bool) -> Result<(), StateError> {
    let ours = Marker {
        project: manifest.name.clone(),
        nodes: manifest.cluster.nodes.into(),
        entrypoint_port: manifest.cluster.entrypoint_port,
        node_http_port_base: manifest.cluster.node_http_port,
    };
    let found: Option<Marker> = match fs::read(folder.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        bytes => Some(serde_json::from_slice(&bytes?)?),
    };
    for part in [DATA, LOGS]
        .into_iter()
        .filter(|it| folder.join(it).is_dir())
    {
        match &found {
            Some(it) if clean && it.project == ours.project => {
                fs::remove_dir_all(folder.join(part))?
            }
            // Once it was marked, a later `--clean` would delete them.
            None if holds_foreign_files(&folder.join(part))? => {
                return Err(StateError::Foreign(part));
            }
            _ => {}
        }
    }
    match found {
        Some(it) if it.project != ours.project => Err(StateError::OtherProject(it.project)),
        Some(it) if it.nodes != ours.nodes && !clean => Err(StateError::OtherSize(it.nodes)),
        Some(it) if it == ours => Ok(()),
        _ => {
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec_pretty(&ours)?)?;
            file.as_file().sync_all()?;
            file.persist(folder.join(MARKER)).map_err(|it| it.error)?;
            Ok(())
        }
    }
}

fn holds_foreign_files(folder: &Path) -> io::Result<bool> {
    let mut entries = fs::read_dir(folder)?.flatten();
    Ok(entries.any(|it| !it.file_name().as_encoded_bytes().starts_with(b"slimfaas-")))
}

/// A new private folder. Those that a killed supervisor left behind go first.
fn temporary_folder(manifest: &Manifest) -> io::Result<TempDir> {
    for left in temporary_folders(manifest).filter(|it| !is_in_use(it)) {
        let _ = fs::remove_dir_all(left);
    }
    tempfile::Builder::new()
        .prefix(&temporary_prefix(manifest))
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()
}

fn temporary_folders(manifest: &Manifest) -> impl Iterator<Item = PathBuf> {
    let (prefix, user) = (temporary_prefix(manifest), rustix::process::geteuid());
    let entries = fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter(move |it| {
            it.file_name()
                .as_encoded_bytes()
                .starts_with(prefix.as_bytes())
        })
        .filter(move |it| {
            it.metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == user.as_raw())
        })
        .map(|it| it.path())
        .filter(|it| it.join(MARKER).exists())
}

fn temporary_prefix(manifest: &Manifest) -> String {
    let port = manifest.cluster.entrypoint_port;
    format!("slimgate-{port}-{}+", manifest.name)
}
