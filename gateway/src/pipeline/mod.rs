//! The one path that every request takes, whatever its transport, revision and method:
//!
//! authenticate → parse → route → decide → validate → record → (fault) → exchange → relay → complete the record

mod batch;
mod conclude;
mod forward;
mod freshness;
mod input;
mod listen;
mod local;
mod parked;
mod progress;
mod relay;
mod route;
mod session_verb;
mod subscribe;
mod task_list;
mod trail;

use std::sync::Arc;

use jiff::Timestamp;
use mcp::{Kind, Message, Method, Node, Revision, headers};
use policy::{Caller, Denial};

use self::trail::{Ending, Trail};
pub(crate) use self::{parked::ParkedCalls, session_verb::session_verb};
use crate::{
    Gateway,
    client::{Client, Era},
    cluster::SessionEvent,
    refusal::{Reason, Refusal, in_quotes},
    session::Session,
    snapshot::Snapshot,
    web::{self, Answer, Arrival, Gone, HttpReply, Reply},
};

/// What the messages in one HTTP request share.
struct Envelope<'a> {
    gateway: &'a Arc<Gateway>,
    arrival: &'a Arrival<'a>,
    caller: Result<Arc<Caller>, Refusal>,
}

/// One message from a known caller, in a known revision.
struct Request<'a> {
    gateway: &'a Arc<Gateway>,
    snapshot: &'a Snapshot,
    client: Client<'a>,
    session: Option<&'a Session>,
    message: &'a Message,
}

pub(crate) async fn post(gateway: &Arc<Gateway>, arrival: &Arrival<'_>, reply: HttpReply<'_>) -> Result<(), Gone> {
    let envelope = Envelope::authenticate(gateway, arrival, &reply).await;
    let limits = gateway.snapshot.load().config.limits;
    let payer = envelope.caller.as_ref().ok().map(|caller| (&gateway.quotas.buffered, &caller.id));
    let (message, size, _memory) = match web::read_body(reply.http, &limits, payer).await {
        Ok((body, _memory)) if envelope.caller.is_ok() && Message::is_batch(&body) => {
            return Box::pin(batch::serve(&envelope, &body, reply)).await;
        }
        Ok((body, memory)) => {
            let size = body.len();
            (Message::from_bytes(body).map_err(Refusal::from), size, memory)
        }
        Err(refusal) => (Err(refusal), 0, Vec::new()),
    };
    envelope.serve(&message, size, &mut Reply::Whole(reply)).await
}

impl<'a> Envelope<'a> {
    async fn authenticate(gateway: &'a Arc<Gateway>, arrival: &'a Arrival<'a>, reply: &HttpReply<'_>) -> Self {
        let caller = match &arrival.foreign {
            Some(header) => Err(foreign(header)),
            None => crate::oauth::authenticate(gateway, arrival, reply.http.req_header()).await,
        };
        Self { gateway, arrival, caller }
    }

    /// The caller as `snapshot` knows it (reading a body takes time), and the session that it names.
    fn identify<'s>(&'s self, snapshot: &'s Snapshot, headers: &http::HeaderMap) -> Result<Identity<'s>, Refusal> {
        let caller = self.caller.as_ref().map_err(Refusal::clone)?;
        let caller = snapshot.policy.refresh(caller, Timestamp::now()).map_err(unauthenticated)?;
        let token = headers.get(headers::SESSION_ID);
        Ok(Identity { caller, session: token.map(|token| Session::open(self.gateway, &caller.id, token.as_bytes())) })
    }

