//! What commands that wait share: a runtime, and the signals that end them.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// As a shell reports Ctrl-C.
pub const EXIT_INTERRUPTED: u8 = 130;

/// Does not wait for background work once `command` has ended.
pub fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// Ctrl-C and SIGTERM, which no longer end the process by themselves once this exists.
pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    pub fn new() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
