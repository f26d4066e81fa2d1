//! `toolweir completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use crate::{Cli, output};

#[derive(clap::Args)]
#[command(after_help = "Try it in bash:  source <(toolweir completions bash)")]
pub struct Args {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics when it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "toolweir", &mut script);
    output::write_safe(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
