//! Where the library's own tasks run, and how to wait for those that must finish.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;

use crate::{Error, Result};

/// Spawns from any thread, inside a runtime or not. With no live runtime the future is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Tasks {
    home: Arc<OnceLock<Handle>>,
    prefer_home: bool,
    tracker: TaskTracker,
}

impl Tasks {
    /// Runs tasks on the present runtime, which also drives the client's sockets. A caller's own
    /// runtime may be about to stop.
    pub(crate) fn on_this_runtime() -> Self {
        let tracker = TaskTracker::new();
        // A closed tracker still tracks new tasks, and its `wait` ends whenever it is empty.
        tracker.close();
        let tasks = Self { home: Arc::default(), prefer_home: true, tracker };
        tasks.settle_here();
        tasks
    }

    /// Makes the present runtime the home of these tasks and their clones, unless they have one.
    pub(crate) fn settle_here(&self) {
        if let Ok(here) = Handle::try_current() {
            self.home.get_or_init(|| here);
        }
    }

    /// A backend that is no server can outlive its first runtime, so its tasks run on each caller's.
    pub(crate) fn for_backend(is_remote: bool) -> Self {
        Self { prefer_home: is_remote, ..Self::on_this_runtime() }
    }

    /// A channel that closes when the runtime shuts down, unless the tasks depend on no one runtime.
    pub(crate) fn watch_runtime(&self) -> Option<watch::Receiver<()>> {
        let home = self.home.get().filter(|_| self.prefer_home)?;
        // Only a shutdown drops the task while the watch exists.
        let (alive, watch) = watch::channel(());
        home.spawn(async move { alive.closed().await });
        Some(watch)
    }

    /// For a task that nobody needs to wait for.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        #[cfg(test)]
        let task = crate::simulation::adopt(task);
        match (self.home.get(), Handle::try_current()) {
            (Some(home), _) if self.prefer_home => drop(home.spawn(task)),
            (_, Ok(current)) => drop(current.spawn(task)),
            (Some(home), Err(_)) => drop(home.spawn(task)),
            (None, Err(_)) => {}
        }
    }

    /// For `work` that others may have to wait for. It goes on while the caller does not poll, and ends
    /// when the caller leaves. A panic in it is the caller's.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let (mut reply, answer) = oneshot::channel();
        self.spawn(async move {
            tokio::select! {
                biased;
                () = reply.closed() => {}
                outcome = AssertUnwindSafe(work).catch_unwind() => drop(reply.send(outcome)),
            }
        });
        Ok(answer
            .await
            .map_err(|_| Error::runtime_gone())?
            .unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// For a task that [`Self::idle`] waits for.
    pub(crate) fn spawn_tracked(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.tracker.track_future(task));
    }

    pub(crate) async fn idle(&self) {
        self.tracker.wait().await;
    }
}

/// Runs `future` in the caller's task. If the caller leaves after its first poll, `finish` gets the rest.
pub(crate) async fn on_cancel<T>(
    future: BoxFuture<'static, T>,
    finish: impl FnOnce(BoxFuture<'static, T>),
) -> T {
    let mut rest = scopeguard::guard(Some(future), |rest| _ = rest.map(finish));
    poll_fn(|cx| {
        // Taken out meanwhile, so that a future that panics is not passed on.
        let mut future = rest.take().expect("polled after completion");
        let poll = future.as_mut().poll(cx);
        *rest = poll.is_pending().then_some(future);
        poll
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[should_panic = "a store's bug"]
    async fn a_panic_reaches_the_caller() {
        let _ = Tasks::on_this_runtime().run(async { panic!("a store's bug") }).await;
    }
}
