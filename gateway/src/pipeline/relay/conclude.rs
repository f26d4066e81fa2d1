//! Turns the upstream's last word on a call into the client's answer.

use audit::OutcomeKind;
use mcp::{Edits, Message, Node, Revision, json, rpc};
use policy::{Counted, Kind};
use upstream::{Failure, FailureKind, Reservation, offload::LARGE};

use super::{Call, Relay, Stop};
use crate::{
    admission::{Request, RequestState},
    answer::{Answer, Refusal},
    client::{Task, Tasks, tasks},
    exit::Payload,
    record::Response,
    web::UNCOUNTED,
};

impl Relay<'_, '_> {
    /// A call that is parked keeps `counted`, for the request that resumes it.
    pub fn conclude(&self, stop: Stop, counted: Counted) -> Result<Response, Refusal> {
        let (message, server) = match stop {
            Stop::Answered { response, server } => (response, server),
            Stop::Asking(parked) => return self.park(parked, counted),
        };
        if let Some(response) = self.ask_to_visit(&message) {
            return Ok(response);
        }
        let Call { request, target, .. } = *self.call;
        let Request { client, snapshot, .. } = *request;
        let mut edits = Edits::new();
        edits.set(message.root(), "id", request.id());
        let result_type = message.result().and_then(|result| result.text_of("resultType"));
        let outcome = match (message.result(), result_type.as_deref()) {
            (None, _) => OutcomeKind::Failed,
            (Some(result), Some("input_required")) => {
                if let Some(state) = self.seal(self.state_of(result)?.map(RequestState::Upstream).as_ref()) {
                    edits.set(result, "requestState", state);
                }
                OutcomeKind::InputRequired
            }
            (Some(result), _) if result.get("isError").is_some_and(Node::is_true) => OutcomeKind::ToolError,
            _ => OutcomeKind::Ok,
        };
        let starts_task = result_type.as_deref() == Some("task") || request.message.param("task").is_some();
        self.call.rename_tasks(&self.stores.tasks, &message, starts_task || target.ask.as_task().is_some(), &mut edits);
        let size = message.text().len();
        let memory = (size > UNCOUNTED).then(|| {
            let share = self.stores.quotas.buffered.take(&client.caller.id, size, snapshot.config.limits.max_buffered);
            share.ok_or_else(|| self.no_room("the gateway has no room for its answer"))
        });
        let memory = memory.transpose()?;
        let _copy = (size > LARGE).then(|| Reservation::for_copy(size));
        let capture = &target.source.config.capture;
        let has_failed = matches!(outcome, OutcomeKind::ToolError | OutcomeKind::Failed);
        let captured = message.result().or(message.error()).filter(|_| capture.results || capture.errors && has_failed);
        let captured = captured.map(|body| self.call.exit().pass(Payload::Captured(body.raw()), Edits::new()).text);
        let captured = captured.map(|body| audit::capture(&body, capture)).unwrap_or_default();
        let text = self.call.pass(Payload::Response { message: &message, method: target.ask.method, server }, edits);
        let error_code = message.error_code();
        // It is freed while the room for it is still held.
        drop(message);
        let answer = Answer::json(http_status(error_code, client.revision), text);
        Ok(Response { answer, outcome, reason: "", error_code, captured, memory })
    }

    /// One of our own limits stops a call that has begun.
    pub(super) fn no_room(&self, summary: &'static str) -> Refusal {
        let mut failure = Failure::new(FailureKind::Overloaded, summary, "see [limits]");
        failure.may_have_run = true;
        self.call.failed(&failure)
    }

    /// The state as a raw JSON string for the client.
    pub(super) fn seal(&self, state: Option<&RequestState>) -> Option<String> {
        let Request { client, snapshot, .. } = *self.call.request;
        let lifetime = snapshot.config.limits.question_timeout;
        Some(json::quote(&RequestState::seal(state, &self.stores.sealer, lifetime, client.caller, self.call.target)?))
    }
}

impl Call<'_> {
    /// Gives the client sealed ids in place of the upstream's task ids.
    pub(super) fn rename_tasks(&self, known: &Tasks, message: &Message, about_task: bool, edits: &mut Edits<'_>) {
        let Self { request, target, .. } = *self;
        let caller = &request.client.caller.id;
        let upstream = target.source.name();
        let mut minted = target.ask.as_task().map(|task| (task.id.clone(), target.ask.name.to_string()));
        tasks::rename(tasks::ids_in(message, about_task), edits, |id| {
            let token = minted.as_ref().filter(|(own, _)| own == id).map(|(_, token)| token.clone());
            token.or_else(|| known.legacy_token(caller, upstream, id)).or_else(|| {
                let Kind::Tool { access } = target.resolved.action.kind else { return None };
                let writes = access == config::Access::Write;
                let task = Task { upstream: upstream.clone(), tool: target.name().into(), writes, id: id.into() };
                let token = known.seal(caller, &task);
                if !request.client.is_modern() {
                    known.remember_legacy(caller, &task, &token);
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
