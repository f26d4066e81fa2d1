//! Whether a file is still open for writing. Its first half could be valid, and grant more than the whole.
//!
//! Linux tells the file's owner and root outright. Any other reader has to follow the file's events from before the
//! write. Neither works on other systems, or for a write made on another machine.

#[cfg(target_os = "linux")]
mod linux;

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

#[cfg(target_os = "linux")]
use linux::{WriteEvents, has_writer};
#[cfg(not(target_os = "linux"))]
use unsupported::{WriteEvents, has_writer};

use crate::Error;

/// How long a start waits for a file that is still being written.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// Repeats `load` for up to 10 s, while it fails because a file is open for writing.
pub fn once_written<T>(mut load: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match load() {
            Err(Error::BeingWritten(_)) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            loaded => return loaded,
        }
    }
}

/// Whether some process is known to have `path` open for writing.
pub fn is_open_for_writing(path: &Path) -> bool {
    has_writer(path) == Some(true)
}

/// Whether `is_open` holds for 100 ms. A program that renames a new file into place may close it only afterwards.
pub(crate) fn stays_open(mut is_open: impl FnMut() -> bool) -> bool {
    for _ in 0..20 {
        if !is_open() {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Answers for files that are read again and again, also when they belong to another user.
#[derive(Debug, Default)]
pub(crate) struct Writers(WriteEvents);

impl Writers {
    /// Prepares to answer for later writes to `path`. Call it after each read.
    pub fn follow(&mut self, path: &Path) {
        if path.is_file() && has_writer(path).is_none() {
            self.0.follow(path);
        }
    }

    /// `None` if there is no telling.
    pub fn is_open(&mut self, path: &Path) -> Option<bool> {
        has_writer(path).or_else(|| self.0.is_open(path))
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::path::Path;

    pub fn has_writer(_: &Path) -> Option<bool> {
        None
    }

    #[derive(Debug, Default)]
    pub struct WriteEvents;

    impl WriteEvents {
        pub fn follow(&mut self, _: &Path) {}

        pub fn is_open(&mut self, _: &Path) -> Option<bool> {
            None
        }
    }
}
