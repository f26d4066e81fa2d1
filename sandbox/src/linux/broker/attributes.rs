//! Changing a file's mode, owner or length.
//!
//! Landlock governs neither mode nor owner, and length only since Linux 6.2. So these calls never go on in the kernel:
//! the broker performs each that the policy allows.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
};

use rustix::{
    fs::{AtFlags, Gid, OFlags, Uid},
    io::Errno,
};

use super::{
    Broker,
    caller::{Caller, descriptor_link},
    entry::{Entry, path_of, reopen},
    request::{Attribute, Target},
};
use crate::platform::{
    resolve::{FileId, resolve},
    sys::Reply,
};

impl Broker {
    pub(super) fn set(&mut self, caller: &Caller, target: Target, attribute: Attribute) -> io::Result<Reply> {
        let handle = handle_of(caller, target)?;
        self.refresh()?;
        if !self.may_change_file(&handle)? {
            return Err(Errno::PERM.into());
        }
        let metadata = handle.metadata()?;
        match attribute {
            Attribute::Mode(_) if metadata.is_symlink() => return Err(Errno::OPNOTSUPP.into()),
            Attribute::Mode(mode) => rustix::fs::chmod(path_of(&handle), mode)?,
            Attribute::Owner { user, group } => {
                let user = (user != u32::MAX).then(|| Uid::from_raw(user));
                let group = (group != u32::MAX).then(|| Gid::from_raw(group));
                rustix::fs::chownat(&handle, "", user, group, AtFlags::EMPTY_PATH)?;
            }
            Attribute::Length(_) if metadata.is_dir() => return Err(Errno::ISDIR.into()),
            Attribute::Length(_) if !metadata.is_file() => return Err(Errno::INVAL.into()),
            Attribute::Length(length) => rustix::fs::ftruncate(reopen(&handle, OFlags::WRONLY)?, length)?,
        }
        Ok(Reply::Done)
    }

    fn may_change_file(&self, handle: &File) -> io::Result<bool> {
        let path = fs::read_link(path_of(handle))?;
        let metadata = handle.metadata()?;
        // A pipe, a socket or a deleted file is at no path.
        if !path.is_absolute() || metadata.nlink() == 0 {
            return Ok(true);
        }
        let file = resolve(&path, false, &mut ())?;
        let is_still_there = file.metadata().map(FileId::of) == Some(FileId::of(&metadata));
        Ok(is_still_there && self.policy.may_change(&file))
    }
}

fn handle_of(caller: &Caller, target: Target) -> io::Result<File> {
    let of_descriptor =
        |descriptor| caller.thread.file(descriptor_link(descriptor), OFlags::PATH).map_err(|_| Errno::BADF.into());
    match target {
        Target::Descriptor(descriptor) => of_descriptor(descriptor),
        Target::Path(path, flags)
            if flags & libc::AT_EMPTY_PATH != 0 && caller.read_string(path.address)?.is_empty() =>
        {
            of_descriptor(path.folder)
        }
        Target::Path(..) if !caller.shares_our_root() => Err(Errno::PERM.into()),
        Target::Path(path, flags) => {
            let file = caller.resolve(&caller.read_path(path)?, flags & libc::AT_SYMLINK_NOFOLLOW == 0)?;
            Entry::at(&file.path)?.handle()
        }
    }
}
