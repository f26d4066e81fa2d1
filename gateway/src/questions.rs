//! Requests that we put to a legacy client (sampling, elicitation, roots), and the way back for its answers.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use mcp::{Capabilities, Document, Edits, Message, Method, json, rpc};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use upstream::Question;

use crate::{Gateway, client::Client, quota::CallerId, snapshot::Source};

/// On one stream at once.
pub(crate) const MAX_OPEN: usize = 64;

/// Only the caller that was asked can answer, and only if it knows the random id.
#[derive(Default)]
pub(crate) struct Waiting(DashMap<(CallerId, String), oneshot::Sender<Message>>);

impl Waiting {
    /// An answer that nobody waits for is dropped.
    pub fn deliver(&self, caller: &CallerId, answer: &Message) {
        let Some(id) = answer.id().and_then(|id| id.as_str()) else { return };
        if let Some((_, waiter)) = self.0.remove(&(caller.clone(), id.into_owned())) {
            let _ = waiter.send(answer.clone());
        }
    }
}

/// A question that has its id and awaits its answer.
pub(crate) struct Asked {
    gateway: Arc<Gateway>,
    key: (CallerId, String),
    answer: oneshot::Receiver<Message>,
}

impl Asked {
    pub fn new(gateway: &Arc<Gateway>, caller: &CallerId) -> Self {
        let key = (caller.clone(), format!("toolweir-{}", gateway.sealer.unguessable()));
        let (waiter, answer) = oneshot::channel();
        gateway.waiting.0.insert(key.clone(), waiter);
        Self { gateway: gateway.clone(), key, answer }
    }

    pub fn id(&self) -> &str {
        &self.key.1
    }

    pub async fn answer(mut self, within: Duration) -> Option<Message> {
        tokio::time::timeout(within, &mut self.answer).await.ok()?.ok()
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.gateway.waiting.0.remove(&self.key);
    }
}

/// The capability, as raw JSON, that the client lacks to be asked this by this source.
pub(crate) fn missing_capability(
    client: &Client<'_>,
    source: &Source,
    method: Method,
    params: &str,
) -> Option<&'static str> {
    let params = Document::shallow(params).ok();
    Capabilities::new(&client.capabilities_for(source)).missing_for(method, params.as_ref().map(Document::root))
}

/// Gives the question back if the client can be asked it, and otherwise tells the upstream that it cannot.
pub(crate) async fn screen(question: Question, client: &Client<'_>, source: &Source) -> Option<Question> {
    let params = question.request.params().map_or("{}", |params| params.raw());
    let answerable = match question.request.method() {
        Some(method @ (Method::Elicit | Method::Sample | Method::ListRoots)) => {
            missing_capability(client, source, method, params).is_none()
        }
        // A legacy client can judge for itself what no revision defines; a modern one has no way to be asked.
        method => method.is_none() && !client.is_modern(),
    };
    if answerable {
        return Some(question);
    }
    let error = rpc::error_object(rpc::METHOD_NOT_FOUND, "The client does not support this request.", None);
    let _ = question.responder.answer(Err(&error)).await;
    None
}

struct Relayed {
    upstream: config::Name,
    upstream_id: String,
    our_id: String,
    task: AbortOnDropHandle<()>,
}

/// The legacy upstreams' questions that are open on one stream. Dropped unanswered, each gets an error.
#[derive(Default)]
pub(crate) struct OpenQuestions(Vec<Relayed>);

impl OpenQuestions {
    /// The request to send to the client, with `edits` made. Its answer goes to the upstream by itself.
    pub fn relay(
        &mut self,
        gateway: &Arc<Gateway>,
        caller: &CallerId,
        upstream: &config::Name,
        Question { request, responder }: Question,
        mut edits: Edits<'_>,
    ) -> Option<String> {
        self.0.retain(|open| !open.task.is_finished());
        let upstream_id = rpc::canonical_id(request.id().filter(|_| self.0.len() < MAX_OPEN)?).into_owned();
        let (asked, within) = (Asked::new(gateway, caller), gateway.snapshot.load().config.limits.question_timeout);
        let our_id = json::quote(asked.id());
        edits.set(request.root(), "id", our_id.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let Some(answer) = asked.answer(within).await else { return };
            let error = || answer.error().map_or("{}", |error| error.raw());
            let _ = responder.answer(answer.result().map(|result| result.raw()).ok_or_else(error)).await;
        }));
        self.0.push(Relayed { upstream: upstream.clone(), upstream_id, our_id, task });
        Some(request.edited(edits))
    }

    /// An upstream's `notifications/cancelled` as the client should see it, if it is about an open question.
    pub fn withdraw(&mut self, upstream: &str, cancelled: &Message) -> Option<String> {
        let id = cancelled.param("requestId")?;
        let is_it = |open: &Relayed| &*open.upstream == upstream && open.upstream_id == rpc::canonical_id(id);
        let mut edits = Edits::new();
        edits.replace(id, self.0.swap_remove(self.0.iter().position(is_it)?).our_id);
        Some(cancelled.edited(edits))
    }
}