    async fn serve(&self, message: &Result<Message, Refusal>, size: usize, reply: &mut Reply<'_>) -> Result<(), Gone> {
        if let (Ok(caller), Some(kind)) = (&self.caller, message.as_ref().ok().and_then(|it| it.method()?.list())) {
            Box::pin(freshness::caught_up(self.gateway, caller, self.arrival.endpoint.as_deref(), kind)).await;
        }
        let mut snapshot = self.gateway.snapshot.load_full();
        if let (true, Ok(caller), Ok(message)) = (snapshot.is_settling, &self.caller, message) {
            snapshot =
                Box::pin(freshness::settled(self.gateway, caller, self.arrival.endpoint.as_deref(), message)).await;
        }
        if snapshot.has_personal {
            Box::pin(self.meet_personal(&snapshot, message, reply)).await;
            snapshot = self.gateway.snapshot.load_full();
        }
        let identity = self.identify(&snapshot, reply.headers());
        let mut trail = Trail::new(self.gateway, &snapshot, self.arrival, message.as_ref().ok(), size);
        let ending = match self.admit(&snapshot, &identity, message, &mut trail, reply) {
            Ok(request) if request.message.kind() == Kind::Request => request.answer(&mut trail, reply).await,
            Ok(request) => return Box::pin(request.take_in(reply)).await,
            Err(refusal) => Err(refusal),
        };
        let Ending { answer, stream, memory: _held, .. } = trail.close(ending).await;
        let Some(stream) = stream else { return reply.finish(answer).await };
        drop(identity);
        drop(snapshot);
        Box::pin(stream.run(reply)).await
    }

    /// Where the caller has a credential of its own, it has lists of its own, which routing needs.
    async fn meet_personal(&self, snapshot: &Snapshot, message: &Result<Message, Refusal>, reply: &Reply<'_>) {
        let identity = self.identify(snapshot, reply.headers());
        let (Ok(Identity { caller, session }), Ok(message)) = (&identity, message) else { return };
        let Ok(client) = self.client(caller, session, message, reply).map(|(client, _)| client) else { return };
        let subject = message.subject().or_else(|| message.param("ref")?.get("name")).and_then(Node::as_str);
        let called = subject.as_deref().and_then(|subject| route::upstream_of(subject, client.endpoint));
        crate::catalog::personal::prepare(self.gateway, client, message, called).await;
    }

    fn client<'r>(
        &'r self,
        caller: &'r Arc<Caller>,
        session: &'r Option<Result<Session, Refusal>>,
        message: &'r Message,
        reply: &Reply<'_>,
    ) -> Result<(Client<'r>, Option<&'r Session>), Refusal> {
        // A modern request has no session, and `initialize` starts a new one.
        let stands_alone =
            message.meta(mcp::meta::PROTOCOL_VERSION).is_some() || message.method() == Some(Method::Initialize);
        let session =
            session.as_ref().filter(|_| !stands_alone).map(Result::as_ref).transpose().map_err(Refusal::clone)?;
        let Era { revision, info } = Era::read(message, reply.headers(), session)?;
        let client = Client { caller, endpoint: self.arrival.endpoint.as_deref(), revision, info };
        Ok((client, session))
    }

    /// The checks that do not depend on the method.
    fn admit<'r>(
        &'r self,
        snapshot: &'r Snapshot,
        identity: &'r Result<Identity<'r>, Refusal>,
        message: &'r Result<Message, Refusal>,
        trail: &mut Trail<'r>,
        reply: &Reply<'_>,
    ) -> Result<Request<'r>, Refusal> {
        let Identity { caller, session } = identity.as_ref().map_err(Refusal::clone)?;
        trail.caller = Some(caller);
        let message = message.as_ref().map_err(Refusal::clone)?;
        message.check_unambiguous()?;
        if !self.arrival.accepts.json && !self.arrival.accepts.events {
            return Err(Refusal::new(
                Reason::NotAcceptable,
                "Accept must allow application/json or text/event-stream.",
            ));
        }
        let (client, session) = self.client(caller, session, message, reply)?;
        trail.describe(&client, session.map(|session| session.id));
        check_endpoint(snapshot, &client)?;
        Ok(Request { gateway: self.gateway, snapshot, client, session, message })
    }
}

struct Identity<'a> {
    caller: &'a Arc<Caller>,
    session: Option<Result<Session, Refusal>>,
}

