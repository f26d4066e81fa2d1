//! `subscriptions/listen`, which opens a modern client's stream.

use std::time::Duration;

use futures_util::future::join_all;
use mcp::{ListKind, Method, Node, json};
use policy::Permit;
use serde_json::{Map, Value};
use upstream::Interest;

use super::{
    Request,
    route::Target,
    trail::{Ending, Trail},
};
use crate::{refusal::Refusal, streams::Stream, web::Answer};

/// Resources and tasks in one `subscriptions/listen`.
const MAX_WATCHED: usize = 1000;
/// How long the acknowledgement waits for upstreams to take the subscriptions. Slower ones join later.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_millis(500);
const LIST_FILTERS: [(&str, ListKind); 3] = [
    ("toolsListChanged", ListKind::Tools),
    ("promptsListChanged", ListKind::Prompts),
    ("resourcesListChanged", ListKind::Resources),
];

impl From<Stream> for Ending {
    fn from(stream: Stream) -> Self {
        Self { stream: Some(Box::new(stream)), ..Answer::empty(200).into() }
    }
}

impl<'a> Request<'a> {
    pub async fn listen(&self, trail: &mut Trail<'a>, can_stream: bool) -> Result<Ending, Refusal> {
        let wanted = self.message.param("notifications").filter(|wanted| wanted.is_object());
        let wanted = wanted.ok_or_else(|| Refusal::invalid_param("notifications", "an object"))?;
        if !can_stream {
            return Err(Refusal::needs_stream());
        }
        let mut stream = Stream::modern(self.gateway, &self.client, self.id())?;
        let mut accepted = Map::new();
        for (name, kind) in LIST_FILTERS.into_iter().filter(|(name, _)| wanted.get(name).is_some_and(Node::is_true)) {
            stream.follow_list(self.snapshot, kind);
            accepted.insert(name.into(), true.into());
        }
        let (targets, permit) = self.watchable(wanted, trail)?;
        if let Some((permit, first)) = permit.zip(targets.first()) {
            self.count_call(first).await?;
            trail.record(permit).await?;
        }
        let (feeds, mut opening) = (by_feed(&targets), Vec::new());
        for feed in &feeds {
            let tokens = feed.iter().filter(|target| target.task.is_some()).map(|target| target.asked.0.to_string());
            let opened = stream.watch(feed[0].source, interest_in(feed), tokens)?;
            opening.push(tokio::time::timeout(ACKNOWLEDGE_WITHIN, opened));
        }
        for (feed, opened) in feeds.iter().zip(join_all(opening).await) {
            for target in feed {
                let refused = match &opened {
                    Ok(Ok(Ok(declined))) => declined.iter().any(|name| name == target.own_name()),
                    Ok(Ok(Err(failure))) => failure.reply.is_some(),
                    _ => false,
                };
                let filter = if target.task.is_some() { "taskIds" } else { "resourceSubscriptions" };
                if let (Value::Array(list), false) = (accepted.entry(filter).or_insert(Value::Array(vec![])), refused) {
                    list.push(target.asked.0.clone().into());
                }
            }
        }
        stream.acknowledge(&Value::Object(accepted).to_string());
        Ok(stream.into())
    }

    /// What is not granted is left out, as the acknowledgement shows. The row names the first target, and its detail all.
    fn watchable(
        &self,
        wanted: Node<'a>,
        trail: &mut Trail<'a>,
    ) -> Result<(Vec<Target<'a>>, Option<Permit<'a>>), Refusal> {
        let named = |filter| wanted.get(filter).into_iter().flat_map(Node::children);
        if named("resourceSubscriptions").chain(named("taskIds")).nth(MAX_WATCHED).is_some() {
            return Err(Refusal::invalid_param(
                "notifications",
                &format!("about at most {MAX_WATCHED} resources and tasks"),
            ));
        }
        let resources = named("resourceSubscriptions").map(|uri| self.route_uri(Method::Subscribe, uri));
        let tasks = named("taskIds").map(|id| self.route_task(Method::GetTask, id));
        let (mut targets, mut first, mut notes) = (Vec::new(), None, Vec::new());
        for target in resources.chain(tasks).flatten() {
            let permit = self.decide(&target, trail).ok();
            let verdict = if permit.is_some() { "watches" } else { "is denied" };
            notes.push(format!("{verdict} {} of {}", json::quote(&target.name), target.source.name()));
            if let Some(permit) = permit {
                first.get_or_insert((permit, std::mem::take(&mut trail.subject)));
                targets.push(target);
            }
        }
        let (permit, subject) = first.unzip();
        (trail.subject, trail.detail) = (subject.unwrap_or_default(), notes.join("; "));
        Ok((targets, permit))
    }
}

/// One stream from a modern upstream can carry all of its targets. A legacy one is asked for each, and may refuse each.
fn by_feed<'t, 'a>(targets: &'t [Target<'a>]) -> Vec<Vec<&'t Target<'a>>> {
    let mut feeds: Vec<Vec<&Target<'_>>> = Vec::new();
    for target in targets {
        let is_modern = target.source.catalog.about.as_ref().is_some_and(|about| about.revision.is_modern());
        match feeds.iter_mut().find(|feed| is_modern && feed[0].source.name() == target.source.name()) {
            Some(feed) => feed.push(target),
            None => feeds.push(vec![target]),
        }
    }
    feeds
}

fn interest_in(targets: &[&Target<'_>]) -> Interest {
    let named = |tasks| targets.iter().filter(move |it| it.task.is_some() == tasks).map(|it| it.own_name().into());
    Interest { uris: named(false).collect(), task_ids: named(true).collect(), unsolicited: false }
}
