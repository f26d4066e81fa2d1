//! A worker takes the calls that are ready through the pipeline together, a stage at a time.
//!
//! One call's path is more code than the processor's nearest caches hold, and one stage's is not. Writes that follow each
//! other also find the peer still awake. Together that saves about a tenth of the CPU under load. A lone call waits for
//! nothing: its stage ends, and it is next.
//!
//! The stages end when the head is read, the intent is written (in `audit`), the upstream's request is made, its response
//! is read, and the reply is ready to leave.

use tokio::runtime::{Builder, Runtime};

/// How many sockets' news a worker takes at once. Calls beyond that would push each other out of the cache.
const BATCH: usize = 64;
/// Enough to finish a batch before the sockets and timers are looked at again.
const POLLS_BETWEEN_LOOKS: u32 = 8 * BATCH as u32;

pub(crate) fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().max_io_events_per_tick(BATCH).event_interval(POLLS_BETWEEN_LOOKS).enable_all().build()
}

/// Goes to the back of the run queue. Tokio's `yield_now` would also cost a poll of the sockets.
pub(crate) fn end_of_stage() -> impl Future<Output = ()> {
    futures_lite::future::yield_now()
}
