//! `subscriptions/listen`, which opens a modern client's stream.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::HeaderMap;
use mcp::{ListKind, Method, Node, json};
use policy::Allowed;
use serde_json::{Map, Value};
use upstream::Topic;

use super::results;
use crate::{
    admission::{Admission, Admitted, Ask, Rejection, Request, Target, screen},
    answer::{Answer, Reason, Refusal},
    record::{Closed, Subject, UpstreamStats},
    streams::{Stream, Streams, make_way_for_digests},
};

/// How many resources and tasks one `subscriptions/listen` may name.
const MAX_WATCHED: usize = 1000;
/// How long the acknowledgement waits for upstreams to take the subscriptions. Slower ones join later.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_millis(500);
const LIST_FILTERS: [(&str, ListKind); 3] = [
    ("toolsListChanged", ListKind::Tools),
    ("promptsListChanged", ListKind::Prompts),
    ("resourcesListChanged", ListKind::Resources),
];

type Granted<'a> = (Target<'a>, Allowed<'a>);

/// What is not granted is left out, as the acknowledgement shows. The row names the first target, and its detail all.
pub(super) async fn listen(
    admission: &Admission,
    streams: &Arc<Streams>,
    request: &Request<'_>,
    can_stream: bool,
) -> Result<(Closed, Box<Stream>), Refusal> {
    let wanted = request.message.param("notifications").filter(|wanted| wanted.is_object());
    let wanted = wanted.ok_or_else(|| Refusal::invalid_param("notifications", "an object"))?;
    if !can_stream {
        return Err(Refusal::needs_stream());
    }
    make_way_for_digests(request.snapshot, request.client).await;
    let mut stream = streams.modern(request.client, request.id())?;
    let mut accepted = Map::new();
    for (name, kind) in LIST_FILTERS.into_iter().filter(|(name, _)| wanted.get(name).is_some_and(Node::is_true)) {
        stream.follow_list(request.snapshot, kind);
        accepted.insert(name.into(), true.into());
    }
    let asks = asks_in(wanted, request, streams)?;
    let mut screened: Vec<_> = asks.iter().map(|ask| screen(request, ask.as_ref().map_err(Rejection::of)?)).collect();
    let is_limited = |it: &Rejection<'_>| it.refusal.reason == Reason::Denied(policy::Reason::RateLimited);
    let limited = screened.extract_if(.., |it| it.as_ref().is_err_and(|it| is_limited(it))).next();
    if let Some(Err(rejection)) = limited {
        return Ok((results::reject(request, rejection).await, stream));
    }
    let detail = screened.iter().filter_map(note).collect::<Vec<_>>().join("; ");
    let granted: Vec<_> = screened.iter().flatten().collect();
    let closed = if let Some((first, _)) = granted.first() {
        match admission.admit(request, first.ask, &HeaderMap::new(), &detail).await {
            Ok(admitted) => {
                let watched = watch(&mut stream, &admitted, &granted).await.map(|filters| accepted.extend(filters));
                admitted.row.close(UpstreamStats::default(), watched.map(|()| Answer::empty(200).into()))
            }
            Err(rejection) => results::reject(request, rejection).await,
        }
    } else {
        let denied = screened.first().and_then(|first| first.as_ref().err()).filter(|_| accepted.is_empty());
        let subject = denied.map(|it| Subject { denied: Some(&it.refusal), ..it.subject }).unwrap_or_default();
        request
            .row
            .close(Subject { detail: &detail, ..subject }, UpstreamStats::default(), Ok(Answer::empty(200).into()))
            .await
    };
    stream.acknowledge(&Value::Object(accepted).to_string());
    Ok((closed, stream))
}

fn asks_in<'a>(
    wanted: Node<'a>,
    request: &Request<'_>,
    streams: &Streams,
) -> Result<Vec<Result<Ask<'a>, Refusal>>, Refusal> {
    let named = |filter| wanted.get(filter).into_iter().flat_map(Node::children);
    if named("resourceSubscriptions").chain(named("taskIds")).nth(MAX_WATCHED).is_some() {
        return Err(Refusal::invalid_param(
            "notifications",
            &format!("about at most {MAX_WATCHED} resources and tasks"),
        ));
    }
    let resources = named("resourceSubscriptions").map(|uri| Ask::resource(Method::Subscribe, uri, request.client));
    let task =
        |id: Node<'a>| Ask::task(Method::GetTask, id.as_str().unwrap_or_default(), request.client, &streams.tasks);
    Ok(resources.chain(named("taskIds").map(task)).collect())
}

/// What the row's detail says of one target. `None` if that led to no upstream.
fn note(screened: &Result<Granted<'_>, Box<Rejection<'_>>>) -> Option<String> {
    let (verdict, subject) = match screened {
        Ok((target, _)) => ("watches", target.subject()),
        Err(rejection) => ("is denied", rejection.subject),
    };
    Some(format!("{verdict} {} of {}", json::quote(subject.name), subject.source?.name()))
}

/// Subscribes at the upstreams, and returns the filters that the acknowledgement is to show.
async fn watch(
    stream: &mut Stream,
    admitted: &Admitted<'_>,
    granted: &[&Granted<'_>],
) -> Result<Map<String, Value>, Refusal> {
    let feeds = by_feed(granted);
    let mut opening = Vec::new();
    for feed in &feeds {
        let topics = feed.iter().map(|(target, allowed)| {
            let task_id = target.ask.as_task().map(|task| task.id.clone());
            (Topic { permit: admitted.also(*allowed).into_owned(), task_id }, &*target.ask.name)
        });
        opening
            .push(tokio::time::timeout(ACKNOWLEDGE_WITHIN, stream.watch(feed[0].0.source.name(), topics.collect())?));
    }
    let mut accepted = Map::new();
    for (feed, opened) in feeds.iter().zip(join_all(opening).await) {
        for (target, _) in feed {
            let (filter, own_name) = match target.ask.as_task() {
                Some(task) => ("taskIds", &*task.id),
                None => ("resourceSubscriptions", target.name()),
            };
            let is_refused = match &opened {
                Ok(Ok(Ok(declined))) => declined.iter().any(|name| name == own_name),
                Ok(Ok(Err(failure))) => failure.reply.is_some(),
                _ => false,
            };
            if let (Value::Array(list), false) = (accepted.entry(filter).or_insert(Value::Array(vec![])), is_refused) {
                list.push(target.ask.name.clone().into());
            }
        }
    }
    Ok(accepted)
}

/// One stream from a modern upstream can carry all of its targets. A legacy one is asked for each, and may refuse each.
fn by_feed<'t, 'a>(granted: &[&'t Granted<'a>]) -> Vec<Vec<&'t Granted<'a>>> {
    let mut feeds: Vec<Vec<&Granted<'_>>> = Vec::new();
    for one in granted {
        let source = one.0.source;
        let is_modern = source.revision().is_some_and(|revision| revision.is_modern());
        match feeds.iter_mut().find(|feed| is_modern && feed[0].0.source.name() == source.name()) {
            Some(feed) => feed.push(one),
            None => feeds.push(vec![one]),
        }
    }
    feeds
}
