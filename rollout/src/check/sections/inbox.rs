//! The client's side of a behaviour test: it keeps notifications and gives the scripted answers.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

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
    answers: Arc<Mutex<Answers>>,
    /// The notifications that no step has taken yet, each with its `method`, `params` and `sequence` number.
    notifications: Mutex<VecDeque<Value>>,
    received: AtomicU64,
    arrived: Notify,
}

impl Inbox {
    /// `answers` may change while the test runs.
    pub fn new(answers: Arc<Mutex<Answers>>) -> Self {
        Self(Arc::new(Shared {
            answers,
            notifications: Mutex::default(),
            received: AtomicU64::new(0),
            arrived: Notify::new(),
        }))
    }

    /// What a client declares if it has these answers.
    pub fn capabilities(answers: &Answers, follows_tasks: bool) -> String {
        let Answers { roots, sampling, elicitation } = answers;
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
        let sequence = self.0.received.fetch_add(1, Ordering::Relaxed) + 1;
        notifications.push_back(json!({"method": method, "params": params, "sequence": sequence}));
        self.0.arrived.notify_one();
    }

    /// Waits for the next notification of a kind, and takes it. Cancel-safe.
    pub async fn take(&self, method: &str) -> Value {
        loop {
            if let Some(notification) = self.try_take(method) {
                return notification;
            }
            self.0.arrived.notified().await;
        }
    }

    fn try_take(&self, method: &str) -> Option<Value> {
        let mut notifications = self.0.notifications.lock();
        let place = notifications.iter().position(|it| it["method"] == method)?;
        notifications.remove(place)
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
        let Answers { roots, sampling, elicitation } = &*self.0.answers.lock();
        let answer = match method {
            "roots/list" => {
                let roots = roots.as_ref()?.iter().map(|root| match &root.name {
                    Some(name) => json!({"uri": root.uri, "name": name}),
                    None => json!({"uri": root.uri}),
                });
                json!({"roots": roots.collect::<Value>()})
            }
            "sampling/createMessage" => {
                let sample = sampling.as_ref()?;
                let model = sample.model.as_deref().unwrap_or("toolweir-check");
                let content = json!({"type": "text", "text": sample.text});
                json!({"role": "assistant", "model": model, "content": content, "stopReason": "endTurn"})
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
