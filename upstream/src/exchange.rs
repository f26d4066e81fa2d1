//! One call, from its place under the concurrency limit to its response.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use mcp::{Message, Method, Revision, rpc, translate};
use policy::{Access, Effect, Kind};
use tokio::time::Instant;

use crate::{
    backend::{Backend, BackendConnection, InFlight},
    common::{Failure, FailureKind, Shutdown, within},
    credentials::Credentials,
    guards::{
        ConcurrencyLimit, Deadlines, HealthMonitor, Permit, Place, Turn, WriteTurns,
        fault::{self, ReplyFault},
        readmit,
    },
    model::{AttemptInfo, BackendCall, Call, Event, Peer},
};

type StillAllowed<'a> = &'a (dyn Fn() -> bool + Sync);

/// What all of an upstream's exchanges pass through. The upstream is aborted once it and they have all been dropped.
pub(crate) struct Dispatcher {
    pub config: Arc<config::Upstream>,
    pub limit: ConcurrencyLimit,
    pub writes: ArcSwapOption<WriteTurns>,
    pub credentials: Arc<Credentials>,
    pub health: Arc<HealthMonitor>,
    pub shutdown: Arc<Shutdown>,
}

impl Dispatcher {
    /// Takes a call past its permit, the breaker, the limits, its fault and the health check to `backend`. Only a
    /// command's own client has no permit.
    pub async fn send(
        self: &Arc<Self>,
        backend: &Backend,
        permit: Option<&Permit<'_>>,
        call: Call<'_>,
    ) -> Result<Exchange, Failure> {
        let Call { request, mut edits, headers, peer, fault, task_id, definition, still_allowed } = call;
        let mut name = None;
        if let Some(permit) = permit {
            permit.check_parties(peer.caller, &self.config.name)?;
            name = permit.bind(request, task_id, &mut edits)?;
        }
        let started = Instant::now();
        let fault = fault.filter(|effect| *effect != Effect::HideTool);
        let mut exchange = Exchange {
            place: self.take_place(peer.caller, fault.as_ref(), started).await?,
            turn: None,
            caller: peer.caller.clone(),
            is_faulted: fault.is_some(),
            stage: Stage::Over,
            deadlines: Deadlines::new(&self.config, started),
            attempt: AttemptInfo { id: 0, revision: Revision::MODERN, status: None, url_index: None },
            reply_fault: None,
            dispatcher: self.clone(),
        };
        if request.method() == Some(Method::TaskResult) {
            exchange.deadlines.allow_silence();
        }
        match fault {
            None => {}
            Some(Effect::ForgetSession) => backend.forget_session(peer),
            Some(effect) if fault::lets_run(&effect) => exchange.reply_fault = Some(Box::new(ReplyFault::new(effect))),
            Some(effect) => return exchange.simulate(&effect, !backend.origins().is_empty()).map(|()| exchange),
        }
        let connection = match backend.connection(peer).filter(|it| self.health.is_up() || it.is_callers_process()) {
            Some(connection) => connection,
            None => Box::pin(self.connect(backend, peer, still_allowed)).await?,
        };
        // After the connection, so that children start side by side.
        if request.method() == Some(Method::CallTool)
            && permit.is_some_and(|permit| permit.action().kind == Kind::Tool { access: Access::Write })
            && let Some(writes) = self.write_turns(peer.caller)
        {
            Box::pin(self.take_turn(writes, &mut exchange)).await?;
        } else if let Some(turn) = task_id.and_then(|id| self.write_turns(peer.caller)?.of_task(peer.caller, id)) {
            // The task goes on to write once it has its input: from this request, or from an answer in its course.
            match request.method() {
                Some(Method::UpdateTask) => Box::pin(turn.resume()).await?,
                Some(Method::TaskResult) => exchange.turn = Some(turn),
                _ => {}
            }
        }
        // Waiting for a place, a turn or a child's start does not use up the time that the upstream has to answer.
        exchange.deadlines.progress(Instant::now());
        let prepared = connection.call(BackendCall { request, edits, name, definition, headers, peer }).await;
        let mut call = prepared.map_err(|failure| exchange.fail(failure))?;
        submit(&mut call, peer.caller, still_allowed).map_err(|failure| exchange.fail(failure))?;
        exchange.attempt = call.attempt();
        exchange.stage = Stage::Running(call);
        Ok(exchange)
    }

    fn write_turns(&self, caller: &str) -> Option<Arc<WriteTurns>> {
        let all = self.writes.load_full()?;
        let owner = |by| self.credentials.accounts()?.with(caller, |account| account.holder.name(by).cloned())?;
        match self.config.writes_by.and_then(owner) {
            Some(owner) => all.of_owner(owner, &self.config),
            None => Some(all),
        }
    }

