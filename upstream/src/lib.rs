//! The MCP client: transports, sessions and health of upstream servers, and the seam where faults act.
//!
//! An [`Upstream`] is one configured server. A call to it is an [`Exchange`], which makes a trip on a session: a child
//! process, a legacy session, or for a modern HTTP server nothing more than its address. A session's bytes travel
//! through `net` or `stdio`.
//!
//! This crate never decides access, and never sends again a request that may have run.

mod announced;
mod backoff;
mod breaker;
pub mod bridge;
mod budget;
mod call;
mod client;
mod clock;
mod context;
mod credentials;
mod exchange;
mod failure;
mod fault;
mod gate;
mod health;
mod list;
mod net;
mod notice;
mod probe;
mod redact;
mod resend;
mod session;
mod stdio;
mod supervise;
mod upstream;
mod watch;

pub use budget::buffered_bytes;
pub use call::{Call, Event, Peer};
pub use client::{Client, ClientOptions, Habits, Handler};
pub use credentials::{ListingTurn, oauth};
pub use exchange::Exchange;
pub use failure::{Failure, FailureKind, SetupError};
pub use fault::Fault;
pub use health::{Health, Status};
pub use list::Listing;
pub use notice::{Notice, Owner};
pub use probe::{Probe, ProbedTool, Stage, Timings, probe};
pub use session::{Description, Question, Responder};
pub use stdio::Process;
pub use upstream::Upstream;
pub use watch::{Interest, Watch};
