//! The data folder: its names, format version and lock.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::OpenError;
use crate::error::{damage, is_damage};

const FORMAT: u32 = 1;

// SlimFaas uses `wal`, `db`, `config` and `files`, so a volume that it wrote can be reused.
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
const TOKEN_FILE: &str = "admin-token";
const LOG_FOLDER: &str = "raft-log";
const STATE_FILE: &str = "state.redb";
const SCRATCH_FILE: &str = "incoming-snapshot";
const RESERVE_FILE: &str = "reserve";
const REPLACED_FILE: &str = "replaced";
const DAMAGED_FOLDER: &str = "damaged";

/// A data folder that this process has to itself.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    _lock: Arc<File>,
}

impl Folder {
    /// Creates the folder if need be, and locks it.
    pub(crate) fn claim(path: &Path) -> Result<Self, OpenError> {
        let failed = |error| OpenError::in_folder(path, error);
        // Before anything is written, even the lock.
        let format = match read_format(path) {
            // It is met again once the folder is ours, and can then be set aside.
            Err(error) if is_damage(&error) => None,
            format => format.map_err(failed)?,
        };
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
        Ok(Self {
            path: path.to_owned(),
            _lock: Arc::new(lock),
        })
    }

    /// Locks the folder of a node that has run, and leaves any other path as it is.
    pub(crate) fn claim_existing(path: &Path) -> Result<Self, OpenError> {
        let (folder, user) = (path.to_owned(), rustix::process::geteuid().as_raw());
        match fs::metadata(path.join(FORMAT_FILE)).map(|format| format.uid()) {
            Ok(owner) if owner == user => Self::claim(path),
            Ok(owner) => Err(OpenError::OtherOwner { folder, owner }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(OpenError::NoData(folder)),
            Err(error) => Err(OpenError::in_folder(path, error)),
        }
    }

    /// Makes sure of a place for the log and the state.
    pub(crate) fn prepare(&self) -> io::Result<()> {
        create_private_folder(&self.log())?;
        private_file(&self.state()).map(drop)
    }

    /// Moves the node's data into a new subfolder, which it returns, and leaves the folder empty.
    pub(crate) fn set_aside(&self) -> io::Result<PathBuf> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let aside = self
            .path
            .join(DAMAGED_FOLDER)
            .join(now.as_millis().to_string());
        create_private_folder(&aside)?;
        // The format file goes last, so that a crash half way leaves a folder that is damaged.
        for name in [LOG_FOLDER, STATE_FILE, FORMAT_FILE] {
            if self.path.join(name).try_exists()? {
                fs::rename(self.path.join(name), aside.join(name))?;
                File::open(&self.path)?.sync_all()?;
            }
        }
        Ok(aside)
    }

    pub(crate) fn has_set_aside(&self) -> io::Result<bool> {
        self.path.join(DAMAGED_FOLDER).try_exists()
    }

    /// A disk that keeps damaging data would otherwise fill up with copies. Call it only once the
    /// node has caught up: until then an older copy may be the better one.
    pub(crate) fn keep_newest_set_aside(&self) -> io::Result<()> {
        let mut copies = Vec::new();
        for entry in fs::read_dir(self.path.join(DAMAGED_FOLDER))? {
            let entry = entry?;
            if let Ok(time) = entry.file_name().to_string_lossy().parse::<u128>() {
                copies.push((time, entry.path()));
            }
        }
        copies.sort();
        copies.pop();
        copies
            .into_iter()
            .try_for_each(|(_, path)| fs::remove_dir_all(path))
    }

    /// An empty file without a name, whose space is freed when it is dropped.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        let path = self.path.join(SCRATCH_FILE);
        let file = private_file(&path)?;
        fs::remove_file(path)?;
        Ok(file)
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

    /// Notes for good that another cluster was recovered from `cluster`.
    pub(crate) fn mark_replaced(&self, cluster: u64) -> io::Result<()> {
        self.replace(REPLACED_FILE, &format!("{cluster:016x}"))
    }

    /// The mark names its cluster, so it ends when the folder is recovered or joins another.
    pub(crate) fn is_replaced(&self, cluster: Option<u64>) -> io::Result<bool> {
        let marked = match fs::read(self.path.join(REPLACED_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            marked => marked?,
        };
        Ok(cluster.is_some_and(|id| marked.trim_ascii() == format!("{id:016x}").as_bytes()))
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

    pub(crate) fn reserve(&self) -> PathBuf {
        self.path.join(RESERVE_FILE)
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

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .create(true)
        .mode(0o600)
        .open(path)
}
