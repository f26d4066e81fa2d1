//! What goes to an upstream, and what comes back.

use std::sync::Arc;

use http::HeaderMap;
use mcp::{ClientInfo, Edits, Message};
use policy::Effect;

use crate::{Failure, Question};

/// On whose behalf we speak.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    pub caller: &'a Arc<str>,
    pub client: ClientInfo<'a>,
}

/// A caller's request, for [`Upstream::send`](crate::Upstream::send).
pub struct Call<'a> {
    pub request: &'a Message,
    /// Splices to make in `request`. The id, the progress token and the name are replaced in any case.
    pub edits: Edits<'a>,
    /// `Mcp-Param-*`, which only modern HTTP upstreams get.
    pub headers: HeaderMap,
    pub peer: Peer<'a>,
    /// What the upstream is to seem to do with this call.
    pub fault: Option<Effect>,
    /// For a request about one task: the upstream's own id of it.
    pub task_id: Option<&'a str>,
    /// Asked after every wait, and last before the request is written. `false` fails the call as not permitted.
    pub still_allowed: &'a (dyn Fn() -> bool + Sync),
}

/// Fails if the caller has lost its access since its permit was made.
pub(crate) fn readmit(still_allowed: &(dyn Fn() -> bool + Sync)) -> Result<(), Failure> {
    if still_allowed() { Ok(()) } else { Err(Failure::not_permitted("the caller lost its access while it waited")) }
}

/// A message from an upstream, in its own bytes.
#[derive(Debug)]
pub enum Event {
    Notification(Message),
    Question(Question),
    Response(Message),
}

impl Event {
    pub fn message(&self) -> &Message {
        match self {
            Self::Notification(message) | Self::Response(message) => message,
            Self::Question(question) => &question.request,
        }
    }

    /// Roughly the memory that it takes while it waits in a queue.
    pub(crate) fn weight(&self) -> usize {
        self.message().text().len() + 512
    }
}
