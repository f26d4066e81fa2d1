//! A client's long-lived stream: `subscriptions/listen`, or a legacy session's GET.
//!
//! Whenever something that concerns its caller changes, a stream looks again at that caller and at the lists that it
//! would get. That one rule covers an upstream's change, a changed grant, a hidden tool and a revoked key.

mod subscription;

use std::{collections::HashMap, sync::Arc, time::Duration};

use config::Name;
use jiff::Timestamp;
use mcp::{Edits, ListKind, Message, Method, meta, rpc};
use parking_lot::Mutex;
use policy::{Action, Kind};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use upstream::{Event, Topic, offload};

pub(crate) use self::subscription::{Opened, Sink, Subscription, Subscriptions};
use crate::{
    admission::may_hear,
    answer::{Answer, Refusal},
    client::{
        Client, OpenQuestions, OwnedClient, Questions, SessionState, Share, Tasks, UpstreamEvent, questions, tasks,
    },
    exit::{Exit, MergedList, Payload},
    snapshot::{Lifecycle, Phase, Snapshot, Source},
    web::{Gone, KEEP_ALIVE, Reply},
};

/// Opens streams.
pub(crate) struct Streams {
    pub subscriptions: Subscriptions,
    pub lifecycle: Arc<Lifecycle>,
    pub tasks: Arc<Tasks>,
    pub questions: Arc<Questions>,
}

impl Streams {
    /// For the `subscriptions/listen` with this raw id.
    pub fn modern(self: &Arc<Self>, client: &Client<'_>, id: &str) -> Result<Box<Stream>, Refusal> {
        self.open(client, |sender| (Era::Modern { id: id.into() }, Sink::Stream(sender)))
    }

    /// Ends the session's earlier stream, if it has one.
    pub fn legacy(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        client: &Client<'_>,
        session: Arc<Mutex<SessionState>>,
    ) -> Result<Box<Stream>, Refusal> {
        let announced = session.lock().announced.clone();
        let mut stream = self.open(client, |sender| {
            session.lock().stream = Some(sender);
            let sink = Sink::Session(Arc::downgrade(&session));
            (Era::Legacy { session, unsolicited: HashMap::new() }, sink)
        })?;
        // What changed since the session's last stream is announced on this one.
        let kinds = [ListKind::Tools, ListKind::Prompts, ListKind::Resources];
        stream.lists = announced.unwrap_or_else(|| kinds.map(|kind| (kind, digest(snapshot, client, kind))).into());
        Ok(stream)
    }

    fn open(
        self: &Arc<Self>,
        client: &Client<'_>,
        era: impl FnOnce(mpsc::Sender<UpstreamEvent>) -> (Era, Sink),
    ) -> Result<Box<Stream>, Refusal> {
        let Subscriptions { snapshots, quotas } = &self.subscriptions;
        let share = quotas.streams.take(&client.caller.id, 1, snapshots.load().config.limits.streams);
        let share = share.ok_or_else(|| Refusal::overloaded("open streams"))?;
        let (sender, events) = mpsc::channel(8);
        let (era, sink) = era(sender);
        let mut changes = snapshots.watch(client.caller);
        // The snapshot may have changed since the request read it.
        changes.mark_changed();
        Ok(Box::new(Stream {
            shared: self.clone(),
            client: client.owned(),
            era,
            sink,
            subscriptions: Vec::new(),
            tasks: HashMap::new(),
            changes,
            events,
            lists: Vec::new(),
            questions: OpenQuestions::default(),
            outbox: Vec::new(),
            _share: share,
        }))
    }
}

enum Era {
    Modern {
        /// The raw id of the `subscriptions/listen`.
        id: String,
    },
    Legacy {
        session: Arc<Mutex<SessionState>>,
        /// What legacy upstreams say outside any call.
        unsolicited: HashMap<Name, Subscription>,
    },
}

pub(crate) struct Stream {
    shared: Arc<Streams>,
    client: OwnedClient,
    era: Era,
    sink: Sink,
    subscriptions: Vec<Subscription>,
    /// From an upstream's name and task id to the client's token.
    tasks: HashMap<(Name, String), String>,
    changes: watch::Receiver<()>,
    events: mpsc::Receiver<UpstreamEvent>,
    /// A digest of each followed list, as the client last could have seen it.
    lists: Vec<(ListKind, u64)>,
    questions: OpenQuestions,
    outbox: Vec<String>,
    _share: Share,
}

