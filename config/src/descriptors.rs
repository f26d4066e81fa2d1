//! How the process's limit on open files is shared, so that connections cannot take what reloading and the audit log need.
//!
//! The system always hands out the lowest free descriptor. So a high number means that all below it are in use, whatever
//! for, and nothing has to be counted.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use rustix::process::{Resource, getrlimit};

/// The limit on open files, of which callers' connections leave a quarter free, and at most 1,024.
///
/// Upstreams may use half of that reserve, and the admin listener a quarter. The last quarter is for the gateway's files.
#[derive(Debug, Clone, Copy)]
pub struct DescriptorLimit(u64);

impl DescriptorLimit {
    /// The limit as it is now. It can be changed from outside while the process runs.
    pub fn current() -> Self {
        Self(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))
    }

    /// Whether a caller's connection may keep `socket`.
    pub fn admits_caller(self, socket: impl AsFd) -> bool {
        self.leaves_free(socket, self.reserve())
    }

    /// Fails if there is no room for another child, or another connection to an upstream.
    pub fn check_upstream_room(self) -> io::Result<()> {
        let lowest_free = io::stderr().as_fd().try_clone_to_owned()?;
        let has_room = self.leaves_free(lowest_free, self.reserve() / 2);
        has_room.then_some(()).ok_or_else(|| io::Error::other("toolweir is near its limit on open files"))
    }

    /// How many connections the admin listener may have.
    pub fn admin_connections(self) -> usize {
        (self.reserve() as usize / 4).max(1)
    }

    fn reserve(self) -> u64 {
        (self.0 / 4).min(1024)
    }

    fn leaves_free(self, descriptor: impl AsFd, free: u64) -> bool {
        (descriptor.as_fd().as_raw_fd() as u64) < self.0 - free
    }
}
