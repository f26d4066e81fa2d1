//! Private files, atomic replacement and locks.

use std::{
    fs::{self, DirBuilder, File, Metadata, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use crate::{Result, error::PathContext};

/// Which file a path or a descriptor leads to: its device and inode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// Creates a folder and its parents, with mode 0700.
pub fn create_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path)
}

/// Opens a file to read and write, creating it with mode 0600.
pub fn open(path: &Path) -> Result<File> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
        .at("open", path)?;
    // A command run with sudo must leave no file that the gateway cannot open.
    if rustix::process::geteuid().is_root()
        && let Some(Ok(dir)) = path.parent().map(fs::metadata)
    {
        let _ = fchown(&file, Some(dir.uid()), Some(dir.gid()));
    }
    Ok(file)
}

/// Reads a whole file. `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    found(fs::read(path)).at("read", path)
}

/// Turns a "not found" error into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// After a crash the file holds either what it held before or `bytes`; after a return, `bytes`.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let new = path.with_extension("new");
    let mut file = open(&new)?;
    file.set_len(0).and_then(|()| file.write_all(bytes)).and_then(|()| file.sync_data()).at("write", &new)?;
    fs::rename(&new, path).at("replace", path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Syncs a file or a folder.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at("sync", path)
}

/// Takes an exclusive lock, which lasts as long as the file is open. `None` if someone else has it.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause).at("lock", path),
    }
}

/// Bytes that an ordinary user may still write.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
