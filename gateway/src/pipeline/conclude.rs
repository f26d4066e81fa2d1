//! Turns the upstream's last word on a call into the client's answer.

use audit::OutcomeKind;
use mcp::{
    Edits, Message, Node, Revision, rpc,
    translate::{self, Crossing},
};
use policy::Kind;
use upstream::{Failure, FailureKind};

use super::{
    Request,
    relay::{Relay, Stop},
    trail::{Ending, Trail},
};
use crate::{
    refusal::Refusal,
    tasks::{self, LegacyTasks, Task},
    web::{Answer, UNCOUNTED},
};

impl Relay<'_, '_, '_> {
    pub fn conclude(&self, stop: Stop, trail: &mut Trail<'_>) -> Result<Ending, Refusal> {
        let (response, server) = match stop {
            Stop::Answered { response, server } => (response, server),
            Stop::Asking(parked) => return self.park(*parked),
        };
        let (Request { gateway, client, snapshot, .. }, target) = (self.request, self.target);
        if let Some(ending) = self.ask_to_visit(&response) {
            return Ok(ending);
        }
        let mut edits = Edits::new();
        edits.set(response.root(), "id", self.request.id());
        if let Some(rewriter) = target.source.rewriter(client) {
            rewriter.message(&response, &mut edits);
        }
        let result_type = response.result().and_then(|result| result.text_of("resultType"));
        let outcome = match (response.result(), result_type.as_deref()) {
            (None, _) => OutcomeKind::Failed,
            (Some(result), Some("input_required")) => {
                self.seal_state(result, &mut edits)?;
                OutcomeKind::InputRequired
            }
            (Some(result), _) if result.get("isError").is_some_and(Node::is_true) => OutcomeKind::ToolError,
            _ => OutcomeKind::Ok,
        };
        let starts_task = result_type.as_deref() == Some("task") || self.request.message.param("task").is_some();
        self.rename_tasks(&response, starts_task || target.task.is_some(), &mut edits);
        translate::response(&response, target.method, Crossing { server, client: client.revision }, &mut edits);
        if let Some(body) = response.result().or(response.error()).filter(|_| target.source.config.capture.results) {
            trail.visit.result = audit::capture(body.raw(), &target.source.config.capture);
        }
        let (size, error_code) = (response.text().len(), response.error_code());
        let memory = (size > UNCOUNTED).then(|| {
            let share = gateway.quotas.buffered.take(&client.caller.id, size, snapshot.config.limits.max_buffered);
            share.ok_or_else(|| self.no_room("the gateway has no room for its answer"))
        });
        let answer = Answer::json(http_status(error_code, client.revision), response.edited(edits));
        Ok(Ending { outcome, error_code, memory: memory.transpose()?, ..answer.into() })
    }

    /// One of our own limits stops a call that has begun.
    pub fn no_room(&self, summary: &'static str) -> Refusal {
        let mut failure = Failure::new(FailureKind::Overloaded, summary, "see [limits]");
        failure.may_have_run = true;
        self.target.failed(&failure)
    }

    /// Gives the client sealed ids in place of the upstream's task ids.
    pub fn rename_tasks(&self, message: &Message, about_task: bool, edits: &mut Edits<'_>) {
        let (Request { gateway, client, .. }, target) = (self.request, self.target);
        let (caller, upstream) = (&client.caller.id, target.source.name());
        let mut minted: Option<(String, String)> =
            target.task.as_ref().map(|task| (task.id.clone(), target.asked.0.to_string()));
        tasks::rename(tasks::ids_in(message, about_task), edits, |id| {
            let known = minted.as_ref().filter(|(own, _)| own == id).map(|(_, token)| token.clone());
            known.or_else(|| gateway.legacy_tasks.token(caller, upstream, id)).or_else(|| {
                let Kind::Tool { access } = target.kind else { return None };
                let writes = access == config::Access::Write;
                let task = Task { upstream: upstream.clone(), tool: target.name.to_string(), writes, id: id.into() };
                let token = task.seal(gateway, caller);
                if !client.is_modern() {
                    LegacyTasks::remember(gateway, caller, &task, &token);
                }
                Some(minted.insert((task.id, token)).1.clone())
            })
        });
    }
}

/// Modern HTTP ties a status to a few codes, whichever transport the upstream sent them on.
fn http_status(error_code: Option<i64>, client: Revision) -> u16 {
    match error_code.filter(|_| client.is_modern()) {
        Some(rpc::METHOD_NOT_FOUND) => 404,
        Some(rpc::HEADER_MISMATCH | rpc::MISSING_CAPABILITY | rpc::UNSUPPORTED_VERSION) => 400,
        _ => 200,
    }
}
