//! The parts that all handles of one client share, and how it shuts down.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::tokens::Tokens;
use crate::backend::{Key, SharedCall};
use crate::config::Settings;
use crate::context::Context;
use crate::flag::Flag;
use crate::lazy::Lazy;
use crate::queue::Queues;
use crate::records::Sweeper;
use crate::retry::{Backoff, retry};
use crate::tasks::Tasks;
use crate::time::Deadline;
use crate::{Capability, DistributedLock, Error, ErrorKind, KeyKind, Result, Status};

/// How often `drain` looks whether anything remains.
const DRAIN_POLL: Duration = Duration::from_millis(10);
/// How long `close` waits for waiters to leave. It is bounded, since a future that nobody polls stays.
const NOTICE: Duration = Duration::from_millis(100);

/// Aligned so that its `Arc`'s count, which every lock changes, shares no cache line with it.
#[repr(align(64))]
pub(crate) struct Client {
    pub(crate) context: Arc<Context>,
    pub(super) queues: Arc<Queues>,
    pub(super) tokens: Arc<Tokens>,
    pub(super) sweeper: Arc<Sweeper>,
    /// Each call that waits for a lock or a record has a token. `drain` waits for them, and so does
    /// `close` for a moment, since one that it ends may still have a grant to release.
    pub(super) waiting: TaskTracker,
    /// Held by the one task that may scan a semaphore while it waits for the gate.
    pub(super) semaphore_rescan: Arc<Mutex<()>>,
    pub(super) draining: Flag,
    /// The lock that `ready` takes.
    pub(super) probe_name: OnceLock<String>,
    /// The calls of `status` that are under way, and some that have ended.
    pub(super) looks: parking_lot::Mutex<HashMap<Key, Weak<SharedCall<Status>>>>,
    /// The backend, if it connects at its first use.
    lazy: Option<Lazy>,
}

impl Client {
    pub(super) fn new(backend: Box<dyn DistributedLock>, settings: Settings) -> Self {
        let tasks = Tasks::for_backend(backend.supports(Capability::CrossHost));
        Self::with_tasks(backend, settings, tasks)
    }

    fn with_tasks(backend: Box<dyn DistributedLock>, settings: Settings, tasks: Tasks) -> Self {
        let context = Arc::new(Context::new(backend, settings, tasks));
        Self {
            queues: Queues::new(&context),
            tokens: Tokens::new(&context),
            sweeper: Sweeper::new(&context),
            waiting: TaskTracker::new(),
            semaphore_rescan: Arc::default(),
            draining: Flag::default(),
            probe_name: OnceLock::new(),
            looks: parking_lot::Mutex::default(),
            lazy: None,
            context,
        }
    }

    pub(super) fn lazy(backend: Lazy, settings: Settings) -> Self {
        let (lazy, tasks) = (Some(backend.clone()), backend.tasks().clone());
        Self { lazy, ..Self::with_tasks(Box::new(backend), settings, tasks) }
    }

    /// For a call that asks the backend something that it knows only once it has connected.
    pub(super) async fn connected(&self) -> Result<()> {
        self.context.check_open()?;
        let Some(lazy) = &self.lazy else { return Ok(()) };
        retry(self.context.settings.io_timeout(), || lazy.connect()).await.map(drop)
    }

    pub(super) async fn flush(&self) {
        let _ = timeout(self.context.settings.io_timeout(), self.context.tasks.idle()).await;
    }

    pub(super) async fn drain(self: &Arc<Self>, limit: Duration) -> Result<()> {
        let Self { context, queues, .. } = &**self;
        self.draining.set();
        let (deadline, mut polling) = (Deadline::after(Some(limit)), Backoff::up_to(DRAIN_POLL));
        // In one step with the look, or a lock granted in between would be lost to its holder.
        let close_if_idle = || {
            // Observers try the lock of a term all the time. Its holder also has the election's own.
            let is_work = |key: &Key| !matches!(key.kind(), KeyKind::Term(_));
            queues
                .if_none(is_work, || self.waiting.is_empty().then(|| context.closed.set()))
                .flatten()
        };
        while close_if_idle().is_none() {
            if deadline.has_passed() {
                self.close().await;
                let message = format!(
                    "guards, waiters or unstored results remained after {limit:?}, and the client was \
                     closed; stop taking requests and resign first, or allow more time"
                );
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            sleep(polling.next()).await;
        }
        self.close().await;
        Ok(())
    }

    pub(super) async fn close(self: &Arc<Self>) {
        let Self { context, queues, .. } = &**self;
        context.closed.set();
        if self.waiting.close() {
            context.tasks.spawn(Arc::clone(self).shut_down());
        }
        let finish = async {
            let _ = timeout(NOTICE, self.waiting.wait()).await;
            context.tasks.idle().await;
            if queues.is_unused() {
                context.backend.close().await;
            }
        };
        let _ = timeout(context.settings.io_timeout(), finish).await;
    }

    /// Gives holders a lease to let go, takes what they still hold, and closes the backend.
    async fn shut_down(self: Arc<Self>) {
        let Self { context, queues, .. } = &*self;
        let unused = || async {
            queues.until(Queues::is_unused).await;
            context.tasks.idle().await;
        };
        let _ = timeout(context.settings.lease(), unused()).await;
        queues.revoke_all();
        let _ = timeout(context.settings.io_timeout() * 2, unused()).await;
        context.backend.close().await;
    }
}
