//! A legacy session's `resources/subscribe`s, each shared by all who watch that resource.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use mcp::{Message, Method, json};
use parking_lot::Mutex;

use super::Lease;
use crate::{
    common::Failure,
    model::{Event, Mailbox},
};

#[derive(Default)]
pub(super) struct Subscriptions {
    /// For each URI, the mailboxes by their addresses.
    watchers: Mutex<HashMap<String, HashMap<usize, Arc<Mailbox>>>>,
    /// What the server may think we want. Locked across a request, so that ours reach it in order.
    told: tokio::sync::Mutex<HashSet<String>>,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.watchers.lock().is_empty()
    }

    /// An update may name a resource below the one that was subscribed to.
    pub fn deliver(&self, update: &Message) {
        let Some(uri) = update.param("uri").and_then(|uri| uri.as_str()) else { return };
        let parents = uri.match_indices('/').take(64).flat_map(|(at, _)| [&uri[..at], &uri[..=at]]);
        let watchers = self.watchers.lock();
        let mut told = HashSet::default();
        for (address, mailbox) in parents.chain([&*uri]).filter_map(|uri| watchers.get(uri)).flatten() {
            if told.insert(address) {
                _ = mailbox.push(Event::Notification(update.clone()));
            }
        }
    }
}

/// One watcher's subscriptions, which end when it is dropped.
pub(crate) struct Subscribed {
    pub lease: Lease,
    mailbox: Arc<Mailbox>,
    uris: Vec<String>,
}

impl Subscribed {
    pub async fn new(lease: Lease, uris: &[String], mailbox: Arc<Mailbox>) -> Result<Self, Failure> {
        let mut subscribed = Self { lease, mailbox, uris: Vec::new() };
        for uri in uris {
            let Subscriptions { watchers, told } = &subscribed.lease.subscriptions;
            watchers.lock().entry(uri.clone()).or_default().insert(subscribed.address(), subscribed.mailbox.clone());
            subscribed.uris.push(uri.clone());
            let mut told = told.lock().await;
            if !told.contains(uri) {
                subscribed.lease.ask(Method::Subscribe, &params(uri)).await?;
                told.insert(uri.clone());
            }
        }
        Ok(subscribed)
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.mailbox).addr()
    }
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let mut watchers = self.lease.subscriptions.watchers.lock();
        let mut unwatched = std::mem::take(&mut self.uris);
        unwatched.retain(|uri| {
            let Some(mailboxes) = watchers.get_mut(uri) else { return false };
            mailboxes.remove(&self.address());
            mailboxes.is_empty() && watchers.remove(uri).is_some()
        });
        drop(watchers);
        if unwatched.is_empty() || self.lease.is_withdrawn() {
            return;
        }
        let session = Arc::clone(&self.lease);
        self.lease.context.shutdown.spawn(async move {
            let Subscriptions { watchers, told } = &session.subscriptions;
            let unsubscribe = async {
                for uri in unwatched {
                    let mut told = told.lock().await;
                    if !watchers.lock().contains_key(&uri) && told.remove(&uri) {
                        _ = session.ask(Method::Unsubscribe, &params(&uri)).await;
                    }
                }
            };
            session.until_withdrawn(unsubscribe).await;
        });
    }
}

fn params(uri: &str) -> String {
    format!(r#"{{"uri":{}}}"#, json::quote(uri))
}