    async fn take_place(&self, caller: &Arc<str>, fault: Option<&Effect>, now: Instant) -> Result<Place, Failure> {
        match fault {
            None => self.health.breaker.admit(caller, now)?,
            Some(effect) if fault::lets_run(effect) => {}
            Some(_) => return Ok(self.limit.exempt(Place::Released)),
        }
        match self.limit.try_acquire() {
            Some(place) => Ok(place),
            None => Box::pin(self.queue(caller)).await,
        }
    }

    /// A write that waits for its turn holds no place meanwhile, or writes could keep reads out.
    async fn take_turn(&self, writes: Arc<WriteTurns>, exchange: &mut Exchange) -> Result<(), Failure> {
        let mut turn = pin!(writes.take(&exchange.caller, self.config.timeout.min(self.config.deadline)));
        if let Some(turn) = turn.as_mut().now_or_never() {
            exchange.turn = Some(turn?);
            return Ok(());
        }
        exchange.place = self.limit.exempt(exchange.place);
        exchange.turn = Some(turn.await?);
        let place = match self.limit.try_acquire() {
            Some(place) => place,
            None => self.queue(&exchange.caller).await?,
        };
        self.limit.release(std::mem::replace(&mut exchange.place, place));
        Ok(())
    }

    async fn queue(&self, caller: &Arc<str>) -> Result<Place, Failure> {
        self.health.require_up()?;
        let wait = tokio::time::timeout(self.config.timeout.min(self.config.deadline), self.limit.acquire(caller));
        let cause = "the call waited too long in the queue";
        let summary = "it has too many calls in flight; raising `max_concurrent` makes room";
        wait.await.unwrap_or_else(|_| Err(Failure::overloaded(summary, cause)))
    }

    async fn connect<'b>(
        &self,
        backend: &'b Backend,
        peer: Peer<'_>,
        still_allowed: StillAllowed<'_>,
    ) -> Result<BackendConnection<'b>, Failure> {
        // No session or child is started for a caller who lost its access in the queue.
        readmit(still_allowed)?;
        self.health.require_up()?;
        within(self.config.deadline, backend.connect(peer)).await.map_err(Failure::not_run)
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.shutdown.aborted.cancel();
    }
}

/// Lets a request that has not left yet go, if its caller still has access. Every attempt passes here after its last
/// wait.
fn submit(call: &mut InFlight, caller: &Arc<str>, still_allowed: StillAllowed<'_>) -> Result<(), Failure> {
    if call.is_unsent() {
        readmit(still_allowed)?;
        call.submit(caller)?;
    }
    Ok(())
}

/// The upstream's id of the task that stands in for a call's result, in either era.
fn task_started_by(response: &Message) -> Option<String> {
    let result = response.result()?;
    let task = if result.text_of("resultType").is_some_and(|it| it == "task") { result } else { result.get("task")? };
    Some(task.text_of("taskId")?.into())
}

/// A call in flight. It may be left unpolled, and resumed on another thread. Dropped unfinished, it cancels the call.
pub struct Exchange {
    place: Place,
    turn: Option<Arc<Turn>>,
    caller: Arc<str>,
    /// A call under a fault bypasses the breaker, and says nothing about health.
    is_faulted: bool,
    stage: Stage,
    deadlines: Deadlines,
    attempt: AttemptInfo,
    reply_fault: Option<Box<ReplyFault>>,
    dispatcher: Arc<Dispatcher>,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is that of every call")]
enum Stage {
    Running(InFlight),
    /// A fault stands in for the upstream, with this outcome. With `None` the call hangs until its timeout.
    Simulated(Option<Box<Result<Event, Failure>>>),
    Over,
}

impl Exchange {
    /// The revision that the events are in. It is settled by the first of them.
    pub fn revision(&self) -> Revision {
        self.attempt.revision
    }

    /// The upstream's HTTP status, once it has come.
    pub fn status(&self) -> Option<u16> {
        self.attempt.status.filter(|_| self.reply_fault.as_ref().is_none_or(|fault| fault.shows_status()))
    }

    /// The id, and progress token, under which the upstream knows the request.
    pub fn id(&self) -> u64 {
        self.attempt.id
    }

    /// Which of the upstream's URLs the request went to. `None` for a child, and before one is chosen.
    pub fn url_index(&self) -> Option<usize> {
        self.attempt.url_index
    }

    /// Gives up the call's place under `max_concurrent`, for a wait that its client may never end.
    pub fn release_place(&mut self) {
        self.dispatcher.limit.release(std::mem::replace(&mut self.place, Place::Released));
    }

    /// The next event; a response or a failure is the last. Cancel-safe.
    ///
    /// `still_allowed` is asked before the request is written or sent again, as [`Call::still_allowed`] is.
    pub async fn next(&mut self, still_allowed: &(dyn Fn() -> bool + Sync)) -> Result<Event, Failure> {
        poll_fn(|cx| {
            let outcome = match self.poll_faulted(cx, still_allowed) {
                Poll::Ready(outcome) => outcome.and_then(|event| self.note(event)),
                Poll::Pending => Err(ready!(self.poll_deadlines(cx))),
            };
            Poll::Ready(outcome.map_err(|failure| self.fail(failure)))
        })
        .await
    }

