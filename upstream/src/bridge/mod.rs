//! Joins a client that speaks stdio to a Streamable HTTP endpoint.
//!
//! Messages pass with the bytes that were sent. The bridge adds what HTTP needs and stdio lacks: the key, the headers
//! that mirror a modern request, and a legacy client's session with its stream.

mod input;
mod outgoing;
mod relay;
mod self_test;
mod session;

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use config::Secret;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use mcp::{Method, rpc};
use parking_lot::Mutex;
pub use self_test::{Check, self_test};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{input::Line, outgoing::Outgoing, session::Session};
use crate::{
    backend::mcp::MirrorCache,
    common::{Backoff, SetupError},
    net::Origin,
};

/// The longest message in either direction.
const MAX_MESSAGE: usize = 64 << 20;
/// The most requests in flight, each on a connection of its own. Further requests wait.
const MAX_CALLS: usize = 200;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const AGENT_KEY: HeaderName = HeaderName::from_static("x-agent-key");

/// Why the bridge could not start.
#[derive(Debug, thiserror::Error)]
pub enum BridgeError {
    #[error("the key holds a line break, a control character or non-ASCII text")]
    Key,
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Relays between one stdio client and one endpoint.
pub struct Bridge {
    origin: Arc<Origin>,
    output: Mutex<Box<dyn Write + Send>>,
    warn: fn(&str),
    session: Mutex<Arc<Session>>,
    /// Held through a handshake, so that the client's later messages do not overtake it.
    handshake: tokio::sync::Mutex<()>,
    call_slots: Semaphore,
    /// The requests without a response, by canonical id.
    pending: Mutex<HashMap<String, Arc<Pending>>>,
    mirrors: MirrorCache,
    /// Paces the GET stream. It outlasts a session, so that renewing one does not shorten the pause.
    stream_backoff: Mutex<Backoff>,
    input_ended: CancellationToken,
    output_closed: CancellationToken,
}

/// A request that has no answer yet.
#[derive(Default)]
struct Pending {
    modern: bool,
    sent: AtomicBool,
    cancelled: CancellationToken,
}

impl Bridge {
    /// `warn` gets a description of each message that could not be delivered or answered.
    pub fn new(
        url: Uri,
        key: Option<&Secret>,
        output: impl Write + Send + 'static,
        warn: fn(&str),
    ) -> Result<Self, BridgeError> {
        let http = config::Http { urls: vec![url], headers: key_headers(key)?, ..config::Http::default() };
        let origin = Origin::all(&http, CONNECT_TIMEOUT)?.pop().ok_or(SetupError::Url)?;
        Ok(Self {
            session: Mutex::new(Session::new(&origin, None)),
            origin,
            output: Mutex::new(Box::new(output)),
            warn,
            handshake: tokio::sync::Mutex::default(),
            call_slots: Semaphore::new(MAX_CALLS),
            pending: Mutex::default(),
            mirrors: MirrorCache::default(),
            stream_backoff: Mutex::default(),
            input_ended: CancellationToken::new(),
            output_closed: CancellationToken::new(),
        })
    }

    /// Serves until `input` has ended and every call has its answer, or until nobody reads the output.
    /// Needs a runtime of one thread, on which tasks start in the order of the input.
    pub async fn run(self, input: impl Read + Send + 'static) -> Result<(), BridgeError> {
        let this = Arc::new(self);
        let mut lines = input::lines(input)?;
        let tasks = TaskTracker::new();
        let serve = async {
            while let Some(line) = lines.recv().await {
                this.accept(line, &tasks);
            }
            this.input_ended.cancel();
            tasks.close();
            tasks.wait().await;
        };
        this.output_closed.run_until_cancelled(serve).await;
        this.session().end().await;
        Ok(())
    }

    fn accept(self: &Arc<Self>, Line { bytes, reservation }: Line, tasks: &TaskTracker) {
        let outgoing = match Outgoing::read(bytes) {
            Ok(outgoing) => outgoing,
            Err(error) => return self.emit(&error),
        };
        // Registered here, so that a cancellation on the very next line finds it.
        let pending = Arc::new(Pending { modern: outgoing.is_modern(), ..Pending::default() });
        let id = outgoing.request_id().map(str::to_owned);
        self.pending.lock().extend(id.clone().map(|id| (id, pending.clone())));
        let this = self.clone();
        tasks.spawn(async move {
            pending.cancelled.run_until_cancelled(this.dispatch(&outgoing, &pending)).await;
            let mut all = this.pending.lock();
            if let Some(id) = id.filter(|id| all.get(id).is_some_and(|entry| Arc::ptr_eq(entry, &pending))) {
                all.remove(&id);
            }
            drop(reservation);
        });
    }

    async fn dispatch(self: &Arc<Self>, outgoing: &Outgoing, pending: &Pending) {
        match outgoing.method() {
            Some(Method::Initialize) if !pending.modern => self.initialize(outgoing).await,
            Some(Method::Initialized) => self.initialized(outgoing).await,
            Some(Method::Cancelled) => self.cancel(outgoing).await,
            // A subscription has no last response, so it ends with the input.
            Some(Method::Listen) => _ = self.input_ended.run_until_cancelled(self.forward(outgoing)).await,
            // Responses and notifications take no slot: a call that holds one may be waiting for them.
            _ if outgoing.ids.is_empty() => self.forward(outgoing).await,
            _ => {
                let _slot = self.call_slots.acquire().await;
                pending.sent.store(true, Relaxed);
                self.forward(outgoing).await;
            }
        }
    }

    /// Modern HTTP cancels by closing the request's connection; a legacy server must be told.
    async fn cancel(self: &Arc<Self>, notice: &Outgoing) {
        let id = notice.message.as_ref().and_then(|message| message.param("requestId")).map(rpc::canonical_id);
        let pending = id.and_then(|id| self.pending.lock().get(&*id).cloned());
        let is_legacy = self.session().initialize.is_some();
        if pending.as_ref().map_or(is_legacy, |pending| !pending.modern && pending.sent.load(Relaxed)) {
            self.forward(notice).await;
        }
        pending.inspect(|pending| pending.cancelled.cancel());
    }

    fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    /// Writes one line to the client. Blocks while the client does not read, which also pauses the reading of replies.
    fn emit(&self, json: &str) {
        let mut line = Vec::new();
        mcp::push_line(&mut line, json);
        let mut output = self.output.lock();
        if output.write_all(&line).and_then(|()| output.flush()).is_err() {
            self.output_closed.cancel();
        }
    }
}

fn key_headers(key: Option<&Secret>) -> Result<HeaderMap, BridgeError> {
    let mut headers = HeaderMap::new();
    let Some(key) = key.map(|key| key.expose().trim()).filter(|key| !key.is_empty()) else { return Ok(headers) };
    for (name, value) in [(header::AUTHORIZATION, format!("Bearer {key}")), (AGENT_KEY, key.to_owned())] {
        let mut value = HeaderValue::try_from(value).map_err(|_| BridgeError::Key)?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
