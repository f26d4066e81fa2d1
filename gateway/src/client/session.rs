//! Legacy sessions. The id is a sealed token that holds what `initialize` agreed, so it needs no table and survives a
//! restart. Only what a session adds later is remembered: a log level, subscriptions, and its calls in flight.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use compact_str::CompactString;
use config::Name;
use dashmap::DashMap;
use mcp::{ClientInfo, Document, Edits, ListKind, LogLevel, Node, Revision, rpc};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{CallerId, Purpose, Quotas, Sealer, Share};
use crate::answer::{Reason, Refusal};

/// Keeps the id well within what proxies allow in a header.
const MAX_CAPABILITIES: usize = 1024;
const MAX_INFO: usize = 256;
/// How many ended sessions of one caller are remembered. They take no room from live ones, or from another caller's.
const MAX_ENDED: usize = 1024;
/// How long a session's log level and subscriptions outlast its last request or stream.
const REMEMBERED_FOR: Duration = Duration::from_hours(1);

pub(crate) type SessionId = u128;

pub(crate) struct Session {
    pub id: SessionId,
    pub revision: Revision,
    /// The raw capabilities, then the raw `clientInfo`.
    text: String,
    split: usize,
    log_level: Option<LogLevel>,
}

impl Session {
    const HEAD: usize = 16 + 1 + 2;

    fn decode(mut payload: Vec<u8>) -> Option<Self> {
        let [id @ .., revision, low, high] = *payload.first_chunk::<{ Self::HEAD }>()?;
        payload.drain(..Self::HEAD);
        Some(Self {
            id: u128::from_le_bytes(id),
            revision: *Revision::ALL.get(usize::from(revision))?,
            text: String::from_utf8(payload).ok()?,
            split: u16::from_le_bytes([low, high]).into(),
            log_level: None,
        })
    }

    pub fn info(&self) -> ClientInfo<'_> {
        let (capabilities, info) = self.text.split_at_checked(self.split).unwrap_or(("{}", ""));
        ClientInfo { capabilities, info: Some(info).filter(|info| !info.is_empty()), log_level: self.log_level }
    }
}

/// An object as it is if it fits, else its `essential` members, else nothing.
fn shrink(object: &str, limit: usize, essential: &[&str]) -> String {
    let essentials = || {
        let document = Document::shallow(object).ok()?;
        let mut edits = Edits::new();
        let others = document.root().children().filter(|member| !essential.contains(&&*member.name()));
        others.for_each(|member| edits.remove(member));
        Some(edits.apply(document.root())).filter(|text| text.len() <= limit)
    };
    if object.len() <= limit { object.to_owned() } else { essentials().unwrap_or_else(|| "{}".into()) }
}

/// What an upstream has said outside any call, on its way to a client's stream.
pub(crate) struct UpstreamEvent {
    pub upstream: Name,
    pub event: Box<upstream::Event>,
}

/// What a session has added since `initialize`.
pub(crate) struct SessionState {
    pub log_level: Option<LogLevel>,
    /// The task behind each subscription, by the URI as the client knows it. Dropping one unsubscribes.
    pub subscriptions: BTreeMap<String, AbortOnDropHandle<()>>,
    /// The newest GET stream, which ends when this is replaced.
    pub stream: Option<mpsc::Sender<UpstreamEvent>>,
    /// A digest of each list, as a GET stream last announced it.
    pub announced: Option<Vec<(ListKind, u64)>>,
    has_ended: bool,
    used: Instant,
    _share: Option<Share>,
}

impl SessionState {
    fn shared(share: Option<Share>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            log_level: None,
            subscriptions: BTreeMap::new(),
            stream: None,
            announced: None,
            has_ended: false,
            used: Instant::now(),
            _share: share,
        }))
    }
}

type CallKey = (SessionId, CompactString);
type Map<K, V> = DashMap<K, V, foldhash::fast::RandomState>;

pub(crate) struct Sessions {
    sealer: Arc<Sealer>,
    quotas: Arc<Quotas>,
    states: Map<SessionId, Arc<Mutex<SessionState>>>,
    /// Each caller's ended sessions, oldest first.
    ended: Map<CallerId, VecDeque<SessionId>>,
    calls: Map<CallKey, oneshot::Sender<()>>,
}

impl Sessions {
    pub fn new(sealer: Arc<Sealer>, quotas: Arc<Quotas>) -> Self {
        Self { sealer, quotas, states: Map::default(), ended: Map::default(), calls: Map::default() }
    }

