//! A client's long-lived stream: `subscriptions/listen`, or a legacy session's GET.
//!
//! Whenever the snapshot changes, a stream looks again at its caller and at the lists that the caller would get. That one
//! rule covers an upstream's change, a changed grant, a hidden tool and a revoked key.

mod subscription;

use std::{collections::HashMap, sync::Arc, time::Duration};

use config::Name;
use jiff::Timestamp;
use mcp::{Edits, ListKind, Message, Method, meta, rpc};
use policy::{Action, Decision, Kind};
use tokio::sync::{mpsc, watch};
use upstream::{Event, Interest};

pub(crate) use self::subscription::{Heard, Opened, Outlet, Subscription};
use crate::{
    Gateway, Phase,
    catalog::Lists,
    client::{Client, OwnedClient},
    questions::{self, OpenQuestions},
    quota::Share,
    refusal::Refusal,
    session::{SessionId, Sessions, SharedMemory},
    snapshot::{Snapshot, Source},
    tasks::{self, Task},
    web::{Answer, Gone, Reply},
};

/// How long a stream may be silent.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(15);

enum Era {
    Modern {
        /// The raw id of the `subscriptions/listen`.
        id: String,
    },
    Legacy {
        memory: SharedMemory,
        /// What legacy upstreams say outside any call.
        unsolicited: HashMap<Name, Subscription>,
    },
}

pub(crate) struct Stream {
    gateway: Arc<Gateway>,
    client: OwnedClient,
    era: Era,
    outlet: Outlet,
    subscriptions: Vec<Subscription>,
    /// From an upstream's name and task id to the client's token.
    tasks: HashMap<(Name, String), String>,
    changes: watch::Receiver<()>,
    heard: mpsc::Receiver<Heard>,
    /// Each followed list, as the client last could have seen it.
    lists: Vec<(ListKind, blake3::Hash)>,
    questions: OpenQuestions,
    outbox: Vec<String>,
    _share: Share,
}

impl Stream {
    fn new(
        gateway: &Arc<Gateway>,
        client: &Client<'_>,
        era: impl FnOnce(mpsc::Sender<Heard>) -> (Era, Outlet),
    ) -> Result<Self, Refusal> {
        let share = gateway.quotas.streams.take(&client.caller.id, 1, gateway.snapshot.load().config.limits.streams);
        let share = share.ok_or_else(|| Refusal::overloaded("open streams"))?;
        let (sender, heard) = mpsc::channel(8);
        let mut changes = gateway.changes.subscribe();
        // The snapshot may have changed since the request read it.
        changes.mark_changed();
        let (era, outlet) = era(sender);
        let (subscriptions, tasks, lists, questions, outbox) = Default::default();
        let (gateway, client) = (gateway.clone(), client.owned());
        Ok(Self {
            gateway,
            client,
            era,
            outlet,
            subscriptions,
            tasks,
            changes,
            heard,
            lists,
            questions,
            outbox,
            _share: share,
        })
    }

    pub fn modern(gateway: &Arc<Gateway>, client: &Client<'_>, id: &str) -> Result<Self, Refusal> {
        Self::new(gateway, client, |sender| (Era::Modern { id: id.into() }, Outlet::Stream(sender)))
    }

    /// Ends the session's earlier stream, if it has one.
    pub fn legacy(
        gateway: &Arc<Gateway>,
        snapshot: &Snapshot,
        client: &Client<'_>,
        session: SessionId,
    ) -> Result<Self, Refusal> {
        let memory = Sessions::memory(gateway, &client.caller.id, session)?;
        let mut stream = Self::new(gateway, client, |sender| {
            memory.lock().stream = Some(sender);
            let outlet = Outlet::Session(Arc::downgrade(&memory));
            (Era::Legacy { memory, unsolicited: HashMap::new() }, outlet)
        })?;
        for kind in [ListKind::Tools, ListKind::Prompts, ListKind::Resources] {
            stream.follow_list(snapshot, kind);
        }
        // What changed since the session's last stream is announced on this one.
        if let Era::Legacy { memory, .. } = &stream.era
            && let Some(announced) = &memory.lock().announced
        {
            stream.lists.clone_from(announced);
        }
        Ok(stream)
    }

    pub fn follow_list(&mut self, snapshot: &Snapshot, kind: ListKind) {
        self.lists.push((kind, self.digest(snapshot, kind)));
    }

    /// Adds resources and tasks. `tokens` are the client's ids for the tasks, in the same order.
    pub fn watch(
        &mut self,
        source: &Source,
        interest: Interest,
        tokens: impl Iterator<Item = String>,
    ) -> Result<Opened, Refusal> {
        self.tasks.extend(interest.task_ids.iter().map(|id| (source.name().clone(), id.clone())).zip(tokens));
        let (subscription, opened) =
            Subscription::start(&self.gateway, &self.client.get(), source, interest, self.outlet.clone())?;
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
        loop {
            for message in std::mem::take(&mut self.outbox) {
                reply.send(message).await?;
            }
            reply.flush().await?;
            let goes_on = tokio::select! {
                _ = self.changes.changed() => self.review(),
                heard = self.heard.recv() => match heard {
                    Some(heard) => Box::pin(self.pass_on(heard)).await,
                    None => false,
                },
                () = tokio::time::sleep(next_look(self.client.caller.expires)) => {
                    reply.keep_alive().await?;
                    self.current().is_some()
                }
                () = reply.gone() => return Err(Gone),
            };
            if !goes_on {
                return reply.finish(self.farewell()).await;
            }
        }
    }

