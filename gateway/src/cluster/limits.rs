//! Rate limits across the fleet. A call draws on its caller's [`Lease`], and waits only when that is empty. One task
//! restocks all leases, with one round trip for all that are due.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use policy::{Buyer, Caller, Counted, Denial, Draw, Lease, Order, Supply};
use redis::Script;
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};

use super::{CALL_PATIENCE, Cluster, ClusterError, POLL, valkey::Valkey};

/// How many orders go in one script, during which Valkey serves nobody else.
const ORDERS_AT_ONCE: usize = 256;

static BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("bucket.lua")));

/// Tells a call that it may go on, or how long to wait. Dropped, it leaves the call to this replica's own limit.
type Waiter = oneshot::Sender<Result<(), Duration>>;

pub(super) struct RefillRequest {
    caller: Arc<Caller>,
    lease: Arc<Lease>,
    /// `None` for a lease that is only running low.
    waiting: Option<Waiter>,
}

/// Counts one call against the caller's rate limit, which in a cluster all replicas have in common.
pub(crate) async fn count(cluster: Option<&Cluster>, caller: &Arc<Caller>) -> Result<Counted, Denial> {
    if let Some((cluster, lease)) = cluster.filter(|cluster| cluster.is_prompt.load(Relaxed)).zip(caller.lease()) {
        match lease.draw(Instant::now()) {
            Draw::Granted => {}
            Draw::RunningLow => cluster.ask(caller, lease, None),
            Draw::Dry(wait) => return Err(caller.limited(wait)),
            Draw::Empty => Box::pin(cluster.verdict(caller, lease)).await.map_err(|wait| caller.limited(wait))?,
        }
    }
    // Counted here too, so that a Valkey that is lost, or comes back empty, gives this replica no new allowance.
    caller.count(Instant::now())
}

impl Cluster {
    fn ask(&self, caller: &Arc<Caller>, lease: &Arc<Lease>, waiting: Option<Waiter>) {
        let _ = self.asks.try_send(RefillRequest { caller: caller.clone(), lease: lease.clone(), waiting });
    }

    /// Waits for the orders that are under way and then for its own, but not behind a queue of them.
    async fn verdict(&self, caller: &Arc<Caller>, lease: &Arc<Lease>) -> Result<(), Duration> {
        let (waiting, verdict) = oneshot::channel();
        self.ask(caller, lease, Some(waiting));
        let verdict = timeout(2 * CALL_PATIENCE, verdict).await.inspect_err(|_| self.note(Some(ClusterError::Slow)));
        verdict.ok().and_then(Result::ok).unwrap_or(Ok(()))
    }
}

struct LeaseState {
    bucket: String,
    lease: Arc<Lease>,
    buyer: Buyer,
}

/// The address of a [`LeaseState`]'s lease.
type LeaseId = usize;

/// An order, with the calls that wait for it.
type Placed = (LeaseState, Order, Vec<Waiter>);

fn id_of(lease: &Arc<Lease>) -> LeaseId {
    Arc::as_ptr(lease).addr()
}

impl LeaseState {
    fn new(caller: &Caller, lease: Arc<Lease>, now: Instant) -> Self {
        // A key keeps its bucket through a rotation, and gets a new one with a new rate.
        let holder = caller.key.as_ref().map_or_else(|| caller.id.to_string(), |name| format!("key:{name}"));
        Self { bucket: format!("{} {holder}", lease.rate), lease, buyer: Buyer::new(now) }
    }
}

/// The leases that are in use, but for those with an order under way.
pub(super) struct Refiller<'a> {
    cluster: &'a Cluster,
    holdings: HashMap<LeaseId, LeaseState>,
    reviews: BTreeSet<(Instant, LeaseId)>,
}