    /// The next event, as the call's fault leaves it.
    fn poll_faulted(&mut self, cx: &mut Context<'_>, still_allowed: StillAllowed<'_>) -> Poll<Result<Event, Failure>> {
        loop {
            if let Some(fault) = &mut self.reply_fault
                && let Some(event) = ready!(fault.poll_delayed(cx))
            {
                return Poll::Ready(Ok(event));
            }
            let event = ready!(self.poll_stage(cx, still_allowed))?;
            let Some(fault) = &mut self.reply_fault else { return Poll::Ready(Ok(event)) };
            if let Some(event) = fault.apply(event)? {
                return Poll::Ready(Ok(event));
            }
            self.place = self.dispatcher.limit.exempt(self.place);
            self.turn = None;
        }
    }

    fn poll_stage(&mut self, cx: &mut Context<'_>, still_allowed: StillAllowed<'_>) -> Poll<Result<Event, Failure>> {
        match &mut self.stage {
            Stage::Running(call) => loop {
                submit(call, &self.caller, still_allowed)?;
                let polled = call.poll_next(cx, &self.caller);
                self.attempt = call.attempt();
                if let Some(event) = ready!(polled)? {
                    return Poll::Ready(Ok(event));
                }
            },
            Stage::Simulated(outcome) => outcome.take().map_or(Poll::Pending, |outcome| Poll::Ready(*outcome)),
            Stage::Over => Poll::Ready(Err(Failure::stopped())),
        }
    }

    fn poll_deadlines(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        loop {
            let last_waiting = || if let Stage::Running(call) = &self.stage { call.last_waiting() } else { None };
            if let Err(failure) = ready!(self.deadlines.poll_tick(cx, last_waiting)) {
                return Poll::Ready(failure);
            }
            // On stdio a question does not say which call it is about, so this one's may have gone out with another.
            if let (Some(turn), Stage::Running(call)) = (&self.turn, &self.stage) {
                let now = Instant::now();
                call.last_waiting().filter(|last| *last >= now).inspect(|_| turn.release());
            }
            if self.dispatcher.shutdown.aborted.is_cancelled() {
                return Poll::Ready(Failure::stopped());
            }
        }
    }

    /// Lets an event count toward health and the deadlines.
    fn note(&mut self, mut event: Event) -> Result<Event, Failure> {
        if let Event::Response(response) = &event {
            if let (Some(turn), Stage::Running(call)) = (self.turn.take(), &self.stage)
                && let Some(id) = task_started_by(response)
                && let Some(probe) = call.task_probe(&id)
            {
                turn.keep_for_task(id, self.dispatcher.config.deadline, move || probe.clone().state());
            }
            if !self.is_faulted {
                self.dispatcher.health.call_answered(&self.caller);
            }
            self.finish();
            return Ok(event);
        }
        if let (Event::Question(question), Some(turn)) = (&mut event, &self.turn) {
            question.responder.before_answer = Some(turn.pause());
        }
        let now = Instant::now();
        self.deadlines.check_deadline(now)?;
        if matches!(event, Event::Question(_)) || event.message().method() == Some(Method::Progress) {
            self.deadlines.progress(now);
        }
        Ok(event)
    }

    fn fail(&mut self, failure: Failure) -> Failure {
        if !self.is_faulted && self.place != Place::Released {
            self.dispatcher.health.call_failed(&self.caller, &failure, self.deadlines.started);
        }
        self.attempt.status = failure.status.or(self.status());
        self.reply_fault = None;
        if failure.kind == FailureKind::Timeout {
            self.abandon_turn();
        }
        self.finish();
        failure
    }

    fn abandon_turn(&mut self) {
        if let (Some(turn), Stage::Running(_)) = (self.turn.take(), &self.stage) {
            turn.abandon();
        }
    }

    fn finish(&mut self) {
        self.stage = Stage::Over;
        self.deadlines.stop();
        self.turn = None;
        self.release_place();
    }

    /// Acts out a fault under which the call does not run.
    fn simulate(&mut self, effect: &Effect, is_http: bool) -> Result<(), Failure> {
        let outcome = match (effect, fault::failure_of(effect)) {
            (Effect::Drop, Some(failure)) => return Err(failure),
            (Effect::ToolError { message }, _) => {
                self.attempt.status = is_http.then_some(200);
                let response = Message::parse(rpc::result("0", &translate::tool_error(message)));
                Some(response.map(Event::Response).map_err(|malformed| Failure::invalid(malformed.to_string())))
            }
            (_, failure) => failure.map(Err),
        };
        // The result is in the legacy form, to which translation adds what a modern client needs.
        self.attempt.revision = Revision::LEGACY;
        self.stage = Stage::Simulated(outcome.map(Box::new));
        Ok(())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.abandon_turn();
        self.release_place();
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
