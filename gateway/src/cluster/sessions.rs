//! What a legacy client tells one replica about its session, passed on to the others. Nothing depends on its arrival,
//! so none of it is kept: past a rate, or without Valkey, it holds only where it landed.

use std::sync::Arc;

use compact_str::CompactString;
use mcp::LogLevel;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Cluster, ClusterError, valkey::Valkey};
use crate::{
    Gateway,
    quota::CallerId,
    session::{SessionId, Sessions},
};

pub(super) const TOPIC: &str = "sessions";
/// In one round, of all callers and of one.
const MOST_EVENTS: (usize, usize) = (128, 32);
/// Of a caller's id, and of a request's.
const LONGEST_ID: usize = 400;

#[derive(Serialize, Deserialize)]
pub(crate) enum SessionEvent {
    /// The request's canonical id.
    Cancel(CompactString),
    /// Its name.
    LogLevel(CompactString),
    End,
}

type Addressed = (CallerId, SessionId, SessionEvent);

#[derive(Default)]
pub(super) struct Outbox(Mutex<Vec<Addressed>>);

impl Gateway {
    pub(crate) fn tell_replicas(&self, caller: &CallerId, session: SessionId, event: SessionEvent) {
        let is_short =
            caller.len() <= LONGEST_ID && !matches!(&event, SessionEvent::Cancel(id) if id.len() > LONGEST_ID);
        let Some(cluster) = self.cluster.as_ref().filter(|it| is_short && it.valkey.load().is_some()) else { return };
        let mut events = cluster.outbox.0.lock();
        if events.len() < MOST_EVENTS.0 && events.iter().filter(|(from, ..)| from == caller).count() < MOST_EVENTS.1 {
            events.push((caller.clone(), session, event));
        }
    }
}

impl Cluster {
    pub(super) async fn send_events(&self, valkey: &Valkey) -> Result<(), ClusterError> {
        let events = std::mem::take(&mut *self.outbox.0.lock());
        let batch = (!events.is_empty()).then(|| serde_json::to_vec(&(&self.instance, events)).ok()).flatten();
        let Some(sealed) = batch.and_then(|batch| valkey.cipher.seal(TOPIC, batch)) else { return Ok(()) };
        let (key, mut commands) = (valkey.key(TOPIC), redis::pipe());
        commands.cmd("XADD").arg(&key).arg(("MAXLEN", "~", 500, "*", "events")).arg(sealed).ignore();
        valkey.send(commands.expire(&key, 60).ignore()).await
    }

    pub(super) fn hear_events(&self, gateway: &Arc<Gateway>, valkey: &Valkey, sealed: &mut [u8]) {
        let batch = valkey.cipher.open(TOPIC, sealed).and_then(|text| serde_json::from_slice(text).ok());
        let Some::<(String, Vec<Addressed>)>((from, events)) = batch else { return };
        for (caller, session, event) in events.into_iter().filter(|_| from != self.instance) {
            match event {
                SessionEvent::Cancel(request) => _ = gateway.sessions.cancel(session, request),
                SessionEvent::LogLevel(name) => {
                    _ = LogLevel::parse(&name).map(|it| Sessions::set_log_level(gateway, &caller, session, it))
                }
                SessionEvent::End => gateway.sessions.end(&caller, session),
            }
        }
    }
}
