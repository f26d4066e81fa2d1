//! Which file a command means.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::Error;

pub const FILE_NAME: &str = "toolweir.toml";

/// `explicit`, else `./toolweir.toml`, else the file in the user's configuration folder.
pub fn locate(explicit: Option<&Path>) -> Result<PathBuf, Error> {
    if let Some(path) = explicit {
        return Ok(path.into());
    }
    // A dangling link or an unreadable file here is an error to show, and no reason to use another file.
    let present = |path: &PathBuf| path.symlink_metadata().is_ok();
    let here = Some(PathBuf::from(FILE_NAME)).filter(present);
    here.or_else(|| user_path().filter(present)).ok_or(Error::NotFound)
}

/// `toolweir/toolweir.toml` under `$XDG_CONFIG_HOME` or `~/.config`.
pub fn user_path() -> Option<PathBuf> {
    Some(config_home()?.join("toolweir").join(FILE_NAME))
}

pub(crate) fn config_home() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    xdg.or_else(|| Some(env::home_dir()?.join(".config")))
}
