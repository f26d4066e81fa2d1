//! Which file a command means.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{Error, paths};

pub const FILE_NAME: &str = "toolweir.toml";

/// `explicit`, else `./toolweir.toml` or the file in the user's configuration folder, if there is only one.
///
/// Any program that can write in this folder, such as a child of the gateway, could otherwise stand in its own.
pub fn locate(explicit: Option<&Path>) -> Result<PathBuf, Error> {
    if let Some(path) = explicit {
        return Ok(path.into());
    }
    // A dangling link or an unreadable file here is an error to show, and no reason to use another file.
    let present = |path: &PathBuf| path.symlink_metadata().is_ok();
    let here = Some(PathBuf::from(FILE_NAME)).filter(present);
    match (here, user_path().filter(present)) {
        (Some(here), Some(own)) if paths::real(&paths::absolute(&here)?) != paths::real(&own) => {
            Err(Error::Refused(format!(
                "there is a {FILE_NAME} in this folder and another at {}: name one with -c, and first read this one \
                 if you did not put it here",
                own.display()
            )))
        }
        (here, own) => here.or(own).ok_or(Error::NotFound),
    }
}

/// `toolweir/toolweir.toml` under `$XDG_CONFIG_HOME` or `~/.config`.
pub fn user_path() -> Option<PathBuf> {
    Some(config_home()?.join("toolweir").join(FILE_NAME))
}

pub(crate) fn config_home() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    xdg.or_else(|| Some(env::home_dir()?.join(".config")))
}
