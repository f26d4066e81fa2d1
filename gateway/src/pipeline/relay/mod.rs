//! Carries one call to its upstream, and everything that comes back to the client.

mod conclude;
mod input;
mod parked;
mod progress;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use futures_util::future::{OptionFuture, poll_immediate};
use http::HeaderMap;
use jiff::Timestamp;
use mcp::{Edits, Message, Method, Revision};
use policy::Effect;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use upstream::{Event, Exchange, Failure, Permit, Question};

use self::{input::Round, progress::Progress};
use crate::{
    admission::{Admission, Request, RequestState, Target},
    answer::Refusal,
    client::{InFlight, OpenQuestions, ParkedCall, ParkedCalls, Questions, Quotas, Sealer, Sessions, Tasks, questions},
    exit::{Exit, Payload},
    telemetry::Trace,
    web::{Gone, KEEP_ALIVE, Reply, stages::end_of_stage},
};

const TICK: Duration = Duration::from_secs(1);

/// Where a call keeps what outlasts one of its requests.
#[derive(Clone)]
pub(crate) struct Stores {
    pub sealer: Arc<Sealer>,
    pub quotas: Arc<Quotas>,
    pub sessions: Arc<Sessions>,
    pub tasks: Arc<Tasks>,
    pub questions: Arc<Questions>,
    pub parked: Arc<ParkedCalls>,
}

/// An admitted call.
pub(super) struct Call<'a> {
    pub request: &'a Request<'a>,
    pub target: &'a Target<'a>,
    pub permit: &'a Permit<'a>,
    pub admission: &'a Admission,
    pub trace: Option<&'a Trace>,
    /// How many credentials the exit has masked in what this call has sent back.
    pub masked: AtomicUsize,
    pub redacted: parking_lot::Mutex<redact::Counts>,
}

impl Call<'_> {
    /// Asked just before anything is sent, since a call may have waited for a queue, a child or a person.
    fn is_still_allowed(&self) -> bool {
        self.admission.readmit(self.request, self.target).is_ok()
    }

    fn failed(&self, failure: &Failure) -> Refusal {
        self.admission.explain_failure(self.request, self.target, failure)
    }

    fn exit(&self) -> Exit<'_> {
        Exit { source: self.target.source, client: self.request.client }
    }

    fn pass(&self, payload: Payload<'_>, edits: Edits<'_>) -> String {
        let passed = self.exit().pass(payload, edits);
        if passed.masked > 0 {
            self.masked.fetch_add(passed.masked, Relaxed);
        }
        if !passed.redacted.is_empty() {
            self.redacted.lock().add(&passed.redacted);
        }
        passed.text
    }
}

/// Where an exchange has got to.
pub(super) enum Stop {
    Answered {
        response: Message,
        server: Revision,
    },
    /// A legacy upstream waits for input that a modern client must be asked for.
    Asking(Box<ParkedCall>),
}

/// When a wait starts the call's ticks, if they are not running yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StartTicks {
    /// As soon as it has to wait at all.
    AtOnce,
    /// Once the call has lasted a tick. That spares a quick call the timer, and suits only work that wakes its task
    /// regularly, as an exchange does to check its deadlines.
    WhenSlow,
}

pub(super) struct Relay<'a, 'h> {
    pub started: Instant,
    call: &'a Call<'a>,
    stores: &'a Stores,
    reply: &'a mut Reply<'h>,
    pub upstream_status: Option<u16>,
    progress: Progress,
    /// How many of this call's questions a modern client has been given.
    numbered: usize,
    in_flight: Option<InFlight<'a>>,
    /// A legacy client's call goes on without it.
    client_gone: bool,
    /// Whether anything has gone to the client ahead of the response.
    has_told: bool,
    questions: OpenQuestions,
    /// Whether a wait has found its work unfinished before.
    has_waited: bool,
    /// Once a second, on a call that streams or takes long.
    ticks: Option<Interval>,
    quiet_ticks: u64,
}

impl<'a, 'h> Relay<'a, 'h> {
    /// `progress` is the last that the client was told while the call was held.
    pub fn new(
        call: &'a Call<'a>,
        stores: &'a Stores,
        reply: &'a mut Reply<'h>,
        in_flight: Option<InFlight<'a>>,
        progress: Option<f64>,
    ) -> Self {
        Self {
            started: Instant::now(),
            call,
            stores,
            reply,
            upstream_status: None,
            progress: Progress::after(progress),
            numbered: 0,
            in_flight,
            client_gone: false,
            has_told: false,
            questions: OpenQuestions::default(),
            has_waited: false,
            ticks: None,
            quiet_ticks: 0,
        }
    }

