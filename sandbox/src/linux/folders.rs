//! Folders that are made before a child starts, so that Landlock has a rule for them.
//!
//! In a folder that is made later, directly in one above a protected file, only the broker can act. It cannot run a
//! program or bind a socket for the child, which package runners do in their caches and browsers in `TMPDIR`.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::{policy::Policy, resolve::resolve};

/// Where `npx` and `uvx` install what they run, below `HOME`.
const CACHES: [&str; 3] = [".npm", ".cache", ".local"];

pub fn make_caches(child: &config::Stdio, policy: &Policy) {
    let Some(home) = variable(child, "HOME") else { return };
    for cache in CACHES {
        make_if_uncovered(&home.join(cache), policy);
    }
}

/// A folder to use as `TMPDIR`, if the usual one is above a protected file.
pub fn make_temporary(child: &config::Stdio, policy: &Policy) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = variable(child, "TMPDIR").unwrap_or(Path::new("/tmp")).join(format!("toolweir-{user}"));
    let is_needed = make_if_uncovered(&folder, policy);
    // Anyone can make this name in `/tmp` first.
    let is_private =
        fs::symlink_metadata(&folder).is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o77 == 0);
    (is_needed && is_private).then_some(folder)
}

fn variable<'a>(child: &'a config::Stdio, name: &str) -> Option<&'a Path> {
    child.env.get(name).map(|value| Path::new(value.expose())).filter(|path| path.is_absolute())
}

/// Makes `folder` if the child may, and no rule on a folder above would cover it. Returns whether that is the case.
fn make_if_uncovered(folder: &Path, policy: &Policy) -> bool {
    let Ok(folder) = resolve(folder, true, &mut ()) else { return false };
    let is_uncovered = folder.folder_ids().next().is_some_and(|parent| policy.protected.frozen.is_above(parent));
    let is_listed = policy.writable.contains(&folder.path);
    let is_needed = (is_uncovered || is_listed) && policy.may_change(&folder);
    if is_needed {
        // If this fails, the child could not have made it either.
        _ = DirBuilder::new().recursive(true).mode(0o700).create(&folder.path);
    }
    is_needed
}
