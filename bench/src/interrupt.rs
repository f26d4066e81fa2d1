//! Ctrl-C and SIGTERM end a run at its next step, so that its servers and scratch folders go with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

static ASKED: AtomicBool = AtomicBool::new(false);

pub fn listen() -> Result<()> {
    let runtime = crate::client::runtime()?;
    let _context = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        ASKED.store(true, Relaxed);
    });
    Ok(())
}

pub fn asked() -> bool {
    ASKED.load(Relaxed)
}

pub fn check() -> Result<()> {
    ensure!(!asked(), "interrupted");
    Ok(())
}
