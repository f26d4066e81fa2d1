//! Requests that we put to a legacy client (sampling, elicitation, roots), and the way back for its answers.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use mcp::{Capabilities, Document, Edits, Message, Method, Node, json, meta, rpc};
use tokio::{sync::mpsc, task::AbortHandle};
use upstream::Question;

use super::{CallerId, Client, Quotas, Sealer, Tasks};
use crate::{answer::Refusal, redaction};

const ID_PREFIX: &str = "toolweir-";
/// How many questions may be open on one stream.
pub(crate) const MAX_OPEN: usize = 64;
/// How many of a client's progress notifications on one question may wait for the upstream, and how large each may be.
const MAX_REPORTS: usize = 16;
const MAX_REPORT_BYTES: usize = 16 << 10;

pub(crate) struct Questions {
    sealer: Arc<Sealer>,
    quotas: Arc<Quotas>,
    tasks: Arc<Tasks>,
    /// Only the caller that was asked can answer, and only if it knows the random id.
    waiting: DashMap<(CallerId, String), Waiter>,
}

struct Waiter {
    sender: mpsc::Sender<Message>,
    upstream: Arc<config::Upstream>,
}

impl Waiter {
    /// Refuses a message that would carry a match for `redact_arguments` to the upstream that asked.
    fn check(&self, message: &Message) -> Result<(), Refusal> {
        let counts = redaction::matches(&self.upstream.redact_arguments, message.text());
        counts.iter().next().map_or(Ok(()), |(kind, _)| Err(Refusal::sensitive(&self.upstream.name, kind, "answer")))
    }
}

impl Questions {
    pub fn new(sealer: Arc<Sealer>, quotas: Arc<Quotas>, tasks: Arc<Tasks>) -> Self {
        Self { sealer, quotas, tasks, waiting: DashMap::new() }
    }

    /// Gives a new question its id, and a place for its answer.
    pub fn open(self: &Arc<Self>, caller: &CallerId, upstream: &Arc<config::Upstream>) -> Pending {
        let key = (caller.clone(), format!("{ID_PREFIX}{}", self.sealer.local_name()));
        let (sender, heard) = mpsc::channel(MAX_REPORTS + 1);
        self.waiting.insert(key.clone(), Waiter { sender, upstream: upstream.clone() });
        Pending { questions: self.clone(), key, heard }
    }

    /// Refuses an answer to a question that another replica asked, and drops one that nobody waits for. In place of
    /// one that `redact_arguments` refuses, the upstream gets an error.
    pub fn deliver(&self, caller: &CallerId, answer: &Message) -> Result<(), Refusal> {
        let Some(id) = answer.id().and_then(Node::as_str) else { return Ok(()) };
        if let Some(name) = id.strip_prefix(ID_PREFIX) {
            self.sealer.check_is_local(name, "The question was asked")?;
        }
        let Some(((_, id), waiter)) = self.waiting.remove(&(caller.clone(), id.into_owned())) else { return Ok(()) };
        let checked = waiter.check(answer);
        let passed = match &checked {
            Ok(()) => Some(answer.clone()),
            Err(refusal) => {
                let error = rpc::error_object(refusal.reason.mapping().code, &refusal.message, None);
                Message::parse(rpc::error(Some(&json::quote(&id)), &error)).ok()
            }
        };
        let _ = passed.map(|passed| waiter.sender.try_send(passed));
        checked
    }

    /// A question's progress token is its id. The last place in the queue is kept for the answer.
    pub fn report_progress(&self, caller: &CallerId, progress: &Message) {
        let Some(id) = progress.param(meta::PROGRESS_TOKEN).and_then(Node::as_str) else { return };
        let waiter = self.waiting.get_mut(&(caller.clone(), id.into_owned()));
        if let Some(waiter) = waiter.filter(|it| it.sender.capacity() > 1 && progress.text().len() <= MAX_REPORT_BYTES)
            && waiter.check(progress).is_ok()
        {
            let _ = waiter.sender.try_send(progress.clone());
        }
    }
}

/// A question that has its id and awaits its answer.
pub(crate) struct Pending {
    questions: Arc<Questions>,
    key: (CallerId, String),
    heard: mpsc::Receiver<Message>,
}

impl Pending {
    pub fn id(&self) -> &str {
        &self.key.1
    }

    pub async fn answer(mut self, within: Duration) -> Option<Message> {
        let answer = async {
            loop {
                match self.heard.recv().await {
                    Some(message) if !message.is_response() => {}
                    answer => return answer,
                }
            }
        };
        tokio::time::timeout(within, answer).await.ok()?
    }

