//! Merged lists, each worked out once for all callers who see the same.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use compact_str::CompactString;
use config::Name;
use dashmap::DashMap;
use mcp::ListKind;
use policy::ViewId;

const MAX_BYTES: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 256;

/// All that a merged list depends on, apart from the catalogs and the faults that its cache was made for.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Audience {
    pub view: ViewId,
    pub endpoint: Option<CompactString>,
    pub kind: ListKind,
    pub is_modern: bool,
    /// The ids of the lists that the caller's own sessions have given.
    pub own_lists: Vec<u64>,
    /// The caller's key, while a fault hides tools.
    pub hidden_from: Option<Name>,
}

/// Each part is filled in when it is first needed: a stream needs only the digest.
#[derive(Default)]
pub(crate) struct Cached {
    pub digest: OnceLock<u64>,
    pub text: OnceLock<Bytes>,
    pub searchable: OnceLock<Arc<Searchable>>,
}

/// For the id of each list in which a search can find something, which of its tools.
pub(crate) type Searchable = foldhash::HashMap<u64, Box<[bool]>>;

#[derive(Default)]
pub(crate) struct ListCache {
    entries: DashMap<Audience, Arc<Cached>, foldhash::fast::RandomState>,
    bytes: AtomicUsize,
}

impl ListCache {
    pub fn get(&self, audience: Audience) -> Arc<Cached> {
        if let Some(cached) = self.entries.get(&audience) {
            return cached.clone();
        }
        self.charge(BYTES_PER_ENTRY);
        self.entries.entry(audience).or_default().clone()
    }

    /// Counts what an entry has grown by. A cache that is full starts over, since its audiences may be long gone.
    pub fn charge(&self, bytes: usize) {
        if self.bytes.fetch_add(bytes, Relaxed) > MAX_BYTES {
            self.bytes.store(0, Relaxed);
            self.entries.clear();
        }
    }
}
