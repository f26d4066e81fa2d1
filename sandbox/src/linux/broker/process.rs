//! A process or thread, as `/proc` shows it.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

/// No real chain of parents is longer.
const MAX_ANCESTORS: usize = 256;

/// It keeps meaning the same process: once that has been reaped, every use fails.
pub struct Process {
    pub id: u32,
    folder: OwnedFd,
}

/// The fields of `/proc/ID/status` that the broker needs.
pub struct Status {
    /// The process that a thread belongs to.
    pub process: u32,
    pub parent: u32,
    pub umask: Mode,
}

impl Process {
    pub fn open(id: u32) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { id, folder: rustix::fs::open(format!("/proc/{id}"), flags, Mode::empty())? })
    }

    pub fn folder(&self) -> &OwnedFd {
        &self.folder
    }

    pub fn file(&self, name: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.folder, name.as_ref(), flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn status(&self) -> io::Result<Status> {
        let mut bytes = Vec::with_capacity(4096);
        self.file("status", OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        // A process chooses its name, but the kernel escapes line breaks in it.
        let text = String::from_utf8_lossy(&bytes);
        let field = |name: &str, radix| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            u32::from_str_radix(value.trim(), radix).ok()
        };
        Ok(Status {
            process: field("Tgid:", 10).ok_or(Errno::SRCH)?,
            parent: field("PPid:", 10).ok_or(Errno::SRCH)?,
            // A zombie has none.
            umask: Mode::from_bits_truncate(field("Umask:", 8).unwrap_or(0o77)),
        })
    }

    pub fn exists(&self) -> bool {
        self.file("status", OFlags::PATH).is_ok()
    }

    /// Whether this is `ancestor`, one of its threads, or a process that descends from it.
    pub fn is_within(&self, ancestor: &Process) -> io::Result<bool> {
        let wanted = ancestor.status()?.process;
        let mut status = self.status()?;
        for _ in 0..MAX_ANCESTORS {
            if status.process == wanted {
                // Had it ended meanwhile, its id could have been another's.
                return Ok(ancestor.exists());
            }
            if status.parent == 0 {
                break;
            }
            status = Process::open(status.parent)?.status()?;
        }
        Ok(false)
    }
}
