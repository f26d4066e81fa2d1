//! `toolweir serve`.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use crate::Global;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut watch = config::Watch::new(global.config_path()?);
    let config = watch.load()?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_ansi(false).init();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let server = admin::Service::start(watch, config)?;
        let stop = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        server.run(stop).await;
        Ok(ExitCode::SUCCESS)
    })
}
