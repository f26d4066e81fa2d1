//! Sending a call, and sending it again when it certainly did not run.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use mcp::{
    ClientInfo, Edits, LogLevel, Message, Method, Revision, meta,
    translate::{self, Outbound},
};

use crate::{
    Call, Failure, FailureKind, Peer, Upstream,
    failure::Remedy,
    recovery::MAX_RESENDS,
    session::{Checkup, Lease, Request, Role, Session, Trip, mint_id},
};

/// What is kept of a call, so that it can be made again.
pub(crate) struct Sent {
    pub id: u64,
    pub revision: Revision,
    body: Bytes,
    headers: HeaderMap,
    log_level: Option<LogLevel>,
    resends: u8,
    renewals: u8,
}

/// A call that has left, or that failed to on this session.
pub(crate) type Attempt = (Sent, Result<Trip, (Failure, Arc<Session>)>);

pub(crate) async fn dispatch(lease: Lease, call: Call<'_>) -> Attempt {
    let Call { request, edits, name, headers, peer, .. } = call;
    let (id, revision, log_level) = (mint_id(), lease.revision().unwrap_or(Revision::MODERN), peer.client.log_level);
    if let Some(level) = log_level.filter(|level| lease.logs_less_than(*level)) {
        Box::pin(lease.raise_log_level(level)).await;
    }
    let token = request.meta(meta::PROGRESS_TOKEN);
    if !revision.is_modern()
        && request.param("task").is_some()
        && let Some(token) = token.filter(|token| token.raw().len() <= 256)
    {
        lease.router.remember_task_token(id, token.raw());
    }
    let body = Bytes::from(translate::request(request, edits, Outbound { revision, id, client: peer.client }));
    let may_ask =
        !matches!(request.method(), Some(Method::GetTask | Method::CancelTask | Method::ListTasks | Method::Ping));
    let role = Role::Call { wants_logs: log_level.is_some(), may_ask, wants_progress: token.is_some() };
    let session = Arc::clone(&lease);
    let outgoing =
        Request { id, revision: Some(revision), role, source: request, body: &body, name, headers: &headers };
    let trip = Trip::start(lease, outgoing).await.map_err(|failure| (failure, session));
    (Sent { id, revision, body, headers, log_level, resends: 0, renewals: 0 }, trip)
}

impl Sent {
    /// Whether `failure` is worth another attempt. A lost session gets one, and so does each further URL.
    pub fn may_recover(&self, failure: &Failure, upstream: &Upstream) -> bool {
        let urls = upstream.context.origins.len();
        match failure.remedy {
            Remedy::Resend => self.resends < MAX_RESENDS,
            Remedy::Renew | Remedy::Verify => usize::from(self.renewals) < urls.max(1),
            Remedy::None => failure.kind == FailureKind::Unreachable && usize::from(self.renewals) + 1 < urls,
        }
    }

    /// Makes the call again, on a new session if `failure` shows that `session` is of no more use.
    pub async fn recover(
        mut self,
        upstream: Arc<Upstream>,
        caller: Arc<str>,
        (failure, session): (Failure, Arc<Session>),
    ) -> Result<Attempt, Failure> {
        match failure.remedy {
            Remedy::Resend => self.resends += 1,
            Remedy::Verify if !matches!(session.check().await, Checkup::Estranged) => return Err(failure),
            Remedy::Renew | Remedy::Verify | Remedy::None => {
                self.renewals += 1;
                upstream.abandon(&session, &failure);
            }
        }
        // The body is a valid request of the old session's era, and is translated from there.
        let request = Message::from_bytes(self.body.into()).map_err(|_| failure)?;
        let stated = |key| request.meta(key).map(|value| value.raw());
        let known = if session.is_private() { session.hello.client() } else { ClientInfo::default() };
        let client = ClientInfo {
            capabilities: stated(meta::CLIENT_CAPABILITIES).unwrap_or(known.capabilities),
            info: stated(meta::CLIENT_INFO).or(known.info),
            log_level: self.log_level,
        };
        let peer = Peer { caller: &caller, client };
        let lease = upstream.session_for(peer).await?;
        let call =
            Call { request: &request, edits: Edits::new(), name: None, headers: self.headers, peer, fault: None };
        let (sent, trip) = dispatch(lease, call).await;
        Ok((Self { resends: self.resends, renewals: self.renewals, ..sent }, trip))
    }
}

impl Upstream {
    /// Gives up a session that the server has forgotten, or whose URL cannot be reached.
    pub(crate) fn abandon(&self, session: &Arc<Session>, failure: &Failure) {
        if let Some(route) = session.route().filter(|_| failure.kind == FailureKind::Unreachable) {
            route.origin.note_failure();
        }
        session.lose();
        if session.owner.is_some() {
            self.context.doubt.notify_one();
        }
    }
}
