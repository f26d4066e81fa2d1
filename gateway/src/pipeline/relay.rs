//! Carries one call to its upstream, and everything that comes back to the client.

use std::{pin::pin, time::Duration};

use audit::OutcomeKind;
use futures_util::future::{OptionFuture, poll_immediate};
use http::HeaderMap;
use jiff::Timestamp;
use mcp::{
    Edits, Message, Method, Node, Revision, json, meta, rpc,
    translate::{self, Crossing},
};
use policy::Kind;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use upstream::{Call, Event, Exchange, Failure, FailureKind, Fault, Question};

use super::{
    Request,
    input::{Continuation, Round},
    parked::Parked,
    route::Target,
    trail::{Cleared, Ending, Trail},
    unauthenticated,
};
use crate::{
    questions::{self, OpenQuestions},
    refusal::Refusal,
    session::InFlight,
    streams::KEEP_ALIVE,
    tasks::{self, LegacyTasks, Task},
    web::{Answer, Gone, Reply, UNCOUNTED},
};

/// A call that may stay silent for longer than proxies usually allow is kept alive with comments.
const PROXIES_WAIT: Duration = Duration::from_secs(60);

/// Where an exchange has got to.
pub(super) enum Stop {
    Answered {
        response: Message,
        server: Revision,
    },
    /// A legacy upstream waits for input that a modern client must be asked for.
    Asking(Box<Parked>),
}

pub(super) struct Relay<'r, 'a, 'h> {
    pub request: &'r Request<'a>,
    pub target: &'r Target<'a>,
    pub reply: &'r mut Reply<'h>,
    pub upstream_status: Option<u16>,
    pub progress: Progress,
    in_flight: Option<InFlight<'a>>,
    /// A legacy client's call goes on without it.
    client_gone: bool,
    questions: OpenQuestions,
    /// Once a second, on a call that streams or may take long.
    ticks: Option<Interval>,
    quiet_ticks: u64,
}

impl<'r, 'a, 'h> Relay<'r, 'a, 'h> {
    pub fn new(request: &'r Request<'a>, target: &'r Target<'a>, reply: &'r mut Reply<'h>) -> Self {
        let gateway: &'a crate::Gateway = request.gateway;
        let in_flight =
            request.session.zip(request.message.id()).map(|(session, id)| gateway.sessions.track(session.id, id));
        Self {
            request,
            target,
            reply,
            upstream_status: None,
            progress: Progress::default(),
            in_flight,
            client_gone: false,
            questions: OpenQuestions::default(),
            ticks: None,
            quiet_ticks: 0,
        }
    }

    pub async fn run(
        &mut self,
        _: Cleared,
        continuation: Continuation,
        headers: HeaderMap,
        mut fault: Option<Fault>,
    ) -> Result<Stop, Refusal> {
        let mut round = match continuation {
            Continuation::Parked(id) => return Box::pin(self.resume(id)).await,
            Continuation::Round(round) => round,
        };
        loop {
            let exchange = self.send(&round, headers.clone(), fault.take()).await?;
            let stop = self.follow(exchange).await?;
            match &stop {
                Stop::Answered { response, server } if self.needs_round(response, *server) => {
                    round = Box::pin(self.next_round(response, round)).await?;
                }
                _ => return Ok(stop),
            }
        }
    }

    async fn send(&mut self, round: &Round, headers: HeaderMap, fault: Option<Fault>) -> Result<Exchange, Refusal> {
        let (Request { client, message, .. }, target) = (self.request, self.target);
        let mut edits = Edits::new();
        target.rename(&mut edits);
        round.apply(message, target.source, &mut edits);
        if let Some(related) = message.meta(meta::RELATED_TASK) {
            self.restore_related_task(related, &mut edits);
        }
        let capabilities = client.capabilities_for(target.source);
        let name = target.method.subject().map(|_| target.own_name());
        let call = Call { request: message, edits, name, headers, peer: client.peer(&capabilities), fault };
        self.wait(pin!(target.source.upstream.send(call))).await?.map_err(|failure| target.failed(&failure))
    }

    /// Passes on what precedes the response.
    pub async fn follow(&mut self, mut exchange: Exchange) -> Result<Stop, Refusal> {
        loop {
            let event = self.wait(pin!(exchange.next())).await;
            self.upstream_status = exchange.status();
            match event?.map_err(|failure| self.target.failed(&failure))? {
                Event::Response(response) => return Ok(Stop::Answered { response, server: exchange.revision() }),
                Event::Notification(notification) => Box::pin(self.notify(&notification)).await?,
                Event::Question(question) => match Box::pin(self.ask(question)).await? {
                    Some(question) => return Ok(Stop::Asking(Box::new(Parked { question, exchange }))),
                    None => continue,
                },
            }
        }
    }

