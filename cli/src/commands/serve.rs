//! `toolweir serve`.

use std::process::ExitCode;

use crate::{
    Global, logging,
    runtime::{Stop, block_on},
};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut watch = config::Watch::new(global.config_path()?);
    let config = watch.load()?;
    logging::start(config.log);
    block_on(async {
        let mut stop = Stop::new()?;
        admin::Service::start(watch, config)?.run(async || stop.requested().await).await;
        Ok(ExitCode::SUCCESS)
    })
}
