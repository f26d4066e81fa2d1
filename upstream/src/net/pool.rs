//! Each thread's resting connections.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use foldhash::HashMap;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::connection::Connection;

const SWEEP: Duration = Duration::from_millis(500);
/// How long, and for how many replies at once, we wait for a server to end a stream after its response.
const FINISH: Duration = Duration::from_secs(1);
const MAX_FINISHING: usize = 256;

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
    static THREAD: u64 = {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Relaxed)
    };
}

#[derive(Default)]
struct Pool {
    origins: HashMap<u64, Shelf>,
    swept: bool,
}

#[derive(Default)]
struct Shelf {
    /// The last is taken first, so that those we can do without expire.
    idle: Vec<Resting>,
    /// Those whose reply has yet to end, oldest first.
    finishing: VecDeque<(Resting, Incoming)>,
}

struct Resting {
    connection: Box<Connection>,
    since: Instant,
}

impl Resting {
    fn is_usable(&mut self) -> bool {
        self.since.elapsed() < self.connection.keep && self.connection.is_ready()
    }
}

pub(super) fn thread() -> u64 {
    THREAD.with(|thread| *thread)
}

pub(super) fn take(origin: u64) -> Option<Box<Connection>> {
    POOL.with_borrow_mut(|pool| {
        let shelf = pool.origins.get_mut(&origin)?;
        shelf.take().or_else(|| {
            shelf.collect_finished(4);
            shelf.take()
        })
    })
}

/// Takes a connection back, with what is left of its reply.
pub(super) fn put(mut connection: Box<Connection>, rest: Option<Incoming>) {
    if connection.home != thread() {
        return;
    }
    connection.reused = true;
    let resting = Resting { connection, since: Instant::now() };
    let swept = POOL.with_borrow_mut(|pool| {
        let shelf = pool.origins.entry(resting.connection.origin).or_default();
        match rest {
            None => shelf.idle.push(resting),
            Some(body) => shelf.finishing.push_back((resting, body)),
        }
        if shelf.finishing.len() > MAX_FINISHING {
            shelf.finishing.pop_front();
        }
        std::mem::replace(&mut pool.swept, true)
    });
    if !swept {
        tokio::spawn(Sweeper.run());
    }
}

impl Shelf {
    fn take(&mut self) -> Option<Box<Connection>> {
        while let Some(mut resting) = self.idle.pop() {
            if resting.is_usable() {
                return Some(resting.connection);
            }
        }
        None
    }

    fn collect_finished(&mut self, at_most: usize) {
        for _ in 0..self.finishing.len().min(at_most) {
            let Some((mut resting, mut body)) = self.finishing.pop_front() else { return };
            match resting.connection.drain(&mut body) {
                Poll::Ready(true) => self.idle.push(resting),
                Poll::Pending if resting.since.elapsed() < FINISH => self.finishing.push_back((resting, body)),
                _ => {}
            }
        }
    }
}

/// Closes expired connections for as long as the pool holds any, and the rest if the runtime ends first.
struct Sweeper;

impl Sweeper {
    async fn run(self) {
        let sweep = |_: &u64, shelf: &mut Shelf| {
            shelf.collect_finished(MAX_FINISHING);
            shelf.idle.retain_mut(Resting::is_usable);
            !(shelf.idle.is_empty() && shelf.finishing.is_empty())
        };
        // Under load every connection can be out at the moment of a sweep, so an empty pool gets a second look.
        while POOL.with_borrow(|pool| !pool.origins.is_empty()) {
            POOL.with_borrow_mut(|pool| pool.origins.retain(sweep));
            tokio::time::sleep(SWEEP).await;
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        _ = POOL.try_with(RefCell::take);
    }
}
