//! The client's side of a behaviour test: it keeps notifications and gives the scripted answers.

use std::{collections::VecDeque, sync::Arc};

use mcp::{Message, extension};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use upstream::{Event, Handler, Watch};

use crate::check::file::Answers;

/// The most notifications kept. Beyond this, the oldest is dropped.
const MAX_KEPT: usize = 10_000;

#[derive(Clone)]
pub struct Inbox(Arc<Shared>);

struct Shared {
    answers: Answers,
    /// The method and `params` of each notification that no step has taken yet.
    notifications: Mutex<VecDeque<(String, Value)>>,
    arrived: Notify,
}

impl Inbox {
    pub fn new(answers: Answers) -> Self {
        Self(Arc::new(Shared { answers, notifications: Mutex::default(), arrived: Notify::new() }))
    }

    pub fn capabilities(&self, follows_tasks: bool) -> String {
        let Answers { roots, sampling, elicitation } = &self.0.answers;
        let offers = [
            ("roots", roots.is_some(), json!({})),
            ("sampling", sampling.is_some(), json!({})),
            ("elicitation", elicitation.is_some(), json!({"form": {}})),
            ("extensions", follows_tasks, json!({extension::TASKS: {}})),
        ];
        offers
            .into_iter()
            .filter(|(_, offered, _)| *offered)
            .map(|(name, _, how)| (name, how))
            .collect::<Value>()
            .to_string()
    }

    pub fn push(&self, method: &str, params: Value) {
        let mut notifications = self.0.notifications.lock();
        if notifications.len() >= MAX_KEPT {
            notifications.pop_front();
        }
        notifications.push_back((method.into(), params));
        self.0.arrived.notify_one();
    }

    /// Waits for the next notification of a kind, and takes its `params`. Cancel-safe.
    pub async fn take(&self, method: &str) -> Value {
        loop {
            if let Some(params) = self.try_take(method) {
                return params;
            }
            self.0.arrived.notified().await;
        }
    }

    fn try_take(&self, method: &str) -> Option<Value> {
        let mut notifications = self.0.notifications.lock();
        let place = notifications.iter().position(|(other, _)| other == method)?;
        notifications.remove(place).map(|(_, params)| params)
    }

    /// Receives what the server sends outside any request, until the handle is dropped.
    pub fn follow(&self, mut watch: Watch) -> AbortOnDropHandle<()> {
        let mut inbox = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(event) = watch.next().await {
                match event {
                    Event::Question(question) => {
                        if let Some(answer) = inbox.question(&question.request.method_name(), "{}") {
                            _ = question.responder.answer(Ok(&answer)).await;
                        }
                    }
                    other => inbox.notification(other.message()),
                }
            }
        }))
    }
}

impl Handler for Inbox {
    fn notification(&mut self, notification: &Message) {
        let params = notification.params().and_then(|params| serde_json::from_str(params.raw()).ok());
        self.push(&notification.method_name(), params.unwrap_or_default());
    }

    fn question(&mut self, method: &str, _params: &str) -> Option<String> {
        let Answers { roots, sampling, elicitation } = &self.0.answers;
        let answer = match method {
            "roots/list" => json!({"roots": roots.as_ref()?.iter().map(|uri| json!({"uri": uri})).collect::<Value>()}),
            "sampling/createMessage" => {
                json!({"role": "assistant", "model": "toolweir-check", "content": {"type": "text", "text": sampling.as_ref()?}})
            }
            "elicitation/create" => match &elicitation.as_ref()?.value {
                action @ Value::String(_) => json!({"action": action}),
                content => json!({"action": "accept", "content": content}),
            },
            _ => return None,
        };
        Some(answer.to_string())
    }
}
