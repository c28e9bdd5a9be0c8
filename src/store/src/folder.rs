//! The data folder: its names, format version and lock.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::OpenError;
use crate::error::damage;

const FORMAT: u32 = 1;

// SlimFaas uses `wal`, `db`, `config` and `files`, so a volume that it wrote can be reused.
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
const TOKEN_FILE: &str = "admin-token";
const LOG_FOLDER: &str = "raft-log";
const STATE_FILE: &str = "state.redb";

/// A data folder that this process has to itself.
#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates the folder if need be, and locks it.
    pub(crate) fn claim(path: &Path) -> Result<Self, OpenError> {
        let failed = |error| OpenError::in_folder(path, error);
        // Before anything is written, even the lock.
        let format = read_format(path).map_err(failed)?;
        if let Some(found) = format.filter(|&found| found > FORMAT) {
            let folder = path.to_owned();
            return Err(OpenError::NewerFormat { folder, found });
        }
        create_private_folder(path).map_err(failed)?;
        let lock = private_file(&path.join(LOCK_FILE)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        let folder = Self {
            path: path.to_owned(),
            _lock: lock,
        };
        create_private_folder(&folder.log()).map_err(failed)?;
        private_file(&folder.state()).map_err(failed)?;
        Ok(folder)
    }

    /// Whether a node has been minted here, so that an empty log is a lost one.
    pub(crate) fn is_founded(&self) -> io::Result<bool> {
        Ok(read_format(&self.path)?.is_some())
    }

    /// Marks a new folder as a node's, and makes its names survive a power cut.
    pub(crate) fn found(&self) -> io::Result<()> {
        self.replace(FORMAT_FILE, &FORMAT.to_string())?;
        // A parent that we may not read is not one in which we have just made a folder.
        File::open(self.path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.path.join(LOG_FOLDER)
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.path.join(STATE_FILE)
    }

    /// Copies the token to where [`read_admin_token`] finds it.
    pub(crate) fn mirror_admin_token(&self, token: &str) -> io::Result<()> {
        if read_admin_token(&self.path).is_ok_and(|mirrored| mirrored == token) {
            return Ok(());
        }
        self.replace(TOKEN_FILE, token)
    }

    /// Writes a one-line file so that no reader and no crash sees half of it.
    fn replace(&self, name: &str, line: &str) -> io::Result<()> {
        let draft = self.path.join(name).with_extension("new");
        let mut file = private_file(&draft)?;
        file.set_len(0)?;
        writeln!(file, "{line}")?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }
}

/// The admin token of the node whose data folder is `directory`, running or not.
pub fn read_admin_token(directory: &Path) -> io::Result<String> {
    let text = fs::read_to_string(directory.join(TOKEN_FILE))?;
    Ok(text.trim().to_owned())
}

fn read_format(folder: &Path) -> io::Result<Option<u32>> {
    match fs::read_to_string(folder.join(FORMAT_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => match text?.trim().parse() {
            Ok(format) => Ok(Some(format)),
            Err(_) => Err(damage("the file `format` does not hold a number")),
        },
    }
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // A folder that holds other things keeps its mode, and so does a volume that we do not own.
    // What we put in it is private either way.
    if fs::read_dir(path)?.next().is_none() {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    }
    Ok(())
}

fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600).open(path)
}
