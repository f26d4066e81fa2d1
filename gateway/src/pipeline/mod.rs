//! The one path that every request takes, whatever its transport, revision and method:
//!
//! authenticate → parse → admit → (fault) → exchange → exit → close the row

mod batch;
mod forward;
mod freshness;
mod listen;
mod local;
mod relay;
mod results;
mod search;
mod session;
mod subscribe;
mod task_list;

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use mcp::{Kind, Message, Method, Revision, headers};
use policy::Caller;
use upstream::offload;

use self::search::Wrapped;
pub(crate) use self::{forward::Forwarder, relay::Stores, session::LegacySessions, subscribe::Subscriber};
use crate::{
    admission::{Request, authenticate, step_up},
    answer::{Answer, Reason, Refusal},
    client::{Client, Era, Quotas, Session, Sessions},
    record::{Closed, Draft, Recorder},
    snapshot::{Snapshot, Snapshots},
    streams::{Stream, make_way_for_digests},
    web::{self, Arrival, Gone, HttpReply, Reply},
};

pub(crate) struct Pipeline {
    pub snapshots: Arc<Snapshots>,
    pub quotas: Arc<Quotas>,
    pub recorder: Recorder,
    pub legacy: LegacySessions,
    pub forwarder: Forwarder,
    pub subscriber: Subscriber,
}

/// What the messages in one HTTP request share.
struct Envelope<'a> {
    arrival: &'a Arrival<'a>,
    caller: Result<Arc<Caller>, Refusal>,
}

/// The caller as one snapshot knows it, and the session that it names.
struct Identity<'a> {
    caller: &'a Arc<Caller>,
    session: Option<Result<Session, Refusal>>,
}

/// How a request ends, once its row is complete.
enum Ending {
    Answer(Closed),
    Stream(Box<Stream>),
}

impl Ending {
    /// A stream does not run for a request that was refused after all, as when its row could not be written.
    fn new(closed: Closed, stream: Option<Box<Stream>>) -> Self {
        stream.filter(|_| !closed.is_refusal()).map_or(Self::Answer(closed), Self::Stream)
    }
}

impl Pipeline {
    pub async fn post(&self, arrival: &Arrival<'_>, reply: HttpReply<'_>) -> Result<(), Gone> {
        let envelope =
            Envelope { arrival, caller: authenticate(&self.snapshots, arrival, reply.http.req_header()).await };
        let limits = self.snapshots.load().config.limits;
        let payer = envelope.caller.as_ref().ok().map(|caller| (&self.quotas.buffered, &caller.id));
        let (message, size, _memory) = match web::read_body(reply.http, &limits, payer).await {
            Ok((body, _memory)) if envelope.caller.is_ok() && Message::is_batch(&body) => {
                return Box::pin(self.post_batch(&envelope, &body, reply)).await;
            }
            Ok((body, memory)) => {
                let size = body.len();
                (Message::from_bytes(body).map_err(Refusal::from), size, memory)
            }
            Err(refusal) => (Err(refusal), 0, Vec::new()),
        };
        self.serve(&envelope, &message, size, &mut Reply::Whole(reply)).await
    }

    /// GET opens a legacy session's stream, and DELETE ends the session.
    pub async fn session_verb(
        &self,
        arrival: &Arrival<'_>,
        verb: http::Method,
        reply: HttpReply<'_>,
    ) -> Result<(), Gone> {
        let envelope =
            Envelope { arrival, caller: authenticate(&self.snapshots, arrival, reply.http.req_header()).await };
        let mut reply = Reply::Whole(reply);
        let snapshot = self.snapshots.load_full();
        let identity = envelope.identify(&snapshot, &self.legacy.sessions, reply.headers());
        let session = match &identity {
            Ok(Identity { session: None, .. }) => return reply.finish(Answer::not_allowed()).await,
            Ok(Identity { session: Some(session), caller }) => session.as_ref().map(|session| (*caller, session)),
            Err(refusal) => Err(refusal),
        };
        let client = session.map_err(Refusal::clone).and_then(|(caller, session)| {
            let era = Era::without_meta(reply.headers(), Some(session))?;
            Ok((envelope.client(caller, era), Some(session)))
        });
        let row = Draft { verb: verb.as_str(), ..self.draft(&snapshot, arrival, &identity, &client) };
        if let Ok((client, _)) = &client {
            make_way_for_digests(&snapshot, client).await;
        }
        let opened = client.as_ref().map_err(Refusal::clone).and_then(|(client, session)| {
            let caller = &client.caller.id;
            let session = session.map_or(0, |session| session.id);
            if verb == http::Method::DELETE {
                return Ok((self.legacy.end(caller, session), None));
            }
            check_endpoint(&snapshot, client, reply.headers())?;
            reply.can_stream().then_some(()).ok_or_else(Refusal::needs_stream)?;
            let stream =
                self.subscriber.streams.legacy(&snapshot, client, self.legacy.sessions.state(caller, session)?)?;
            Ok((Answer::empty(200).into(), Some(stream)))
        });
        let ending = match opened {
            Ok((response, stream)) => Ending::new(row.close_local(Ok(response)).await, stream),
            Err(refusal) => Ending::Answer(row.close_local(Err(refusal)).await),
        };
        drop(snapshot);
        finish(ending, &mut reply).await
    }

