//! A legacy upstream's requests to the client.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, Weak},
};

use mcp::{Message, rpc};

use super::Lease;
use crate::{Failure, clock::Paused};

#[derive(Debug)]
pub struct Question {
    pub request: Message,
    pub responder: Responder,
}

/// Answers one question. While it lives, the idle timeout of the call waits. Dropped unanswered, it sends an error.
pub struct Responder {
    lease: Lease,
    /// Raw. `None` once answered.
    id: Option<Box<str>>,
    open: Arc<()>,
    _paused: Paused,
}

impl Question {
    pub(super) fn new(request: Message, lease: Lease, paused: Paused) -> Self {
        let id = request.id().map(|id| id.raw().into());
        Self { request, responder: Responder { lease, id, open: Arc::new(()), _paused: paused } }
    }

    pub(super) fn while_open(&self) -> Weak<()> {
        Arc::downgrade(&self.responder.open)
    }

    pub(super) fn id(&self) -> Cow<'_, str> {
        self.request.id().map(rpc::canonical_id).unwrap_or_default()
    }
}

impl Responder {
    /// Sends a notification about the question, such as the client's progress on it.
    pub async fn notify(&self, notification: String) -> Result<(), Failure> {
        self.lease.post(notification).await
    }

    /// Takes a raw result, or a raw error object.
    pub async fn answer(mut self, answer: Result<&str, &str>) -> Result<(), Failure> {
        let id = self.id.take().unwrap_or_default();
        let response = match answer {
            Ok(result) => rpc::result(&id, result),
            Err(error) => rpc::error(Some(&id), error),
        };
        self.lease.post(response).await
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            let error = rpc::error_object(rpc::INTERNAL_ERROR, "No client is there to answer this request.", None);
            self.lease.post_later(rpc::error(Some(id), &error));
        }
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").field("id", &self.id).finish_non_exhaustive()
    }
}
