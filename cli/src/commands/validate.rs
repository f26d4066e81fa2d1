//! `toolweir validate`.

use std::process::ExitCode;

use config::Config;

use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let config = Config::load(global.config_path()?)?;
    output::line(format_args!("{} is valid", config.path.display()))?;
    Ok(ExitCode::SUCCESS)
}