    async fn post_batch(&self, envelope: &Envelope<'_>, body: &[u8], reply: HttpReply<'_>) -> Result<(), Gone> {
        // Its elements run in one task, where their work adds up.
        offload::leave().await;
        let snapshot = self.snapshots.load_full();
        let session = envelope.identify(&snapshot, &self.legacy.sessions, reply.headers());
        let elements = batch::split(body, session.and_then(|it| it.session.transpose()), reply.headers());
        match elements {
            Ok(elements) => {
                let max_reply = snapshot.config.limits.max_reply;
                let headers = reply.headers().clone();
                let can_stream = envelope.arrival.accepts.events;
                let (parts, produced) = tokio::sync::mpsc::channel(1);
                let served = elements.iter().map(|(message, size)| {
                    let mut reply = Reply::InBatch { headers: &headers, can_stream, parts: parts.clone() };
                    async move { self.serve(envelope, message, *size, &mut reply).await }
                });
                let served = futures_util::future::join_all(served.collect::<Vec<_>>());
                drop((parts, snapshot));
                tokio::join!(served, batch::gather(produced, reply, can_stream, max_reply)).1
            }
            Err(refusal) => self.serve(envelope, &Err(refusal), body.len(), &mut Reply::Whole(reply)).await,
        }
    }

    /// Answers one message.
    async fn serve(
        &self,
        envelope: &Envelope<'_>,
        sent: &Result<Message, Refusal>,
        size: usize,
        reply: &mut Reply<'_>,
    ) -> Result<(), Gone> {
        // The headers are held against the message as it was sent. All else is about the call inside it.
        let wrapped = sent.as_ref().ok().filter(|_| envelope.arrival.is_search).and_then(Wrapped::read);
        let message = wrapped.as_ref().map(|it| &it.inner).filter(|inner| inner.is_ok()).unwrap_or(sent);
        let mut has_waited = false;
        // A stream may last for days, and must not keep this configuration in memory.
        let ending = loop {
            let snapshot = self.snapshots.load_full();
            let identity = envelope.identify(&snapshot, &self.legacy.sessions, reply.headers());
            let client = envelope.read_client(&identity, sent.as_ref(), reply.headers());
            if let (false, Ok(message), Ok((client, _))) = (has_waited, message, &client)
                && freshness::may_wait(&snapshot, client, message)
            {
                let lists = Box::pin(freshness::wait(&self.snapshots, *client, message));
                // Only a call waits long, and a handshake's answer needs headers that a stream would have sent.
                if message.subject().is_some() {
                    Box::pin(reply.keep_alive_during(lists)).await
                } else {
                    lists.await
                }
                has_waited = true;
                continue;
            }
            let row = Draft {
                message: message.as_ref().ok(),
                size,
                ..self.draft(&snapshot, envelope.arrival, &identity, &client)
            };
            let request = client.as_ref().map_err(Refusal::clone).and_then(|(client, session)| {
                check_endpoint(&snapshot, client, reply.headers())?;
                let message = message.as_ref().map_err(Refusal::clone)?;
                let request =
                    Request { snapshot: &snapshot, client, session: *session, message, wrapper: None, row: &row };
                if let Some(wrapped) = &wrapped { wrapped.mark(request) } else { Ok(request) }
            });
            let ending = match request {
                Ok(request) if request.message.kind() == Kind::Request => self.answer(&request, reply).await,
                Ok(request) => return Box::pin(async { reply.finish(self.legacy.accept(&request).await).await }).await,
                Err(refusal) => Err(refusal),
            };
            break match ending {
                Ok(ending) => ending,
                Err(refusal) => Ending::Answer(row.close_local(Err(refusal)).await),
            };
        };
        finish(ending, reply).await
    }

