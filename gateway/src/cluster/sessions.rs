//! What a legacy client tells one replica about its session, passed on to the others. Nothing depends on its arrival,
//! so none of it is kept: past a rate, or without Valkey, it holds only where it landed.

use compact_str::CompactString;
use mcp::LogLevel;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Cluster, ClusterError, valkey::Valkey};
use crate::client::{CallerId, SessionId, Sessions};

pub(super) const TOPIC: &str = "sessions";
/// How many events one round carries, of all callers and of one.
const MOST_EVENTS: usize = 128;
const MOST_EVENTS_OF_ONE: usize = 32;
/// An event with a longer caller or request id is not passed on.
const LONGEST_ID: usize = 400;

#[derive(Serialize, Deserialize)]
pub(crate) enum SessionEvent {
    /// The request's canonical id.
    Cancel(CompactString),
    /// The level's name.
    LogLevel(CompactString),
    End,
}

type Addressed = (CallerId, SessionId, SessionEvent);

#[derive(Default)]
pub(super) struct Outbox(Mutex<Vec<Addressed>>);

impl Cluster {
    /// Passes an event on to the other replicas with the next round.
    pub fn tell(&self, caller: &CallerId, session: SessionId, event: SessionEvent) {
        let is_long = caller.len() > LONGEST_ID || matches!(&event, SessionEvent::Cancel(id) if id.len() > LONGEST_ID);
        if is_long || self.valkey.load().is_none() {
            return;
        }
        let mut events = self.outbox.0.lock();
        if events.len() < MOST_EVENTS && events.iter().filter(|(from, ..)| from == caller).count() < MOST_EVENTS_OF_ONE
        {
            events.push((caller.clone(), session, event));
        }
    }

    pub(super) async fn send_events(&self, valkey: &Valkey) -> Result<(), ClusterError> {
        let events = std::mem::take(&mut *self.outbox.0.lock());
        let batch = (!events.is_empty()).then(|| serde_json::to_vec(&(&self.instance, events)).ok()).flatten();
        let Some(sealed) = batch.and_then(|batch| valkey.cipher.seal(TOPIC, batch)) else { return Ok(()) };
        let key = valkey.key(TOPIC);
        let mut commands = redis::pipe();
        commands.cmd("XADD").arg(&key).arg(("MAXLEN", "~", 500, "*", "events")).arg(sealed).ignore();
        valkey.send(commands.expire(&key, 60).ignore()).await
    }

    pub(super) fn hear_events(&self, sessions: &Sessions, valkey: &Valkey, sealed: &mut [u8]) {
        let batch = valkey.cipher.open(TOPIC, sealed).and_then(|text| serde_json::from_slice(text).ok());
        let Some::<(String, Vec<Addressed>)>((from, events)) = batch else { return };
        for (caller, session, event) in events.into_iter().filter(|_| from != self.instance) {
            match event {
                SessionEvent::Cancel(request) => _ = sessions.cancel(session, request),
                SessionEvent::LogLevel(name) => {
                    _ = LogLevel::parse(&name).map(|it| sessions.set_log_level(&caller, session, it))
                }
                SessionEvent::End => sessions.end(&caller, session),
            }
        }
    }
}
