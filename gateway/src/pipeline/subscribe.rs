//! A legacy session's `resources/subscribe` and `resources/unsubscribe`.

use std::sync::Arc;

use http::HeaderMap;
use mcp::{Edits, Method, Node, Revision};
use policy::Effect;
use upstream::{Failure, FailureKind, Permit, Topic};

use super::results;
use crate::{
    admission::{Admission, Ask, Request, Target, route},
    answer::{Answer, Reason, Refusal},
    chaos::Chaos,
    client::{SessionId, Sessions},
    exit::{Exit, Payload},
    record::{Closed, Response, UpstreamStats},
    streams::{Sink, Streams},
};

pub(crate) struct Subscriber {
    pub admission: Arc<Admission>,
    pub chaos: Arc<Chaos>,
    pub sessions: Arc<Sessions>,
    pub streams: Arc<Streams>,
}

impl Subscriber {
    pub(super) async fn subscribe(&self, request: &Request<'_>) -> Result<Closed, Refusal> {
        let session = request.required_session()?;
        let ask = Ask::resource(Method::Subscribe, request.param("uri")?, request.client)?;
        let admitted = match self.admission.admit(request, &ask, &HeaderMap::new(), "").await {
            Ok(admitted) => admitted,
            Err(rejection) => return Ok(results::reject(request, rejection).await),
        };
        let hit = self.chaos.pick(admitted.target.selection(request.client.caller)).await;
        let _struck = hit.is_some().then(|| self.chaos.struck.clone());
        let (fault, effect) = hit.map(|hit| ((hit.kind, hit.id), hit.effect)).unzip();
        let response = self.watch(request, session, &admitted.target, admitted.permit, effect).await;
        Ok(admitted.row.close(UpstreamStats { fault, ..UpstreamStats::default() }, response))
    }

    async fn watch(
        &self,
        request: &Request<'_>,
        session: SessionId,
        target: &Target<'_>,
        permit: Permit<'_>,
        fault: Option<Effect>,
    ) -> Result<Response, Refusal> {
        let client = request.client;
        let source = target.source;
        let session = self.sessions.state(&client.caller.id, session)?;
        if let Some(fault) = fault {
            let capabilities = client.capabilities_for(&source.config);
            source.upstream.inject_fault(fault, client.peer(&capabilities)).await.map_err(|it| target.failed(&it))?;
        }
        self.admission.readmit(request, target)?;
        let topics = vec![Topic { permit: permit.into_owned(), task_id: None }];
        let sink = Sink::Session(Arc::downgrade(&session));
        let (subscription, opened) = self.streams.subscriptions.start(client, source.name(), topics, sink)?;
        match opened.await {
            Ok(Err(failure)) => not_subscribed(request, target, &failure),
            Ok(Ok(declined)) if !declined.is_empty() => {
                let message = format!("The upstream \"{}\" offers no updates of this resource.", source.name());
                Err(Refusal::new(Reason::InvalidParams, message))
            }
            _ => {
                session.lock().subscriptions.insert(target.ask.name.to_string(), subscription);
                Ok(results::result(request, "{}"))
            }
        }
    }

    /// Needs no permit: a caller may always stop.
    pub(super) async fn unsubscribe(&self, request: &Request<'_>) -> Result<Closed, Refusal> {
        let session = request.required_session()?;
        let uri = request.message.param("uri").filter(|uri| Node::is_string(*uri));
        let uri = uri.ok_or_else(|| Refusal::invalid_param("uri", "a string"))?;
        let ask = Ask::resource(Method::Unsubscribe, uri, request.client)?;
        let subject = route(request.snapshot, request.client, &ask).map(|target| target.subject()).unwrap_or_default();
        let response = self.sessions.state(&request.client.caller.id, session).map(|session| {
            session.lock().subscriptions.remove(&*ask.name);
            results::result(request, "{}")
        });
        Ok(request.row.close(subject, UpstreamStats::default(), response).await)
    }
}

/// The upstream's own refusal passes on.
fn not_subscribed(request: &Request<'_>, target: &Target<'_>, failure: &Failure) -> Result<Response, Refusal> {
    let message = failure.reply.as_deref().filter(|_| failure.kind == FailureKind::Error);
    let message = message.ok_or_else(|| target.failed(failure))?;
    let server = target.source.revision().unwrap_or(Revision::LEGACY);
    let mut edits = Edits::new();
    edits.set(message.root(), "id", request.id());
    let exit = Exit { source: target.source, client: request.client };
    let answer =
        Answer::json(200, exit.pass(Payload::Response { message, method: Method::Subscribe, server }, edits).text);
    Ok(Response { outcome: audit::OutcomeKind::Failed, error_code: message.error_code(), ..answer.into() })
}