    /// Runs the call until it is answered, or until the client must be asked for input.
    pub async fn run(
        &mut self,
        state: Option<RequestState>,
        headers: HeaderMap,
        mut fault: Option<Effect>,
    ) -> Result<Stop, Refusal> {
        let mut round = match state {
            Some(RequestState::Parked(id)) => return Box::pin(self.resume(&id)).await,
            Some(RequestState::Upstream(state)) => Round::with_state(state),
            None => Round::default(),
        };
        loop {
            let exchange = self.send(&round, headers.clone(), fault.take()).await?;
            end_of_stage().await;
            let stop = self.follow(exchange).await?;
            match &stop {
                Stop::Answered { response, server } if self.needs_round(response, *server) => {
                    self.call.trace.inspect(|trace| trace.received(&audit::Outcome::default()));
                    round = Box::pin(self.next_round(response, round)).await?;
                }
                _ => return Ok(stop),
            }
        }
    }

    async fn send(&mut self, round: &Round, headers: HeaderMap, fault: Option<Effect>) -> Result<Exchange, Refusal> {
        let call = self.call;
        let Request { client, message, .. } = *call.request;
        let source = call.target.source;
        let mut edits = Edits::new();
        call.trace.inspect(|trace| trace.sending(message, &mut edits));
        round.apply(message, &source.config, &mut edits);
        self.stores.tasks.restore_related(&client.caller.id, source.name(), message, &mut edits);
        let capabilities = client.capabilities_for(&source.config);
        let outgoing = upstream::Call {
            request: message,
            edits,
            headers,
            peer: client.peer(&capabilities),
            fault,
            task_id: call.target.ask.as_task().map(|task| &*task.id),
            definition: call.target.resolved.item().map(|item| item.definition.get()),
            still_allowed: &|| call.is_still_allowed(),
        };
        self.wait(pin!(source.upstream.send(call.permit, outgoing))).await?.map_err(|failure| call.failed(&failure))
    }

    /// Passes on what precedes the response.
    async fn follow(&mut self, mut exchange: Exchange) -> Result<Stop, Refusal> {
        let call = self.call;
        loop {
            let event = self.wait_with(StartTicks::WhenSlow, pin!(exchange.next(&|| call.is_still_allowed()))).await;
            self.upstream_status = exchange.status();
            call.trace.inspect(|trace| trace.attempted(exchange.id(), exchange.url_index()));
            match event.and_then(|event| event.map_err(|failure| call.failed(&failure))) {
                Ok(Event::Response(response)) => return Ok(Stop::Answered { response, server: exchange.revision() }),
                Ok(Event::Notification(notification)) => Box::pin(self.notify(&notification)).await?,
                Ok(Event::Question(question)) => match Box::pin(self.ask(question)).await? {
                    Some(question) => return Box::pin(self.hold(exchange, question)).await,
                    None => continue,
                },
                Err(refusal) => {
                    let open = self.questions.abandon();
                    Box::pin(self.withdraw(open)).await;
                    return Err(refusal);
                }
            }
        }
    }

    /// Tells the client that these questions, by their raw ids, need no answer any more.
    async fn withdraw(&mut self, ids: Vec<String>) {
        for id in ids {
            let _ = self.tell(questions::withdrawal(&id)).await;
        }
    }

    /// Runs `work` until it is done or the client no longer wants it.
    fn wait<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> impl Future<Output = Result<T, Refusal>> {
        self.wait_with(StartTicks::AtOnce, work)
    }

