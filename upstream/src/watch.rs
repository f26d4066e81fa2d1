//! Messages that belong to no call: resource updates, task changes, and whatever a caller's own session says unasked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use mcp::{Message, Method, Node};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Event, Failure, FailureKind, Peer, Topic, Upstream,
    backoff::Backoff,
    context::{Context, User},
    mailbox::{Mailbox, Seat},
    session::{Errand, Hello, Lease, Subscribed, Trip, within},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// Resources, by the upstream's own URIs. An update may name a resource below one of them.
    pub uris: Vec<String>,
    /// Tasks of a modern upstream. A legacy one tells of its tasks unsolicited.
    pub task_ids: Vec<String>,
    /// Logs, questions and task messages from the caller's own session, whenever it has one. This starts none.
    pub unsolicited: bool,
}

impl Interest {
    fn left_out_of(&self, acknowledgement: &Message) -> Vec<String> {
        let filters = acknowledgement.param("notifications").into_iter().flat_map(Node::children);
        let accepted: HashSet<_> = filters.flat_map(Node::children).filter_map(Node::as_str).collect();
        self.uris.iter().chain(&self.task_ids).filter(|name| !accepted.contains(name.as_str())).cloned().collect()
    }
}

/// Lasts across reconnects. Dropping it unsubscribes.
pub struct Watch {
    /// The resources and tasks that a modern upstream left out when it acknowledged the subscription.
    pub declined: Vec<String>,
    context: Arc<Context>,
    mailbox: Arc<Mailbox>,
    seat: Option<Seat>,
    _keeper: Option<AbortOnDropHandle<()>>,
}

impl Watch {
    /// `None` once the upstream shuts down. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.context.stopping.run_until_cancelled(self.mailbox.pop()).await
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(seat) = &self.seat {
            self.context.watchers.leave(seat);
        }
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").field("upstream", &self.context.name).finish_non_exhaustive()
    }
}

impl Upstream {
    /// Subscribes to resources and tasks, and returns once the upstream has accepted. If it refuses one, the failure
    /// has its `reply`. A topic that its permit does not cover fails as [`FailureKind::NotPermitted`].
    pub async fn watch(self: &Arc<Self>, peer: Peer<'_>, topics: &[Topic]) -> Result<Watch, Failure> {
        let mut interest = Interest::default();
        for topic in topics {
            topic.check(peer.caller, &self.context.name)?;
            match &topic.task_id {
                Some(id) => interest.task_ids.push(id.clone()),
                None => interest.uris.push(topic.permit.action().name.into()),
            }
        }
        self.watch_unchecked(peer, interest).await
    }

    /// Hears the logs, questions and task messages of the caller's own session, whenever it has one. Starts none.
    pub async fn watch_unsolicited(self: &Arc<Self>, peer: Peer<'_>) -> Watch {
        let mut watch = self.empty_watch();
        let caller = (self.context.user == User::Gateway).then(|| peer.caller.clone());
        watch.seat = Some(self.context.watchers.join(caller, peer.client.capabilities, &watch.mailbox));
        if let Some(level) = peer.client.log_level
            && let Some(session) = self.private_session(peer).filter(|session| session.logs_less_than(level))
        {
            Box::pin(session.raise_log_level(level)).await;
        }
        watch
    }

    fn empty_watch(&self) -> Watch {
        Watch {
            declined: Vec::new(),
            context: self.context.clone(),
            mailbox: Arc::default(),
            seat: None,
            _keeper: None,
        }
    }

    pub(crate) async fn watch_unchecked(
        self: &Arc<Self>,
        peer: Peer<'_>,
        interest: Interest,
    ) -> Result<Watch, Failure> {
        let mut watch = if interest.unsolicited { self.watch_unsolicited(peer).await } else { self.empty_watch() };
        let mailbox = watch.mailbox.clone();
        if !(interest.uris.is_empty() && interest.task_ids.is_empty()) {
            let (caller, hello) = (peer.caller.clone(), Hello::new(peer.client));
            let keeper = Keeper { upstream: self.clone(), caller, hello, interest, mailbox };
            let feed = Box::pin(keeper.subscribe()).await?;
            if let Feed::Modern(_, _, Some(acknowledgement)) = &feed {
                watch.declined = keeper.interest.left_out_of(acknowledgement);
            }
            watch._keeper = Some(AbortOnDropHandle::new(tokio::spawn(keeper.run(feed))));
        }
        Ok(watch)
    }
}