impl<'a> Request<'a> {
    async fn answer(&self, trail: &mut Trail<'a>, reply: &mut Reply<'_>) -> Result<Ending, Refusal> {
        use Method::*;
        let modern = self.client.is_modern();
        match self.message.method().filter(|method| exists_in(*method, self.client.revision)) {
            Some(Initialize) => self.initialize(trail),
            Some(Discover) => Ok(self.discover()),
            Some(Ping) => Ok(self.result("{}")),
            Some(SetLogLevel) => self.set_log_level(),
            Some(method @ (ListTools | ListPrompts | ListResources | ListTemplates)) => self.list(method),
            Some(CallTool) if self.calls_list_toolsets() => Ok(self.list_toolsets(trail)),
            Some(
                method @ (CallTool | GetPrompt | ReadResource | Complete | GetTask | UpdateTask | CancelTask
                | TaskResult),
            ) => self.forward(method, trail, reply).await,
            Some(ListTasks) => Box::pin(self.list_tasks(trail)).await,
            Some(Listen) => Box::pin(self.listen(trail, reply.can_stream())).await,
            Some(Subscribe) => Box::pin(self.subscribe(trail)).await,
            Some(Unsubscribe) => self.unsubscribe(trail),
            _ => Err(self.unknown_method(modern)),
        }
    }

    /// A notification, or a legacy client's answer to a question. Neither is a request, so neither has a row.
    async fn take_in(&self, reply: &mut Reply<'_>) -> Result<(), Gone> {
        let Self { gateway, client, message, .. } = self;
        match (message.method(), self.session, message.param("requestId")) {
            _ if message.is_response() => match crate::questions::check_asked_here(gateway, message) {
                Ok(()) => gateway.waiting.deliver(&client.caller.id, message),
                Err(refusal) => return reply.finish(refusal.answer(None, None)).await,
            },
            (Some(Method::Cancelled), Some(session), Some(id)) => {
                let id = mcp::rpc::canonical_id(id);
                if !gateway.sessions.cancel(session.id, id.as_ref().into()) {
                    gateway.tell_replicas(&client.caller.id, session.id, SessionEvent::Cancel(id.into()));
                }
            }
            (Some(Method::Progress), ..) => gateway.waiting.report(&client.caller.id, message),
            (Some(Method::RootsChanged), ..) => {
                let notices = self.snapshot.sources_of(client).map(async |source| {
                    source.upstream.notify(client.peer(&client.capabilities_for(source)), message).await;
                });
                let notices = futures_util::future::join_all(notices.collect::<Vec<_>>());
                let _ = tokio::time::timeout(std::time::Duration::from_secs(1), notices).await;
            }
            _ => {}
        }
        reply.finish(Answer::empty(202)).await
    }

    fn id(&self) -> &'a str {
        self.message.id().map_or("null", Node::raw)
    }

    fn unknown_method(&self, modern: bool) -> Refusal {
        let method = in_quotes(&self.message.method_name());
        Refusal::new(Reason::UnknownMethod { modern }, format!("There is no method {method} here."))
    }
}

fn exists_in(method: Method, revision: Revision) -> bool {
    use Method::*;
    match method {
        Initialize | Ping | SetLogLevel | Subscribe | Unsubscribe | TaskResult | ListTasks => !revision.is_modern(),
        Discover | Listen | UpdateTask => revision.is_modern(),
        _ => true,
    }
}

/// An upstream that does not exist looks like one that is not granted.
fn check_endpoint(snapshot: &Snapshot, client: &Client<'_>) -> Result<(), Refusal> {
    match client.endpoint {
        Some(name) if !(snapshot.sources.contains_key(name) && client.caller.reaches(name)) => Err(not_granted(name)),
        _ => Ok(()),
    }
}

fn not_granted(subject: &str) -> Refusal {
    Refusal::denied(policy::Reason::NotGranted.into(), subject)
}

fn unauthenticated(denial: Denial) -> Refusal {
    Refusal::denied(denial, "")
}

fn foreign(header: &http::HeaderName) -> Refusal {
    let (name, setting) = if header == http::header::HOST { ("Host", "hosts") } else { ("Origin", "origins") };
    let message = format!("This {name} is not allowed. The gateway's operator can add it to server.allowed_{setting}.");
    Refusal::new(Reason::ForeignOrigin, message)
}
