//! Each thread's idle connections.

use std::{collections::VecDeque, task::Poll, time::Duration};

use foldhash::HashMap;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::Connection;

const SWEEP: Duration = Duration::from_millis(500);
/// How long, and for how many replies at once, we wait for a server to end a stream after its response.
const FINISH: Duration = Duration::from_secs(1);
const MAX_FINISHING: usize = 256;

/// Only its own thread takes from a pool. The lock is for a call that ends on another thread than it began on.
pub(super) type Home = &'static Mutex<Pool>;

thread_local! {
    // The threads that make requests last as long as the process.
    static POOL: Home = Box::leak(Box::default());
}

#[derive(Default)]
pub(super) struct Pool {
    origins: HashMap<u64, OriginPool>,
    swept: bool,
}

#[derive(Default)]
struct OriginPool {
    /// The last is taken first, so that those we can do without expire.
    idle: Vec<Idle>,
    /// Those whose reply has yet to end, oldest first.
    finishing: VecDeque<(Idle, Incoming)>,
}

struct Idle {
    connection: Box<Connection>,
    since: Instant,
}

impl Idle {
    fn is_usable(&mut self) -> bool {
        self.since.elapsed() < self.connection.keep && self.connection.is_ready()
    }
}

pub(super) fn home() -> Home {
    POOL.with(|pool| *pool)
}

pub(super) fn take(origin: u64) -> Option<Box<Connection>> {
    let mut pool = home().lock();
    let connections = pool.origins.get_mut(&origin)?;
    connections.take().or_else(|| {
        connections.collect_finished(4);
        connections.take()
    })
}

/// Takes a connection back, with what is left of its reply.
pub(super) fn put(mut connection: Box<Connection>, rest: Option<Incoming>) {
    let home = connection.home;
    connection.reused = true;
    let entry = Idle { connection, since: Instant::now() };
    let swept = {
        let mut pool = home.lock();
        let connections = pool.origins.entry(entry.connection.origin).or_default();
        match rest {
            None => connections.idle.push(entry),
            Some(body) => connections.finishing.push_back((entry, body)),
        }
        if connections.finishing.len() > MAX_FINISHING {
            connections.finishing.pop_front();
        }
        std::mem::replace(&mut pool.swept, true)
    };
    if !swept {
        tokio::spawn(Sweeper(home).run());
    }
}

impl OriginPool {
    fn take(&mut self) -> Option<Box<Connection>> {
        while let Some(mut entry) = self.idle.pop() {
            if entry.is_usable() {
                return Some(entry.connection);
            }
        }
        None
    }

    fn collect_finished(&mut self, at_most: usize) {
        for _ in 0..self.finishing.len().min(at_most) {
            let Some((mut entry, mut body)) = self.finishing.pop_front() else { return };
            match entry.connection.drain(&mut body) {
                Poll::Ready(true) => self.idle.push(entry),
                Poll::Pending if entry.since.elapsed() < FINISH => self.finishing.push_back((entry, body)),
                _ => {}
            }
        }
    }
}

/// Closes expired connections for as long as the pool holds any, and the rest if the runtime ends first.
struct Sweeper(Home);

impl Sweeper {
    async fn run(self) {
        let sweep = |_: &u64, connections: &mut OriginPool| {
            connections.collect_finished(MAX_FINISHING);
            connections.idle.retain_mut(Idle::is_usable);
            !(connections.idle.is_empty() && connections.finishing.is_empty())
        };
        // Under load every connection can be out at the moment of a sweep, so an empty pool gets a second look.
        while !self.0.lock().origins.is_empty() {
            self.0.lock().origins.retain(sweep);
            tokio::time::sleep(SWEEP).await;
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        *self.0.lock() = Pool::default();
    }
}