/// Keeps one watch's subscriptions in force.
struct Keeper {
    upstream: Arc<Upstream>,
    caller: Arc<str>,
    hello: Hello,
    interest: Interest,
    mailbox: Arc<Mailbox>,
}

enum Feed {
    Legacy(Subscribed),
    /// With the acknowledgement, if the stream opened with one.
    Modern(Box<Trip>, Lease, Option<Box<Message>>),
}

impl Keeper {
    async fn run(self, first: Feed) {
        let keep = async {
            let (mut feed, mut backoff) = (Ok(first), Backoff::default());
            loop {
                let started = Instant::now();
                let longest = match feed {
                    Ok(feed) => self.follow(feed).await,
                    // Waiting for an upstream that is down costs it nothing.
                    Err(Failure { kind: FailureKind::Unreachable, .. }) => Duration::from_secs(1),
                    Err(_) => Duration::from_secs(30),
                };
                sleep(backoff.after(started.elapsed(), longest)).await;
                feed = Box::pin(self.subscribe()).await;
            }
        };
        self.upstream.context.stopping.run_until_cancelled(keep).await;
    }

    async fn subscribe(&self) -> Result<Feed, Failure> {
        let peer = Peer { caller: &self.caller, client: self.hello.client() };
        let session = self.upstream.session_for(peer).await?;
        match self.subscribe_on(session.clone()).await {
            Err(failure) if self.upstream.is_worth_renewing(&session, &failure).await => {
                self.upstream.abandon(&session, &failure);
                self.subscribe_on(self.upstream.session_for(peer).await?).await
            }
            outcome => outcome,
        }
    }

    async fn subscribe_on(&self, session: Lease) -> Result<Feed, Failure> {
        let Interest { uris, task_ids, .. } = &self.interest;
        if !session.is_modern() {
            return Subscribed::new(session, uris, self.mailbox.clone()).await.map(Feed::Legacy);
        }
        let filters = [("resourceSubscriptions", uris), ("taskIds", task_ids)].into_iter();
        let filters: BTreeMap<_, _> = filters.filter(|(_, values)| !values.is_empty()).collect();
        let params = serde_json::json!({ "notifications": filters }).to_string();
        let listen = async {
            let errand = Errand { client: self.hello.client(), ..session.errand(Method::Listen, &params) };
            let mut trip = session.begin(errand).await?;
            match trip.next().await? {
                Event::Response(response) => return Err(session.end_of_listen(response)),
                Event::Notification(first) if first.method() == Some(Method::Acknowledged) => {
                    return Ok((trip, Some(Box::new(first))));
                }
                first => self.pass_on(first),
            }
            Ok((trip, None))
        };
        let (trip, acknowledgement) = within(self.upstream.config().timeout, listen).await?;
        Ok(Feed::Modern(Box::new(trip), session, acknowledgement))
    }

    /// Returns when the feed ends, with the longest pause before the next.
    async fn follow(&self, feed: Feed) -> Duration {
        match feed {
            Feed::Legacy(subscribed) => subscribed.lease.withdrawn().await,
            Feed::Modern(mut trip, session, _) => {
                let relay = async {
                    while let Ok(event @ Event::Notification(_)) = trip.next().await {
                        self.pass_on(event);
                    }
                };
                session.until_withdrawn(relay).await;
            }
        }
        Duration::from_secs(2)
    }

    fn pass_on(&self, event: Event) {
        if matches!(event.message().method(), Some(Method::ResourceUpdated | Method::TaskChanged)) {
            _ = self.mailbox.push(event);
        }
    }
}
