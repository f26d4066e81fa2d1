//! One client's conversation: a legacy session, a stdio process, or a single modern request.

use std::collections::HashMap;
use std::sync::Arc;

use mcp::{LogLevel, Message, meta};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::exchange::Exchange;
use super::{Eras, Shared, Site, live};

#[derive(Default)]
pub struct Session {
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub capabilities: Value,
    pub level: Option<LogLevel>,
    pub subscribed: bool,
    questions: HashMap<String, oneshot::Sender<Value>>,
    running: HashMap<String, AbortHandle>,
    update_stream: Option<AbortHandle>,
}

/// A well-formed message, or the error response for it.
pub fn parse(bytes: &[u8]) -> Result<(Message, Value), Value> {
    let message = Message::from_bytes(bytes.to_vec()).map_err(|error| refusal(&Value::Null, error.code(), error))?;
    let value = serde_json::from_slice(bytes).map_err(|error| refusal(&Value::Null, mcp::rpc::PARSE_ERROR, error))?;
    Ok((message, value))
}

pub fn refusal(id: &Value, code: i64, message: impl ToString) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "error": {"code": code, "message": message.to_string()}});
    if !id.is_null() {
        response["id"] = id.clone();
    }
    response
}

/// The revision in a message's `_meta`. A legacy server knows of no such thing.
pub fn claimed_revision(message: &Value, eras: Eras) -> Option<&Value> {
    message["params"]["_meta"].get(meta::PROTOCOL_VERSION).filter(|_| eras != Eras::Legacy)
}

impl Session {
    /// Handles any message from the client. A request runs in a task of its own, until it is answered or cancelled, or
    /// `out` is closed.
    pub fn receive(
        self: &Arc<Self>,
        shared: &Arc<Shared>,
        site: Site,
        modern: bool,
        request: Value,
        out: MessageSender,
    ) {
        let mut state = self.state.lock();
        match (request["method"].as_str(), request.get("id")) {
            (Some(_), Some(id)) => {
                let id = id.to_string();
                let exchange = Exchange { shared: shared.clone(), session: self.clone(), site, modern, request, out };
                let task = tokio::spawn(async move {
                    tokio::select! {
                        response = exchange.run() => drop(exchange.out.send(response).await),
                        () = exchange.out.closed() => {}
                    }
                });
                state.running.retain(|_, task| !task.is_finished());
                state.running.insert(id, task.abort_handle());
            }
            (Some("notifications/cancelled"), None) => {
                state.running.remove(&request["params"]["requestId"].to_string()).inspect(|task| task.abort());
            }
            (None, Some(Value::String(id))) => {
                if let Some(answer_sender) = state.questions.remove(id) {
                    let _ = answer_sender.send(request);
                }
            }
            _ => {}
        }
    }

    pub fn expect_answer(&self, id: String, answer_sender: oneshot::Sender<Value>) {
        let mut state = self.state.lock();
        state.questions.retain(|_, answer_sender| !answer_sender.is_closed());
        state.questions.insert(id, answer_sender);
    }

    /// Sends a legacy subscriber's updates to `out`, in place of any earlier stream.
    pub fn stream_updates(self: &Arc<Self>, shared: &Shared, out: MessageSender) {
        let session = self.clone();
        let mut changes = shared.live.counter.subscribe();
        let update =
            json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": live::COUNTER}});
        let task = tokio::spawn(async move {
            while tokio::select! { change = changes.changed() => change.is_ok(), () = out.closed() => false } {
                if session.state.lock().subscribed {
                    let _ = out.send(update.clone()).await;
                }
            }
        });
        self.state.lock().update_stream.replace(task.abort_handle()).inspect(|earlier| earlier.abort());
    }

    /// For when the client will send nothing more: fails the questions that wait for its answer, and ends its stream of
    /// updates.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.questions.clear();
        state.update_stream.take().inspect(|update_stream| update_stream.abort());
    }
}

pub type MessageSender = mpsc::Sender<Value>;