    /// A new session's token, and its id.
    pub fn issue(&self, caller: &CallerId, revision: Revision, client: ClientInfo<'_>) -> (String, SessionId) {
        let id = fastrand::u128(..);
        let capabilities = shrink(client.capabilities, MAX_CAPABILITIES, &["sampling", "elicitation", "roots"]);
        let info = client.info.map(|info| shrink(info, MAX_INFO, &["name", "version"])).filter(|info| info != "{}");
        let head = [&id.to_le_bytes()[..], &[revision as u8], &(capabilities.len() as u16).to_le_bytes()].concat();
        let payload = [&head, capabilities.as_bytes(), info.unwrap_or_default().as_bytes()].concat();
        (self.sealer.seal(Purpose::Session, caller, &payload), id)
    }

    /// The session that a token from [`Sessions::issue`] stands for.
    pub fn open(&self, caller: &CallerId, token: &[u8]) -> Result<Session, Refusal> {
        let unknown =
            || Refusal::new(Reason::UnknownSession, "The session is unknown or has ended. Send `initialize` again.");
        let payload = self.sealer.open(Purpose::Session, caller, token);
        let mut session = payload.and_then(Session::decode).ok_or_else(unknown)?;
        if let Some(state) = self.states.get(&session.id) {
            let mut state = state.lock();
            if state.has_ended {
                return Err(unknown());
            }
            session.log_level = state.log_level;
            state.used = Instant::now();
        }
        Ok(session)
    }

    /// The session's state, which is made on first use.
    pub fn state(&self, caller: &CallerId, id: SessionId) -> Result<Arc<Mutex<SessionState>>, Refusal> {
        let new = || Ok(SessionState::shared(Some(self.quotas.remember(caller, 1)?)));
        self.states.entry(id).or_try_insert_with(new).map(|state| state.clone())
    }

    pub fn set_log_level(&self, caller: &CallerId, id: SessionId, level: LogLevel) -> Result<(), Refusal> {
        self.state(caller, id).map(|state| state.lock().log_level = Some(level))
    }

    /// Cancels the session's calls. The id is refused for as long as this is remembered. After that it is merely valid
    /// again, for its own caller.
    pub fn end(&self, caller: &CallerId, id: SessionId) {
        let calls: Vec<_> =
            self.calls.iter().filter(|call| call.key().0 == id).map(|call| call.key().clone()).collect();
        calls.into_iter().for_each(|(session, request)| _ = self.cancel(session, request));
        if let Some((_, state)) = self.states.remove(&id) {
            let mut state = state.lock();
            state.subscriptions.clear();
            state.stream = None;
        }
        self.states.entry(id).or_insert_with(|| SessionState::shared(None)).lock().has_ended = true;
        let mut ended = self.ended.entry(caller.clone()).or_default();
        ended.push_back(id);
        if ended.len() > MAX_ENDED
            && let Some(oldest) = ended.pop_front()
        {
            self.states.remove(&oldest);
        }
    }

    pub fn forget_idle(&self, now: Instant) {
        self.states.retain(|_, state| {
            let mut state = state.lock();
            if state.stream.as_ref().is_some_and(|stream| !stream.is_closed()) {
                state.used = now;
            }
            now.saturating_duration_since(state.used) < REMEMBERED_FOR
        });
        self.ended.retain(|_, ended| ended.back().is_some_and(|newest| self.states.contains_key(newest)));
    }

    /// Lets `notifications/cancelled` from the same session reach this call.
    pub fn track(&self, session: SessionId, request_id: Node<'_>) -> InFlight<'_> {
        let key = (session, rpc::canonical_id(request_id).into());
        let (cancel, cancelled) = oneshot::channel();
        self.calls.insert(key.clone(), cancel);
        InFlight { sessions: self, key, cancelled }
    }

    /// Takes the request's canonical id. False if no such call runs here.
    pub fn cancel(&self, session: SessionId, request_id: CompactString) -> bool {
        self.calls.remove(&(session, request_id)).map(|(_, cancel)| cancel.send(())).is_some()
    }
}

/// A legacy call that its session can cancel.
pub(crate) struct InFlight<'a> {
    sessions: &'a Sessions,
    key: CallKey,
    cancelled: oneshot::Receiver<()>,
}

impl InFlight<'_> {
    pub async fn cancelled(&mut self) {
        // A client that reuses the id of a running call can cancel only the newer one.
        if self.cancelled.is_terminated() || (&mut self.cancelled).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.cancelled.close();
        self.sessions.calls.remove_if(&self.key, |_, cancel| cancel.is_closed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_ends_many_sessions_pushes_out_only_its_own() {
        let sessions = Sessions::new(Arc::new(Sealer::new(b"secret", "")), Arc::default());
        let busy = "busy".into();
        sessions.end(&"quiet".into(), 0);
        (1..=5000).for_each(|id| sessions.end(&busy, id));
        assert_eq!([0, 1, 5000].map(|id| sessions.states.contains_key(&id)), [true, false, true]);
        assert_eq!(sessions.states.len(), MAX_ENDED + 1);
        sessions.forget_idle(Instant::now() + REMEMBERED_FOR);
        assert!(sessions.states.is_empty() && sessions.ended.is_empty());
    }
}
