//! `toolweir ready`: a health check for images that have no curl. It needs neither a token nor a valid configuration.

use std::process::ExitCode;

use admin::Client;
use config::Secret;

use crate::{Global, connect, output, runtime::block_on};

pub fn run(global: &Global) -> ExitCode {
    let asked = block_on(async {
        let endpoints = connect::endpoints(&global.config_path()?)?;
        Ok(Client::local(&endpoints, &Secret::default())?.ready().await?)
    });
    // Docker reserves the exit code 2, so every failure is 1.
    asked.inspect_err(|error| output::note(format_args!("{error:#}"))).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
