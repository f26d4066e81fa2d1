//! Files of the log that someone removed or overwrote while it was open.

use std::sync::Arc;

use parking_lot::Mutex;

/// Counts them for [`Status`](crate::Status), where they stay until the gateway restarts. Clones share the count.
#[derive(Clone, Default)]
pub struct Incidents(Arc<Mutex<(u64, Option<String>)>>);

impl Incidents {
    /// Logs and counts one. `what` says what happened, and whether rows were lost.
    pub fn report(&self, what: String) {
        tracing::error!("{what}");
        let (count, latest) = &mut *self.0.lock();
        *count += 1;
        *latest = Some(what);
    }

    pub fn count(&self) -> u64 {
        self.0.lock().0
    }

    pub fn latest(&self) -> Option<String> {
        self.0.lock().1.clone()
    }
}
