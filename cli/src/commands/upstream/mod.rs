//! `toolweir upstream`.

pub mod import;

use std::process::ExitCode;

use crate::Global;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add the MCP servers listed in an agent client's file
    Import(import::Args),
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Import(args) => import::run(args, global),
    }
}
