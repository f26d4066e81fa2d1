//! A policy as Landlock rules: one for each file or folder that is allowed and has no protected file below it.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File, Metadata},
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};

use super::{
    policy::Policy,
    protected::{Group, Protected},
    resolve::{FileId, Resolved},
};

/// Later versions add rights over devices and sockets, which a child keeps.
const RIGHTS: ABI = ABI::V3;

/// The files and folders that have a rule.
#[derive(Default)]
pub struct Coverage {
    readable: HashSet<FileId>,
    writable: HashSet<FileId>,
}

impl Coverage {
    pub fn allows_reading(&self, file: &Resolved) -> bool {
        file.ids().any(|id| self.readable.contains(&id))
    }

    pub fn allows_writing(&self, file: &Resolved) -> bool {
        file.ids().any(|id| self.writable.contains(&id))
    }

    /// Whether Landlock allows creating and removing `entry` in its folder.
    pub fn allows_entry(&self, entry: &Resolved) -> bool {
        entry.folder_ids().any(|id| self.writable.contains(&id))
    }

    /// Whether a protected file has come under a rule. Landlock cannot take a rule back.
    pub fn exposes(&self, protected: &Protected) -> bool {
        protected.hidden.is_reached_from(&self.readable) || protected.frozen.is_reached_from(&self.writable)
    }
}

pub fn build(policy: &Policy) -> io::Result<(OwnedFd, Coverage)> {
    // The crate leaves out what the kernel lacks. The broker makes up for each such right, except for signals.
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(RIGHTS))
        .and_then(|ruleset| ruleset.scope(Scope::Signal))
        .and_then(Ruleset::create)
        .map_err(io::Error::other)?;
    let mut builder = Builder { ruleset, coverage: Coverage::default(), protected: &policy.protected };
    for root in &policy.readable {
        builder.allow(root, Use::Read, None)?;
    }
    for root in &policy.writable {
        builder.allow(root, Use::Write, None)?;
    }
    let descriptor = Option::<OwnedFd>::from(builder.ruleset).ok_or_else(|| io::Error::other("Landlock is off"))?;
    Ok((descriptor, builder.coverage))
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

struct Builder<'a> {
    ruleset: RulesetCreated,
    coverage: Coverage,
    protected: &'a Protected,
}

impl Builder<'_> {
    /// Allows `path`, which is in the folder `parent`, or else as much as can be of what is below it.
    fn allow(&mut self, path: &Path, usage: Use, parent: Option<FileId>) -> io::Result<()> {
        let off_limits = if usage == Use::Read { &self.protected.hidden } else { &self.protected.frozen };
        let Some(file) = open_without_following(path)? else { return Ok(()) };
        let Ok(metadata) = file.metadata() else { return Ok(()) };
        let id = FileId::of(&metadata);
        if metadata.is_symlink() || off_limits.has_id(id) || off_limits.has_path(path) {
            return Ok(());
        }
        if path.starts_with("/proc") {
            // Its files go through the broker, which shows a child only its own processes.
            self.add_rule(&file, AccessFs::ReadDir.into());
            return Ok(());
        }
        if off_limits.is_above(id) || path.parent().is_none() {
            return self.allow_entries(path, usage, id);
        }
        let Some(rights) = rights(&metadata, usage, parent, off_limits) else { return Ok(()) };
        if self.add_rule(&file, rights) {
            self.coverage.readable.insert(id);
            if usage == Use::Write {
                self.coverage.writable.insert(id);
            }
        }
        Ok(())
    }

    fn allow_entries(&mut self, folder: &Path, usage: Use, id: FileId) -> io::Result<()> {
        let listed = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        // A folder such as `/home` may let us pass and not list it.
        let entries: BTreeSet<_> = listed.chain(self.protected.route_in(folder).cloned()).collect();
        entries.iter().try_for_each(|entry| self.allow(entry, usage, Some(id)))
    }

    /// Landlock refuses rules on a few special file systems, which only leaves the child with less.
    fn add_rule(&mut self, file: &File, rights: BitFlags<AccessFs>) -> bool {
        (&mut self.ruleset).add_rule(PathBeneath::new(file, rights)).is_ok()
    }
}

/// `None` leaves a file to the broker, which goes by its name. A rule would stay with the file if it were renamed over
/// a protected one. Only a program needs a rule, since the broker cannot run it.
fn rights(metadata: &Metadata, usage: Use, parent: Option<FileId>, off_limits: &Group) -> Option<BitFlags<AccessFs>> {
    let rights = match usage {
        Use::Read => AccessFs::from_read(RIGHTS),
        Use::Write => AccessFs::from_all(RIGHTS) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
    };
    if metadata.is_dir() {
        return Some(rights);
    }
    let is_program = metadata.mode() & 0o111 != 0;
    let could_be_draft = !is_program && parent.is_some_and(|parent| off_limits.is_parent(parent));
    let is_left_to_broker = metadata.is_file() && (usage == Use::Write || could_be_draft);
    (!is_left_to_broker).then(|| rights & AccessFs::from_file(RIGHTS))
}

/// `None` if the file is missing or out of reach.
fn open_without_following(path: &Path) -> io::Result<Option<File>> {
    use rustix::io::Errno;
    match rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
        Ok(file) => Ok(Some(file.into())),
        Err(shortage @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(shortage.into()),
        Err(_) => Ok(None),
    }
}
