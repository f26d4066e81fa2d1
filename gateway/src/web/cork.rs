//! Joins writes that pingora would send apart.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// While it is in, a connection ignores flushes. pingora flushes a stream's head, each chunk and the end by themselves,
/// and each flush is a system call and a packet.
#[derive(Clone, Default)]
pub(crate) struct Cork(Arc<AtomicBool>);

/// Dropping it takes the cork out. What was held leaves with the next flush.
pub(super) struct Corked<'a>(&'a Cork);

impl Cork {
    pub fn is_in(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn put_in(&self) -> Corked<'_> {
        self.0.store(true, Relaxed);
        Corked(self)
    }
}

impl Drop for Corked<'_> {
    fn drop(&mut self) {
        self.0.0.store(false, Relaxed);
    }
}
