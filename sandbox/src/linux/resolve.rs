//! Following a path as the kernel would, one component at a time.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use rustix::io::Errno;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// A file's identity, whatever it is called. Landlock's rules are tied to this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// Where a path leads. Its end need not exist.
pub struct Resolved {
    /// Absolute, and without `.`, `..` or a link that was to be followed.
    pub path: PathBuf,
    /// One for each component of `path`, the root included. `None` for what is missing or out of reach.
    steps: Vec<Option<Metadata>>,
}

impl Resolved {
    /// What is at the path.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.steps.last()?.as_ref()
    }

    /// The folders above the path and what is at it, as far as they exist.
    pub fn ids(&self) -> impl Iterator<Item = FileId> {
        self.steps.iter().flatten().map(FileId::of)
    }

    /// The folders above the path, as far as they exist.
    pub fn folder_ids(&self) -> impl Iterator<Item = FileId> {
        self.steps.iter().rev().skip(1).flatten().map(FileId::of)
    }
}

/// Sees the steps of a resolution, and may read links its own way.
pub trait Visitor {
    fn visit(&mut self, _path: &Path, _metadata: Option<&Metadata>) {}

    fn read_link(&mut self, link: &Path, _metadata: &Metadata) -> io::Result<PathBuf> {
        fs::read_link(link)
    }
}

impl Visitor for () {}

/// Resolves the absolute `path`. A link at its end is followed only with `follow_last`.
pub fn resolve(path: &Path, follow_last: bool, visitor: &mut impl Visitor) -> io::Result<Resolved> {
    let mut resolved = Resolved { path: "/".into(), steps: vec![Some(fs::metadata("/")?)] };
    let mut pending: Vec<OsString> = names(path).rev().collect();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == ".." {
            if resolved.path.pop() {
                resolved.steps.pop();
            }
            continue;
        }
        resolved.path.push(name);
        let metadata = fs::symlink_metadata(&resolved.path).ok();
        visitor.visit(&resolved.path, metadata.as_ref());
        let follows = follow_last || !pending.is_empty();
        let Some(link) = metadata.as_ref().filter(|metadata| follows && metadata.is_symlink()) else {
            resolved.steps.push(metadata);
            continue;
        };
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        let target = visitor.read_link(&resolved.path, link)?;
        resolved.path.pop();
        if target.is_absolute() {
            resolved.path = "/".into();
            resolved.steps.truncate(1);
        }
        pending.extend(names(&target).rev());
    }
    Ok(resolved)
}

fn names(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let is_step = |component: &Component| matches!(component, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_step).map(|component| component.as_os_str().into())
}
