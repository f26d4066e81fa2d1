//! A legacy session's `resources/subscribe` and `resources/unsubscribe`.

use std::sync::Arc;

use mcp::{
    Edits, Method, Node, Revision,
    translate::{self, Crossing},
};
use upstream::{Failure, FailureKind, Interest};

use super::{
    Request,
    route::Target,
    trail::{Ending, Trail},
};
use crate::{
    faults,
    refusal::{Reason, Refusal},
    session::{Session, Sessions},
    streams::{Outlet, Subscription},
    web::Answer,
};

impl<'a> Request<'a> {
    pub fn required_session(&self) -> Result<&'a Session, Refusal> {
        self.session.ok_or_else(|| {
            Refusal::new(Reason::InvalidRequest, "This needs the Mcp-Session-Id that `initialize` gave.")
        })
    }

    pub async fn subscribe(&self, trail: &mut Trail<'a>) -> Result<Ending, Refusal> {
        let (session, target) = (self.required_session()?, self.route(Method::Subscribe)?);
        let permit = self.decide(&target, trail)?;
        self.count_call(&target).await?;
        let memory = Sessions::memory(self.gateway, &self.client.caller.id, session.id)?;
        trail.record(permit).await?;
        if let Some(fault) = self.pick_fault(&target, trail).await.and_then(faults::at_upstream) {
            let capabilities = self.client.capabilities_for(target.source);
            let suffered = target.source.upstream.suffer(fault, self.client.peer(&capabilities)).await;
            suffered.map_err(|failure| target.failed(&failure))?;
        }
        let interest = Interest { uris: vec![target.name.to_string()], ..Interest::default() };
        let outlet = Outlet::Session(Arc::downgrade(&memory));
        let (subscription, opened) = Subscription::start(self.gateway, &self.client, target.source, interest, outlet)?;
        match opened.await {
            Ok(Err(failure)) => self.not_subscribed(&target, &failure),
            Ok(Ok(declined)) if !declined.is_empty() => {
                let message = format!("The upstream \"{}\" offers no updates of this resource.", target.source.name());
                Err(Refusal::new(Reason::InvalidParams, message))
            }
            _ => {
                memory.lock().subscriptions.insert(target.asked.0.to_string(), subscription);
                Ok(self.result("{}"))
            }
        }
    }

    /// The upstream's own refusal passes on.
    fn not_subscribed(&self, target: &Target<'_>, failure: &Failure) -> Result<Ending, Refusal> {
        let reply = failure.reply.as_deref().filter(|_| failure.kind == FailureKind::Error);
        let reply = reply.ok_or_else(|| target.failed(failure))?;
        let server = target.source.catalog.about.as_ref().map_or(Revision::LEGACY, |about| about.revision);
        let mut edits = Edits::new();
        edits.set(reply.root(), "id", self.id());
        target.source.rewriter(&self.client).into_iter().for_each(|rewriter| rewriter.message(reply, &mut edits));
        translate::response(reply, Method::Subscribe, Crossing { server, client: self.client.revision }, &mut edits);
        let answer = Answer::json(200, reply.edited(edits));
        Ok(Ending { outcome: audit::OutcomeKind::Failed, error_code: reply.error_code(), ..answer.into() })
    }

    /// Needs no grant: a caller may always stop.
    pub fn unsubscribe(&self, trail: &mut Trail<'a>) -> Result<Ending, Refusal> {
        let (session, target) = (self.required_session()?, self.route(Method::Unsubscribe));
        if let Ok(target) = target {
            trail.set_subject(target.source, target.name.clone(), target.access());
        }
        let uri = self.message.param("uri").and_then(Node::as_str);
        let uri = uri.ok_or_else(|| Refusal::invalid_param("uri", "a string"))?;
        Sessions::memory(self.gateway, &self.client.caller.id, session.id)?.lock().subscriptions.remove(&*uri);
        Ok(self.result("{}"))
    }
}
