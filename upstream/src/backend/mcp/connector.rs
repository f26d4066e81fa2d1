//! What the handshakes with one server share: where it is, and what it was found to speak.

use std::sync::Arc;

use config::Transport;
use mcp::Revision;
use parking_lot::Mutex;

use super::{
    copies::Copies,
    session::{Session, SessionContext},
    stdio::StderrTail,
};
use crate::{common::SetupError, net::Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Modern,
    Legacy,
    OldSse,
}

pub(crate) struct Connector {
    pub context: Arc<SessionContext>,
    /// One for each URL; none for a child process.
    pub origins: Vec<Arc<Origin>>,
    pub copies: Arc<Copies>,
    /// The standard error of the child that was started last.
    pub last_child: Mutex<Option<StderrTail>>,
    pub(super) detected: Mutex<Detected>,
}

/// What the last handshake found, which the next one tries first.
#[derive(Default)]
pub(super) struct Detected {
    pub dialect: Option<Dialect>,
    pub revision: Option<Revision>,
    /// The revision to ask for in `initialize`, for a server that refuses the newest.
    pub offer: Option<Revision>,
    /// Set while `dialect` is only known from an earlier run of the gateway.
    recalled: Option<Recalled>,
}

struct Recalled {
    /// The raw `serverInfo` of that run. Another version of the server may speak another era.
    server_info: Option<String>,
}

impl Connector {
    pub fn new(context: Arc<SessionContext>) -> Result<Self, SetupError> {
        let origins = match &context.config.transport {
            Transport::Http(http) => Origin::all(http, context.config.connect_timeout)?,
            Transport::Stdio(_) => Vec::new(),
        };
        let copies = Copies::new(&context.config);
        Ok(Self { context, origins, copies, last_child: Mutex::default(), detected: Mutex::default() })
    }

    pub fn revision(&self) -> Option<Revision> {
        self.detected.lock().revision
    }

    /// Skips the probe for as long as the server gives this `serverInfo` and accepts `initialize`.
    pub fn recall_legacy(&self, server_info: Option<String>) {
        let recalled = Some(Recalled { server_info });
        *self.detected.lock() = Detected { dialect: Some(Dialect::Legacy), recalled, ..Detected::default() };
    }

    /// Forgets a recalled era if `session` shows that the server has changed since. Returns whether it did.
    pub(super) fn forget_if_changed(&self, session: &Session) -> bool {
        let mut detected = self.detected.lock();
        let Some(recalled) = detected.recalled.take() else { return false };
        let has_changed = session.description().is_some_and(|now| now.server_info != recalled.server_info);
        let is_in_doubt = has_changed && !session.is_modern() && self.context.config.protocol.is_none();
        if is_in_doubt {
            detected.dialect = None;
        }
        is_in_doubt
    }
}
