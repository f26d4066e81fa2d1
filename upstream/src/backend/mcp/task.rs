//! Asking a server how a task stands.

use std::sync::{Arc, Weak};

use mcp::{Method, extension, json};

use super::session::Session;
use crate::{
    common::{FailureKind, within},
    guards::TaskState,
};

/// A task, on the session that started it. It does not keep that session alive.
#[derive(Clone)]
pub(crate) struct TaskProbe {
    session: Weak<Session>,
    params: Arc<str>,
}

impl TaskProbe {
    pub(super) fn new(session: Weak<Session>, id: &str) -> Self {
        Self { session, params: format!(r#"{{"taskId":{}}}"#, json::quote(id)).into() }
    }

    pub async fn state(self) -> TaskState {
        let Some(session) = self.session.upgrade() else { return TaskState::Over };
        let capabilities = format!(r#"{{"extensions":{{"{}":{{}}}}}}"#, extension::TASKS);
        let mut request = session.internal_request(Method::GetTask, &self.params);
        request.client.capabilities = &capabilities;
        match within(session.context.config.timeout, session.run(request)).await {
            Ok(response) => match response.result().and_then(|task| task.text_of("status")).as_deref() {
                Some("working") => TaskState::Working,
                Some("input_required") => TaskState::WaitingForInput,
                _ => TaskState::Over,
            },
            // A server that is too busy to answer may well be busy with the task.
            Err(failure) if failure.kind == FailureKind::Timeout => TaskState::Working,
            Err(_) => TaskState::Over,
        }
    }
}
