//! Making, removing, renaming and linking the entries of a folder.

use std::{io, os::unix::ffi::OsStrExt};

use rustix::fs::{AtFlags, Mode, RenameFlags};

use super::{Broker, caller::Caller, entry::Entry, request::PathArgument};
use crate::platform::{resolve::Resolved, sys::Reply};

impl Broker {
    pub(super) fn make_folder(&mut self, caller: &Caller, path: PathArgument, mode: Mode) -> io::Result<Reply> {
        self.change_entry(caller, path, |entry| {
            Ok(rustix::fs::mkdirat(&entry.folder, entry.name, mode & !caller.thread.status()?.umask)?)
        })
    }

    pub(super) fn remove(&mut self, caller: &Caller, path: PathArgument, flags: u32) -> io::Result<Reply> {
        let flags = AtFlags::from_bits_retain(flags);
        self.change_entry(caller, path, |entry| Ok(rustix::fs::unlinkat(&entry.folder, entry.name, flags)?))
    }

    /// A link may point anywhere, since access through it is decided by where it leads.
    pub(super) fn symlink(&mut self, caller: &Caller, content: u64, path: PathArgument) -> io::Result<Reply> {
        self.change_entry(caller, path, |entry| {
            Ok(rustix::fs::symlinkat(caller.read_string(content)?, &entry.folder, entry.name)?)
        })
    }

    pub(super) fn rename(
        &mut self,
        caller: &Caller,
        from: PathArgument,
        to: PathArgument,
        flags: u32,
    ) -> io::Result<Reply> {
        let flags = RenameFlags::from_bits_retain(flags);
        self.change_entries(caller, locate(caller, from, false), locate(caller, to, false), |from, to| {
            rustix::fs::renameat_with(&from.folder, from.name, &to.folder, to.name, flags)
        })
    }

    pub(super) fn link(
        &mut self,
        caller: &Caller,
        from: PathArgument,
        to: PathArgument,
        flags: i32,
    ) -> io::Result<Reply> {
        let from = locate(caller, from, flags & libc::AT_SYMLINK_FOLLOW != 0);
        self.change_entries(caller, from, locate(caller, to, false), |from, to| {
            rustix::fs::linkat(&from.folder, from.name, &to.folder, to.name, AtFlags::empty())
        })
    }

    fn change_entry(
        &mut self,
        caller: &Caller,
        path: PathArgument,
        change: impl FnOnce(&Entry) -> io::Result<()>,
    ) -> io::Result<Reply> {
        let Some(file) = locate(caller, path, false) else { return Ok(Reply::Continue) };
        if self.coverage.allows_entry(&file) || !self.may_change_all(caller, &[&file])? {
            return Ok(Reply::Continue);
        }
        change(&Entry::at(&file.path)?)?;
        Ok(Reply::Done)
    }

    /// The child must be free to change both, or it could give a protected file a second name.
    fn change_entries(
        &mut self,
        caller: &Caller,
        from: Option<Resolved>,
        to: Option<Resolved>,
        change: impl FnOnce(&Entry, &Entry) -> rustix::io::Result<()>,
    ) -> io::Result<Reply> {
        let (Some(from), Some(to)) = (from, to) else { return Ok(Reply::Continue) };
        let is_covered =
            self.support.moves_between_folders && self.coverage.allows_entry(&from) && self.coverage.allows_entry(&to);
        if is_covered || !self.may_change_all(caller, &[&from, &to])? {
            return Ok(Reply::Continue);
        }
        change(&Entry::at(&from.path)?, &Entry::at(&to.path)?)?;
        Ok(Reply::Done)
    }

    fn may_change_all(&mut self, caller: &Caller, files: &[&Resolved]) -> io::Result<bool> {
        self.refresh()?;
        Ok(files.iter().all(|file| self.policy.may_change(file)) && caller.shares_our_root())
    }
}

/// The entry that a path names. `None` where the kernel has an error for it, such as a path that ends in `..`.
fn locate(caller: &Caller, path: PathArgument, follow_last: bool) -> Option<Resolved> {
    let written = caller.read_path(path).ok()?;
    let bytes = written.as_os_str().as_bytes();
    let last_name = bytes.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty())?;
    let file = caller.resolve(&written, follow_last).ok()?;
    let is_mistaken_for_folder = bytes.ends_with(b"/") && file.metadata().is_some_and(|it| !it.is_dir());
    (!matches!(last_name, b"." | b"..") && !is_mistaken_for_folder).then_some(file)
}
