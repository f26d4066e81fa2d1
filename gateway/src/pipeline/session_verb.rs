//! The two requests of a legacy session that carry no message.

use std::sync::Arc;

use super::{
    Envelope, Identity, check_endpoint,
    trail::{Ending, Trail},
};
use crate::{
    Gateway,
    client::{Client, Era},
    cluster::SessionEvent,
    refusal::Refusal,
    snapshot::Snapshot,
    streams::Stream,
    web::{Answer, Arrival, Gone, HttpReply, Reply},
};

/// GET opens a legacy session's stream, and DELETE ends the session.
pub(crate) async fn session_verb(
    gateway: &Arc<Gateway>,
    arrival: &Arrival<'_>,
    verb: http::Method,
    reply: HttpReply<'_>,
) -> Result<(), Gone> {
    let (envelope, mut reply) = (Envelope::authenticate(gateway, arrival, &reply).await, Reply::Whole(reply));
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
            self.gateway.sessions.end(&caller.id, session.id);
            self.gateway.tell_replicas(&caller.id, session.id, SessionEvent::End);
            return Ok(Answer::empty(204).into());
        }
        check_endpoint(snapshot, &client)?;
        if !reply.can_stream() {
            return Err(Refusal::needs_stream());
        }
        Ok(Stream::legacy(self.gateway, snapshot, &client, session.id)?.into())
    }
}
