//! Paths as the file writes them.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use crate::Error;

pub(crate) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(Error::io("read", path))
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// `written`, starting at `base`, or at the home folder after a `~`.
pub(crate) fn resolve(base: &Path, written: &Path) -> PathBuf {
    let at_home = written.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| base.join(written)).components().collect()
}

/// Where an absolute path leads through symlinks and `..`, also when its end does not exist yet.
pub(crate) fn real(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}
