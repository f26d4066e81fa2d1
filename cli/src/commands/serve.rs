//! `toolweir serve`.

use std::{os::unix::net::UnixDatagram, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Global, logging, memory,
    runtime::{StopSignals, block_on},
};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let mut watch = config::Watch::new(global.config_path()?);
    let config = config::once_written(|| watch.load())?;
    logging::start(config.log);
    memory::return_when_unused()?;
    block_on(async {
        let mut stop = StopSignals::new()?;
        // People send SIGHUP to reload, which happens by itself. Unhandled, it would end the process and every call.
        let _hangup = signal(SignalKind::hangup())?;
        let service = admin::Service::start(watch, config)?;
        notify_systemd();
        service.run(async || stop.requested().await).await;
        Ok(ExitCode::SUCCESS)
    })
}

/// With `Type=notify`, `systemctl start` waits for this, and so fails on a bad file or a busy port.
fn notify_systemd() {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(error) = UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", path)) {
        tracing::warn!(%error, "cannot tell systemd that the gateway has started");
    }
}
