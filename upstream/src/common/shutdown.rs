//! The phases of an upstream's shutdown, and the tasks that it waits for.

use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) struct Shutdown {
    /// Shutdown has begun: supervision and watches end.
    pub stopping: CancellationToken,
    /// The last call has finished: sessions end.
    pub drained: CancellationToken,
    /// Everything ends at once. This implies the other two.
    pub aborted: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shutdown {
    pub fn new() -> Self {
        let aborted = CancellationToken::new();
        Self { stopping: aborted.child_token(), drained: aborted.child_token(), aborted, tasks: TaskTracker::new() }
    }

    /// Runs a task that shutdown waits for. Without a runtime, as when the process is ending, the task is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tasks.spawn_on(task, &runtime);
        }
    }
}
