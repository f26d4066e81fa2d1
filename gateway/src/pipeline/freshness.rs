//! The short waits that keep a request from being served by lists that are missing, or about to change.

use std::time::Instant;

use futures_util::future::join_all;
use mcp::{ListKind, Message, Method, Node};
use tokio::time::timeout_at;

use super::search::calls_search_tools;
use crate::{
    admission::upstream_of,
    answer::answer_about_link,
    client::Client,
    snapshot::{Snapshot, Snapshots},
};

/// False for nearly every request, which then skips [`wait`].
pub(super) fn may_wait(snapshot: &Snapshot, client: &Client<'_>, message: &Message) -> bool {
    let has_announced = || snapshot.sources.values().any(|source| source.lister.schedule.has_announced_changes());
    snapshot.is_settling
        || (snapshot.has_personal && !is_ready_call(snapshot, client, message))
        || (list_read_by(message).is_some() && has_announced())
}

/// The list that the answer comes from.
fn list_read_by(message: &Message) -> Option<ListKind> {
    if calls_search_tools(message) { Some(ListKind::Tools) } else { message.method()?.list() }
}

/// Whether it is a call to one upstream, for which nothing of the caller's own has yet to be fetched.
fn is_ready_call(snapshot: &Snapshot, client: &Client<'_>, message: &Message) -> bool {
    let is_call = matches!(message.method(), Some(Method::CallTool | Method::GetPrompt | Method::ReadResource));
    let subject = message.subject().filter(|_| is_call).and_then(Node::as_str);
    let source = subject.and_then(|subject| snapshot.sources.get(upstream_of(&subject, client.endpoint)?));
    source
        .is_some_and(|it| !it.config.is_personal() || !client.caller.reaches(it.name()) || it.lister.introduce(client))
}

pub(super) async fn wait(snapshots: &Snapshots, client: Client<'_>, message: &Message) {
    let subject = message.subject().or_else(|| message.param("ref")?.get("name")).and_then(Node::as_str);
    let called = subject.as_deref().and_then(|subject| upstream_of(subject, client.endpoint));
    let list = list_read_by(message);
    let mut snapshot = snapshots.load_full();
    if let Some(kind) = list {
        let sources = snapshot.sources_of(&client).filter(|source| source.lister.schedule.has_announced_changes());
        join_all(sources.map(|it| it.lister.schedule.caught_up(&client.caller.id, kind)).collect::<Vec<_>>()).await;
    }
    if snapshot.is_settling {
        first_lists(snapshots, client, called).await;
        snapshot = snapshots.load_full();
    }
    // Where the caller has a credential of its own, it has lists of its own, which routing needs.
    let wants_lists = match message.method() {
        Some(Method::Initialize | Method::Discover) => client.endpoint.is_some(),
        Some(Method::CallTool) => called.is_none(),
        _ => list.is_some(),
    };
    let personal =
        snapshot.sources.values().filter(|it| it.config.is_personal() && it.serves(client.caller, client.endpoint));
    let is_connecting = answer_about_link(message) == Some(true);
    let prepared = personal.map(async |source| {
        let is_call = called == Some(source.name());
        if is_call || wants_lists {
            source.lister.await_account(&client, is_call, is_connecting).await;
        }
        source.lister.prepare_for(client, wants_lists, is_call).await;
    });
    join_all(prepared.collect::<Vec<_>>()).await;
}

/// Waits for the first lists of the new upstreams that a request depends on. `called` is the one that it names.
async fn first_lists(snapshots: &Snapshots, client: Client<'_>, called: Option<&str>) {
    let deadline = || {
        let snapshot = snapshots.load();
        let awaited = snapshot.sources_of(&client).filter_map(|source| match called {
            Some(name) => Some(source.awaited.filter(|_| name == &**source.name())?.by_calls),
            None => Some(source.awaited?.by_lists),
        });
        awaited.max().filter(|until| Instant::now() < *until)
    };
    let mut changes = snapshots.watch(client.caller);
    while let Some(until) = deadline() {
        let _ = timeout_at(until.into(), changes.changed()).await;
    }
}
