//! What commands that wait share: a runtime, and the signals that end them.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The exit code with which a shell reports Ctrl-C: 128 plus SIGINT.
pub const EXIT_INTERRUPTED: u8 = 130;

/// Runs `command` on a new single-threaded runtime. Background work is abandoned once it has ended.
pub fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// Ctrl-C and SIGTERM, which no longer end the process by themselves once this exists.
pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Also catches SIGHUP (a closed terminal) and SIGQUIT, for a command that must clean up after itself. Under
    /// `nohup`, SIGHUP stays ignored.
    pub fn or_hangup(mut self) -> io::Result<Self> {
        if !is_ignored(SignalKind::hangup()) {
            self.0.push(signal(SignalKind::hangup())?);
        }
        self.0.push(signal(SignalKind::quit())?);
        Ok(self)
    }

    /// Waits for the next of the signals.
    pub async fn requested(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Whether this process was started with `kind` ignored. Only Linux says.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
