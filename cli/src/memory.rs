//! The allocator, and how a gateway gives memory back to the system.

use std::{io, thread, time::Duration};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A block of this size goes back as it is freed, or memory would pass `limits.max_buffered` by what was freed lately.
const AT_ONCE_KIB: std::ffi::c_long = 3 << 10;
/// Under the four seconds after which mimalloc has the next thread that frees something do it, which may be a worker.
const PERIOD: Duration = Duration::from_secs(2);

/// Left alone, mimalloc gives memory back only in the course of other work, and so keeps it while the gateway is idle.
pub fn return_when_unused() -> io::Result<()> {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, AT_ONCE_KIB);
    let purge = || loop {
        thread::sleep(PERIOD);
        mimalloc::collect(true);
    };
    thread::Builder::new().name("purge".into()).spawn(purge).map(drop)
}
