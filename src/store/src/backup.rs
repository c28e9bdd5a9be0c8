//! Backups: the data of one moment in one `archive`.
//!
//! `take` makes one from a running node or a `stopped` one, and `restore` plays one into an empty
//! cluster. Both copy the tables row by row, whatever they hold.

mod archive;
mod restore;
pub(crate) mod take;

pub use self::archive::{Archive, ArchiveError, Summary};
pub use self::restore::RestoreError;
pub use self::take::Backup;

#[cfg(test)]
mod tests;
