//! The `toolweir` command. It parses arguments and prints; the other crates do the work.
//!
//! `commands` has a module for each command. They share `connect` (which gateway is meant), `output` (safe printing and
//! exit codes), `runtime` (waiting, and signals), `logging`, `memory` and `arguments`.

mod arguments;
mod commands;
mod connect;
mod logging;
mod memory;
mod output;
mod runtime;

use std::{path::PathBuf, process::ExitCode};

use admin::human;
use clap::Parser;

/// A usage or configuration error. A command whose check fails returns [`ExitCode::FAILURE`] itself.
const EXIT_ERROR: u8 = 2;

/// An MCP gateway: namespaced tools, per-key grants, an audit log and live faults.
#[derive(Parser)]
#[command(name = "toolweir", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: commands::Command,
}

/// Options that every command takes.
#[derive(clap::Args)]
pub struct Global {
    /// The configuration file [default: ./toolweir.toml, or the one in your configuration folder]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
}

impl Global {
    pub fn config_path(&self) -> Result<PathBuf, config::Error> {
        config::locate(self.config.as_deref())
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match cli.command.run(&cli.global) {
        Ok(code) => code,
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            match error.downcast_ref() {
                Some(report @ config::Error::Invalid(_)) => output::note(report),
                _ => output::note(format_args!("error: {error:#}")),
            }
            ExitCode::from(EXIT_ERROR)
        }
    }
}
