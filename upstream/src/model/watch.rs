//! Messages that belong to no call: resource updates, task changes, and whatever a caller's own session says unasked.

use std::sync::Arc;

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    call::Event,
    mailbox::{Mailbox, Registration},
};

/// What a watch is to hear.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// Resources, by the upstream's own URIs. An update may name a resource below one of them.
    pub uris: Vec<String>,
    /// Tasks of a modern upstream. A legacy one tells of its tasks unsolicited.
    pub task_ids: Vec<String>,
    /// Logs, questions and task messages from the caller's own session, whenever it has one. This starts none.
    pub unsolicited: bool,
}

/// A stream of such messages, which lasts across reconnects. Dropping it unsubscribes.
pub struct Watch {
    /// The resources and tasks that a modern upstream left out when it acknowledged the subscription.
    pub declined: Vec<String>,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) registration: Option<Registration>,
    /// Keeps the subscriptions in force.
    pub(crate) task: Option<AbortOnDropHandle<()>>,
    stopping: CancellationToken,
}

impl Watch {
    pub(crate) fn new(stopping: CancellationToken) -> Self {
        Self { declined: Vec::new(), mailbox: Arc::default(), registration: None, task: None, stopping }
    }

    /// The next message, or `None` once the upstream shuts down. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.stopping.run_until_cancelled(self.mailbox.pop()).await
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").field("declined", &self.declined).finish_non_exhaustive()
    }
}
