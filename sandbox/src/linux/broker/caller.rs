//! The thread that waits in a brokered call, and what its paths mean to it.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::{fs::OFlags, io::Errno};

use super::{process::Process, request::PathArgument};
use crate::platform::resolve::{Resolved, Visitor, resolve};

const PATH_MAX: usize = 4096;

pub struct Caller {
    pub thread: Process,
}

impl Caller {
    pub fn new(thread_id: u32) -> io::Result<Self> {
        Ok(Self { thread: Process::open(thread_id)? })
    }

    /// A C string from the caller's memory. It may have changed by the time that the kernel reads it.
    pub fn read_string(&self, address: u64) -> io::Result<OsString> {
        let mut bytes = vec![0; PATH_MAX];
        // The read stops short at the end of a mapping.
        let count = self.thread.file("mem", OFlags::RDONLY)?.read_at(&mut bytes, address)?;
        let length = bytes[..count].iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?;
        bytes.truncate(length);
        Ok(OsString::from_vec(bytes))
    }

    /// The argument as an absolute path, which is not yet resolved.
    pub fn read_path(&self, argument: PathArgument) -> io::Result<PathBuf> {
        let written = PathBuf::from(self.read_string(argument.address)?);
        if written.as_os_str().is_empty() {
            return Err(Errno::NOENT.into());
        }
        if written.is_absolute() {
            return Ok(written);
        }
        Ok(self.link_target(&descriptor_link(argument.folder))?.join(written))
    }

    pub fn resolve(&self, path: &Path, follow_last: bool) -> io::Result<Resolved> {
        resolve(path, follow_last, &mut &*self)
    }

    /// Whether its paths mean what ours do, which they do not after a `chroot`.
    pub fn shares_our_root(&self) -> bool {
        self.link_target("root").is_ok_and(|root| root == Path::new("/"))
    }

    fn link_target(&self, name: &str) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(self.thread.folder(), name, Vec::new())?;
        named_file(OsString::from_vec(target.into_bytes()).into())
    }
}

impl Visitor for &Caller {
    fn read_link(&mut self, link: &Path, metadata: &Metadata) -> io::Result<PathBuf> {
        let Ok(in_proc) = link.strip_prefix("/proc") else {
            return if is_planted(link, metadata) { Err(Errno::ACCESS.into()) } else { fs::read_link(link) };
        };
        // Read by us, `self` would be the gateway.
        let process = self.thread.status()?.process.to_string();
        match in_proc.to_str() {
            Some("self") => Ok(process.into()),
            Some("thread-self") => Ok(format!("{process}/task/{}", self.thread.id).into()),
            Some("mounts" | "net") => fs::read_link(link),
            _ if in_proc.starts_with(&process) => named_file(fs::read_link(link)?),
            _ => Err(Errno::ACCESS.into()),
        }
    }
}

/// The link in a thread's `/proc` folder that stands for one of its descriptors.
pub fn descriptor_link(descriptor: i32) -> String {
    if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") }
}

/// The target of a link in `/proc`, unless that is no path: a pipe, say, or a deleted file.
fn named_file(target: PathBuf) -> io::Result<PathBuf> {
    let has_name = target.is_absolute() && !target.as_os_str().as_bytes().ends_with(b" (deleted)");
    if has_name { Ok(target) } else { Err(Errno::NOENT.into()) }
}

/// Whether another user has put this in a shared folder such as `/tmp`. The kernel's `protected_symlinks` and
/// `protected_regular` keep a program from being led astray by it, and the broker must not undo that.
pub fn is_planted(path: &Path, metadata: &Metadata) -> bool {
    const STICKY_AND_WORLD_WRITABLE: u32 = 0o1002;
    let is_shared = |folder: Metadata| {
        folder.mode() & STICKY_AND_WORLD_WRITABLE == STICKY_AND_WORLD_WRITABLE && folder.uid() != metadata.uid()
    };
    metadata.uid() != rustix::process::geteuid().as_raw()
        && path.parent().is_some_and(|folder| fs::metadata(folder).is_ok_and(is_shared))
}
