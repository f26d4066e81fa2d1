//! One call, from its admission to its response.

use std::{
    fmt,
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use futures_util::future::BoxFuture;
use mcp::{Message, Method, Revision, rpc, translate};
use policy::Effect;
use tokio::time::Instant;

use crate::{
    Call, Event, Failure, FailureKind, Peer, Permit, Upstream,
    call::readmit,
    clock::Clock,
    fault::{self, Tampering},
    resend::{Attempt, Sent, dispatch},
    session::{Lease, Session, Trip, mint_id, within},
};

/// A call in flight. It may be left unpolled, and resumed on another thread. Dropped unfinished, it cancels the call.
pub struct Exchange {
    ticket: Ticket,
    caller: Arc<str>,
    stage: Stage,
    clock: Clock,
    id: u64,
    revision: Revision,
    status: Option<u16>,
    tampering: Option<Box<Tampering>>,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is that of every call")]
enum Stage {
    Running(Trip, Sent),
    Recovering(BoxFuture<'static, Result<Attempt, Failure>>),
    /// What is left to report. `None` never comes.
    Decided(Option<Box<Result<Event, Failure>>>),
    Over,
}

/// Counts a call as in flight.
struct Ticket {
    upstream: Arc<Upstream>,
    /// A call under a fault passes by the breaker, and says nothing about health.
    is_faulted: bool,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// Under the concurrency cap.
    Inside,
    /// Kept waiting by a fault, which must not make others queue.
    Aside,
    Released,
}

impl Ticket {
    fn step_aside(&mut self) {
        self.upstream.unmetered.fetch_add(1, Relaxed);
        self.release();
        self.place = Place::Aside;
    }

    fn release(&mut self) {
        match std::mem::replace(&mut self.place, Place::Released) {
            Place::Inside => self.upstream.gate.leave(),
            Place::Aside => _ = self.upstream.unmetered.fetch_sub(1, Relaxed),
            Place::Released => {}
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.release();
    }
}

impl Upstream {
    /// Sends a caller's request, under the name that `permit` allows.
    ///
    /// Waits for a place, a session and a connection, but not for any answer. The request leaves at the latest when the
    /// exchange is first polled. A request that the permit does not cover fails as [`FailureKind::NotPermitted`].
    pub async fn send(self: &Arc<Self>, permit: &Permit<'_>, mut call: Call<'_>) -> Result<Exchange, Failure> {
        permit.check_parties(call.peer.caller, &self.context.name)?;
        let name = permit.bind(call.request, call.task_id, &mut call.edits)?;
        let name = name.filter(|_| call.request.method() != Some(Method::Complete));
        self.send_unchecked(call, name).await
    }

    pub(crate) async fn send_unchecked(
        self: &Arc<Self>,
        mut call: Call<'_>,
        name: Option<&str>,
    ) -> Result<Exchange, Failure> {
        let (started, peer, still_allowed) = (Instant::now(), call.peer, call.still_allowed);
        let fault = call.fault.take().filter(|effect| *effect != Effect::HideTool);
        let mut exchange = Exchange::new(self.admit(peer.caller, fault.as_ref(), started).await?, peer, started);
        if call.request.method() == Some(Method::TaskResult) {
            exchange.clock.allow_silence();
        }
        if let Some(fault) = fault
            && !exchange.inject(fault, peer)?
        {
            return Ok(exchange);
        }
        let lease = match self.open_session(peer) {
            Some(lease) => lease,
            None => {
                readmit(still_allowed)?;
                Box::pin(self.wait_for_session(peer)).await?
            }
        };
        // Waiting for a place or a child's start does not use up the time that the upstream has to answer.
        exchange.clock.progress(Instant::now());
        exchange.proceed(dispatch(lease, call, name).await, still_allowed).map_err(|failure| exchange.fail(failure))?;
        Ok(exchange)
    }

    async fn admit(
        self: &Arc<Self>,
        caller: &Arc<str>,
        fault: Option<&Effect>,
        now: Instant,
    ) -> Result<Ticket, Failure> {
        if fault.is_none() {
            self.standing.breaker.admit(caller, now)?;
        }
        let place = if fault.is_none_or(fault::lets_run) { Place::Inside } else { Place::Aside };
        if place == Place::Aside {
            self.unmetered.fetch_add(1, Relaxed);
        } else if !self.gate.try_enter() {
            Box::pin(self.queue(caller)).await?;
        }
        Ok(Ticket { upstream: self.clone(), is_faulted: fault.is_some(), place })
    }

    async fn queue(&self, caller: &Arc<str>) -> Result<(), Failure> {
        self.check_up()?;
        let patience = self.config().timeout.min(self.config().deadline);
        let too_long =
            || Failure::overloaded("it has too many calls in flight", "the call waited too long in the queue");
        tokio::time::timeout(patience, self.gate.enter(caller)).await.unwrap_or_else(|_| Err(too_long()))
    }

    async fn wait_for_session(&self, peer: Peer<'_>) -> Result<Lease, Failure> {
        within(self.config().deadline, self.session_for(peer)).await.map_err(Failure::not_run)
    }
}

impl Exchange {
    fn new(ticket: Ticket, peer: Peer<'_>, started: Instant) -> Self {
        let (caller, clock) = (peer.caller.clone(), Clock::new(ticket.upstream.config(), started));
        Self {
            ticket,
            caller,
            stage: Stage::Over,
            clock,
            id: 0,
            revision: Revision::MODERN,
            status: None,
            tampering: None,
        }
    }

    /// The revision that the events are in. It is settled by the first of them.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The upstream's HTTP status, once it has come.
    pub fn status(&self) -> Option<u16> {
        self.status.filter(|_| self.tampering.as_ref().is_none_or(|tampering| tampering.shows_status()))
    }

    /// The id, and progress token, under which the upstream knows the request.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Gives up the call's place under `max_concurrent`, for a wait that its client may never end.
    pub fn step_aside(&mut self) {
        self.ticket.release();
    }

    /// The next event; a response or a failure is the last. Cancel-safe.
    ///
    /// `still_allowed` is asked before the request is written or sent again, as is [`Call::still_allowed`].
    pub async fn next(&mut self, still_allowed: &(dyn Fn() -> bool + Sync)) -> Result<Event, Failure> {
        poll_fn(|cx| self.poll_next(cx, still_allowed)).await
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        still_allowed: &(dyn Fn() -> bool + Sync),
    ) -> Poll<Result<Event, Failure>> {
        let outcome = match self.poll_tampered(cx, still_allowed) {
            Poll::Ready(outcome) => outcome.and_then(|event| self.note(event)),
            Poll::Pending => Err(ready!(self.poll_limits(cx))),
        };
        Poll::Ready(outcome.map_err(|failure| self.fail(failure)))
    }

    fn poll_tampered(
        &mut self,
        cx: &mut Context<'_>,
        still_allowed: &(dyn Fn() -> bool + Sync),
    ) -> Poll<Result<Event, Failure>> {
        loop {
            if let Some(tampering) = &mut self.tampering
                && let Some(event) = ready!(tampering.poll_delayed(cx))
            {
                return Poll::Ready(Ok(event));
            }
            let event = ready!(self.poll_stage(cx, still_allowed))?;
            let Some(tampering) = &mut self.tampering else { return Poll::Ready(Ok(event)) };
            if let Some(event) = tampering.apply(event)? {
                return Poll::Ready(Ok(event));
            }
            self.ticket.step_aside();
        }
    }

    fn poll_stage(
        &mut self,
        cx: &mut Context<'_>,
        still_allowed: &(dyn Fn() -> bool + Sync),
    ) -> Poll<Result<Event, Failure>> {
        loop {
            let outcome = match &mut self.stage {
                Stage::Running(trip, _) => {
                    if trip.is_unsent() {
                        readmit(still_allowed)?;
                    }
                    let polled = trip.poll_next(cx);
                    self.status = trip.status;
                    match ready!(polled) {
                        Ok(event) => return Poll::Ready(Ok(event)),
                        Err(failure) => self.stumble(failure),
                    }
                }
                Stage::Recovering(attempt) => {
                    ready!(attempt.as_mut().poll(cx)).and_then(|next| self.proceed(next, still_allowed))
                }
                Stage::Decided(outcome) => {
                    return outcome.take().map_or(Poll::Pending, |outcome| Poll::Ready(*outcome));
                }
                Stage::Over => Err(Failure::stopped()),
            };
            if let Err(failure) = outcome {
                return Poll::Ready(self.answer_in(failure));
            }
        }
    }

    fn poll_limits(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        loop {
            let excused = || match &self.stage {
                Stage::Running(trip, _) => trip.last_paused(),
                _ => None,
            };
            if let Err(failure) = ready!(self.clock.poll_tick(cx, excused)) {
                return Poll::Ready(failure);
            }
            if self.ticket.upstream.context.aborted.is_cancelled() {
                return Poll::Ready(Failure::stopped());
            }
        }
    }

    fn proceed(&mut self, (sent, trip): Attempt, still_allowed: &(dyn Fn() -> bool + Sync)) -> Result<(), Failure> {
        (self.id, self.revision, self.status) = (sent.id, sent.revision, None);
        match trip {
            Ok(mut trip) => {
                readmit(still_allowed)?;
                match trip.submit(&sent.body) {
                    Ok(()) => self.stage = Stage::Running(trip, sent),
                    Err(failure) => self.recover(sent, (failure, Arc::clone(&trip.lease)))?,
                }
            }
            Err(setback) => self.recover(sent, setback)?,
        }
        Ok(())
    }

    fn stumble(&mut self, failure: Failure) -> Result<(), Failure> {
        let Stage::Running(trip, sent) = std::mem::replace(&mut self.stage, Stage::Over) else { return Err(failure) };
        self.recover(sent, (failure, Arc::clone(&trip.lease)))
    }

    fn recover(&mut self, sent: Sent, (failure, session): (Failure, Arc<Session>)) -> Result<(), Failure> {
        let upstream = &self.ticket.upstream;
        if !sent.may_recover(&failure, upstream) {
            return Err(failure);
        }
        self.stage =
            Stage::Recovering(Box::pin(sent.recover(upstream.clone(), self.caller.clone(), (failure, session))));
        Ok(())
    }

    /// A JSON-RPC error under HTTP 400 or 404 that turned out not to be about the session is the call's response.
    fn answer_in(&self, mut failure: Failure) -> Result<Event, Failure> {
        let is_ours = |reply: &mut Box<Message>| reply.id().and_then(|id| id.as_i64()) == self.id.try_into().ok();
        match failure.reply.take_if(|reply| matches!(failure.status, Some(400 | 404)) && is_ours(reply)) {
            Some(reply) => Ok(Event::Response(*reply)),
            None => Err(failure),
        }
    }

    fn note(&mut self, event: Event) -> Result<Event, Failure> {
        if let Event::Response(_) = event {
            if !self.ticket.is_faulted {
                self.ticket.upstream.standing.breaker.succeeded(&self.caller);
                self.ticket.upstream.standing.condition.note_answer();
            }
            self.finish();
            return Ok(event);
        }
        let now = Instant::now();
        self.clock.check_deadline(now)?;
        if matches!(event, Event::Question(_)) || event.message().method() == Some(Method::Progress) {
            self.clock.progress(now);
        }
        Ok(event)
    }

    fn fail(&mut self, failure: Failure) -> Failure {
        if !self.ticket.is_faulted && self.ticket.place != Place::Released {
            let upstream = &self.ticket.upstream;
            let counts = match failure.kind {
                FailureKind::Timeout => true,
                // One crash is one failure, however many calls it takes with it.
                FailureKind::Lost => !upstream.standing.breaker.has_counted_since(&self.caller, self.clock.started),
                FailureKind::Error => !failure.is_refusal(),
                _ => false,
            };
            let tripped = counts && upstream.standing.breaker.failed(&self.caller, Instant::now());
            if tripped
                || matches!(failure.kind, FailureKind::Unreachable | FailureKind::Unauthorized | FailureKind::Lost)
            {
                upstream.context.doubt.notify_one();
            }
        }
        self.status = failure.status.or(self.status());
        self.tampering = None;
        self.finish();
        failure
    }

    fn finish(&mut self) {
        self.stage = Stage::Over;
        self.clock.stop();
        self.ticket.release();
    }

    /// Returns whether the call is still to be sent.
    fn inject(&mut self, fault: Effect, peer: Peer<'_>) -> Result<bool, Failure> {
        let upstream = &self.ticket.upstream;
        let outcome = match fault {
            Effect::Timeout => None,
            Effect::Drop => return fault::failure_of(&fault).map_or(Ok(true), Err),
            Effect::ToolError { message } => {
                self.id = mint_id();
                self.status = (!upstream.context.is_stdio()).then_some(200);
                let response = Message::parse(rpc::result(&self.id.to_string(), &translate::tool_error(&message)));
                Some(response.map(Event::Response).map_err(|malformed| Failure::invalid(malformed.to_string())))
            }
            Effect::ForgetSession => {
                upstream.forget_session(peer);
                return Ok(true);
            }
            _ if fault::lets_run(&fault) => {
                self.tampering = Some(Box::new(Tampering::new(fault)));
                return Ok(true);
            }
            _ => fault::failure_of(&fault).map(Err),
        };
        // The result is in the legacy form, to which translation adds what a modern client needs.
        self.revision = Revision::LEGACY;
        self.stage = Stage::Decided(outcome.map(Box::new));
        Ok(false)
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("id", &self.id).field("revision", &self.revision).finish_non_exhaustive()
    }
}
