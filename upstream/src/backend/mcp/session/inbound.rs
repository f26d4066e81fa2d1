//! Who gets each message that an upstream sends.

use std::sync::Arc;

use mcp::{Document, Edits, Kind, ListKind, Malformed, Message, Method, Node, meta, rpc};

use super::{Lease, Session, context::explain, router::HOLD};
use crate::{
    common::{Failure, FailureKind},
    model::{Event, Notice, OpenQuestions, Question},
};

/// An id or progress token that could be one of ours. Some servers give `7` back as `"7"` or `7.0`.
pub(crate) fn minted(value: Option<Node<'_>>) -> Option<u64> {
    let raw = value?.raw();
    raw.parse().or_else(|_| raw.strip_suffix(".0").unwrap_or(raw).trim_matches('"').parse()).ok()
}

/// The messages of a batch.
pub(crate) fn unbatch(bytes: &[u8]) -> Result<Vec<Message>, Malformed> {
    Message::split_batch(bytes)?.into_iter().map(Message::parse).collect()
}

impl Session {
    /// Takes a line or event from a stream that all requests share. Returns whether it was MCP.
    pub fn receive_bytes(self: &Arc<Self>, bytes: &[u8]) -> bool {
        let outcome = if Message::is_batch(bytes) {
            unbatch(bytes).map(|batch| batch.into_iter().for_each(|message| self.receive(message)))
        } else {
            Message::from_bytes_lossy(bytes.to_vec()).map(|message| self.receive(message))
        };
        outcome.map_or_else(|malformed| self.fail_addressee(bytes, &malformed), |()| true)
    }

    /// Fails the request that a broken response was meant for, so that it need not wait for its timeout.
    fn fail_addressee(&self, bytes: &[u8], malformed: &Malformed) -> bool {
        let text = String::from_utf8_lossy(bytes);
        let id = match Document::shallow(&*text) {
            Ok(document) if document.root().get("method").is_some() => None,
            Ok(document) if document.root().get("jsonrpc").is_some() => minted(document.root().get("id")),
            // A line of a JSON log can have an `id` too.
            Ok(document) => ["result", "error"]
                .iter()
                .find_map(|member| document.root().get(member).and(minted(document.root().get("id")))),
            Err(_) => {
                let head = &text[..text.floor_char_boundary(100)];
                let is_response =
                    head.starts_with('{') && head.contains(r#""jsonrpc""#) && !head.contains(r#""method""#);
                self.router.only_request().filter(|_| is_response)
            }
        };
        id.is_some_and(|id| self.router.fail(id, Failure::invalid(malformed.to_string())))
    }

    pub(super) fn receive(self: &Arc<Self>, message: Message) {
        let limit = self.context.limits.each;
        match (message.kind(), minted(message.id())) {
            (Kind::Result | Kind::Error, Some(id)) => _ = self.router.deliver(id, Event::Response(message), limit),
            // The server could not read a request. Its words go to no caller, as we cannot be sure whose that was.
            (Kind::Error, None) if message.id().is_none() && self.is_private() && self.is_about_request(&message) => {
                if let Some(id) = self.router.only_request() {
                    let failure = Failure::new(FailureKind::Error, "it could not read the request", "");
                    self.router.fail(id, explain(failure, message, &self.context.credentials));
                }
            }
            (Kind::Result | Kind::Error, None) => {}
            (Kind::Request, _) => {
                if let Some(question) = self.question(message, &self.questions) {
                    self.attribute(Event::Question(question));
                }
            }
            (Kind::Notification, _) => self.receive_notification(message),
        }
    }

    /// Many servers answer a notification with an error that has no id, and the next request is in flight by then.
    fn is_about_request(&self, error: &Message) -> bool {
        self.revision().is_none() || error.error_code() == Some(rpc::PARSE_ERROR)
    }

    fn receive_notification(self: &Arc<Self>, message: Message) {
        let limit = self.context.limits.each;
        if let Some(listen) = minted(message.meta(meta::SUBSCRIPTION_ID)) {
            _ = self.router.deliver(listen, Event::Notification(message), limit);
            return;
        }
        let Some(message) = self.absorb(message) else { return };
        match message.method() {
            Some(Method::Progress) => {
                let Some(token) = minted(message.param(meta::PROGRESS_TOKEN)) else { return };
                if let Err(event) = self.router.deliver(token, Event::Notification(message), limit) {
                    self.relay_task_progress(token, event.message());
                }
            }
            Some(Method::Cancelled) if self.is_modern() => {
                if let Some(listen) = minted(message.param("requestId")) {
                    self.router.fail(listen, Failure::lost("the server ended the subscription"));
                }
            }
            Some(Method::TaskStatus) => _ = self.tell_watchers(Event::Notification(message)),
            _ => self.attribute(Event::Notification(message)),
        }
    }

    /// Answers a ping. Any other request is a question, which counts in `open` until it is answered.
    pub(super) fn question(self: &Arc<Self>, request: Message, open: &OpenQuestions) -> Option<Question> {
        if request.method() == Some(Method::Ping) {
            self.post_later(rpc::result(request.id()?.raw(), "{}"));
            return None;
        }
        Some(Question::new(request, Arc::new(Lease::new(self.clone())), open.clone()))
    }

    /// Acts on a notification that is about the server and not about a call, and gives any other back.
    pub(super) fn absorb(&self, notification: Message) -> Option<Message> {
        let method = notification.method();
        let mut lists = ListKind::ALL.into_iter().filter(|kind| method == Some(kind.changed())).peekable();
        if lists.peek().is_some() {
            for kind in lists {
                (self.context.on_notice)(Notice::Announced { owner: self.owner.clone(), kind });
            }
        } else if method == Some(Method::ResourceUpdated) && !self.context.inspects() {
            self.subscriptions.deliver(&notification);
        } else {
            return Some(notification);
        }
        None
    }

    /// Finds a recipient for what names no request. On a shared session, a guess could show it to the wrong caller.
    fn attribute(self: &Arc<Self>, event: Event) {
        if !self.is_private() {
            return;
        }
        let Err(event) = self.router.attribute(event, self.context.limits.each) else { return };
        let Err(event) = self.tell_watchers(event) else { return };
        if self.router.hold(event).is_ok() {
            let session = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(HOLD).await;
                drop(session.upgrade().map(|session| session.router.take_expired()));
            });
        }
    }

    fn tell_watchers(&self, event: Event) -> Result<(), Event> {
        if !self.is_private() {
            return Err(event);
        }
        self.context.watchers.deliver(
            self.owner.as_ref().map(|owner| owner.caller.clone()),
            &self.identity.capabilities,
            event,
        )
    }

    /// Restores the client's own progress token. A task outlives its request, so the gateway no longer can.
    fn relay_task_progress(&self, token: u64, progress: &Message) {
        let (Some(theirs), Some(ours)) = (self.router.task_token(token), progress.param(meta::PROGRESS_TOKEN)) else {
            return;
        };
        let mut edits = Edits::new();
        edits.replace(ours, theirs);
        if let Ok(restored) = Message::parse(progress.edited(edits)) {
            _ = self.tell_watchers(Event::Notification(restored));
        }
    }
}
