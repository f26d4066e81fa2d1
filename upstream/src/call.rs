//! What goes to an upstream, and what comes back.

use std::sync::Arc;

use http::HeaderMap;
use mcp::{ClientInfo, Edits, Message};

use crate::{Fault, Question};

/// On whose behalf we speak.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    pub caller: &'a Arc<str>,
    pub client: ClientInfo<'a>,
}

pub struct Call<'a> {
    pub request: &'a Message,
    /// Splices to make in `request`. The id and progress token are replaced in any case.
    pub edits: Edits<'a>,
    /// The upstream's own name for the tool, prompt, resource or task, for `Mcp-Name`.
    pub name: Option<&'a str>,
    /// `Mcp-Param-*`, which only modern HTTP upstreams get.
    pub headers: HeaderMap,
    pub peer: Peer<'a>,
    pub fault: Option<Fault>,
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
