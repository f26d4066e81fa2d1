//! The streams on which a server sends what answers no request.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use mcp::{ListKind, Method};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{Link, Session, context::result_of};
use crate::{
    backend::mcp::http::{GetStream, OpenError, Route},
    common::{Backoff, Failure, FailureKind, offload},
    model::{Event, Notice},
    net::Reply,
};

/// A server drops what it has no stream for, so the first call waits this long for ours to open.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest pauses before a broken stream is opened again: while the server is away, and otherwise.
const PAUSE_UNREACHABLE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(30);

impl Session {
    /// Keeps a stream open for as long as the session lasts.
    pub async fn start_listening(self: &Arc<Self>) {
        let (ready, opened) = oneshot::channel::<()>();
        let session = self.clone();
        self.context.shutdown.spawn(offload::movable(async move {
            let listening = async {
                match &session.link {
                    _ if session.is_modern() => session.follow_lists(Some(ready)).await,
                    Link::Http(route) => session.follow_stream(route, Some(ready)).await,
                    Link::OldSse(_) | Link::Child(_) => drop(ready),
                }
            };
            session.on_closed.run_until_cancelled(listening).await;
        }));
        _ = timeout(OPEN_TIMEOUT, opened).await;
    }

    /// Opens the one stream of HTTP+SSE, and learns from it where to POST.
    pub async fn open_old_sse(self: &Arc<Self>) -> Result<(), Failure> {
        let route = self.route().ok_or_else(Failure::stopped)?;
        let mut stream = route.open_old_sse().await?;
        let endpoint = loop {
            let event = stream.next().await?.ok_or_else(|| Failure::invalid("the stream named no endpoint"))?;
            if event.name.as_deref() == Some("endpoint") {
                break event;
            }
        };
        route.move_to(&endpoint.data).ok_or_else(|| Failure::invalid("the stream's endpoint is on another origin"))?;
        let session = self.clone();
        self.context.shutdown.spawn(offload::movable(async move {
            if let Some(failure) = session.on_closed.run_until_cancelled(session.pump(&mut stream)).await {
                session.break_off(failure, &[]);
            }
        }));
        Ok(())
    }

    /// Whether the server will tell us when this list changes.
    pub fn announces(&self, kind: ListKind) -> bool {
        let can_hear = match self.link {
            _ if self.is_modern() => self.hears_lists.load(Relaxed),
            Link::Http(_) => self.has_stream.load(Relaxed),
            Link::OldSse(_) | Link::Child(_) => true,
        };
        can_hear && self.advertises_changes(kind)
    }

    fn advertises_changes(&self, kind: ListKind) -> bool {
        self.description().is_some_and(|description| description.has(&[kind.capability(), "listChanged"]))
    }

    async fn pump(self: &Arc<Self>, stream: &mut Reply) -> Failure {
        loop {
            match stream.next_message().await {
                Ok(Some(message)) => _ = self.receive_bytes(&message),
                Ok(None) => return Failure::lost("the server ended the stream"),
                Err(failure) => return failure,
            }
            if !stream.is_busy() {
                offload::come_back().await;
            }
        }
    }

    /// The legacy GET stream. Dropping `ready` lets the handshake finish.
    async fn follow_stream(self: &Arc<Self>, route: &Route, mut ready: Option<oneshot::Sender<()>>) {
        let mut stream = GetStream::default();
        let mut backoff = Backoff::default();
        self.has_stream.store(true, Relaxed);
        loop {
            let started = Instant::now();
            let failure = match stream.open(route, self.revision()).await {
                Ok(mut reply) => {
                    let is_first = ready.take().is_some();
                    if !is_first && !stream.replays() {
                        self.missed_changes();
                    }
                    let failure = self.pump(&mut reply).await;
                    stream.ended(&reply);
                    // A server without sessions may have restarted unnoticed, and forgotten what we subscribed to.
                    if !self.is_stateful() && !self.subscriptions.is_empty() {
                        return self.lose();
                    }
                    failure
                }
                Err(OpenError::NotOffered) => return self.has_stream.store(false, Relaxed),
                Err(OpenError::SessionRejected(_)) => return self.lose(),
                Err(OpenError::Transient(failure)) => failure,
            };
            ready.take();
            sleep(stream.pause(self.pause_after(&failure, &mut backoff, started))).await;
        }
    }

    /// A modern `subscriptions/listen` for the lists that the server says it announces.
    async fn follow_lists(self: &Arc<Self>, mut ready: Option<oneshot::Sender<()>>) {
        let lists = [ListKind::Tools, ListKind::Prompts, ListKind::Resources].into_iter();
        let wanted: Vec<_> = lists
            .filter(|kind| self.advertises_changes(*kind))
            .map(|kind| format!(r#""{}ListChanged":true"#, kind.capability()))
            .collect();
        if wanted.is_empty() || self.context.client.as_ref().is_some_and(|client| !client.listen) {
            return;
        }
        let params = format!(r#"{{"notifications":{{{}}}}}"#, wanted.join(","));
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let failure = self.listen_to_lists(&params, &mut ready).await;
            self.hears_lists.store(false, Relaxed);
            ready = None;
            if failure.code() == Some(mcp::rpc::METHOD_NOT_FOUND) {
                return;
            }
            sleep(self.pause_after(&failure, &mut backoff, started)).await;
        }
    }

    async fn listen_to_lists(self: &Arc<Self>, params: &str, ready: &mut Option<oneshot::Sender<()>>) -> Failure {
        let mut request = match self.begin(self.internal_request(Method::Listen, params)).await {
            Ok(request) => request,
            Err(failure) => return failure,
        };
        loop {
            match request.next().await {
                Ok(Event::Notification(message)) if message.method() == Some(Method::Acknowledged) => {
                    self.hears_lists.store(true, Relaxed);
                    if ready.take().is_none() {
                        self.missed_changes();
                    }
                }
                Ok(Event::Notification(message)) => _ = self.absorb(message),
                Ok(Event::Question(_)) => {}
                Ok(Event::Response(response)) => return self.end_of_listen(response),
                Err(failure) => return failure,
            }
        }
    }

    pub fn end_of_listen(&self, response: mcp::Message) -> Failure {
        result_of(Method::Listen.as_str(), response, &self.context.credentials)
            .err()
            .unwrap_or_else(|| Failure::lost("the server ended the subscription"))
    }

    fn missed_changes(&self) {
        if ListKind::ALL.into_iter().any(|kind| self.advertises_changes(kind)) {
            (self.context.on_notice)(Notice::Stale { owner: self.owner.clone() });
        }
    }

    /// A broken stream is often the first sign that the server has gone.
    fn pause_after(&self, failure: &Failure, backoff: &mut Backoff, started: Instant) -> Duration {
        if self.owner.is_none() {
            self.context.health.request_check();
        }
        let is_awaited = failure.kind == FailureKind::Unreachable && (self.owner.is_none() || self.is_busy());
        backoff.after(started.elapsed(), if is_awaited { PAUSE_UNREACHABLE } else { PAUSE })
    }
}
