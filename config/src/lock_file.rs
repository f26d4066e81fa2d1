//! `toolweir.lock` as a file. What is in it is the business of `policy`.

use std::{
    fs::Permissions,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{
    Error,
    files::{Locked, read_text, saved_like, write_error},
    paths::folder_of,
};

/// Reads and replaces `toolweir.lock`, which need not exist.
#[derive(Debug, Clone)]
pub struct LockFile(PathBuf);

impl LockFile {
    /// The lock that belongs to the configuration at `config_path`.
    pub fn beside(config_path: &Path) -> Self {
        Self(config_path.with_file_name("toolweir.lock"))
    }

    /// Where the lock is, or would be.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The lock's text, or `None` if there is no lock. A link that leads nowhere is an error.
    pub fn read(&self) -> Result<Option<String>, Error> {
        match read_text(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.0.is_symlink() => Ok(None),
            text => text.map(Some).map_err(Error::io("read", &self.0)),
        }
    }

    /// Replaces the text, or creates the file, in one step that loses no other process's change.
    pub fn edit<E: From<Error>>(&self, change: impl FnOnce(Option<&str>) -> Result<String, E>) -> Result<(), E> {
        if self.0.symlink_metadata().is_ok() {
            let file = Locked::existing(&self.0)?;
            let old = file.read()?;
            return Ok(file.replace(&saved_like(&old, change(Some(&old))?))?);
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(".toolweir-edit-").permissions(Permissions::from_mode(0o644));
        let mut new = builder.tempfile_in(folder_of(&self.0)).map_err(write_error(folder_of(&self.0)))?;
        let text = change(None)?;
        let create = || {
            new.write_all(text.as_bytes())?;
            new.as_file().sync_all()?;
            new.persist_noclobber(&self.0)?;
            std::fs::File::open(folder_of(&self.0))?.sync_all()
        };
        Ok(create().map_err(Error::io("create", &self.0))?)
    }
}