    /// Runs `work` until it is done or the client no longer wants it.
    pub async fn wait<T>(&mut self, mut work: std::pin::Pin<&mut impl Future<Output = T>>) -> Result<T, Refusal> {
        if self.reply.has_queued() {
            // More of the same burst goes out in the same write.
            if let Some(done) = poll_immediate(work.as_mut()).await {
                return Ok(done);
            }
            let flushed = Box::pin(self.reply.flush()).await;
            self.note_sent(flushed)?;
        }
        if self.ticks.is_none() && (self.reply.is_streaming() || self.target.source.config.timeout > PROXIES_WAIT) {
            let mut ticks = tokio::time::interval_at(Instant::now() + Duration::from_secs(1), Duration::from_secs(1));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            self.ticks = Some(ticks);
        }
        loop {
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(self.in_flight.as_mut().map(InFlight::cancelled)) => {
                    return Err(Refusal::cancelled());
                }
                Some(_) = OptionFuture::from(self.ticks.as_mut().map(Interval::tick)) => Box::pin(self.tick()).await?,
                done = work.as_mut() => return Ok(done),
                () = self.reply.gone(), if !self.client_gone => self.note_sent(Err(Gone))?,
            }
        }
    }

    /// A revoked key's stream ends.
    async fn tick(&mut self) -> Result<(), Refusal> {
        let Request { gateway, client, .. } = self.request;
        gateway.snapshot.load().policy.refresh(client.caller, Timestamp::now()).map_err(unauthenticated)?;
        self.quiet_ticks += 1;
        if self.quiet_ticks < KEEP_ALIVE.as_secs() || self.client_gone {
            return Ok(());
        }
        let sent = self.reply.keep_alive().await;
        self.note_sent(sent)
    }

    /// Hanging up cancels a modern call, and not a legacy one.
    fn note_sent(&mut self, sent: Result<(), Gone>) -> Result<(), Refusal> {
        (self.client_gone, self.quiet_ticks) = (self.client_gone || sent.is_err(), 0);
        if self.client_gone && self.request.client.is_modern() { Err(Refusal::cancelled()) } else { Ok(()) }
    }

    pub fn can_ask(&self) -> bool {
        self.reply.can_stream() && !self.client_gone
    }

    pub async fn tell(&mut self, message: String) -> Result<(), Refusal> {
        if self.client_gone {
            return Ok(());
        }
        let sent = self.reply.send(message).await;
        self.note_sent(sent)
    }

    async fn notify(&mut self, notification: &Message) -> Result<(), Refusal> {
        let (Request { client, message, .. }, source) = (self.request, self.target.source);
        let mut edits = Edits::new();
        let wanted = match notification.method() {
            Some(Method::Progress) => self.progress.adapt(notification, message, &mut edits),
            Some(Method::Log) => client.wants_log(notification),
            Some(Method::Cancelled) => {
                let withdrawn = self.questions.withdraw(source.name(), notification);
                return OptionFuture::from(withdrawn.map(|text| self.tell(text))).await.unwrap_or(Ok(()));
            }
            Some(Method::ElicitationComplete | Method::TaskStatus) => !client.is_modern(),
            // Changes reach the client on its own stream, under its grants.
            Some(_) => false,
            None => true,
        };
        if !wanted {
            return Ok(());
        }
        self.rename_tasks(notification, notification.method() == Some(Method::TaskStatus), &mut edits);
        self.tell(notification.edited(edits)).await
    }

    /// Puts a legacy upstream's question to a legacy client. For a modern one it comes back, to be parked.
    async fn ask(&mut self, question: Question) -> Result<Option<Question>, Refusal> {
        let (Request { gateway, client, .. }, source) = (self.request, self.target.source);
        let Some(question) = questions::screen(question, client, source).await else { return Ok(None) };
        if client.is_modern() {
            return Ok(Some(question).filter(|_| self.target.may_ask_for_input()));
        }
        let mut edits = Edits::new();
        self.rename_tasks(&question.request, false, &mut edits);
        if self.can_ask()
            && let Some(request) = self.questions.relay(gateway, &client.caller.id, source.name(), question, edits)
        {
            self.tell(request).await?;
        }
        Ok(None)
    }

    pub fn conclude(&self, stop: Stop, trail: &mut Trail<'_>) -> Result<Ending, Refusal> {
        let (response, server) = match stop {
            Stop::Answered { response, server } => (response, server),
            Stop::Asking(parked) => return self.park(*parked),
        };
        let (Request { gateway, client, snapshot, .. }, target) = (self.request, self.target);
        if let Some(ending) = self.ask_to_visit(&response) {
            return Ok(ending);
        }
        let mut edits = Edits::new();
        edits.set(response.root(), "id", self.request.id());
        if let Some(rewriter) = target.source.rewriter(client) {
            rewriter.message(&response, &mut edits);
        }
        let result_type = response.result().and_then(|result| result.text_of("resultType"));
        let outcome = match (response.result(), result_type.as_deref()) {
            (None, _) => OutcomeKind::Failed,
            (Some(result), Some("input_required")) => {
                self.seal_state(result, &mut edits)?;
                OutcomeKind::InputRequired
            }
            (Some(result), _) if result.get("isError").is_some_and(Node::is_true) => OutcomeKind::ToolError,
            _ => OutcomeKind::Ok,
        };
        let starts_task = result_type.as_deref() == Some("task") || self.request.message.param("task").is_some();
        self.rename_tasks(&response, starts_task || target.task.is_some(), &mut edits);
        translate::response(&response, target.method, Crossing { server, client: client.revision }, &mut edits);
        if let Some(body) = response.result().or(response.error()).filter(|_| target.source.config.capture.results) {
            trail.visit.result = audit::capture(body.raw(), &target.source.config.capture);
        }
        let (size, error_code) = (response.text().len(), response.error_code());
        let memory = (size > UNCOUNTED).then(|| {
            let share = gateway.quotas.buffered.take(&client.caller.id, size, snapshot.config.limits.max_buffered);
            share.ok_or_else(|| self.no_room("the gateway has no room for its answer"))
        });
        let answer = Answer::json(http_status(error_code, client.revision), response.edited(edits));
        Ok(Ending { outcome, error_code, memory: memory.transpose()?, ..answer.into() })
    }

    /// One of our own limits stops a call that has begun.
    pub fn no_room(&self, summary: &'static str) -> Refusal {
        let mut failure = Failure::new(FailureKind::Overloaded, summary, "see [limits]");
        failure.may_have_run = true;
        self.target.failed(&failure)
    }

    /// Gives the client sealed ids in place of the upstream's task ids.
    fn rename_tasks(&self, message: &Message, about_task: bool, edits: &mut Edits<'_>) {
        let (Request { gateway, client, .. }, target) = (self.request, self.target);
        let (caller, upstream) = (&client.caller.id, target.source.name());
        let mut minted: Option<(String, String)> =
            target.task.as_ref().map(|task| (task.id.clone(), target.asked.0.to_string()));
        tasks::rename(tasks::ids_in(message, about_task), edits, |id| {
            let known = minted.as_ref().filter(|(own, _)| own == id).map(|(_, token)| token.clone());
            known.or_else(|| gateway.legacy_tasks.token(caller, upstream, id)).or_else(|| {
                let Kind::Tool { access } = target.kind else { return None };
                let writes = access == config::Access::Write;
                let task = Task { upstream: upstream.clone(), tool: target.name.to_string(), writes, id: id.into() };
                let token = task.seal(gateway, caller);
                if !client.is_modern() {
                    LegacyTasks::remember(gateway, caller, &task, &token);
                }
                Some(minted.insert((task.id, token)).1.clone())
            })
        });
    }

    /// A request may only relate itself to its own caller's task.
    fn restore_related_task(&self, related: Node<'_>, edits: &mut Edits<'_>) {
        let Request { gateway, client, .. } = self.request;
        let task = related.text_of("taskId").and_then(|token| Task::open(gateway, &client.caller.id, &token).ok());
        match task.filter(|task| task.upstream == *self.target.source.name()) {
            Some(task) => edits.replace(related, format!(r#"{{"taskId":{}}}"#, json::quote(&task.id))),
            None => edits.remove(related),
        }
    }
}

/// Modern HTTP ties a status to a few codes, whichever transport the upstream sent them on.
fn http_status(error_code: Option<i64>, client: Revision) -> u16 {
    match error_code.filter(|_| client.is_modern()) {
        Some(rpc::METHOD_NOT_FOUND) => 404,
        Some(rpc::HEADER_MISMATCH | rpc::MISSING_CAPABILITY | rpc::UNSUPPORTED_VERSION) => 400,
        _ => 200,
    }
}

/// Keeps progress increasing across the rounds of one call, each of which counts from its own start.
#[derive(Default)]
pub(super) struct Progress {
    last: Option<f64>,
    /// `None` until a later round's first notification shows whether it started over.
    offset: Option<f64>,
}

impl Progress {
    pub fn next_round(&mut self) {
        self.offset = None;
    }

    /// False if the client did not ask for progress.
    fn adapt<'e>(&mut self, notification: &Message, request: &'e Message, edits: &mut Edits<'e>) -> bool {
        let tokens = notification.param(meta::PROGRESS_TOKEN).zip(request.meta(meta::PROGRESS_TOKEN));
        let Some((ours, theirs)) = tokens else { return false };
        edits.replace(ours, theirs.raw());
        let number = |name| notification.param(name).and_then(|node| Some((node, node.raw().parse::<f64>().ok()?)));
        if let Some((_, progress)) = number("progress") {
            let restart = self.last.filter(|last| progress <= *last).map(|last| last - progress + 1.0);
            let offset = *self.offset.get_or_insert(restart.unwrap_or_default());
            self.last = Some(progress + offset);
            let shifted =
                [number("progress"), number("total")].into_iter().flatten().map(|(node, n)| (node, n + offset));
            for (node, value) in shifted.filter(|(_, value)| offset != 0.0 && value.is_finite()) {
                edits.replace(node, value.to_string());
            }
        }
        true
    }
}
