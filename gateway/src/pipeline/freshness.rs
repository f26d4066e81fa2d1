//! The short waits that keep a request from being served by a catalog that is about to change.

use std::sync::Arc;

use futures_util::future::join_all;
use mcp::{ListKind, Message, Node};
use policy::Caller;

use super::route::upstream_of;
use crate::{
    Gateway,
    snapshot::{Snapshot, Source},
};

/// Waits, briefly, for the first lists of the new upstreams that `message` depends on.
pub(super) async fn settled(
    gateway: &Gateway,
    caller: &Caller,
    endpoint: Option<&str>,
    message: &Message,
) -> Arc<Snapshot> {
    let subject = message.subject().and_then(Node::as_str);
    let called = subject.as_deref().map(|subject| upstream_of(subject, endpoint));
    let deadline = |source: &Arc<Source>| {
        let awaited = source.awaited.filter(|_| caller.reaches(source.name()))?;
        match called.flatten() {
            Some(name) => (name == &**source.name()).then_some(awaited.by_calls),
            None => endpoint.is_none_or(|name| name == &**source.name()).then_some(awaited.by_lists),
        }
    };
    let mut changes = gateway.changes.subscribe();
    loop {
        let snapshot = gateway.snapshot.load_full();
        let Some(until) = snapshot.sources.values().filter_map(deadline).max() else { return snapshot };
        if until <= std::time::Instant::now() || tokio::time::timeout_at(until.into(), changes.changed()).await.is_err()
        {
            return snapshot;
        }
    }
}

/// Waits, briefly, for the changes to a list that the caller's upstreams have just announced.
pub(super) async fn caught_up(gateway: &Gateway, caller: &Caller, endpoint: Option<&str>, kind: ListKind) {
    let is_awaited = |source: &&Arc<Source>| {
        let name = &**source.name();
        source.upstream.has_announced_changes() && endpoint.is_none_or(|only| only == name) && caller.reaches(name)
    };
    let sources: Vec<_> = gateway.snapshot.load().sources.values().filter(is_awaited).cloned().collect();
    join_all(sources.iter().map(|source| source.upstream.caught_up(&caller.id, kind))).await;
}