    async fn wait_with<T>(
        &mut self,
        start: StartTicks,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Refusal> {
        if self.reply.has_queued() {
            // More of the same burst goes out in the same write.
            if let Some(done) = poll_immediate(work.as_mut()).await {
                return Ok(done);
            }
            let flushed = Box::pin(self.reply.flush()).await;
            self.note_sent(flushed)?;
        }
        loop {
            let lacks_ticks = self.ticks.is_none();
            let mut needs_ticks = || {
                let is_repeat = std::mem::replace(&mut self.has_waited, true);
                start == StartTicks::AtOnce || self.has_told || (is_repeat && self.started.elapsed() >= TICK)
            };
            let done_or_slow = poll_fn(|cx| match work.as_mut().poll(cx) {
                Poll::Pending if lacks_ticks && needs_ticks() => Poll::Ready(None),
                polled => polled.map(Some),
            });
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(self.in_flight.as_mut().map(InFlight::cancelled)) => {
                    return Err(Refusal::cancelled());
                }
                Some(_) = OptionFuture::from(self.ticks.as_mut().map(Interval::tick)) => Box::pin(self.tick()).await?,
                done = done_or_slow => match done {
                    Some(done) => return Ok(done),
                    None => self.start_ticks(),
                },
                () = self.reply.gone(), if !self.client_gone => self.note_sent(Err(Gone))?,
            }
        }
    }

    fn start_ticks(&mut self) {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.ticks = Some(ticks);
        if !self.has_told {
            self.quiet_ticks = self.started.elapsed().as_secs();
        }
    }

    /// Ends a revoked key's stream, and keeps a silent call's connection alive.
    async fn tick(&mut self) -> Result<(), Refusal> {
        if self.has_told {
            let policy = self.call.admission.snapshots.load().policy.clone();
            policy.refresh(self.call.request.client.caller, Timestamp::now()).map_err(Refusal::unauthenticated)?;
        }
        self.quiet_ticks += 1;
        if self.quiet_ticks < KEEP_ALIVE.as_secs() || self.client_gone {
            return Ok(());
        }
        self.has_told = self.reply.can_stream();
        let sent = self.reply.keep_alive().await;
        self.note_sent(sent)
    }

    /// Hanging up cancels a modern call, and not a legacy one.
    fn note_sent(&mut self, sent: Result<(), Gone>) -> Result<(), Refusal> {
        self.client_gone |= sent.is_err();
        self.quiet_ticks = 0;
        if self.client_gone && self.call.request.client.is_modern() { Err(Refusal::cancelled()) } else { Ok(()) }
    }

    fn can_ask(&self) -> bool {
        self.reply.can_stream() && !self.client_gone
    }

    async fn tell(&mut self, message: String) -> Result<(), Refusal> {
        if self.client_gone {
            return Ok(());
        }
        self.has_told = self.reply.can_stream();
        let sent = self.reply.send(message).await;
        self.note_sent(sent)
    }

    async fn notify(&mut self, notification: &Message) -> Result<(), Refusal> {
        let Request { client, message, .. } = *self.call.request;
        let mut edits = Edits::new();
        let is_wanted = match notification.method() {
            Some(Method::Progress) => self.progress.adapt(notification, message, &mut edits),
            Some(Method::Log) => client.wants_log(notification),
            Some(Method::Cancelled) => {
                self.questions.withdraw(self.call.target.source.name(), notification).map(|it| edits = it).is_some()
            }
            Some(Method::ElicitationComplete | Method::TaskStatus) => !client.is_modern(),
            // Changes reach the client on its own stream, under its grants.
            Some(_) => false,
            None => true,
        };
        if !is_wanted {
            return Ok(());
        }
        let about_task = notification.method() == Some(Method::TaskStatus);
        self.call.rename_tasks(&self.stores.tasks, notification, about_task, &mut edits);
        self.tell(self.call.pass(Payload::DuringCall(notification), edits)).await
    }

    /// Puts a legacy upstream's question to a legacy client. For a modern one it comes back, to be parked.
    async fn ask(&mut self, question: Question) -> Result<Option<Question>, Refusal> {
        let Self { call, stores, .. } = *self;
        let Request { client, snapshot, .. } = *call.request;
        let source = call.target.source;
        let Some(question) = questions::screen(question, client, &source.config).await else { return Ok(None) };
        if client.is_modern() {
            return Ok(Some(question).filter(|_| call.may_ask_for_input()));
        }
        let render = |request: &Message, mut edits: Edits<'static>| {
            call.rename_tasks(&stores.tasks, request, false, &mut edits);
            Some(call.pass(Payload::DuringCall(request), edits))
        };
        let limits = &snapshot.config.limits;
        if self.can_ask()
            && let Some(request) =
                self.questions.relay(&stores.questions, limits, &client.caller.id, &source.config, question, render)
        {
            self.tell(request).await?;
        }
        Ok(None)
    }
}
