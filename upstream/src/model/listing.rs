//! What a server says of itself, and what it lists.

use std::time::Duration;

use mcp::{Capabilities, Revision};
use serde_json::value::RawValue;

/// What a server says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub revision: Revision,
    /// A raw JSON object.
    pub capabilities: String,
    /// A raw JSON object.
    pub server_info: Option<String>,
    pub instructions: Option<String>,
    /// The whole result of `initialize` or `server/discover`, for a client that inspects.
    pub verbatim: Option<String>,
}

impl Description {
    /// Whether a capability, such as `["resources", "subscribe"]`, is advertised.
    pub fn has(&self, path: &[&str]) -> bool {
        Capabilities::new(&self.capabilities).has(path)
    }
}

/// All pages of one list.
#[derive(Debug, Default)]
pub struct Listing {
    pub items: Vec<Box<RawValue>>,
    /// The shortest of the pages' cache hints.
    pub ttl: Option<Duration>,
    /// Whether the server's capabilities name the list, or it has tools although they do not. If not, it is empty.
    pub is_advertised: bool,
    /// Whether the server will announce changes to the list.
    pub is_announced: bool,
}