impl Stream {
    pub fn follow_list(&mut self, snapshot: &Snapshot, kind: ListKind) {
        self.lists.push((kind, digest(snapshot, &self.client.get(), kind)));
    }

    /// Adds resources and tasks of one upstream, each with the name that the client knows it by.
    pub fn watch(&mut self, upstream: &Name, topics: Vec<(Topic, &str)>) -> Result<Opened, Refusal> {
        let tokens = topics.iter().filter_map(|(topic, token)| Some((topic.task_id.clone()?, token.to_string())));
        self.tasks.extend(tokens.map(|(id, token)| ((upstream.clone(), id), token)));
        let topics = topics.into_iter().map(|(topic, _)| topic).collect();
        let (subscription, opened) =
            self.shared.subscriptions.start(&self.client.get(), upstream, topics, self.sink.clone())?;
        self.subscriptions.push(subscription);
        Ok(opened)
    }

    pub fn acknowledge(&mut self, accepted: &str) {
        self.announce(Method::Acknowledged, &format!(r#""notifications":{accepted},"#));
    }

    pub async fn run(mut self: Box<Self>, reply: &mut Reply<'_>) -> Result<(), Gone> {
        if self.outbox.is_empty() {
            reply.keep_alive().await?;
        }
        let mut last_sent = Instant::now();
        loop {
            for message in std::mem::take(&mut self.outbox) {
                reply.send(message).await?;
                last_sent = Instant::now();
            }
            reply.flush().await?;
            offload::come_back().await;
            let goes_on = tokio::select! {
                _ = self.changes.changed() => Box::pin(self.review()).await,
                event = self.events.recv() => match event {
                    Some(event) => Box::pin(self.pass_on(event)).await,
                    None => false,
                },
                () = tokio::time::sleep(next_look(last_sent, self.client.caller.expires)) => {
                    reply.keep_alive().await?;
                    last_sent = Instant::now();
                    self.current().is_some()
                }
                () = reply.gone() => return Err(Gone),
            };
            if !goes_on {
                return reply.finish(self.last_answer()).await;
            }
        }
    }

    /// The snapshot of the moment, with the caller brought up to date. `None` if the stream must end.
    fn current(&mut self) -> Option<Arc<Snapshot>> {
        let snapshot = self.shared.subscriptions.snapshots.load_full();
        self.client.caller = snapshot.policy.refresh(&self.client.caller, Timestamp::now()).ok()?.clone();
        (self.shared.lifecycle.phase() != Phase::Draining).then_some(snapshot)
    }

    async fn review(&mut self) -> bool {
        let Some(snapshot) = self.current() else { return false };
        make_way_for_digests(&snapshot, &self.client.get()).await;
        for index in 0..self.lists.len() {
            let (kind, before) = self.lists[index];
            self.lists[index].1 = digest(&snapshot, &self.client.get(), kind);
            if self.lists[index].1 != before {
                self.announce(kind.changed(), "");
            }
        }
        if let Era::Legacy { unsolicited, session } = &mut self.era {
            session.lock().announced = Some(self.lists.clone());
            let client = self.client.get();
            let mut before = std::mem::take(unsolicited);
            for source in snapshot.sources_of(&client).filter(|it| it.revision().is_some_and(|it| !it.is_modern())) {
                let start = || self.shared.subscriptions.start(&client, source.name(), Vec::new(), self.sink.clone());
                let subscription = before.remove(source.name()).or_else(|| Some(start().ok()?.0));
                unsolicited.extend(subscription.map(|subscription| (source.name().clone(), subscription)));
            }
        }
        true
    }

    /// `members` of the params each end in a comma.
    fn announce(&mut self, method: Method, members: &str) {
        let params = match &self.era {
            Era::Modern { id } => format!(r#"{{{members}"_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION_ID),
            Era::Legacy { .. } => "{}".into(),
        };
        self.outbox.push(rpc::notification(method, &params));
    }

    fn last_answer(&self) -> Answer {
        let Era::Modern { id } = &self.era else { return Answer::empty(200) };
        let result = format!(r#"{{"resultType":"complete","_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION_ID);
        Answer::json(200, rpc::result(id, &result))
    }

    /// Grants are asked again for every event.
    async fn pass_on(&mut self, UpstreamEvent { upstream, event }: UpstreamEvent) -> bool {
        offload::leave_if_large(event.message().text().len()).await;
        let Some(snapshot) = self.current() else { return false };
        if let Era::Legacy { session, .. } = &self.era {
            self.client.log_level = session.lock().log_level;
        }
        let client = self.client.get();
        let Some(source) = snapshot.sources.get(&upstream).filter(|_| client.caller.reaches(&upstream)) else {
            return true;
        };
        let exit = Exit { source, client: &client };
        let mut open = std::mem::take(&mut self.questions);
        let message = match *event {
            Event::Notification(notice) if notice.method() == Some(Method::Cancelled) => {
                open.withdraw(&upstream, &notice).map(|edits| exit.pass(Payload::OnStream(&notice), edits).text)
            }
            Event::Notification(notice) => self.adapt(exit, &notice, Edits::new()),
            Event::Question(question) => questions::screen(question, &client, &source.config).await.and_then(|it| {
                let render = |request: &Message, edits| self.adapt(exit, request, edits);
                open.relay(
                    &self.shared.questions,
                    &snapshot.config.limits,
                    &client.caller.id,
                    &source.config,
                    it,
                    render,
                )
            }),
            Event::Response(_) => None,
        };
        self.questions = open;
        self.outbox.extend(message);
        true
    }

    /// An upstream's message as this client is to see it. `None` if it is not for this client.
    fn adapt(&self, exit: Exit<'_>, message: &Message, mut edits: Edits<'static>) -> Option<String> {
        let client = exit.client;
        let upstream = exit.source.name();
        let is_wanted = match message.method() {
            Some(Method::ResourceUpdated) => {
                let name = &message.param("uri")?.as_str()?;
                may_hear(client.caller, Action { upstream, kind: Kind::Resource, name, arguments: None, schema: None })
            }
            Some(Method::TaskChanged) => client.is_modern(),
            Some(Method::Log) => client.wants_log(message) && !client.is_modern(),
            _ => !client.is_modern(),
        };
        let about_task = matches!(message.method(), Some(Method::TaskChanged | Method::TaskStatus));
        let tasks_known = tasks::rename(tasks::ids_in(message, about_task), &mut edits, |id| {
            let token = match &self.era {
                Era::Modern { .. } => self.tasks.get(&(upstream.clone(), id.to_owned())).cloned(),
                Era::Legacy { .. } => self.shared.tasks.legacy_token(&client.caller.id, upstream, id),
            };
            token.filter(|token| self.shared.tasks.is_visible(client.caller, token))
        });
        match (&self.era, message.meta(meta::SUBSCRIPTION_ID)) {
            (Era::Modern { id }, _) => edits.set_meta(message.params()?, meta::SUBSCRIPTION_ID, id.clone()),
            (Era::Legacy { .. }, Some(upstream_id)) => edits.remove(upstream_id),
            (Era::Legacy { .. }, None) => {}
        }
        (is_wanted && tasks_known).then(|| exit.pass(Payload::OnStream(message), edits).text)
    }
}

/// Leaves the worker if the client's lists are long. A stream comes back by itself.
pub(crate) async fn make_way_for_digests(snapshot: &Snapshot, client: &Client<'_>) {
    for kind in ListKind::ALL {
        MergedList::new(snapshot, client, kind).leave_if_long().await;
    }
}

/// Covers all the lists that one notification stands for.
fn digest(snapshot: &Snapshot, client: &Client<'_>, kind: ListKind) -> u64 {
    let kinds = ListKind::ALL.into_iter().filter(|other| other.changed() == kind.changed());
    // An upstream's lists are fetched for a person only once their client asks, which it has to be told to do.
    let account = |source: &Arc<Source>| {
        let account = source.upstream.account_book()?.summary(client.caller.person()?).ok()??;
        account.ended.is_none().then(|| account.since.as_millisecond().unsigned_abs())
    };
    let accounts = snapshot.sources_of(client).filter(|_| snapshot.has_personal).filter_map(account);
    kinds.map(|kind| MergedList::new(snapshot, client, kind).digest()).chain(accounts).fold(0, u64::wrapping_add)
}

/// The time until the next keep-alive, or until the key expires.
fn next_look(last_sent: Instant, expires: Option<Timestamp>) -> Duration {
    let keep_alive = KEEP_ALIVE.saturating_sub(last_sent.elapsed());
    let left = expires.map(|expires| Timestamp::now().duration_until(expires).try_into().unwrap_or_default());
    left.map_or(keep_alive, |left: Duration| left.min(keep_alive))
}