    /// Carries the client's progress, and then its answer, to the upstream that asked.
    async fn carry_back(mut self, upstream: config::Name, Question { request, responder }: Question) {
        while let Some(message) = self.heard.recv().await {
            let mut edits = Edits::new();
            self.questions.tasks.restore_related(&self.key.0, &upstream, &message, &mut edits);
            if let Some(body) = message.result().or(message.error()) {
                let body = edits.apply(body);
                let _ = responder.answer(if message.result().is_some() { Ok(&body) } else { Err(&body) }).await;
                return;
            }
            if let Some((ours, theirs)) = message.param(meta::PROGRESS_TOKEN).zip(request.meta(meta::PROGRESS_TOKEN)) {
                edits.replace(ours, theirs.raw());
                let _ = responder.notify(message.edited(edits)).await;
            }
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.questions.waiting.remove(&self.key);
    }
}

/// The capability, as raw JSON, that the client lacks to be asked this by this upstream.
pub(crate) fn missing_capability(
    client: &Client<'_>,
    upstream: &config::Upstream,
    method: Method,
    params: &str,
) -> Option<&'static str> {
    let params = Document::shallow(params).ok();
    Capabilities::new(&client.capabilities_for(upstream)).missing_for(method, params.as_ref().map(Document::root))
}

/// Gives the question back if the client can be asked it, and otherwise tells the upstream that it cannot.
pub(crate) async fn screen(question: Question, client: &Client<'_>, upstream: &config::Upstream) -> Option<Question> {
    let params = question.request.params().map_or("{}", |params| params.raw());
    let answerable = match question.request.method() {
        Some(method @ (Method::Elicit | Method::Sample | Method::ListRoots)) => {
            missing_capability(client, upstream, method, params).is_none()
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
    task: AbortHandle,
}

impl Relayed {
    fn end(self) -> String {
        self.task.abort();
        self.our_id
    }
}

/// Tells a client that the question with this raw id needs no answer.
pub(crate) fn withdrawal(id: &str) -> String {
    rpc::notification(Method::Cancelled, &format!(r#"{{"requestId":{id},"reason":"The call has ended."}}"#))
}

/// The legacy upstreams' questions that were put on one stream. They outlive it: on stdio a question does not say which
/// call it is about, so it may have gone out on the stream of a call that ends first.
#[derive(Default)]
pub(crate) struct OpenQuestions(Vec<Relayed>);

impl OpenQuestions {
    /// Opens the question, whose answer then goes to the upstream by itself. Returns the request for the client, which
    /// `render` writes from the upstream's and the edits that give it our id.
    pub fn relay(
        &mut self,
        questions: &Arc<Questions>,
        limits: &config::Limits,
        caller: &CallerId,
        asker: &Arc<config::Upstream>,
        question: Question,
        render: impl FnOnce(&Message, Edits<'static>) -> Option<String>,
    ) -> Option<String> {
        self.0.retain(|open| !open.task.is_finished());
        let request = &question.request;
        let upstream_id = rpc::canonical_id(request.id().filter(|_| self.0.len() < MAX_OPEN)?).into_owned();
        let share = questions.quotas.parked.take(caller, 1, limits.parked)?;
        let pending = questions.open(caller, asker);
        let upstream = &asker.name;
        let our_id = json::quote(pending.id());
        let mut edits = Edits::new();
        edits.set(request.root(), "id", our_id.clone());
        request.meta(meta::PROGRESS_TOKEN).into_iter().for_each(|token| edits.replace(token, our_id.clone()));
        let request = render(request, edits)?;
        let carried = tokio::time::timeout(limits.question_timeout, pending.carry_back(upstream.clone(), question));
        let task = tokio::spawn(async move { drop((carried.await, share)) }).abort_handle();
        self.0.push(Relayed { upstream: upstream.clone(), upstream_id, our_id, task });
        Some(request)
    }

    /// Fails every open question at its upstream, and returns the raw ids that the client knows them by.
    pub fn abandon(&mut self) -> Vec<String> {
        self.0.drain(..).filter(|open| !open.task.is_finished()).map(Relayed::end).collect()
    }

    /// If an upstream's `notifications/cancelled` is about an open question, ends that and gives it the client's id.
    pub fn withdraw(&mut self, upstream: &str, cancelled: &Message) -> Option<Edits<'static>> {
        let id = cancelled.param("requestId")?;
        let is_it = |open: &Relayed| &*open.upstream == upstream && open.upstream_id == rpc::canonical_id(id);
        let mut edits = Edits::new();
        edits.replace(id, self.0.swap_remove(self.0.iter().position(is_it)?).end());
        Some(edits)
    }
}