    /// The snapshot of the moment, with the caller brought up to date. `None` if the stream must end.
    fn current(&mut self) -> Option<Arc<Snapshot>> {
        let snapshot = self.gateway.snapshot.load_full();
        self.client.caller = snapshot.policy.refresh(&self.client.caller, Timestamp::now()).ok()?.clone();
        (self.gateway.phase() != Phase::Draining).then_some(snapshot)
    }

    fn review(&mut self) -> bool {
        let Some(snapshot) = self.current() else { return false };
        for index in 0..self.lists.len() {
            let (kind, before) = self.lists[index];
            self.lists[index].1 = self.digest(&snapshot, kind);
            if self.lists[index].1 != before {
                self.announce(kind.changed(), "");
            }
        }
        if let Era::Legacy { unsolicited, memory } = &mut self.era {
            memory.lock().announced = Some(self.lists.clone());
            let (client, mut before) = (self.client.get(), std::mem::take(unsolicited));
            let is_legacy =
                |source: &&Arc<Source>| source.catalog.about.as_ref().is_some_and(|about| !about.revision.is_modern());
            for source in snapshot.sources_of(&client).filter(is_legacy) {
                let interest = Interest { uris: Vec::new(), task_ids: Vec::new(), unsolicited: true };
                let start = || Subscription::start(&self.gateway, &client, source, interest, self.outlet.clone());
                let subscription = before.remove(source.name()).or_else(|| Some(start().ok()?.0));
                unsolicited.extend(subscription.map(|subscription| (source.name().clone(), subscription)));
            }
        }
        true
    }

    fn digest(&self, snapshot: &Snapshot, kind: ListKind) -> blake3::Hash {
        let lists = Lists { snapshot, faults: &self.gateway.faults, client: &self.client.get() };
        let announced_together = ListKind::ALL.into_iter().filter(|other| other.changed() == kind.changed());
        blake3::hash(&announced_together.flat_map(|kind| *lists.get(kind).digest.as_bytes()).collect::<Vec<_>>())
    }

    /// `members` of the params each end in a comma.
    fn announce(&mut self, method: Method, members: &str) {
        let params = match &self.era {
            Era::Modern { id } => format!(r#"{{{members}"_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION_ID),
            Era::Legacy { .. } => "{}".into(),
        };
        self.outbox.push(rpc::notification(method, &params));
    }

    fn farewell(&self) -> Answer {
        let Era::Modern { id } = &self.era else { return Answer::empty(200) };
        let result = format!(r#"{{"resultType":"complete","_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION_ID);
        Answer::json(200, rpc::result(id, &result))
    }

    /// Grants are asked again for every event.
    async fn pass_on(&mut self, Heard { upstream, event }: Heard) -> bool {
        let Some(snapshot) = self.current() else { return false };
        if let Era::Legacy { memory, .. } = &self.era {
            self.client.log_level = memory.lock().log_level;
        }
        let Some(source) = snapshot.sources.get(&upstream).filter(|_| self.client.caller.reaches(&upstream)) else {
            return true;
        };
        let message = match *event {
            Event::Notification(notice) if notice.method() == Some(Method::Cancelled) => {
                self.questions.withdraw(&upstream, &notice)
            }
            Event::Notification(notice) => self.adapt(source, &notice).map(|edits| notice.edited(edits)),
            Event::Question(question) => {
                questions::screen(question, &self.client.get(), source).await.and_then(|question| {
                    let edits = self.adapt(source, &question.request)?;
                    self.questions.relay(&self.gateway, &self.client.caller.id, &upstream, question, edits)
                })
            }
            Event::Response(_) => None,
        };
        self.outbox.extend(message);
        true
    }

    /// What to change in an upstream's message for this client. `None` if it is not for this client.
    fn adapt(&self, source: &Source, message: &Message) -> Option<Edits<'static>> {
        let (client, upstream, mut edits) = (self.client.get(), source.name(), Edits::new());
        let may_read = |name: &str| {
            matches!(
                client.caller.decide(Action { upstream, kind: Kind::Resource, name, arguments: None }),
                Decision::Allow(_)
            )
        };
        let wanted = match message.method() {
            Some(Method::ResourceUpdated) => may_read(&message.param("uri")?.as_str()?),
            Some(Method::TaskChanged) => client.is_modern(),
            Some(Method::Log) => client.wants_log(message) && !client.is_modern(),
            _ => !client.is_modern(),
        };
        let about_task = matches!(message.method(), Some(Method::TaskChanged | Method::TaskStatus));
        let tasks_known = tasks::rename(tasks::ids_in(message, about_task), &mut edits, |id| {
            let token = match &self.era {
                Era::Modern { .. } => self.tasks.get(&(upstream.clone(), id.to_owned())).cloned(),
                Era::Legacy { .. } => self.gateway.legacy_tasks.token(&client.caller.id, upstream, id),
            };
            token.filter(|token| Task::is_visible(&self.gateway, client.caller, token))
        });
        source.rewriter(&client).into_iter().for_each(|rewriter| rewriter.message(message, &mut edits));
        match (&self.era, message.meta(meta::SUBSCRIPTION_ID)) {
            (Era::Modern { id }, _) => edits.set_meta(message.params()?, meta::SUBSCRIPTION_ID, id.clone()),
            (Era::Legacy { .. }, Some(upstream_id)) => edits.remove(upstream_id),
            (Era::Legacy { .. }, None) => {}
        }
        (wanted && tasks_known).then_some(edits)
    }
}

/// Until the next keep-alive, or the moment at which the key expires.
fn next_look(expires: Option<Timestamp>) -> Duration {
    let left = expires.map(|expires| Timestamp::now().duration_until(expires).try_into().unwrap_or_default());
    left.map_or(KEEP_ALIVE, |left: Duration| left.min(KEEP_ALIVE))
}
