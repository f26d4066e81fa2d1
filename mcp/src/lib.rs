//! The Model Context Protocol as bytes: message views, framing, headers and translation between revisions.
//!
//! Nothing here does I/O, and nothing serializes a peer's JSON again: a [`Message`] is the text that was sent plus an
//! outline of it, and [`Edits`] splice the few values that must change. The other crates speak MCP through this one,
//! and it depends on none of them.
//!
//! - Text: [`json`] checks, outlines and splices it; `message` reads one JSON-RPC message, and [`rpc`] writes our own.
//! - Vocabulary: `revision`, `method` and `capabilities`, with [`translate`] for what differs between revisions.
//! - Transports: `lines` and [`sse`] frame messages; [`headers`] and [`mirror`] hold HTTP's headers to the body.

mod capabilities;
pub mod contents;
pub mod headers;
pub mod json;
mod lines;
mod message;
mod method;
pub mod mirror;
#[cfg(test)]
mod properties;
mod revision;
pub mod rpc;
pub mod sse;
pub mod translate;

pub use capabilities::{Capabilities, ClientInfo};
pub use json::{Document, Edits, Node};
pub use lines::{LineDecoder, TooLong, push_line};
pub use message::{Kind, MAX_DEPTH, Malformed, Message};
pub use method::{ListKind, LogLevel, Method};
pub use revision::{Revision, UnknownRevision};

/// Keys that the specification reserves in `_meta`.
pub mod meta {
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
    pub const PROGRESS_TOKEN: &str = "progressToken";
    pub const TRACEPARENT: &str = "traceparent";
}

/// Identifiers under `capabilities.extensions`.
pub mod extension {
    pub const TASKS: &str = "io.modelcontextprotocol/tasks";
    pub const APPS: &str = "io.modelcontextprotocol/ui";
}
