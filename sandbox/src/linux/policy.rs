//! What one child may read and change: its `sandbox` settings, less the gateway's own files.

use std::{
    env,
    fs::Metadata,
    io,
    path::{Path, PathBuf},
};

use super::{
    mounts::Mounts,
    protected::Protected,
    resolve::{Resolved, Visitor, resolve},
};
use crate::{Cause, registry};

/// What programs need in order to run, and so can read whatever `read` says.
const SYSTEM: [&str; 13] = [
    "/bin",
    "/etc",
    "/etc/resolv.conf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/proc",
    "/sbin",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/usr",
];
/// What programs can use whatever `write` says.
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// What a program in `PREFIX/bin` needs of `PREFIX`.
const INSTALLATION: [&str; 5] = ["bin", "lib", "lib64", "pyvenv.cfg", "ssl"];

pub struct Policy {
    /// Real paths, fixed when the child starts. Includes all that is writable.
    pub readable: Vec<PathBuf>,
    /// Real paths, fixed when the child starts.
    pub writable: Vec<PathBuf>,
    pub network: bool,
    pub protected: Protected,
    mounts: Mounts,
    /// The version of the registry that `protected` was located for.
    version: u64,
}

impl Policy {
    pub fn new(child: &config::Stdio, sandbox: &config::Sandbox, mounts: Mounts) -> Result<Self, Cause> {
        let mut policy = Self {
            readable: vec!["/".into()],
            writable: vec!["/".into()],
            network: sandbox.network,
            protected: Protected::default(),
            mounts,
            version: 0,
        };
        policy.refresh()?;
        if let Some(write) = &sandbox.write {
            policy.writable = real_paths(write.iter().cloned().chain(DEVICES.map(PathBuf::from)));
            write.iter().try_for_each(|path| policy.check_rule("write", path))?;
        }
        if let Some(read) = &sandbox.read {
            read.iter().try_for_each(|path| policy.check_rule("read", path))?;
            // What the child can change, it can already read, and could turn into a link to anywhere.
            let program = program_files(child).into_iter().filter(|path| policy.writable_link(path).is_none());
            let certificates = root_certificates(child).filter(|path| policy.check_rule("read", path).is_ok());
            let listed = read.iter().cloned().chain(SYSTEM.map(PathBuf::from)).chain(program).chain(certificates);
            policy.readable = [real_paths(listed), policy.writable.clone()].concat();
        }
        Ok(policy)
    }

    /// Locates the gateway's files anew, since links can be swapped and a reload can name more.
    pub fn refresh(&mut self) -> io::Result<()> {
        let version = registry::version();
        self.protected = Protected::locate(&registry::files(), &self.mounts)?;
        self.version = version;
        Ok(())
    }

    /// Whether the gateway has named more files since the last [`Policy::refresh`].
    pub fn is_outdated(&self) -> bool {
        self.version != registry::version()
    }

    pub fn may_read(&self, file: &Resolved) -> bool {
        let hidden = &self.protected.hidden;
        is_within(&file.path, &self.readable) && !hidden.has_path(&file.path) && !file.ids().any(|id| hidden.has_id(id))
    }

    /// Whether the child may write, create, remove, rename or link `file`, or change its mode.
    pub fn may_change(&self, file: &Resolved) -> bool {
        let frozen = &self.protected.frozen;
        is_within(&file.path, &self.writable)
            && !frozen.has_path(&file.path)
            && !file.ids().any(|id| frozen.has_id(id))
            && !self.protected.is_on_route(&file.path)
    }

    fn check_rule(&self, setting: &'static str, path: &Path) -> Result<(), Cause> {
        let real = resolve(path, true, &mut ())?.path;
        let off_limits = if setting == "write" { &self.protected.frozen } else { &self.protected.hidden };
        if off_limits.has_path(&real) {
            return Err(Cause::ProtectedPath { setting, path: path.into() });
        }
        self.writable_link(path).map_or(Ok(()), |link| Err(Cause::WritableLink { setting, link }))
    }

    /// A link on the way to `path` that the child can replace, which would widen a rule at its next start.
    fn writable_link(&self, path: &Path) -> Option<PathBuf> {
        let mut links = Links::default();
        _ = resolve(path, true, &mut links);
        links.0.into_iter().find(|link| is_within(link, &self.writable) && !self.protected.is_on_route(link))
    }
}

#[derive(Default)]
struct Links(Vec<PathBuf>);

impl Visitor for Links {
    fn visit(&mut self, path: &Path, metadata: Option<&Metadata>) {
        if metadata.is_some_and(Metadata::is_symlink) {
            self.0.push(path.into());
        }
    }
}

fn is_within(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

fn real_paths(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.filter_map(|path| Some(resolve(&path, true, &mut ()).ok()?.path)).collect()
}

/// The files and folders that the child's variables tell it to trust.
fn root_certificates(child: &config::Stdio) -> impl Iterator<Item = PathBuf> {
    let values = config::CA_VARIABLES.into_iter().filter_map(|name| child.env.get(name));
    values.flat_map(|value| env::split_paths(value.expose())).filter(|path| path.is_absolute())
}

/// The child's program, and the libraries that were installed with it.
fn program_files(child: &config::Stdio) -> Vec<PathBuf> {
    let search_path = child.env.get("PATH").map_or("", |path| path.expose());
    // Joining keeps an absolute command as it is.
    let mut candidates = env::split_paths(search_path).map(|folder| child.cwd.join(folder).join(&child.command));
    let Some(program) = candidates.find(|path| path.is_file()) else { return Vec::new() };
    let mut files = vec![program.clone()];
    let real = program.canonicalize().ok();
    for spelling in [Some(program), real].iter().flatten() {
        let prefix = spelling.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        files.extend(prefix.iter().flat_map(|prefix| INSTALLATION.map(|part| prefix.join(part))));
    }
    files
}
