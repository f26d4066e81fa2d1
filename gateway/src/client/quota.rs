//! Limits that all callers share, and of which no one caller may take more than half.

use std::{
    hash::Hash,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::DashMap;

use crate::answer::Refusal;

/// Log levels, subscriptions and tasks, of all sessions together.
const MAX_REMEMBERED: usize = 200_000;

pub(crate) type CallerId = Arc<str>;

/// One counter for each of `[limits]`' counts.
#[derive(Default)]
pub(crate) struct Quotas {
    pub connections: Quota<IpAddr>,
    pub calls: Quota<CallerId>,
    pub streams: Quota<CallerId>,
    pub parked: Quota<CallerId>,
    /// Calls that wait for a person, under `approvals.max_held`.
    pub held: Quota<CallerId>,
    /// Bytes of large requests and replies.
    pub buffered: Quota<CallerId>,
    /// Entries that the gateway remembers for legacy sessions.
    remembered: Quota<CallerId>,
}

impl Quotas {
    /// Replies that are still arriving count toward the same `max_buffered`.
    pub fn new() -> Self {
        Self { buffered: Quota { total: upstream::buffered_bytes(), ..Quota::default() }, ..Self::default() }
    }

    /// Makes room for so many log levels, subscriptions or tasks.
    pub fn remember(&self, caller: &CallerId, entries: usize) -> Result<Share, Refusal> {
        let share = self.remembered.take(caller, entries, MAX_REMEMBERED);
        share.ok_or_else(|| Refusal::overloaded("sessions and subscriptions"))
    }

    pub fn forget_unused(&self) {
        self.connections.forget_unused();
        for quota in [&self.calls, &self.streams, &self.parked, &self.held, &self.buffered, &self.remembered] {
            quota.forget_unused();
        }
    }
}

pub(crate) struct Quota<Holder> {
    total: Arc<AtomicUsize>,
    accounts: DashMap<Holder, Arc<Account>, foldhash::fast::RandomState>,
}

struct Account {
    used: AtomicUsize,
    total: Arc<AtomicUsize>,
}

/// Part of a [`Quota`], given back on drop.
pub(crate) struct Share {
    account: Arc<Account>,
    amount: usize,
}

impl<Holder: Hash + Eq> Default for Quota<Holder> {
    fn default() -> Self {
        Self { total: Arc::default(), accounts: DashMap::default() }
    }
}

impl<Holder: Hash + Eq + Clone> Quota<Holder> {
    pub fn take(&self, holder: &Holder, amount: usize, limit: usize) -> Option<Share> {
        self.take_up_to(holder, amount, limit, limit.div_ceil(2))
    }

    pub fn take_up_to(&self, holder: &Holder, amount: usize, limit: usize, holder_limit: usize) -> Option<Share> {
        let known = self.accounts.get(holder).map(|account| account.clone());
        let account = known.unwrap_or_else(|| {
            let open = || Arc::new(Account { used: AtomicUsize::new(0), total: self.total.clone() });
            self.accounts.entry(holder.clone()).or_insert_with(open).clone()
        });
        let own = account.used.fetch_add(amount, Relaxed);
        let total = self.total.fetch_add(amount, Relaxed);
        let share = Share { account, amount };
        // A holder's first share may be larger than half, or a request within its own size limit could never be served.
        ((own == 0 || own + amount <= holder_limit) && (total == 0 || total + amount <= limit)).then_some(share)
    }

    pub fn used(&self) -> usize {
        self.total.load(Relaxed)
    }

    fn forget_unused(&self) {
        self.accounts.retain(|_, account| Arc::strong_count(account) > 1);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.amount, Relaxed);
        self.account.total.fetch_sub(self.amount, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_gets_half_and_all_together_the_limit() {
        let quota = Quota::default();
        let take = |holder| quota.take(&holder, 1, 4);
        let held = [take('a'), take('a'), take('a'), take('b'), take('c'), take('d')];
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, true, false]);
        drop(held);
        quota.forget_unused();
        assert_eq!((quota.used(), quota.accounts.len()), (0, 0));
    }
}
