//! The MCP client: transports, sessions and health of upstream servers, and the seam where faults act.
//!
//! An [`Upstream`] is one of the gateway's servers, and a [`Client`] is the same for a command. This crate builds on
//! `config` and `mcp`. It never decides access, and never sends again a request that may have run.
//!
//! - A `call` is an `exchange`: past the `breaker` and the `gate`, under a `clock` and perhaps a `fault`, `resend` puts
//!   it on a `session`, which is a child process, a legacy session, or just a modern server's address.
//! - Bytes travel through `net` or `stdio`, with `credentials` and within a `budget`. A `failure` says whether the call
//!   may have run, in words that `redact` has cleaned.
//! - Between calls: `supervise` keeps `health`; `list`, `notice` and `announced` feed the catalog; `watch` and `mailbox`
//!   carry what belongs to no call. They share a `context`.
//! - For commands: `client`, the connection test in `probe`, and the stdio [`bridge`].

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
mod mailbox;
mod net;
mod notice;
mod probe;
mod recovery;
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
