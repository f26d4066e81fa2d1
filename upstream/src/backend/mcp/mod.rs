//! The MCP backend. From the bottom up:
//!
//! - `recovery` has the rules for resending. `http` and `stdio` carry messages to a server and to a child process.
//! - A `session` is one conversation over either, and routes what the server sends. `child` feeds it a child's output.
//! - `copies` decides when a child may start, and `connector` remembers what the server speaks.
//! - `handshake` opens a session, `table` holds it, and `pool` decides who shares which.
//! - `call`, `list`, `watch` and `supervise` are what the seam asks for.

mod call;
mod child;
mod connector;
mod copies;
mod handshake;
mod http;
mod list;
mod pool;
mod recovery;
mod session;
mod stdio;
mod supervise;
mod table;
mod task;
mod watch;

pub(crate) use self::task::TaskProbe;
pub(crate) use self::{
    call::McpCall,
    http::{GetStream, MirrorCache, OpenError, Resumption, Route, add_modern_headers},
    pool::SessionPool,
    recovery::{check_shows_session_lost, is_session_lost},
    session::{Lease, SessionContext, result_of},
    stdio::StderrTail,
};
pub use self::{http::HttpQuirks, session::ClientOptions, stdio::Process};
pub(super) use self::{list::list, supervise::supervise, watch::watch};
