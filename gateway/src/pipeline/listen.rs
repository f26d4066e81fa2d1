//! Requests that open a stream or change what it carries: `subscriptions/listen`, and for legacy clients GET, DELETE and
//! `resources/subscribe`.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use mcp::{ListKind, Method, Node, json, rpc};
use policy::Permit;
use serde_json::{Map, Value};
use upstream::Interest;

use super::{
    Envelope, Identity, Request, check_endpoint,
    route::Target,
    trail::{Ending, Trail},
};
use crate::{
    Gateway,
    client::{Client, Era},
    refusal::{Reason, Refusal},
    session::{Session, Sessions},
    snapshot::Snapshot,
    streams::{Outlet, Stream, Subscription},
    web::{Answer, Arrival, Gone, HttpReply, Reply},
};

/// Resources and tasks in one `subscriptions/listen`.
const MAX_WATCHED: usize = 1000;
/// How long the acknowledgement waits for upstreams to take the subscriptions. Slower ones join later.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_millis(500);
const LIST_FILTERS: [(&str, ListKind); 3] = [
    ("toolsListChanged", ListKind::Tools),
    ("promptsListChanged", ListKind::Prompts),
    ("resourcesListChanged", ListKind::Resources),
];

impl From<Stream> for Ending {
    fn from(stream: Stream) -> Self {
        Self { stream: Some(Box::new(stream)), ..Answer::empty(200).into() }
    }
}

impl<'a> Request<'a> {
    pub fn required_session(&self) -> Result<&'a Session, Refusal> {
        self.session.ok_or_else(|| {
            Refusal::new(Reason::InvalidRequest, "This needs the Mcp-Session-Id that `initialize` gave.")
        })
    }

    pub async fn listen(&self, trail: &mut Trail<'a>, can_stream: bool) -> Result<Ending, Refusal> {
        let wanted = self.message.param("notifications").filter(|wanted| wanted.is_object());
        let wanted = wanted.ok_or_else(|| Refusal::invalid_param("notifications", "an object"))?;
        if !can_stream {
            return Err(Refusal::new(Reason::NotAcceptable, "Accept must allow text/event-stream."));
        }
        let mut stream = Stream::modern(self.gateway, &self.client, self.id())?;
        let mut accepted = Map::new();
        for (name, kind) in LIST_FILTERS.into_iter().filter(|(name, _)| wanted.get(name).is_some_and(Node::is_true)) {
            stream.follow_list(self.snapshot, kind);
            accepted.insert(name.into(), true.into());
        }
        let (targets, permit) = self.watchable(wanted, trail)?;
        if let Some((permit, first)) = permit.zip(targets.first()) {
            self.count_call(first)?;
            trail.record(permit).await?;
        }
        let mut opening = Vec::new();
        for target in &targets {
            let opened = stream.watch(target.source, target.interest(), &target.asked.0)?;
            opening.push(tokio::time::timeout(ACKNOWLEDGE_WITHIN, opened));
        }
        for (target, opened) in targets.iter().zip(join_all(opening).await) {
            let refused = matches!(opened, Ok(Ok(Err(failure))) if failure.reply.is_some());
            let filter = if target.task.is_some() { "taskIds" } else { "resourceSubscriptions" };
            if let (Value::Array(list), false) = (accepted.entry(filter).or_insert(Value::Array(Vec::new())), refused) {
                list.push(target.asked.0.clone().into());
            }
        }
        stream.acknowledge(&Value::Object(accepted).to_string());
        Ok(stream.into())
    }

    /// What is not granted is left out, as the acknowledgement shows. The row names the first target, and its detail all.
    fn watchable(
        &self,
        wanted: Node<'a>,
        trail: &mut Trail<'a>,
    ) -> Result<(Vec<Target<'a>>, Option<Permit<'a>>), Refusal> {
        let named = |filter| wanted.get(filter).into_iter().flat_map(Node::children);
        if named("resourceSubscriptions").chain(named("taskIds")).nth(MAX_WATCHED).is_some() {
            return Err(Refusal::invalid_param(
                "notifications",
                &format!("about at most {MAX_WATCHED} resources and tasks"),
            ));
        }
        let resources = named("resourceSubscriptions").map(|uri| self.route_uri(Method::Subscribe, uri));
        let tasks = named("taskIds").map(|id| self.route_task(Method::GetTask, id));
        let (mut targets, mut first, mut notes) = (Vec::new(), None, Vec::new());
        for target in resources.chain(tasks).flatten() {
            let permit = self.decide(&target, trail).ok();
            let verdict = if permit.is_some() { "watches" } else { "is denied" };
            notes.push(format!("{verdict} {} of {}", json::quote(&target.name), target.source.name()));
            if let Some(permit) = permit {
                first.get_or_insert((permit, std::mem::take(&mut trail.subject)));
                targets.push(target);
            }
        }
        let (permit, subject) = first.unzip();
        (trail.subject, trail.detail) = (subject.unwrap_or_default(), notes.join("; "));
        Ok((targets, permit))
    }

    pub async fn subscribe(&self, trail: &mut Trail<'a>) -> Result<Ending, Refusal> {
        let (session, target) = (self.required_session()?, self.route(Method::Subscribe)?);
        let permit = self.decide(&target, trail)?;
        self.count_call(&target)?;
        let memory = Sessions::memory(self.gateway, &self.client.caller.id, session.id)?;
        trail.record(permit).await?;
        let outlet = Outlet::Session(Arc::downgrade(&memory));
        let (subscription, opened) =
            Subscription::start(self.gateway, &self.client, target.source, target.interest(), outlet)?;
        let Ok(Err(failure)) = opened.await else {
            memory.lock().subscriptions.insert(target.asked.0.to_string(), subscription);
            return Ok(self.result("{}"));
        };
        let error = failure.reply.as_deref().and_then(|reply| Some((reply, reply.error()?)));
        let Some((reply, error)) = error.filter(|_| failure.kind == upstream::FailureKind::Error) else {
            return Err(target.failed(&failure));
        };
        let mut edits = mcp::Edits::new();
        target.source.rewriter(&self.client).into_iter().for_each(|rewriter| rewriter.message(reply, &mut edits));
        let answer = Answer::json(200, rpc::error(Some(self.id()), &edits.apply(error)));
        Ok(Ending { outcome: audit::OutcomeKind::Failed, error_code: reply.error_code(), ..answer.into() })
    }

    /// Needs no grant: a caller may always stop.
    pub fn unsubscribe(&self, trail: &mut Trail<'a>) -> Result<Ending, Refusal> {
        let (session, target) = (self.required_session()?, self.route(Method::Unsubscribe));
        if let Ok(target) = target {
            trail.set_subject(target.source, target.name.clone(), target.access());
        }
        let uri = self
            .message
            .param("uri")
            .and_then(Node::as_str)
            .ok_or_else(|| Refusal::invalid_param("uri", "a string"))?;
        Sessions::memory(self.gateway, &self.client.caller.id, session.id)?.lock().subscriptions.remove(&*uri);
        Ok(self.result("{}"))
    }
}

