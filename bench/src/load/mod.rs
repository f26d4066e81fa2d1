//! The load: callers that each wait for a reply before they ask again, and check every one.

mod caller;
mod connection;
mod plan;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::{runtime::Runtime, task::JoinSet};

pub use self::caller::{Caller, Peer};
use self::connection::Connection;
pub use self::connection::Target;
use self::plan::Plan;
use crate::client;

/// A run lasts for at least this many calls a caller, or thousands of callers would only start and stop.
const MIN_CALLS_PER_CALLER: usize = 4;
const REPLY_TIMEOUT: Duration = Duration::from_mins(2);

/// A closed-loop load generator, whose connections stay open from one run to the next.
pub struct Load {
    connections: Vec<Connection>,
    shared: Arc<Shared>,
    runtime: Runtime,
}

struct Shared {
    target: Target,
    plan: Plan,
    sent: AtomicUsize,
}

pub struct Run {
    pub elapsed: Duration,
    /// The latency of each call.
    pub round_trips: Vec<Duration>,
}

impl Load {
    pub fn new(mut caller: Caller) -> Result<Self> {
        let runtime = client::runtime()?;
        let opening = async {
            let plan = caller.plan().await?;
            let mut connections = Vec::new();
            let shared = Arc::new(Shared { target: caller.target, plan, sent: AtomicUsize::new(0) });
            while connections.len() < caller.scenario.connections {
                // Each connection makes a call at once, as servers soon close one that has never asked for anything.
                let connection = shared.target.connect_after(&connections).await?;
                connections.push(call(shared.clone(), connection, Instant::now(), 0).await?.0);
            }
            anyhow::Ok((shared, connections))
        };
        let (shared, connections) = runtime.block_on(with_timeout(REPLY_TIMEOUT, opening))??;
        Ok(Self { connections, shared, runtime })
    }

    /// Requests with the scenario's method so far. All have been answered.
    pub fn requests(&self) -> u64 {
        (self.shared.plan.probes + self.shared.sent.load(Relaxed)) as u64
    }

    /// Sends each request of the plan at least once, so that no round pays for a tool's or a key's first call.
    pub fn warm_up(&mut self) -> Result<()> {
        self.run_at_least(Duration::from_millis(250), self.shared.plan.requests.len()).map(drop)
    }

    /// Runs the load for `length`, and returns with no call in flight.
    pub fn run(&mut self, length: Duration) -> Result<Run> {
        self.run_at_least(length, 0)
    }

    pub fn run_at_least(&mut self, length: Duration, calls: usize) -> Result<Run> {
        crate::interrupt::check()?;
        let started = Instant::now();
        let mut callers = JoinSet::new();
        let mut round_trips = Vec::new();
        let last = self.shared.sent.load(Relaxed) + calls.max(MIN_CALLS_PER_CALLER * self.connections.len());
        for connection in self.connections.drain(..) {
            callers.spawn_on(call(self.shared.clone(), connection, started + length, last), self.runtime.handle());
        }
        self.runtime.block_on(async {
            while let Some(caller) = with_timeout(length + REPLY_TIMEOUT, callers.join_next()).await? {
                let (connection, times) = caller??;
                self.connections.push(connection);
                round_trips.extend(times);
            }
            Ok(Run { elapsed: started.elapsed(), round_trips })
        })
    }
}

async fn with_timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(limit, work).await.context("a call got no reply")
}

/// Calls until `end` has passed and request number `last` has been sent.
async fn call(
    shared: Arc<Shared>,
    mut connection: Connection,
    end: Instant,
    last: usize,
) -> Result<(Connection, Vec<Duration>)> {
    let mut reply = Vec::new();
    let mut round_trips = Vec::new();
    loop {
        let number = shared.sent.fetch_add(1, Relaxed);
        let (id, request) = shared.plan.request(number);
        let started = Instant::now();
        reply.clear();
        let head = shared.target.post(&mut connection, request, &mut reply).await?;
        let now = Instant::now();
        round_trips.push(now - started);
        shared.plan.check(&id, head.status, &reply)?;
        if now >= end && shared.sent.load(Relaxed) >= last {
            return Ok((connection, round_trips));
        }
    }
}
