//! A legacy session's own requests, and the messages that are no requests. None names anything that a grant covers.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use mcp::{Method, headers, rpc};

use super::{local, results};
use crate::{
    admission::Request,
    answer::{Answer, Refusal},
    client::{CallerId, Questions, SessionId, Sessions, log_level_of},
    cluster::{Cluster, SessionEvent},
    record::{Closed, Draft, Response},
};

pub(crate) struct LegacySessions {
    pub sessions: Arc<Sessions>,
    pub questions: Arc<Questions>,
    pub cluster: Option<Arc<Cluster>>,
}

impl LegacySessions {
    pub(super) async fn initialize(&self, request: &Request<'_>) -> Result<Closed, Refusal> {
        if !request.message.param("protocolVersion").is_some_and(|version| version.is_string()) {
            return Err(Refusal::invalid_param("protocolVersion", "a string"));
        }
        let client = request.client;
        let (token, id) = self.sessions.issue(&client.caller.id, client.revision, client.info);
        let agreed =
            format!(r#""protocolVersion":"{}","serverInfo":{},"#, client.revision, results::server_info(request));
        let answer = results::of_members(request, &[&agreed, &local::description(request)]).answer;
        let row = Draft { session: Some(id), ..*request.row };
        Ok(row.close_local(Ok(answer.with(headers::SESSION_ID, token).into())).await)
    }

    pub(super) fn set_log_level(&self, request: &Request<'_>) -> Result<Response, Refusal> {
        let level = log_level_of(request.message.param("level").unwrap_or(request.message.root()), "level")?;
        let caller = &request.client.caller.id;
        let session = request.required_session()?;
        self.sessions.set_log_level(caller, session, level)?;
        self.tell_replicas(caller, session, SessionEvent::LogLevel(level.as_str().into()));
        Ok(results::result(request, "{}"))
    }

    pub(super) fn end(&self, caller: &CallerId, session: SessionId) -> Response {
        self.sessions.end(caller, session);
        self.tell_replicas(caller, session, SessionEvent::End);
        Answer::empty(204).into()
    }

    /// A notification, or a client's answer to a question. Neither has a row, unless `redact_arguments` refuses it.
    pub(super) async fn accept(&self, request: &Request<'_>) -> Answer {
        let Request { snapshot, client, session, message, .. } = *request;
        let caller = &client.caller.id;
        match (message.method(), session, message.param("requestId")) {
            _ if message.is_response() => {
                if let Err(refusal) = self.questions.deliver(caller, message) {
                    if refusal.reason == crate::answer::Reason::SensitiveArguments {
                        return request.row.close_local(Err(refusal)).await.into_answer().0;
                    }
                    return refusal.answer(None, None, true);
                }
            }
            (Some(Method::Cancelled), Some(session), Some(id)) => {
                let id = rpc::canonical_id(id);
                if !self.sessions.cancel(session.id, id.as_ref().into()) {
                    self.tell_replicas(caller, session.id, SessionEvent::Cancel(id.into()));
                }
            }
            (Some(Method::Progress), ..) => self.questions.report_progress(caller, message),
            (Some(Method::RootsChanged), ..) => {
                let notices = snapshot.sources_of(client).map(async |source| {
                    source.upstream.notify(client.peer(&client.capabilities_for(&source.config)), message).await;
                });
                let _ = tokio::time::timeout(Duration::from_secs(1), join_all(notices.collect::<Vec<_>>())).await;
            }
            _ => {}
        }
        Answer::empty(202)
    }

    fn tell_replicas(&self, caller: &CallerId, session: SessionId, event: SessionEvent) {
        if let Some(cluster) = &self.cluster {
            cluster.tell(caller, session, event);
        }
    }
}
