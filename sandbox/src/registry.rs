//! The files that this process keeps from all its children.
//!
//! The list belongs to the process and only grows. A reload can name a new secret while children run, and a secret that
//! the configuration no longer names may still be in use, as `data_dir` is until the next start.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicU64, Ordering},
};

use config::OwnFiles;
use parking_lot::Mutex;

static FILES: LazyLock<Mutex<Arc<OwnFiles>>> = LazyLock::new(|| {
    // Whoever replaces the binary is the gateway after its next start.
    let read_only = std::env::current_exe().into_iter().collect();
    Mutex::new(Arc::new(OwnFiles { read_only, ..OwnFiles::default() }))
});
static VERSION: AtomicU64 = AtomicU64::new(0);

/// Keeps these files from every confined child from now on, also from those that already run.
pub fn protect(more: &OwnFiles) {
    let mut files = FILES.lock();
    if more.hidden.is_subset(&files.hidden) && more.read_only.is_subset(&files.read_only) {
        return;
    }
    let files = Arc::make_mut(&mut files);
    files.hidden.extend(more.hidden.iter().cloned());
    files.read_only.extend(more.read_only.iter().cloned());
    VERSION.fetch_add(1, Ordering::SeqCst);
}

pub(crate) fn files() -> Arc<OwnFiles> {
    FILES.lock().clone()
}

/// Changes whenever [`files`] does.
pub(crate) fn version() -> u64 {
    VERSION.load(Ordering::SeqCst)
}
