//! Rate limits across the fleet. A call draws on its caller's [`Lease`], and waits only when that is empty. One task
//! restocks all leases, with one round trip for all that are due.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use policy::{Buyer, Caller, Denial, Draw, Lease, Order, Supply};
use redis::Script;
use tokio::sync::{mpsc, oneshot};

use super::{Cluster, ClusterError, valkey::Valkey};
use crate::Gateway;

/// In one script, during which Valkey serves nobody else.
const ORDERS_AT_ONCE: usize = 256;

static BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("bucket.lua")));

/// Tells a call that it may go on, or how long to wait. Dropped, it leaves the call to this replica's own limit.
type Verdict = oneshot::Sender<Result<(), Duration>>;

pub(super) struct Ask {
    caller: Arc<Caller>,
    lease: Arc<Lease>,
    /// `None` for a lease that is only running low.
    waiting: Option<Verdict>,
}

impl Gateway {
    /// Counts one call against the caller's rate limit.
    pub(crate) async fn admit(&self, caller: &Arc<Caller>) -> Result<(), Denial> {
        let Some(lease) = caller.lease() else { return Ok(()) };
        let now = Instant::now();
        // Counted here too, so that losing Valkey brings no new allowance.
        let alone = caller.admit(now).map(drop);
        let Some(cluster) = self.cluster.as_ref().filter(|cluster| cluster.is_prompt.load(Relaxed)) else {
            return alone;
        };
        let ask = |waiting| drop(cluster.asks.try_send(Ask { caller: caller.clone(), lease: lease.clone(), waiting }));
        match lease.draw(now) {
            Draw::Granted => {}
            Draw::RunningLow => ask(None),
            Draw::Dry(wait) => return Err(caller.limited(wait)),
            Draw::Empty => {
                let (waiting, verdict) = oneshot::channel();
                ask(Some(waiting));
                return verdict.await.map_or(alone, |verdict| verdict.map_err(|wait| caller.limited(wait)));
            }
        }
        Ok(())
    }
}

struct Holding {
    bucket: String,
    lease: Arc<Lease>,
    buyer: Buyer,
}

/// The address of a [`Holding`]'s lease.
type LeaseId = usize;

/// The leases that are in use.
pub(super) struct Stockroom<'a> {
    cluster: &'a Cluster,
    holdings: HashMap<LeaseId, Holding>,
}

impl<'a> Stockroom<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, holdings: HashMap::new() }
    }

    pub async fn serve(&mut self, asked: &mut mpsc::Receiver<Ask>) {
        let (mut asks, mut reviews) = (Vec::new(), tokio::time::interval(Duration::from_secs(1)));
        loop {
            tokio::select! {
                1.. = asked.recv_many(&mut asks, ORDERS_AT_ONCE) => self.answer(std::mem::take(&mut asks)).await,
                _ = reviews.tick() => {
                    let now = Instant::now();
                    self.settle(|it| it.buyer.review(&it.lease, now)).await;
                }
            }
        }
    }

    /// Or each restart would take that much out of the callers' limits.
    pub async fn give_all_back(&mut self) {
        self.settle(|it| Some(Buyer::give_back(&it.lease))).await;
    }

    async fn answer(&mut self, asks: Vec<Ask>) {
        let (now, mut due) = (Instant::now(), HashMap::<LeaseId, Vec<Verdict>>::new());
        for Ask { caller, lease, mut waiting } in asks {
            // A supply may have come in since it asked.
            if let Some(call) = waiting.take() {
                match lease.draw(now) {
                    Draw::Empty => waiting = Some(call),
                    Draw::RunningLow => _ = call.send(Ok(())),
                    settled => {
                        let _ = call.send(if let Draw::Dry(wait) = settled { Err(wait) } else { Ok(()) });
                        continue;
                    }
                }
            }
            let id = Arc::as_ptr(&lease).addr();
            due.entry(id).or_default().extend(waiting);
            self.holdings.entry(id).or_insert_with(|| {
                // A key keeps its bucket through a rotation, and gets a new one with a new rate.
                let holder = caller.key.as_ref().map_or_else(|| caller.id.to_string(), |name| format!("key:{name}"));
                Holding { bucket: format!("{} {holder}", lease.rate), lease, buyer: Buyer::new(now) }
            });
        }
        let orders = due.into_iter().filter_map(|(id, calls)| {
            let Holding { lease, buyer, .. } = self.holdings.get_mut(&id)?;
            Some((id, buyer.order(lease, calls.len() as u32), calls))
        });
        let orders = orders.collect();
        self.place(orders).await;
    }

    /// Places orders that no call waits for, and forgets the leases that have been given back.
    async fn settle(&mut self, order_of: impl Fn(&Holding) -> Option<Order>) {
        let due: Vec<_> = self.holdings.iter().filter_map(|(id, it)| Some((*id, order_of(it)?))).collect();
        for batch in due.chunks(ORDERS_AT_ONCE) {
            // A lease without a budget has left no trace in its bucket.
            let placed = batch.iter().filter(|(id, _)| self.holdings[id].lease.budget() > 0);
            self.place(placed.map(|(id, order)| (*id, *order, Vec::new())).collect()).await;
        }
        due.iter().filter(|(_, order)| order.wish == 0).for_each(|(id, _)| drop(self.holdings.remove(id)));
    }

    async fn place(&mut self, orders: Vec<(LeaseId, Order, Vec<Verdict>)>) {
        if orders.is_empty() {
            return;
        }
        let Some(supplies) = self.cluster.promptly(async |valkey| self.fetch(valkey, &orders).await).await else {
            // The bucket will forget these stocks, so they must not outlive the outage.
            let lost = orders.iter().filter_map(|(id, ..)| self.holdings.get(id));
            return lost.for_each(|holding| _ = Buyer::give_back(&holding.lease));
        };
        let now = Instant::now();
        for ((id, order, calls), (tokens, is_short, wait)) in orders.into_iter().zip(supplies) {
            let Some(Holding { lease, buyer, .. }) = self.holdings.get_mut(&id) else { continue };
            let supply = Supply { tokens, is_short, wait: Duration::from_micros(wait) };
            let (served, wait) = buyer.receive(lease, order, supply, now);
            for (place, call) in (0..).zip(calls) {
                let _ = call.send(if place < served { Ok(()) } else { Err(wait) });
            }
        }
    }

    async fn fetch(
        &self,
        valkey: &Valkey,
        orders: &[(LeaseId, Order, Vec<Verdict>)],
    ) -> Result<Vec<(u32, bool, u64)>, ClusterError> {
        let mut script = BUCKET.arg(&self.cluster.instance);
        script.arg(Buyer::FORGOTTEN.as_micros() as u64);
        for (id, Order { need, held, wish, returned }, _) in orders {
            let Holding { bucket, lease, .. } = &self.holdings[id];
            script.key(valkey.key(format_args!("limit:{}", valkey.cipher.name(bucket.as_bytes()))));
            script.arg((lease.rate.count.get(), lease.rate.per.as_micros().max(1) as u64, lease.budget()));
            script.arg((need, held, wish, returned));
        }
        valkey.run(&script).await
    }
}
