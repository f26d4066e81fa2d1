//! A request that goes to an upstream, from its route to its answer.

use std::time::Instant;

use audit::OutcomeKind;
use futures_util::FutureExt;
use http::HeaderMap;
use mcp::{ListKind, Method, Node, mirror::Mirrors, translate};
use policy::{ArgumentError, Effect, Kind, Selection};

use super::{
    Request,
    input::Continuation,
    relay::Relay,
    route::Target,
    trail::{Ending, Trail},
};
use crate::{
    faults,
    quota::Share,
    refusal::Refusal,
    stages::end_of_stage,
    web::{Reply, UNCOUNTED},
};

impl<'a> Request<'a> {
    pub async fn forward(
        &self,
        method: Method,
        trail: &mut Trail<'a>,
        reply: &mut Reply<'_>,
    ) -> Result<Ending, Refusal> {
        let target = self.route(method)?;
        let permit = self.decide(&target, trail)?;
        let continuation = self.continuation(&target)?;
        // A parked call was counted when it began.
        let resumes = matches!(continuation, Continuation::Parked(_));
        if !resumes {
            self.count_call(&target).await.map_err(|refusal| refusal.despite(permit.grant()))?;
        }
        let headers = self.param_headers(&target, reply.headers())?;
        trail.grant = Some(permit.grant());
        self.check_listed(&target, trail)?;
        if let Some(complaint) = self.validate(&target, trail)? {
            return Ok(complaint);
        }
        let _place = (self.gateway.quotas.calls.take(&self.client.caller.id, 1, self.snapshot.config.limits.calls))
            .ok_or_else(|| Refusal::overloaded("calls in flight"))?;
        let _memory = self.room_for_outline()?;
        let mut relay = Relay::new(self, &target, reply);
        let cleared = trail.record(permit).await?;
        let fault = if resumes { None } else { self.pick_fault(&target, trail).await };
        let started = Instant::now();
        let stop = relay.run(cleared, continuation, headers, fault.and_then(faults::at_upstream)).await;
        (trail.visit.time, trail.visit.status) = (Some(started.elapsed()), relay.upstream_status);
        end_of_stage().await;
        relay.conclude(stop?, trail)
    }

    /// A body of tiny values has an outline of twelve times its size, which is held for as long as the call lasts.
    fn room_for_outline(&self) -> Result<Option<Share>, Refusal> {
        let (size, limit) = (self.message.outline_bytes(), self.snapshot.config.limits.max_buffered);
        let take = || self.gateway.quotas.buffered.take(&self.client.caller.id, size, limit);
        let counts = size > self.message.text().len().max(UNCOUNTED);
        counts.then(|| take().ok_or_else(|| Refusal::overloaded("bytes in memory"))).transpose()
    }

    pub async fn count_call(&self, target: &Target<'_>) -> Result<(), Refusal> {
        self.gateway.admit(self.client.caller).await.map_err(|denial| Refusal::denied(denial, &target.asked.0))
    }

    /// Checks the client's `Mcp-Param-*` against the arguments, and makes those that the upstream needs.
    fn param_headers(&self, target: &Target<'_>, sent: &HeaderMap) -> Result<HeaderMap, Refusal> {
        let (none, arguments) = (Mirrors::default(), self.message.param("arguments").map(Node::raw));
        let mirrors = target.entry.map_or(&none, |entry| &entry.mirrors);
        Ok(mirrors.headers(sent, arguments, self.client.is_modern())?)
    }

    /// Tools and prompts must be in the catalog. Resources need not: templates and links name more than any list.
    fn check_listed(&self, target: &Target<'_>, trail: &mut Trail<'_>) -> Result<(), Refusal> {
        let list = match target.kind {
            Kind::Tool { .. } if target.task.is_none() => ListKind::Tools,
            Kind::Prompt => ListKind::Prompts,
            _ => return Ok(()),
        };
        if target.entry.is_none() {
            let known = target.source.shelf(list, &self.client).is_some();
            return Err(if known {
                target.unknown()
            } else {
                target.failed(&target.source.absence(list, &self.client))
            });
        }
        let key = self.client.caller.key.as_deref();
        let may_be_hidden = self.snapshot.is_hiding && list == ListKind::Tools;
        if may_be_hidden && self.gateway.faults.hides(key, target.source.name(), &target.name, Instant::now()) {
            // A fault that hides has no `count`, and so nothing to wait for.
            self.pick_fault(target, trail).now_or_never();
            return Err(target.unknown());
        }
        Ok(())
    }

    /// Arguments that fail the tool's schema are the tool's own kind of error, which a model can read and correct.
    fn validate(&self, target: &Target<'_>, trail: &mut Trail<'_>) -> Result<Option<Ending>, Refusal> {
        let arguments = self.message.param("arguments").filter(|arguments| !arguments.is_null());
        if arguments.is_some_and(|arguments| !arguments.is_object()) {
            return Err(Refusal::invalid_param("arguments", "an object"));
        }
        let Some(schema) = target.entry.and_then(|entry| entry.schema.as_ref()) else { return Ok(None) };
        let Err(ArgumentError::Invalid(problem)) = schema.check_in(arguments) else { return Ok(None) };
        let text = format!("Invalid arguments for {}: {problem}. The tool did not run.", target.asked.0);
        let result = translate::tool_error(&text);
        // The complaint may quote values, which the log keeps only when asked to.
        trail.detail = "The arguments do not match the tool's input schema.".into();
        Ok(Some(Ending { outcome: OutcomeKind::Invalid, reason: "invalid_arguments", ..self.result(&result) }))
    }

    pub async fn pick_fault(&self, target: &Target<'_>, trail: &mut Trail<'_>) -> Option<Effect> {
        if self.gateway.faults.is_empty() {
            return None;
        }
        let selection = Selection {
            upstream: target.source.name(),
            method: target.method.as_str(),
            tool: Some(&target.name),
            key: self.client.caller.key.as_deref(),
        };
        let hit = self.gateway.strike(selection).await?;
        trail.visit.fault = Some(hit.kind);
        Some(hit.effect)
    }
}
