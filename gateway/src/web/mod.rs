//! HTTP as clients speak it: a request's head and body, and the way back. It knows nothing of what a request asks.

mod activity;
mod body;
mod head;
mod reply;
pub(crate) mod stages;

pub(crate) use self::{
    activity::{Activity, ConnectionState},
    body::{UNCOUNTED, read_body},
    head::{Arrival, Peer, is_our_host},
    reply::{Gone, HttpReply, KEEP_ALIVE, Part, Reply},
};
