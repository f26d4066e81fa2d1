//! Subscribes for a watch, and again whenever the session is replaced.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use mcp::{Message, Method, Node};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    pool::SessionPool,
    session::{ClientIdentity, InternalRequest, Lease, PendingRequest, Session, Subscribed},
};
use crate::{
    common::{Backoff, Failure, FailureKind, offload, within},
    model::{Event, Interest, Mailbox, Peer, Watch},
};

pub(crate) async fn watch(pool: &Arc<SessionPool>, peer: Peer<'_>, interest: Interest) -> Result<Watch, Failure> {
    let context = &pool.context;
    let mut watch = Watch::new(context.shutdown.stopping.clone());
    let mailbox = watch.mailbox.clone();
    if interest.unsolicited {
        let caller = context.client.is_none().then(|| peer.caller.clone());
        watch.registration = Some(context.watchers.clone().join(caller, peer.client.capabilities, mailbox.clone()));
        if let Some(level) = peer.client.log_level
            && let Some(session) =
                pool.private_session(peer).filter(|it| it.logs_less_than(level)).and_then(Session::lease)
        {
            Box::pin(session.raise_log_level(level)).await;
        }
    }
    if !(interest.uris.is_empty() && interest.task_ids.is_empty()) {
        let identity = ClientIdentity::new(peer.client);
        let subscriber = Subscriber { pool: pool.clone(), caller: peer.caller.clone(), identity, interest, mailbox };
        let feed = Box::pin(subscriber.subscribe()).await?;
        if let Feed::Modern(_, _, Some(acknowledgement)) = &feed {
            watch.declined = left_out(&subscriber.interest, acknowledgement);
        }
        watch.task = Some(AbortOnDropHandle::new(tokio::spawn(offload::movable(subscriber.run(feed)))));
    }
    Ok(watch)
}

fn left_out(interest: &Interest, acknowledgement: &Message) -> Vec<String> {
    let filters = acknowledgement.param("notifications").into_iter().flat_map(Node::children);
    let accepted: HashSet<_> = filters.flat_map(Node::children).filter_map(Node::as_str).collect();
    interest.uris.iter().chain(&interest.task_ids).filter(|name| !accepted.contains(name.as_str())).cloned().collect()
}

/// Keeps one watch's subscriptions in force.
struct Subscriber {
    pool: Arc<SessionPool>,
    caller: Arc<str>,
    identity: ClientIdentity,
    interest: Interest,
    mailbox: Arc<Mailbox>,
}

enum Feed {
    Legacy(Subscribed),
    /// With the acknowledgement, if the stream opened with one.
    Modern(Box<PendingRequest>, Lease, Option<Box<Message>>),
}

impl Subscriber {
    async fn run(self, first: Feed) {
        let keep = async {
            let mut feed = Ok(first);
            let mut backoff = Backoff::default();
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
        self.pool.context.shutdown.stopping.run_until_cancelled(keep).await;
    }

    async fn subscribe(&self) -> Result<Feed, Failure> {
        let peer = Peer { caller: &self.caller, client: self.identity.client() };
        let session = self.pool.session_for(peer).await?;
        match self.subscribe_on(session.clone()).await {
            Err(failure) if self.pool.abandon_if_lost(&session, &failure).await => {
                self.subscribe_on(self.pool.session_for(peer).await?).await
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
            let internal =
                InternalRequest { client: self.identity.client(), ..session.internal_request(Method::Listen, &params) };
            let mut request = session.begin(internal).await?;
            match request.next().await? {
                Event::Response(response) => return Err(session.end_of_listen(response)),
                Event::Notification(first) if first.method() == Some(Method::Acknowledged) => {
                    return Ok((request, Some(Box::new(first))));
                }
                first => self.pass_on(first),
            }
            Ok((request, None))
        };
        let (request, acknowledgement) = within(self.pool.context.config.timeout, listen).await?;
        Ok(Feed::Modern(Box::new(request), session, acknowledgement))
    }

    /// Returns when the feed ends, with the longest pause before the next.
    async fn follow(&self, feed: Feed) -> Duration {
        match feed {
            Feed::Legacy(subscribed) => subscribed.lease.withdrawn().await,
            Feed::Modern(mut request, session, _) => {
                let relay = async {
                    while let Ok(event @ Event::Notification(_)) = request.next().await {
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
