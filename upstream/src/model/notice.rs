//! What an upstream tells the owner of its lists.

use std::sync::Arc;

use mcp::ListKind;

/// A session that belongs to one caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub caller: Arc<str>,
    pub session: u64,
}

/// News that bears on an upstream's lists. No `owner` means the gateway's own connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The server sent `list_changed`. This comes before any response that followed it on the same stream.
    Announced { owner: Option<Owner>, kind: ListKind },
    /// Any list may have changed: the upstream connected or reconnected, or its status changed.
    Stale { owner: Option<Owner> },
    /// A caller's session has closed.
    Ended(Owner),
    /// This caller's own credential was replaced or forgotten.
    CredentialChanged(Arc<str>),
}

/// Delivers notices synchronously, so its caller must hold no lock that the receiver could need.
pub(crate) type NoticeSink = Arc<dyn Fn(Notice) + Send + Sync>;
