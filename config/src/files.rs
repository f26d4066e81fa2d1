//! Reading text files, and replacing them so that no reader sees half of one and no writer's change is lost.

use std::{
    fs::{self, DirBuilder, File, Metadata, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, CWD};

use crate::{Error, writers};

pub(crate) const BOM: char = '\u{feff}';

/// Room for about 400,000 keys.
const MAX_FILE: u64 = 64 << 20;

/// Creates `data_dir` with mode 0700 unless it exists.
pub fn create_data_dir(path: &Path) -> Result<(), Error> {
    if path.is_dir() {
        return Ok(());
    }
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // By default it sits beside a file that is often kept in git.
        fs::write(path.join(".gitignore"), "*\n")
    };
    create().map_err(Error::io("create", path))
}

pub(crate) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::new(ErrorKind::FileTooLarge, "it is larger than 64 MiB"));
    }
    Ok(bytes)
}

fn read_as_saved(path: &Path) -> io::Result<String> {
    String::from_utf8(read_bytes(path)?)
        .map_err(|_| io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8"))
}

/// Reads a UTF-8 file, without its byte-order mark. The error does not repeat the path, which may be a secret given by
/// mistake.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(read_as_saved(path)?.trim_start_matches(BOM).into())
}

/// As [`read_text`], with an error that names the file.
pub fn read_file(path: &Path) -> Result<String, Error> {
    read_text(path).map_err(Error::io("read", path))
}

/// The text of a file of ours, which is empty until it is first written.
pub(crate) fn read_or_empty(path: &Path) -> Result<String, Error> {
    match read_text(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(Error::io("read", path)),
    }
}

/// Replaces a file in one step, or creates it with mode 0600.
pub fn replace_file(path: &Path, text: &str) -> Result<(), Error> {
    Locked::or_new(path)?.replace(text)
}

/// `new` with the line endings and byte-order mark of `old`.
pub(crate) fn saved_like(old: &str, mut new: String) -> String {
    if old.contains("\r\n") {
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    if old.starts_with(BOM) {
        new.insert(0, BOM);
    }
    new
}

/// A file that no other toolweir process changes while this lives.
pub(crate) struct Locked {
    /// With symlinks followed, so that a link stays a link.
    path: PathBuf,
    file: File,
    /// Whose owner the new file gets, so that a change made with `sudo` stays readable to the gateway.
    owner: Metadata,
}

impl Locked {
    /// Locks a file that must exist, waiting for any other toolweir process. It fails if another program is writing
    /// the file, since an edit would replace it with the half that is there.
    pub fn existing(path: &Path) -> Result<Self, Error> {
        let locked = Self::open(path, false).map_err(write_error(path))?;
        if writers::stays_open(|| writers::is_open_for_writing(path)) {
            return Err(Error::BeingWritten(path.into()));
        }
        Ok(locked)
    }

    /// Locks a file, which is made empty and with mode 0600 if it is missing.
    pub fn or_new(path: &Path) -> Result<Self, Error> {
        Self::open(path, true).map_err(write_error(path))
    }

    /// Locks a file in `data_dir`, which is made empty and with mode 0600 if it is missing.
    pub fn private(data_dir: &Path, name: &str) -> Result<Self, Error> {
        create_data_dir(data_dir)?;
        let path = data_dir.join(name);
        let open = || Ok(Self { owner: data_dir.metadata()?, ..Self::open(&path, true)? });
        let locked = open().map_err(Error::io("write", &path))?;
        locked.give_to_owner(&locked.file);
        Ok(locked)
    }

    fn open(path: &Path, create: bool) -> io::Result<Self> {
        loop {
            if create && !path.exists() {
                OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
            }
            rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
            let file = lock(path)?;
            let path = path.canonicalize()?;
            let held = file.metadata()?;
            // The system lets root write to any file, but the mode still says what its owner wants.
            if held.permissions().readonly() {
                return Err(ErrorKind::PermissionDenied.into());
            }
            // The writer that we waited for has put a new file in this one's place: lock that.
            let current = path.metadata()?;
            if (held.dev(), held.ino()) == (current.dev(), current.ino()) {
                return Ok(Self { path, file, owner: held });
            }
        }
    }

    /// The file's text, with its byte-order mark, which [`saved_like`] needs.
    pub fn read(&self) -> Result<String, Error> {
        read_as_saved(&self.path).map_err(Error::io("read", &self.path))
    }

    /// Replaces the file in one step, keeping its mode and owner, and returns once it is on disk.
    pub fn replace(self, text: &str) -> Result<(), Error> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let write = || {
            let mut new = tempfile::Builder::new().prefix(".toolweir-edit-").tempfile_in(folder)?;
            new.write_all(text.as_bytes())?;
            self.give_to_owner(new.as_file());
            new.as_file().set_permissions(self.file.metadata()?.permissions())?;
            new.as_file().sync_all()?;
            new.persist(&self.path)?;
            File::open(folder)?.sync_all()
        };
        write().map_err(write_error(folder))
    }

    /// Sets the group and owner where that is allowed: only root can give a file away, and anyone can give it to a
    /// group of their own.
    fn give_to_owner(&self, file: &File) {
        let _ = fchown(file, None, Some(self.owner.gid()));
        let _ = fchown(file, Some(self.owner.uid()), None);
    }
}

/// Locks through a descriptor for reading where it can, so that those who follow the file do not wait for us.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    match file.lock() {
        // NFS gives an exclusive lock only to a writer.
        Err(error) if error.raw_os_error() == Some(libc::EBADF) => {
            let file = OpenOptions::new().write(true).open(path)?;
            file.lock().map(|()| file)
        }
        locked => locked.map(|()| file),
    }
}

pub(crate) fn write_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Error::ReadOnly(path.into()),
        _ => Error::io("change", path)(cause),
    }
}
