//! `toolweir serve`.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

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
        // People send it to reload, which happens by itself. Unhandled, it would end every call.
        let _hangup = signal(SignalKind::hangup())?;
        admin::Service::start(watch, config)?.run(async || stop.requested().await).await;
        Ok(ExitCode::SUCCESS)
    })
}
