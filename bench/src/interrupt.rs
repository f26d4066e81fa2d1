//! Ctrl-C and SIGTERM end a run at its next step, so that its servers and scratch folders go with it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Catches the two signals from now on, on a thread of its own.
pub fn listen() -> Result<()> {
    let runtime = crate::client::runtime()?;
    let _context = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        REQUESTED.store(true, Relaxed);
    });
    Ok(())
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Fails once a signal has come, so that `?` unwinds the run.
pub fn check() -> Result<()> {
    ensure!(!is_requested(), "interrupted");
    Ok(())
}
