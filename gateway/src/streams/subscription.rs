//! Feeds a client's stream from one upstream, across that upstream's outages and reloads.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use config::Name;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use upstream::{Failure, Topic, Watch};

use crate::{
    admission::may_hear,
    answer::Refusal,
    client::{Client, OwnedClient, Quotas, SessionState, UpstreamEvent},
    snapshot::{Snapshots, Source},
};

const RETRY: Duration = Duration::from_secs(2);

/// Where a subscription's events go.
#[derive(Clone)]
pub(crate) enum Sink {
    Stream(mpsc::Sender<UpstreamEvent>),
    /// Whichever GET stream the session has at the time. With none, the event is missed.
    Session(Weak<Mutex<SessionState>>),
}

impl Sink {
    async fn send(&self, event: UpstreamEvent) {
        let stream = match self {
            Self::Stream(stream) => Some(stream.clone()),
            Self::Session(session) => session.upgrade().and_then(|session| session.lock().stream.clone()),
        };
        if let Some(stream) = stream {
            let _ = stream.send(event).await;
        }
    }
}

/// Dropping it unsubscribes.
pub(crate) type Subscription = AbortOnDropHandle<()>;

/// How the first attempt to subscribe went: if well, with the resources and tasks that the upstream declined.
pub(crate) type Opened = oneshot::Receiver<Result<Vec<String>, Failure>>;

pub(crate) struct Subscriptions {
    pub snapshots: Arc<Snapshots>,
    pub quotas: Arc<Quotas>,
}

impl Subscriptions {
    /// With no `topics`, it follows what the caller's own session says unasked.
    pub fn start(
        &self,
        client: &Client<'_>,
        upstream: &Name,
        topics: Vec<Topic>,
        sink: Sink,
    ) -> Result<(Subscription, Opened), Refusal> {
        let share = (!topics.is_empty()).then(|| self.quotas.remember(&client.caller.id, topics.len())).transpose()?;
        let (report, opened) = oneshot::channel();
        let upstream = upstream.clone();
        let feed = Feed { snapshots: self.snapshots.clone(), client: client.owned(), upstream, topics, sink };
        let task = tokio::spawn(async move {
            feed.run(report).await;
            drop(share);
        });
        Ok((AbortOnDropHandle::new(task), opened))
    }
}

struct Feed {
    snapshots: Arc<Snapshots>,
    client: OwnedClient,
    upstream: Name,
    topics: Vec<Topic>,
    sink: Sink,
}

impl Feed {
    async fn run(&self, report: oneshot::Sender<Result<Vec<String>, Failure>>) {
        let mut report = Some(report);
        loop {
            let mut watch = Box::pin(self.open()).await;
            if let Some(report) = report.take() {
                let _ = report.send(watch.as_mut().map(|it| std::mem::take(&mut it.declined)).map_err(|it| it.clone()));
            }
            match watch {
                Ok(watch) => {
                    self.follow(watch).await;
                    // A reload has replaced the upstream or shut the caller out, or the gateway is stopping.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Err(failure) if failure.reply.is_some() => return,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn follow(&self, mut watch: Watch) {
        let mut changes = self.snapshots.watch(&self.client.caller);
        while self.granted().is_some() {
            loop {
                let event = tokio::select! {
                    event = watch.next() => event,
                    _ = changes.changed() => break,
                };
                let Some(event) = event else { return };
                self.sink.send(UpstreamEvent { upstream: self.upstream.clone(), event: Box::new(event) }).await;
            }
        }
    }

    /// The source, and the topics that the caller's grants still cover. A session's subscriptions outlast its streams,
    /// but must not keep a process alive for a key that was revoked.
    fn granted(&self) -> Option<(Arc<Source>, Vec<Topic>)> {
        let snapshot = self.snapshots.load();
        let caller = snapshot.policy.refresh(&self.client.caller, jiff::Timestamp::now()).ok()?;
        let source = snapshot.sources.get(&self.upstream).filter(|_| caller.reaches(&self.upstream))?;
        let topics: Vec<_> = self.topics.iter().filter(|it| may_hear(caller, it.permit.action())).cloned().collect();
        (topics.is_empty() == self.topics.is_empty()).then(|| (source.clone(), topics))
    }

    async fn open(&self) -> Result<Watch, Failure> {
        let (source, topics) = self.granted().ok_or_else(|| Failure::unreachable("it is no longer configured"))?;
        let client = self.client.get();
        let capabilities = client.capabilities_for(&source.config);
        if topics.is_empty() {
            return Ok(source.upstream.watch_unsolicited(client.peer(&capabilities)).await);
        }
        source.upstream.watch(client.peer(&capabilities), &topics).await
    }
}
