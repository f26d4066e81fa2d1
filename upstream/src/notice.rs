//! What an upstream tells the keeper of the catalog.

use std::{collections::VecDeque, sync::Arc};

use mcp::ListKind;
use parking_lot::Mutex;
use tokio::sync::mpsc::{Sender, error::TrySendError};

/// A connection that belongs to one caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub caller: Arc<str>,
    pub session: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A list may have changed. No `kind` means all of them: the upstream connected, or its health changed.
    Changed {
        upstream: Arc<str>,
        owner: Option<Owner>,
        kind: Option<ListKind>,
    },
    Ended {
        upstream: Arc<str>,
        owner: Owner,
    },
}

/// Sends notices without waiting. While the reader is behind, repeats fold into one and none is lost.
pub(crate) struct Notices {
    sender: Mutex<Option<Sender<Notice>>>,
    backlog: Arc<Mutex<VecDeque<Notice>>>,
}

impl Notices {
    pub fn new(sender: Sender<Notice>) -> Self {
        Self { sender: Mutex::new(Some(sender)), backlog: Arc::default() }
    }

    pub fn close(&self) {
        self.sender.lock().take();
    }

    pub fn send(&self, notice: Notice) {
        let Some(sender) = self.sender.lock().clone() else { return };
        let mut backlog = self.backlog.lock();
        if !backlog.is_empty() {
            if !backlog.contains(&notice) {
                backlog.push_back(notice);
            }
        } else if let Err(TrySendError::Full(notice)) = sender.try_send(notice)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            backlog.push_back(notice);
            runtime.spawn(flush(sender, self.backlog.clone()));
        }
    }
}

async fn flush(sender: Sender<Notice>, backlog: Arc<Mutex<VecDeque<Notice>>>) {
    while let Ok(room) = sender.reserve().await {
        let mut backlog = backlog.lock();
        if let Some(notice) = backlog.pop_front() {
            room.send(notice);
        }
        if backlog.is_empty() {
            return;
        }
    }
    backlog.lock().clear();
}
