//! Opening and creating files.

use std::{
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use super::{
    Broker,
    caller::{Caller, is_planted},
    entry::{Entry, reopen},
    process::Process,
    request::PathArgument,
};
use crate::platform::{
    resolve::{FileId, Resolved},
    sys::Reply,
};

/// How often a file may vanish or appear between two looks before the broker gives up.
const ATTEMPTS: usize = 8;

impl Broker {
    pub(super) fn open(&mut self, caller: &Caller, path: PathArgument, flags: OFlags, mode: Mode) -> io::Result<Reply> {
        // Such a descriptor can neither read nor write.
        if flags.contains(OFlags::PATH) {
            return Ok(Reply::Continue);
        }
        let access = flags.bits() as i32 & 0b11;
        let writes = matches!(access, libc::O_WRONLY | libc::O_RDWR);
        // Landlock asks for no right when both bits are set, and before Linux 6.2 for none to truncate.
        if !writes && (access != libc::O_RDONLY || flags.contains(OFlags::TRUNC)) {
            return Err(Errno::ACCESS.into());
        }
        let Ok(written) = caller.read_path(path) else { return Ok(Reply::Continue) };
        let must_be_folder = written.as_os_str().as_bytes().ends_with(b"/");
        let flags = if must_be_folder { flags | OFlags::DIRECTORY } else { flags };
        let follows = must_be_folder || !(flags.contains(OFlags::NOFOLLOW) || is_exclusive(flags));
        let Ok(file) = caller.resolve(&written, follows) else { return Ok(Reply::Continue) };

        let opened = if let Ok(in_proc) = file.path.strip_prefix("/proc") {
            self.open_in_proc(caller, in_proc, flags, writes)?
        } else {
            self.open_if_uncovered(caller, &file, flags, mode, writes)?
        };
        Ok(opened
            .map_or(Reply::Continue, |file| Reply::Opened { file, close_on_exec: flags.contains(OFlags::CLOEXEC) }))
    }

    /// `None` leaves the call to Landlock.
    fn open_if_uncovered(
        &mut self,
        caller: &Caller,
        file: &Resolved,
        flags: OFlags,
        mode: Mode,
        writes: bool,
    ) -> io::Result<Option<OwnedFd>> {
        let may_create = flags.contains(OFlags::CREATE) && !flags.contains(OFlags::DIRECTORY);
        let changes = writes || file.metadata().is_none() && may_create;
        let is_covered = if changes { self.coverage.allows_writing(file) } else { self.coverage.allows_reading(file) };
        if is_covered || file.metadata().is_none() && !may_create {
            return Ok(None);
        }
        if flags.contains(OFlags::TMPFILE) {
            // Programs then make a file with a name.
            return Err(Errno::OPNOTSUPP.into());
        }
        self.refresh()?;
        let may_change = self.policy.may_change(file);
        let is_allowed = if changes { may_change } else { self.policy.may_read(file) };
        if !is_allowed || !caller.shares_our_root() {
            return Ok(None);
        }
        let entry = Entry::at(&file.path)?;
        for _ in 0..ATTEMPTS {
            if may_create && may_change {
                match entry.open(flags | OFlags::EXCL, mode & !caller.thread.status()?.umask) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_exclusive(flags) => {}
                    created => return created.map(Some),
                }
            }
            match self.open_existing(&entry, &file.path, flags, changes) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && may_create => {}
                opened => return opened,
            }
        }
        Err(Errno::AGAIN.into())
    }

    fn open_existing(&self, entry: &Entry, path: &Path, flags: OFlags, changes: bool) -> io::Result<Option<OwnedFd>> {
        let handle = entry.handle()?;
        let metadata = handle.metadata()?;
        let off_limits = if changes { &self.policy.protected.frozen } else { &self.policy.protected.hidden };
        // Opening a device or a named pipe could block the broker, or act on the gateway.
        let is_plain = metadata.is_file() || metadata.is_dir();
        let is_refused = off_limits.has_id(FileId::of(&metadata))
            || is_exclusive(flags)
            || flags.contains(OFlags::CREATE) && is_planted(path, &metadata);
        if is_plain && !is_refused { reopen(&handle, flags).map(Some) } else { Ok(None) }
    }

    /// Landlock guards other processes' memory and environment, but not their arguments, which may hold a token. So it
    /// allows no file in `/proc`, and the broker opens those about the system and about the child's own processes.
    fn open_in_proc(&self, caller: &Caller, path: &Path, flags: OFlags, writes: bool) -> io::Result<Option<OwnedFd>> {
        let mut names = path.iter();
        let process_id = names.next().and_then(|name| name.to_str()?.parse().ok());
        let entry = match process_id {
            Some(id) => match Process::open(id) {
                Ok(process) if self.is_confined(&process, caller) => {
                    Entry::below(process.folder().try_clone()?, names.as_path())?
                }
                _ => return Ok(None),
            },
            None if writes => return Ok(None),
            None => Entry::below(rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path)?,
        };
        let handle = entry.handle()?;
        if handle.metadata()?.is_file() { reopen(&handle, flags).map(Some) } else { Ok(None) }
    }
}

fn is_exclusive(flags: OFlags) -> bool {
    flags.contains(OFlags::CREATE | OFlags::EXCL)
}