impl<'a> Refiller<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, holdings: HashMap::new(), reviews: BTreeSet::new() }
    }

    pub async fn serve(&mut self, asked: &mut mpsc::Receiver<RefillRequest>) {
        let mut asks = Vec::new();
        let mut ticks = interval(POLL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                1.. = asked.recv_many(&mut asks, ORDERS_AT_ONCE) => self.answer(std::mem::take(&mut asks)).await,
                // A batch at a time, so that calls do not wait for them all.
                _ = ticks.tick(), if !self.reviews.is_empty() => {
                    if self.settle(Instant::now(), Buyer::review).await {
                        ticks.reset_immediately();
                    }
                }
            }
        }
    }

    /// Without this, each restart would take the unused stock out of the callers' limits.
    pub async fn give_all_back(&mut self) {
        while self.settle(Instant::now() + Buyer::REVIEW, Buyer::give_back).await {}
    }

    fn take(&mut self, id: LeaseId) -> Option<LeaseState> {
        self.holdings.remove(&id).inspect(|holding| _ = self.reviews.remove(&(holding.buyer.review_at(), id)))
    }

    async fn answer(&mut self, asks: Vec<RefillRequest>) {
        let now = Instant::now();
        let mut due = HashMap::<LeaseId, (LeaseState, Vec<Waiter>)>::new();
        for RefillRequest { caller, lease, mut waiting } in asks {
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
            let id = id_of(&lease);
            let holding = || (self.take(id).unwrap_or_else(|| LeaseState::new(&caller, lease, now)), Vec::new());
            due.entry(id).or_insert_with(holding).1.extend(waiting);
        }
        let orders = due.into_values().map(|(mut holding, calls)| {
            let order = holding.buyer.order(&holding.lease, calls.len() as u32, now);
            (holding, order, calls)
        });
        self.place(orders.collect()).await;
    }

    /// Places one batch of orders for the leases whose review is due `by` then. Returns whether there may be more.
    async fn settle(&mut self, by: Instant, order_of: fn(&Buyer, &Lease) -> Option<Order>) -> bool {
        let due: Vec<_> = self.reviews.range(..=(by, LeaseId::MAX)).take(ORDERS_AT_ONCE).map(|(_, id)| *id).collect();
        let holdings = due.iter().filter_map(|id| self.take(*id));
        let orders = holdings.filter_map(|it| order_of(&it.buyer, &it.lease).map(|order| (it, order, Vec::new())));
        let orders = orders.collect();
        self.place(orders).await;
        due.len() == ORDERS_AT_ONCE
    }

    async fn place(&mut self, orders: Vec<Placed>) {
        if orders.is_empty() {
            return;
        }
        let Some(supplies) = self.cluster.promptly(async |valkey| self.fetch(valkey, &orders).await).await else {
            // The bucket will forget these stocks, so they must not outlive the outage.
            return orders.iter().for_each(|(holding, ..)| _ = holding.buyer.give_back(&holding.lease));
        };
        let now = Instant::now();
        for ((mut holding, order, calls), (tokens, is_short, wait, extra)) in orders.into_iter().zip(supplies) {
            let supply = Supply { tokens, is_short, wait: Duration::from_micros(wait), extra };
            let (served, wait) = holding.buyer.receive(&holding.lease, order, supply, now);
            for (place, call) in (0..).zip(calls) {
                let _ = call.send(if place < served { Ok(()) } else { Err(wait) });
            }
            if order.renews() {
                self.reviews.insert((holding.buyer.review_at(), id_of(&holding.lease)));
                self.holdings.insert(id_of(&holding.lease), holding);
            }
        }
    }

    async fn fetch(&self, valkey: &Valkey, orders: &[Placed]) -> Result<Vec<(u32, bool, u64, u32)>, ClusterError> {
        let mut script = BUCKET.arg(&self.cluster.instance);
        script.arg((Buyer::REVIEW.as_micros() as u64, Buyer::BRIEF.as_micros() as u64));
        for (LeaseState { bucket, lease, .. }, Order { need, held, wish, rush, returned }, _) in orders {
            script.key(valkey.key(format_args!("limit:{}", valkey.cipher.name(bucket.as_bytes()))));
            script.arg((lease.rate.count.get(), lease.rate.per.as_micros().max(1) as u64, lease.budget()));
            script.arg((need, held, wish, rush, returned));
        }
        valkey.run(&script).await
    }
}
