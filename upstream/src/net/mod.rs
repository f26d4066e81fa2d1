//! HTTP/1.1 toward upstreams.
//!
//! A connection has no task of its own. Whoever waits for its reply polls it, and between requests it rests in a pool
//! that belongs to the thread. A call therefore costs one write and one read, and wakes no other task.

mod connection;
mod origin;
mod pool;
mod public;
mod reply;
mod token;

pub(crate) use self::{
    origin::Origin,
    public::PublicAddresses,
    reply::{Reply, StreamPosition},
    token::Token,
};
