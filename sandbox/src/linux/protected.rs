//! Where the gateway's own files are at one moment, by name and by identity.

use std::{
    collections::{BTreeSet, HashSet},
    fs::Metadata,
    io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use config::OwnFiles;

use super::{
    mounts::Mounts,
    resolve::{FileId, Resolved, Visitor, resolve},
};

/// How the names of drafts and backups go on after that of their file.
const DRAFT_SUFFIXES: [&str; 9] = ["~", "#", ".tmp", ".new", ".old", ".bak", ".orig", ".draft", ".sw"];

#[derive(Default)]
pub struct Protected {
    /// What a child can neither read nor change.
    pub hidden: Group,
    /// What a child cannot change. Includes all that is hidden.
    pub frozen: Group,
    /// Every folder and link on the way to a protected file. Replacing one would replace the file.
    route: BTreeSet<PathBuf>,
    folded_route: HashSet<PathBuf>,
}

/// Files and folders that are protected alike, each with all that is below it.
#[derive(Default)]
pub struct Group {
    /// Folded, as by [`fold`].
    paths: BTreeSet<PathBuf>,
    ids: HashSet<FileId>,
    /// The folders on the way to them.
    above: HashSet<FileId>,
    /// The folders that hold one directly.
    parents: HashSet<FileId>,
}

impl Protected {
    pub fn locate(files: &OwnFiles, mounts: &Mounts) -> io::Result<Self> {
        let mut protected = Self::default();
        let hidden = files.hidden.iter().map(PathBuf::as_path).chain(mounts.other_procs());
        for path in hidden {
            protected.add(path, true, mounts)?;
        }
        for path in &files.read_only {
            protected.add(path, false, mounts)?;
        }
        Ok(protected)
    }

    fn add(&mut self, path: &Path, is_hidden: bool, mounts: &Mounts) -> io::Result<()> {
        let mut route = Route::default();
        let target = match resolve(path, true, &mut route) {
            // A loop of links leads to no file. Its links must still stay as they are.
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => None,
            outcome => Some(outcome?),
        };
        // A source may be `/dev/null`, or a pipe such as `/dev/fd/63`. Neither keeps anything.
        let is_stream = |target: &Resolved| {
            target.path.starts_with("/proc") || target.metadata().is_some_and(|it| it.file_type().is_char_device())
        };
        if target.as_ref().is_some_and(is_stream) {
            return Ok(());
        }
        let mut targets = Vec::from_iter(target);
        let aliases: Vec<_> = targets.iter().flat_map(|target| mounts.aliases(&target.path)).collect();
        let link_aliases: Vec<_> = route.links.iter().flat_map(|link| mounts.aliases(link)).collect();
        for alias in aliases {
            targets.push(resolve(&alias, false, &mut route)?);
        }
        for alias in link_aliases {
            resolve(&alias, false, &mut route)?;
        }
        for target in &targets {
            self.frozen.add(target);
            if is_hidden {
                self.hidden.add(target);
            }
        }
        self.frozen.above.extend(route.folders);
        self.folded_route.extend(route.paths.iter().map(|path| fold(path)));
        self.route.extend(route.paths);
        Ok(())
    }

    /// Whether `path` is a folder or link on the way to a protected file, or such a file itself.
    pub fn is_on_route(&self, path: &Path) -> bool {
        path.parent().is_none() || self.folded_route.contains(&fold(path))
    }

    /// The steps of the route that are directly in `folder`.
    pub fn route_in(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        self.route.iter().filter(move |path| path.parent() == Some(folder))
    }
}

impl Group {
    fn add(&mut self, target: &Resolved) {
        self.paths.insert(fold(&target.path));
        self.ids.extend(target.metadata().map(FileId::of));
        self.above.extend(target.folder_ids());
        self.parents.extend(target.folder_ids().next());
    }

    /// Whether `path` is a member, a draft of one, or below either.
    pub fn has_path(&self, path: &Path) -> bool {
        let path = fold(path);
        self.paths.iter().any(|member| {
            let below_folder = member.parent().and_then(|folder| path.strip_prefix(folder).ok());
            let sibling = below_folder.and_then(|rest| rest.iter().next()?.to_str());
            path.starts_with(member) || sibling.is_some_and(|sibling| is_draft(sibling, member))
        })
    }

    /// Whether the file is a member, under whatever name.
    pub fn has_id(&self, id: FileId) -> bool {
        self.ids.contains(&id)
    }

    pub fn is_above(&self, folder: FileId) -> bool {
        self.above.contains(&folder)
    }

    pub fn is_parent(&self, folder: FileId) -> bool {
        self.parents.contains(&folder)
    }

    /// Whether a Landlock rule on one of `granted` would reach a member.
    pub fn is_reached_from(&self, granted: &HashSet<FileId>) -> bool {
        !self.ids.is_disjoint(granted) || !self.above.is_disjoint(granted)
    }
}

/// What a resolution passed through.
#[derive(Default)]
struct Route {
    paths: Vec<PathBuf>,
    links: Vec<PathBuf>,
    folders: Vec<FileId>,
}

impl Visitor for Route {
    fn visit(&mut self, path: &Path, metadata: Option<&Metadata>) {
        self.paths.push(path.into());
        match metadata {
            Some(metadata) if metadata.is_symlink() => self.links.push(path.into()),
            Some(metadata) if metadata.is_dir() => self.folders.push(FileId::of(metadata)),
            _ => {}
        }
    }
}

/// `path` in a form that is the same for all its spellings. Some file systems ignore letter case. Kubernetes writes each
/// version of a volume into a new folder such as `..2027_01_04`, before any link points there.
fn fold(path: &Path) -> PathBuf {
    // The usual case, and several times faster.
    if let Some(text) = path.to_str().filter(|text| text.is_ascii() && !text.contains("/..")) {
        return text.to_ascii_lowercase().into();
    }
    let names = path.iter().map(|name| name.to_string_lossy());
    names.filter(|name| !name.starts_with("..")).map(|name| name.to_uppercase().to_lowercase()).collect()
}

/// Whether `sibling` is named as the files are that editors write beside `file`, to rename them over it or as a backup.
fn is_draft(sibling: &str, file: &Path) -> bool {
    let is_from_sed = sibling.len() == 9 && sibling.starts_with("sed") && sibling.chars().all(char::is_alphanumeric);
    if is_from_sed || sibling.starts_with(".toolweir-edit-") {
        return true;
    }
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let Some(suffix) = sibling.trim_start_matches(['.', '#']).strip_prefix(name.trim_start_matches('.')) else {
        return false;
    };
    // `token.db` is no draft of `token`, but whatever starts with `toolweir.toml` is about that file.
    let is_distinctive = file.extension().is_some() && !suffix.is_empty();
    is_distinctive || DRAFT_SUFFIXES.iter().any(|draft| suffix.starts_with(draft))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_spellings_and_drafts_are_protected_and_lookalikes_are_not() {
        let paths = ["/app/toolweir.toml", "/app/token", "/app/data", "/run/secrets/..2027_01/github"];
        let group = Group { paths: paths.map(|path| fold(Path::new(path))).into(), ..Group::default() };
        let protected = [
            "/app/data/secrets.json",
            "/APP/Toolweir.TOML",
            "/app/.toolweir.toml.swp",
            "/app/#toolweir.toml#",
            "/app/toolweir.toml___jb_tmp___",
            "/app/token.new",
            "/app/sedA1b2C3",
            "/app/.toolweir-edit-x",
            "/run/secrets/..2027_02/github",
        ];
        for path in protected {
            assert!(group.has_path(Path::new(path)), "{path}");
        }
        for path in ["/app", "/app/data.db", "/app/tokenizer.json", "/app/work/token", "/run/secrets/..2027_02/ca.pem"]
        {
            assert!(!group.has_path(Path::new(path)), "{path}");
        }
    }
}
