//! Reaching exactly the file that the policy was asked about, whatever the child renames meanwhile.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

/// A name in an open folder.
pub struct Entry<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl<'a> Entry<'a> {
    /// The entry at a real path outside `/proc`, where the broker would act with the gateway's view of processes.
    pub fn at(path: &'a Path) -> io::Result<Self> {
        let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let entry = Self::below(root, path.strip_prefix("/").map_err(|_| Errno::INVAL)?)?;
        if rustix::fs::fstatfs(&entry.folder)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
            return Err(Errno::ACCESS.into());
        }
        Ok(entry)
    }

    /// Follows no link. `openat2` could do it in one call, but systemd's `RestrictSUIDSGID` refuses that.
    pub fn below(mut folder: OwnedFd, path: &'a Path) -> io::Result<Self> {
        let mut names = path.iter();
        let name = names.next_back().unwrap_or(OsStr::new("."));
        for step in names {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            folder = rustix::fs::openat(&folder, step, flags, Mode::empty())?;
        }
        Ok(Self { folder, name })
    }

    /// Holds on to what is at the entry, a link included, without opening it for reading or writing.
    pub fn handle(&self) -> io::Result<File> {
        Ok(self.open(OFlags::PATH, Mode::empty())?.into())
    }

    pub fn open(&self, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.folder, self.name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)?)
    }
}

/// A path that leads to the very file of a handle.
pub fn path_of(handle: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd())
}

/// Opens the file of a handle.
pub fn reopen(handle: &File, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path_of(handle), flags, Mode::empty())?)
}
