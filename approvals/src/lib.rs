//! Calls that wait for a person. All state is in the store, so each step may run on another replica.
//!
//! This crate serves no HTTP and writes no audit row: the gateway holds the calls, and the admin crate shows the inbox.
//!
//! - `call` says when two calls are the same, and `deciders` who may approve one.
//! - A `request` is what is stored: pending, then approved or rejected, and then used.
//! - `asking` is a caller's side, which ends in the proof that an approval is [`Spent`]. `deciding` is an approver's.
//! - `board` follows the store, to wake the calls that wait and to count each caller's requests.
//! - `notice` is what the webhook is sent.

mod asking;
mod board;
mod call;
mod deciders;
mod deciding;
mod notice;
mod request;

use std::sync::Arc;

use config::Secret;
use store::Store;

use self::board::Board;
pub use self::{
    asking::{Spent, Standing, Ticket},
    board::Watching,
    call::{Call, Definition, MAX_ARGUMENTS, MAX_DEPTH, Unfit},
    deciders::{Decider, Seal},
    deciding::Ruling,
    notice::{Notice, webhook_secret},
    request::{Decision, Details, Id, Request, State},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("no request has that id: it may have expired, or a newer one for the same call has taken its place")]
    NotFound,
    /// This person may not, for the reason given.
    #[error("{0}")]
    Forbidden(String),
    #[error("this request has already been {0}")]
    Settled(&'static str),
    #[error("a reason can have at most {} characters", deciding::MAX_REASON)]
    LongReason,
}

/// The requests of all replicas.
pub struct Approvals {
    store: Store,
    board: Arc<Board>,
    /// Ids are stored in the clear, and without a key one could try arguments against them.
    digest_key: [u8; 32],
}

impl Approvals {
    /// `secret` is the sealing secret, which replicas share. Nothing is opened until a call needs an approval.
    pub fn new(store: Store, secret: &Secret) -> Self {
        let digest_key = blake3::derive_key("toolweir approvals 1", secret.expose().as_bytes());
        Self { board: Board::following(&store), store, digest_key }
    }

    /// How many requests wait for a decision, on all replicas.
    pub fn pending(&self) -> usize {
        self.board.pending()
    }
}
