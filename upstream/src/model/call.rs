//! What goes to an upstream, and what comes back.

use std::sync::Arc;

use http::HeaderMap;
use mcp::{ClientInfo, Edits, Message, Revision};
use policy::Effect;

use super::question::Question;

/// The caller on whose behalf a request is made, and how its client describes itself.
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
    /// The definition by which the call was admitted.
    pub definition: Option<&'a str>,
    /// Asked after every wait, and last before the request is written. `false` fails the call as not permitted.
    pub still_allowed: &'a (dyn Fn() -> bool + Sync),
}

/// A call as a backend gets it: admitted, and with the upstream's own name among its edits.
pub(crate) struct BackendCall<'a> {
    pub request: &'a Message,
    pub edits: Edits<'a>,
    /// The upstream's own name for what the request is about. `None` leaves the request's own.
    pub name: Option<&'a str>,
    pub definition: Option<&'a str>,
    pub headers: HeaderMap,
    pub peer: Peer<'a>,
}

/// What is known of a call's latest attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttemptInfo {
    pub id: u64,
    pub revision: Revision,
    pub status: Option<u16>,
    /// Which of the upstream's URLs it went to.
    pub url_index: Option<usize>,
}

/// A message from an upstream, in its own bytes.
#[derive(Debug)]
pub enum Event {
    Notification(Message),
    Question(Question),
    Response(Message),
}

impl Event {
    /// The message, whichever kind it is.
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
