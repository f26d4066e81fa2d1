//! HTTP/1.1 toward upstreams.
//!
//! A connection has no task of its own. Whoever waits for its reply polls it, and between requests it rests in a pool
//! that belongs to the thread. A call therefore costs one write and one read, and wakes no other task.

mod connection;
mod get_stream;
mod origin;
mod pool;
mod reply;
mod resumption;
mod route;

pub(crate) use get_stream::{GetStream, OpenError};
pub(crate) use origin::Origin;
pub(crate) use reply::{Bookmark, Reply};
pub(crate) use resumption::Resumption;
pub(crate) use route::Route;