    /// A refusal that comes back from here has yet to be recorded.
    async fn answer(&self, request: &Request<'_>, reply: &mut Reply<'_>) -> Result<Ending, Refusal> {
        use Method::*;
        let response = match request.message.method().filter(|method| exists_in(*method, request.client.revision)) {
            Some(CallTool) if local::calls_list_toolsets(request) => {
                return Ok(Ending::Answer(Box::pin(local::list_toolsets(request, &self.forwarder.chaos.faults)).await));
            }
            Some(CallTool) if request.client.is_search && search::calls_search_tools(request.message) => {
                return Ok(Ending::Answer(Box::pin(search::search_tools(request)).await));
            }
            Some(
                method @ (CallTool | GetPrompt | ReadResource | Complete | GetTask | UpdateTask | CancelTask
                | TaskResult),
            ) => return self.forwarder.forward(request, method, reply).await.map(Ending::Answer),
            Some(ListTasks) => {
                let Forwarder { admission, stores, .. } = &self.forwarder;
                return Ok(Ending::Answer(Box::pin(task_list::list_tasks(admission, &stores.tasks, request)).await));
            }
            Some(Listen) => {
                let Subscriber { admission, streams, .. } = &self.subscriber;
                let (closed, stream) =
                    Box::pin(listen::listen(admission, streams, request, reply.can_stream())).await?;
                return Ok(Ending::new(closed, Some(stream)));
            }
            Some(Subscribe) => return Box::pin(self.subscriber.subscribe(request)).await.map(Ending::Answer),
            Some(Unsubscribe) => return Box::pin(self.subscriber.unsubscribe(request)).await.map(Ending::Answer),
            Some(Initialize) => return Box::pin(self.legacy.initialize(request)).await.map(Ending::Answer),
            Some(SetLogLevel) => self.legacy.set_log_level(request)?,
            Some(Discover) => local::discover(request),
            Some(Ping) => results::result(request, "{}"),
            method => {
                let kind = method.and_then(Method::list).ok_or_else(|| local::unknown_method(request))?;
                local::list(request, kind).await?
            }
        };
        Ok(Ending::Answer(request.row.close_local(Ok(response)).await))
    }

    fn draft<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        arrival: &'a Arrival<'a>,
        identity: &'a Result<Identity<'a>, Refusal>,
        client: &'a Result<(Client<'a>, Option<&'a Session>), Refusal>,
    ) -> Draft<'a> {
        let caller = identity.as_ref().ok().map(|identity| &**identity.caller);
        let session = client.as_ref().ok().and_then(|(_, session)| Some(session.as_ref()?.id));
        let client = client.as_ref().ok().map(|(client, _)| client);
        Draft { recorder: &self.recorder, snapshot, arrival, message: None, verb: "", size: 0, caller, client, session }
    }
}

impl Envelope<'_> {
    /// Reading a body takes time, so the caller is looked up again in `snapshot`.
    fn identify<'s>(
        &'s self,
        snapshot: &'s Snapshot,
        sessions: &Sessions,
        headers: &HeaderMap,
    ) -> Result<Identity<'s>, Refusal> {
        let caller = self.caller.as_ref().map_err(Refusal::clone)?;
        let caller = snapshot.policy.refresh(caller, Timestamp::now()).map_err(Refusal::unauthenticated)?;
        let token = headers.get(headers::SESSION_ID);
        Ok(Identity { caller, session: token.map(|token| sessions.open(&caller.id, token.as_bytes())) })
    }

    /// The checks that do not depend on the method.
    fn read_client<'r>(
        &'r self,
        identity: &'r Result<Identity<'r>, Refusal>,
        message: Result<&'r Message, &Refusal>,
        headers: &HeaderMap,
    ) -> Result<(Client<'r>, Option<&'r Session>), Refusal> {
        let Identity { caller, session } = identity.as_ref().map_err(Refusal::clone)?;
        let message = message.map_err(Refusal::clone)?;
        message.check_unambiguous()?;
        if !self.arrival.accepts.json && !self.arrival.accepts.events {
            return Err(Refusal::new(
                Reason::NotAcceptable,
                "Accept must allow application/json or text/event-stream.",
            ));
        }
        // A modern request has no session, and `initialize` starts a new one.
        let stands_alone =
            message.meta(mcp::meta::PROTOCOL_VERSION).is_some() || message.method() == Some(Method::Initialize);
        let session =
            session.as_ref().filter(|_| !stands_alone).map(Result::as_ref).transpose().map_err(Refusal::clone)?;
        Ok((self.client(caller, Era::read(message, headers, session)?), session))
    }

    fn client<'r>(&'r self, caller: &'r Arc<Caller>, Era { revision, info }: Era<'r>) -> Client<'r> {
        Client { caller, endpoint: self.arrival.endpoint.as_deref(), is_search: self.arrival.is_search, revision, info }
    }
}

async fn finish(ending: Ending, reply: &mut Reply<'_>) -> Result<(), Gone> {
    match ending {
        Ending::Answer(closed) => {
            let (answer, _memory) = closed.into_answer();
            reply.finish(answer).await
        }
        Ending::Stream(stream) => Box::pin(stream.run(reply)).await,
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
fn check_endpoint(snapshot: &Snapshot, client: &Client<'_>, headers: &HeaderMap) -> Result<(), Refusal> {
    match client.endpoint {
        Some(name) if !(snapshot.sources.contains_key(name) && client.caller.reaches(name)) => {
            Err(step_up::challenge(Refusal::not_granted(name), snapshot, client, policy::Wish::Reach(name), headers))
        }
        _ => Ok(()),
    }
}
