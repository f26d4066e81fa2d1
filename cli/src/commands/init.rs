//! `toolweir init`.

use std::{path::Path, process::ExitCode};

use anyhow::Context;

use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    // A file here would hide a new one in the user's folder, so it is the one that already exists.
    let path = global.config_path().ok().or_else(config::user_path);
    let path = path.context("there is no home folder: name a file with -c")?;
    config::init(&path)?;
    output::line(path.display())?;

    let is_default = config::locate(None).is_ok_and(|found| same_file(&found, &path));
    let option = if is_default { "" } else { " -c FILE" };
    output::note(format_args!(
        "Add your MCP servers to that file, then:\n  \
         toolweir{option} key create my-agent --grant read\n  \
         toolweir{option} serve"
    ));
    Ok(ExitCode::SUCCESS)
}

fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}
