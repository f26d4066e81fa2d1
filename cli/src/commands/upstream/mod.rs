//! `toolweir upstream`.

pub mod import;
mod login;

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
    /// Sign in to an upstream that uses OAuth
    Login(login::Args),
    /// Forget the tokens of a sign-in
    Logout { name: String },
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Import(args) => import::run(args, global),
        Action::Login(args) => login::login(args, global),
        Action::Logout { name } => login::logout(&name, global),
    }
}
