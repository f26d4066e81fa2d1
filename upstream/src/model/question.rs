//! A legacy upstream's requests to the client.

use std::{
    borrow::Cow,
    fmt,
    pin::Pin,
    sync::{Arc, Weak},
};

use futures_util::future::BoxFuture;
use mcp::{Message, rpc};
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};

use crate::common::Failure;

/// A server's request, and the means to answer it.
#[derive(Debug)]
pub struct Question {
    pub request: Message,
    pub responder: Responder,
}

/// Answers one question. While it lives, the idle timeout of the call waits. Dropped unanswered, it sends an error.
pub struct Responder {
    channel: Arc<dyn AnswerChannel>,
    /// The question's raw id. `None` once answered.
    id: Option<Box<str>>,
    open: Arc<()>,
    counted_in: OpenQuestions,
    pub(crate) before_answer: Option<BeforeAnswer>,
}

/// What must happen before an answer is sent.
pub(crate) type BeforeAnswer = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send + Sync>>;

/// The way back to the server that asked.
pub(crate) trait AnswerChannel: Send + Sync {
    fn send(&self, message: String) -> BoxFuture<'_, Result<(), Failure>>;

    fn send_in_background(&self, message: String);
}

/// Counts a server's unanswered questions, and notes when the last one ended. That time is not held against the server.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenQuestions(Arc<Mutex<(usize, Option<Instant>)>>);

impl OpenQuestions {
    /// The last time at which a question was open.
    pub fn last_open(&self) -> Option<Instant> {
        match *self.0.lock() {
            (0, ended) => ended,
            _ => Some(Instant::now()),
        }
    }
}

impl Question {
    pub(crate) fn new(request: Message, channel: Arc<dyn AnswerChannel>, counted_in: OpenQuestions) -> Self {
        counted_in.0.lock().0 += 1;
        let id = request.id().map(|id| id.raw().into());
        Self { request, responder: Responder { channel, id, open: Arc::new(()), counted_in, before_answer: None } }
    }

    pub(crate) fn while_open(&self) -> Weak<()> {
        Arc::downgrade(&self.responder.open)
    }

    pub(crate) fn id(&self) -> Cow<'_, str> {
        self.request.id().map(rpc::canonical_id).unwrap_or_default()
    }
}

impl Responder {
    /// Sends a notification about the question, such as the client's progress on it.
    pub async fn notify(&self, notification: String) -> Result<(), Failure> {
        self.channel.send(notification).await
    }

    /// Takes a raw result, or a raw error object.
    pub async fn answer(mut self, answer: Result<&str, &str>) -> Result<(), Failure> {
        if let Some(before_answer) = self.before_answer.take() {
            before_answer.await?;
        }
        let id = self.id.take().unwrap_or_default();
        let response = match answer {
            Ok(result) => rpc::result(&id, result),
            Err(error) => rpc::error(Some(&id), error),
        };
        self.channel.send(response).await
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            let error = rpc::error_object(rpc::INTERNAL_ERROR, "No client is there to answer this request.", None);
            let (channel, response) = (self.channel.clone(), rpc::error(Some(id), &error));
            // A server may go on after an error as after an answer.
            match self.before_answer.take().zip(Handle::try_current().ok()) {
                Some((before_answer, runtime)) => drop(runtime.spawn(async move {
                    _ = before_answer.await;
                    channel.send_in_background(response);
                })),
                None => channel.send_in_background(response),
            }
        }
        let mut count = self.counted_in.0.lock();
        *count = (count.0 - 1, Some(Instant::now()));
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").field("id", &self.id).finish_non_exhaustive()
    }
}
