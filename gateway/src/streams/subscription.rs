//! Feeds a client's stream from one upstream, across that upstream's outages and reloads.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use config::Name;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use upstream::{Event, Failure, Interest};

use crate::{
    Gateway,
    client::{Client, OwnedClient},
    refusal::Refusal,
    session::{Memory, Sessions},
    snapshot::Source,
};

const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Heard {
    pub upstream: Name,
    pub event: Box<Event>,
}

#[derive(Clone)]
pub(crate) enum Outlet {
    Stream(mpsc::Sender<Heard>),
    /// Whichever GET stream the session has at the time. With none, the event is missed.
    Session(Weak<Mutex<Memory>>),
}

impl Outlet {
    async fn send(&self, heard: Heard) {
        let stream = match self {
            Self::Stream(stream) => Some(stream.clone()),
            Self::Session(memory) => memory.upgrade().and_then(|memory| memory.lock().stream.clone()),
        };
        if let Some(stream) = stream {
            let _ = stream.send(heard).await;
        }
    }
}

/// Dropping it unsubscribes.
pub(crate) struct Subscription {
    _task: AbortOnDropHandle<()>,
}

/// How the first attempt to subscribe went: if well, with the resources and tasks that the upstream declined.
pub(crate) type Opened = oneshot::Receiver<Result<Vec<String>, Failure>>;

impl Subscription {
    pub fn start(
        gateway: &Arc<Gateway>,
        client: &Client<'_>,
        source: &Source,
        interest: Interest,
        outlet: Outlet,
    ) -> Result<(Self, Opened), Refusal> {
        let count = interest.uris.len() + interest.task_ids.len();
        let share = (count > 0).then(|| Sessions::room(gateway, &client.caller.id, count)).transpose()?;
        let (report, opened) = oneshot::channel();
        let feed = Feed {
            gateway: gateway.clone(),
            client: client.owned(),
            upstream: source.name().clone(),
            interest,
            outlet,
        };
        let task = tokio::spawn(async move {
            feed.run(report).await;
            drop(share);
        });
        Ok((Self { _task: AbortOnDropHandle::new(task) }, opened))
    }
}

struct Feed {
    gateway: Arc<Gateway>,
    client: OwnedClient,
    upstream: Name,
    interest: Interest,
    outlet: Outlet,
}

impl Feed {
    async fn run(&self, report: oneshot::Sender<Result<Vec<String>, Failure>>) {
        let mut report = Some(report);
        loop {
            let (watch, outcome) = match Box::pin(self.open()).await {
                Ok(mut watch) => {
                    let declined = std::mem::take(&mut watch.declined);
                    (Some(watch), Ok(declined))
                }
                Err(failure) => (None, Err(failure)),
            };
            let refused = outcome.as_ref().is_err_and(|failure| failure.reply.is_some());
            report.take().map(|report| report.send(outcome));
            match watch {
                Some(watch) => {
                    self.follow(watch).await;
                    // A reload has replaced the upstream or shut the caller out, or the gateway is stopping.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                None if refused => return,
                None => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn follow(&self, mut watch: upstream::Watch) {
        let mut changes = self.gateway.changes.subscribe();
        while self.source().is_some() {
            loop {
                let event = tokio::select! {
                    event = watch.next() => event,
                    _ = changes.changed() => break,
                };
                let Some(event) = event else { return };
                self.outlet.send(Heard { upstream: self.upstream.clone(), event: Box::new(event) }).await;
            }
        }
    }

    /// A session's subscriptions outlast its streams, but must not keep a process alive for a key that was revoked.
    fn source(&self) -> Option<Arc<Source>> {
        let snapshot = self.gateway.snapshot.load();
        let caller = snapshot.policy.refresh(&self.client.caller, jiff::Timestamp::now()).ok()?;
        snapshot.sources.get(&self.upstream).filter(|_| caller.reaches(&self.upstream)).cloned()
    }

    async fn open(&self) -> Result<upstream::Watch, Failure> {
        let source = self.source().ok_or_else(|| Failure::unreachable("it is no longer configured"))?;
        let client = self.client.get();
        source.upstream.watch(client.peer(&client.capabilities_for(&source)), self.interest.clone()).await
    }
}
