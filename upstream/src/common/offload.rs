//! Moves a task that has long work to do from its worker to a helper thread, so that the worker's other callers do not
//! wait for it.
//!
//! The whole task moves, and not one step of it. So it keeps its borrows and its order, and whatever else it does with a
//! large message, down to freeing it, happens on a helper too. Its sockets, its timers and the tasks that it spawns still
//! belong to the worker. Outside a [`movable`] task, these functions do nothing.

use std::{
    cell::Cell,
    future::poll_fn,
    sync::OnceLock,
    task::{Context, Poll},
    thread,
};

use futures_util::future::BoxFuture;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::oneshot,
};

/// The most bytes of a message that a worker handles itself. At worst they take it a few milliseconds.
pub const LARGE: usize = 384 << 10;
/// The stack of a thread that serves requests.
pub const STACK_BYTES: usize = 8 << 20;
/// With more helpers than cores, the system shares the cores out, and a few slow requests do not stop all large ones.
const HELPERS_AT_LEAST: usize = 8;

type Task = BoxFuture<'static, ()>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Worker,
    Helper,
}

thread_local! {
    /// Set while a movable task is being polled: where it is, and whether it has asked to move.
    static POLLED: Cell<Option<(Place, bool)>> = const { Cell::new(None) };
}

/// Lets `task` [`leave`] the thread that polls it. Dropping this ends the task, wherever it is.
pub fn movable(task: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> {
    run(Box::pin(task))
}

/// The task goes on on the helpers, until it ends or calls [`come_back`].
pub fn leave() -> impl Future<Output = ()> {
    poll_fn(|cx| poll_move(cx, Place::Helper))
}

/// [`leave`], for a task that is about to work on so many bytes.
#[inline]
pub fn leave_if_large(bytes: usize) -> impl Future<Output = ()> {
    poll_fn(move |cx| poll_leave_if(cx, bytes > LARGE))
}

#[inline]
pub(crate) fn poll_leave_if(cx: &mut Context<'_>, has_long_work: bool) -> Poll<()> {
    if has_long_work { poll_move(cx, Place::Helper) } else { Poll::Ready(()) }
}

/// The task goes on on its worker.
#[inline]
pub fn come_back() -> impl Future<Output = ()> {
    poll_fn(|cx| if is_away() { poll_move(cx, Place::Worker) } else { Poll::Ready(()) })
}

/// Whether the task is on a helper.
#[inline]
pub fn is_away() -> bool {
    matches!(POLLED.get(), Some((Place::Helper, _)))
}

fn poll_move(cx: &mut Context<'_>, to: Place) -> Poll<()> {
    let Some((here, _)) = POLLED.get().filter(|(here, _)| *here != to) else { return Poll::Ready(()) };
    POLLED.set(Some((here, true)));
    // Some combinators poll again only the futures that were woken.
    cx.waker().wake_by_ref();
    Poll::Pending
}

async fn run(mut task: Task) {
    while until_it_moves(&mut task, Place::Worker).await {
        let Ok(returned) = send_away(task).await else { return };
        task = returned;
    }
}

/// Polls `task` here. True once it asks to move, and false once it has ended.
fn until_it_moves(task: &mut Task, here: Place) -> impl Future<Output = bool> {
    /// Restores what was set before the poll, also after a panic.
    struct Outer(Option<(Place, bool)>);
    impl Drop for Outer {
        fn drop(&mut self) {
            POLLED.set(self.0);
        }
    }
    poll_fn(move |cx| {
        let _outer = Outer(POLLED.replace(Some((here, false))));
        match task.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(false),
            Poll::Pending if POLLED.get() == Some((here, true)) => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        }
    })
}

/// The receiver gets the task if it comes back. Dropping the receiver ends the task.
#[cold]
fn send_away(task: Task) -> oneshot::Receiver<Task> {
    let (mut sender, receiver) = oneshot::channel();
    let mut visit = Box::pin(async move {
        let mut task = task;
        let comes_back = tokio::select! {
            biased;
            () = sender.closed() => false,
            moves = until_it_moves(&mut task, Place::Helper) => moves,
        };
        if comes_back {
            drop(sender.send(task));
        }
    });
    let worker = Handle::current();
    let runtime = helpers().map_or(&worker, Runtime::handle).clone();
    runtime.spawn(poll_fn(move |cx| {
        let _context = worker.enter();
        visit.as_mut().poll(cx)
    }));
    receiver
}

/// The threads start when a task first leaves.
fn helpers() -> Option<&'static Runtime> {
    static HELPERS: OnceLock<Option<Runtime>> = OnceLock::new();
    let start = || {
        Builder::new_multi_thread()
            .worker_threads(thread::available_parallelism().map_or(0, usize::from).max(HELPERS_AT_LEAST))
            .thread_name("helper")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(lower_priority)
            .build()
            .inspect_err(
                |error| tracing::warn!(%error, "cannot start helper threads, so large calls will delay others"),
            )
            .ok()
    };
    HELPERS.get_or_init(start).as_ref()
}

/// Beside a busy worker, a helper gets a quarter of the core. With less, a condition could run out of time under load.
fn lower_priority() {
    // Elsewhere, this would apply to the whole process.
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(5);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::sync::mpsc;

    use super::*;

    fn is_on_helper() -> bool {
        thread::current().name() == Some("helper")
    }

    #[tokio::test]
    async fn a_task_stays_away_until_it_comes_back_and_what_it_spawns_stays_home() {
        let (sender, mut places) = mpsc::channel(1);
        let task = movable(async move {
            leave_if_large(LARGE).await;
            let mut seen = vec![is_on_helper()];
            // Of so many futures, only the woken ones are polled again.
            join_all((0..100).map(|_| leave_if_large(LARGE + 1))).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
            seen.extend([is_on_helper(), tokio::spawn(async { is_on_helper() }).await.unwrap()]);
            come_back().await;
            seen.push(is_on_helper());
            sender.try_send(seen).unwrap();
        });
        task.await;
        assert_eq!(places.recv().await.unwrap(), [false, true, false, false]);
        leave().await;
        assert!(!is_on_helper());
    }

    #[tokio::test]
    async fn a_task_that_is_away_ends_when_it_is_aborted() {
        let (sender, mut alive) = mpsc::channel(1);
        let task = tokio::spawn(movable(async move {
            leave().await;
            sender.try_send(()).unwrap();
            std::future::pending().await
        }));
        assert_eq!(alive.recv().await, Some(()));
        task.abort();
        assert_eq!(alive.recv().await, None);
    }
}