impl Target<'_> {
    fn interest(&self) -> Interest {
        let named = vec![self.own_name().to_owned()];
        let (uris, task_ids) = if self.task.is_some() { (Vec::new(), named) } else { (named, Vec::new()) };
        Interest { uris, task_ids, unsolicited: false }
    }
}

/// GET opens a legacy session's stream, and DELETE ends the session.
pub(crate) async fn session_verb(
    gateway: &Arc<Gateway>,
    arrival: &Arrival<'_>,
    verb: http::Method,
    reply: HttpReply<'_>,
) -> Result<(), Gone> {
    let (envelope, mut reply) = (Envelope::authenticate(gateway, arrival), Reply::Whole(reply));
    let Ending { answer, stream, .. } = {
        let snapshot = gateway.snapshot.load_full();
        let identity = envelope.identify(&snapshot, reply.headers());
        if identity.as_ref().is_ok_and(|identity| identity.session.is_none()) {
            return reply.finish(Answer::not_allowed()).await;
        }
        let mut trail = Trail::new(gateway, &snapshot, arrival, None, 0);
        trail.method = verb.as_str().into();
        let ending = envelope.on_session(&snapshot, &identity, &verb, &mut trail, &reply);
        trail.close(ending).await
    };
    match stream {
        Some(stream) => stream.run(&mut reply).await,
        None => reply.finish(answer).await,
    }
}

impl Envelope<'_> {
    fn on_session<'r>(
        &'r self,
        snapshot: &Snapshot,
        identity: &'r Result<Identity<'r>, Refusal>,
        verb: &http::Method,
        trail: &mut Trail<'r>,
        reply: &Reply<'_>,
    ) -> Result<Ending, Refusal> {
        let Identity { caller, session } = identity.as_ref().map_err(Refusal::clone)?;
        trail.caller = Some(caller);
        let Some(session) = session.as_ref().map(Result::as_ref).transpose().map_err(Refusal::clone)? else {
            return Ok(Answer::not_allowed().into());
        };
        let Era { revision, info } = Era::without_meta(reply.headers(), Some(session))?;
        let client = Client { caller, endpoint: self.arrival.endpoint.as_deref(), revision, info };
        trail.describe(&client, Some(session.id));
        if verb == http::Method::DELETE {
            self.gateway.sessions.end(session.id);
            return Ok(Answer::empty(204).into());
        }
        check_endpoint(snapshot, &client)?;
        if !reply.can_stream() {
            return Err(Refusal::new(Reason::NotAcceptable, "Accept must allow text/event-stream."));
        }
        Ok(Stream::legacy(self.gateway, snapshot, &client, session.id)?.into())
    }
}
