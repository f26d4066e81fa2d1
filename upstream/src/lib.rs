//! The gateway's side of its upstream servers: transports, sessions, credentials, health and limits.
//!
//! An [`Upstream`] is one of the gateway's servers, and a [`Client`] is the same for a command. This crate never
//! decides access, and never sends again a request that may have run.
//!
//! A caller's request or subscription takes a [`Permit`]. Only these need none: the handshake, lists, health checks,
//! answers to a server's questions, notifications, [`Upstream::watch_unsolicited`], and whatever a [`Client`] sends.
//!
//! The layers, from the bottom up. Each imports only from those before it.
//!
//! 1. `common`: failures, backoff, the memory budget, the helper threads of [`offload`], redaction and shutdown.
//! 2. `net`: HTTP/1.1 connections and replies. `credentials`: OAuth tokens and callers' own accounts, on top of that.
//! 3. `model`: the calls, events, lists, watches and notices that cross the backend seam.
//! 4. `guards`: the permit check, health, the breaker, the concurrency limit, deadlines and faults.
//! 5. `backend`: the seam, and behind it REST APIs, and MCP over HTTP and stdio with its sessions and resending.
//! 6. `exchange` takes one call through the guards to the backend, and `upstream` assembles the parts.
//!    `following` keeps them in step with the stored accounts.
//! 7. For commands: `client`, `acting` as a caller, the connection test in `probe`, and the stdio [`bridge`].

mod acting;
mod backend;
pub mod bridge;
mod client;
mod common;
mod credentials;
mod exchange;
mod following;
mod guards;
mod model;
mod net;
mod probe;
mod upstream;

pub use acting::Acting;
pub use backend::{
    mcp::{ClientOptions, HttpQuirks, Process},
    rest::{Survey, survey},
};
pub use client::{Client, Handler};
pub use common::{Backoff, Failure, FailureKind, Reservation, SetupError, buffered_bytes, offload};
pub use credentials::{AccountBook, AccountSummary, Returned, StoredAccount, Visitor, oauth};
pub use exchange::Exchange;
pub use guards::{Health, Permit, Status, Topic};
pub use model::{Call, Description, Event, Interest, Listing, Notice, Owner, Peer, Question, Responder, Watch};
pub use probe::{Probe, ProbedTool, Stage, Timings, probe};
pub use upstream::Upstream;
