//! One module for each command, with its `Args` and its `run`.

mod validate;

use std::process::ExitCode;

use crate::Global;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the configuration and report every mistake
    Validate(validate::Args),
}

impl Command {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Self::Validate(args) => validate::run(args, global),
        }
    }
}
