//! Carries one call to its upstream, and everything that comes back to the client.

use std::{pin::pin, time::Duration};

use futures_util::future::{OptionFuture, poll_immediate};
use http::HeaderMap;
use jiff::Timestamp;
use mcp::{Edits, Message, Method, Revision};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use upstream::{Call, Event, Exchange, Fault, Question};

use super::{
    Request,
    input::{Continuation, Round},
    parked::Parked,
    progress::Progress,
    route::Target,
    trail::Cleared,
    unauthenticated,
};
use crate::{
    questions::{self, OpenQuestions},
    refusal::Refusal,
    session::InFlight,
    stages::end_of_stage,
    streams::KEEP_ALIVE,
    tasks,
    web::{Gone, Reply},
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
    /// How many of this call's questions a modern client has been given.
    pub numbered: usize,
    in_flight: Option<InFlight<'a>>,
    /// A legacy client's call goes on without it.
    client_gone: bool,
    /// Whether anything has gone to the client ahead of the response.
    has_told: bool,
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
            numbered: 0,
            in_flight,
            client_gone: false,
            has_told: false,
            questions: OpenQuestions::default(),
            ticks: None,
            quiet_ticks: 0,
        }
    }

    pub async fn run(
        &mut self,
        cleared: Cleared,
        continuation: Continuation,
        headers: HeaderMap,
        mut fault: Option<Fault>,
    ) -> Result<Stop, Refusal> {
        let mut round = match continuation {
            Continuation::Parked(id) => return Box::pin(self.resume(id)).await,
            Continuation::Round(round) => round,
        };
        loop {
            let exchange = self.send(&cleared, &round, headers.clone(), fault.take()).await?;
            end_of_stage().await;
            let stop = self.follow(exchange).await?;
            match &stop {
                Stop::Answered { response, server } if self.needs_round(response, *server) => {
                    cleared.asked_for_input();
                    round = Box::pin(self.next_round(response, round)).await?;
                }
                _ => return Ok(stop),
            }
        }
    }

    async fn send(
        &mut self,
        cleared: &Cleared,
        round: &Round,
        headers: HeaderMap,
        fault: Option<Fault>,
    ) -> Result<Exchange, Refusal> {
        let (Request { gateway, client, message, .. }, target) = (self.request, self.target);
        let mut edits = Edits::new();
        target.rename(&mut edits);
        cleared.sending(message, &mut edits);
        round.apply(message, target.source, &mut edits);
        tasks::restore_related(gateway, &client.caller.id, target.source.name(), message, &mut edits);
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
            match event.and_then(|event| event.map_err(|failure| self.target.failed(&failure))) {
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
    pub async fn withdraw(&mut self, ids: Vec<String>) {
        for id in ids {
            let _ = self.tell(questions::withdrawal(&id)).await;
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
        if self.ticks.is_none() && (self.has_told || self.target.source.config.timeout > PROXIES_WAIT) {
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
        self.has_told = self.reply.can_stream();
        let sent = self.reply.send(message).await;
        self.note_sent(sent)
    }

    pub async fn notify(&mut self, notification: &Message) -> Result<(), Refusal> {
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
    pub async fn ask(&mut self, question: Question) -> Result<Option<Question>, Refusal> {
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
}
