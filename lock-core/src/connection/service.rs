//! Tokens, records and inspection, as calls on the one connection that is kept for them.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, join};
use scopeguard::{ScopeGuard, guard as on_drop};
use tokio::sync::{Mutex, oneshot};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::batch::Queued;
use super::context::EngineContext;
use super::dialect::{BatchRead, ServiceConnection};
use super::pool::Pool;
use super::service_connection::{Lender, ServiceState};
use crate::backend::{Inspector, Key, RecordStore, StoredRecord, Swap, TokenStore};
use crate::retry::retry;
use crate::{Error, Finding, Result, Severity, Status, telemetry};

/// A larger record is written alone, so that a batch stays small.
const LARGEST_IN_BATCH: usize = 16 * 1024;

/// One statement for the arguments of several calls.
type Statement<A, T> =
    fn(&mut dyn ServiceConnection, Vec<A>) -> BoxFuture<'_, Result<Vec<Option<T>>>>;

/// The service connection, behind the traits that a client calls. Calls use it in arrival order, except
/// that reads and writes join those of their kind that wait already.
pub(super) struct Service {
    pub(super) context: Arc<EngineContext>,
    state: Arc<Mutex<ServiceState>>,
    pool: OnceLock<Weak<Pool>>,
    reads: Arc<Queued<Key, Option<StoredRecord>>>,
    swaps: Arc<Queued<Swap, bool>>,
    /// Each caller of a batch has a clone.
    callers: Arc<()>,
    has_used_tables: AtomicBool,
}

impl Service {
    pub(super) fn new(context: Arc<EngineContext>) -> Self {
        Self {
            context,
            state: Arc::default(),
            pool: OnceLock::new(),
            reads: Arc::default(),
            swaps: Arc::default(),
            callers: Arc::default(),
            has_used_tables: AtomicBool::new(false),
        }
    }

    /// Lets tokens and records use the connections of `pool` while the server is full.
    pub(super) fn borrow_from(&self, pool: &Arc<Pool>) {
        self.pool.get_or_init(|| Arc::downgrade(pool));
    }

    /// Makes room on a full server for a lock connection, which can serve both purposes.
    pub(super) fn give_way(&self, refusal: Error) {
        let state = Arc::clone(&self.state);
        self.context.tasks.spawn(async move { state.lock().await.give_way(refusal) });
    }

    pub(super) fn callers(&self) -> usize {
        Arc::strong_count(&self.callers) - 1
    }

    pub(super) fn has_used_tables(&self) -> bool {
        self.has_used_tables.load(Ordering::Relaxed)
    }

    pub(super) async fn close(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            return state.close();
        }
        let state = Arc::clone(&self.state);
        let _ = self.context.tasks.run(async move { state.lock().await.close() }).await;
    }

    async fn serve<T, F>(&self, call: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut dyn ServiceConnection) -> BoxFuture<'_, Result<T>> + Send + 'static,
    {
        self.run(None, call).await
    }

    /// Runs `call` in a task of its own, so that a caller who leaves costs no connection.
    async fn run<T, F>(&self, lender: Lender, call: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut dyn ServiceConnection) -> BoxFuture<'_, Result<T>> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let (context, state) = (Arc::clone(&self.context), Arc::clone(&self.state));
        let queued = Instant::now();
        self.context.tasks.spawn(async move {
            let mut state = state.lock().await;
            if !reply.is_closed() {
                let _ = reply.send(state.run(&context, lender, queued, call).await);
            }
        });
        answer.await.unwrap_or_else(|_| Err(Error::runtime_gone()))
    }

    /// A URL from an ORM may carry its own `schema`, and so set a client apart unnoticed.
    async fn check_schemas(&self) -> Option<Finding> {
        let schemas = self.serve(|connection| connection.other_schemas()).await.ok()?;
        let detail = format!(
            "the database also has polylock's tables in {schemas:?}; clients with different `schema` \
             options share no tokens or records, so `once` can run twice"
        );
        let remedy = "give every client of a namespace the same `schema`";
        (!schemas.is_empty())
            .then(|| Finding::new(Severity::Warning, "schema", detail).with_remedy(remedy))
    }

    pub(super) async fn ping(&self) -> Result<()> {
        retry(self.context.io_timeout, || self.serve(|connection| connection.ping())).await
    }

    async fn on_tables<T, F>(&self, call: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut dyn ServiceConnection) -> BoxFuture<'_, Result<T>> + Send + 'static,
    {
        join(self.warn_at_first_use(), self.run(self.pool.get().cloned(), call)).await.1
    }

    async fn warn_at_first_use(&self) {
        if !self.has_used_tables.swap(true, Ordering::Relaxed)
            && let Some(Finding { detail, .. }) = self.check_schemas().await
        {
            telemetry::warn(self.context.dialect.name(), None, &detail);
        }
    }

    /// The answer to one call of a batch, or `None` if it has to be made alone.
    async fn in_batch<A: Clone + Send + 'static, T: Send + 'static>(
        &self,
        calls: &Arc<Queued<A, T>>,
        argument: &A,
        statement: Statement<A, T>,
    ) -> Result<Option<T>> {
        let size = self.context.dialect.record_batch_size();
        if size <= 1 || !self.has_used_tables() {
            return Ok(None);
        }
        let _counted = Arc::clone(&self.callers);
        let (answer, is_first) = calls.add(argument.clone());
        if is_first {
            let (context, state) = (Arc::clone(&self.context), Arc::clone(&self.state));
            let lender = self.pool.get().cloned();
            // If the task goes with its runtime, the callers must hear of it.
            let calls = on_drop(Arc::clone(calls), |calls| calls.clear());
            let is_busy = self.callers() > 1;
            self.context.tasks.spawn(async move {
                if is_busy {
                    // The tasks that are ready to run add their calls meanwhile.
                    yield_now().await;
                }
                let mut has_more = true;
                while has_more {
                    let mut state = state.lock().await;
                    let (batch, callers) = calls.take(size);
                    has_more = callers.has_successor;
                    if !batch.is_empty() {
                        let (lender, queued) = (lender.clone(), callers.queued);
                        let outcome =
                            state.run(&context, lender, queued, move |it| statement(it, batch));
                        callers.answer(outcome.await);
                    }
                }
                ScopeGuard::into_inner(calls);
            });
        }
        answer.await.unwrap_or_else(|_| Err(Error::runtime_gone()))
    }
}

fn read_all(
    connection: &mut dyn ServiceConnection,
    keys: Vec<Key>,
) -> BoxFuture<'_, Result<Vec<Option<Option<StoredRecord>>>>> {
    let answer = |read| match read {
        BatchRead::Found(record) => Some(Some(record)),
        BatchRead::Absent => Some(None),
        BatchRead::Skipped => None,
    };
    Box::pin(async move {
        match &*keys {
            [only] => Ok(vec![Some(connection.read(only).await?)]),
            several => Ok(connection.read_all(several).await?.into_iter().map(answer).collect()),
        }
    })
}

fn swap_all(
    connection: &mut dyn ServiceConnection,
    swaps: Vec<Swap>,
) -> BoxFuture<'_, Result<Vec<Option<bool>>>> {
    Box::pin(async move {
        // Writers of one record exclude each other, unless one has left or lost its lock.
        if swaps.iter().map(|swap| &swap.key).collect::<HashSet<_>>().len() < swaps.len() {
            return Ok(Vec::new());
        }
        Ok(connection.swap_all(&swaps).await?.into_iter().map(Some).collect())
    })
}

#[async_trait]
impl TokenStore for Service {
    async fn draw(&self, count: u32) -> Result<u64> {
        self.on_tables(move |connection| connection.draw(count)).await
    }
}

#[async_trait]
impl RecordStore for Service {
    async fn read(&self, key: &Key) -> Result<Option<StoredRecord>> {
        if let Some(record) = self.in_batch(&self.reads, key, read_all).await? {
            return Ok(record);
        }
        let key = key.clone();
        self.on_tables(|connection| Box::pin(async move { connection.read(&key).await })).await
    }

    async fn swap(&self, swap: &Swap) -> Result<bool> {
        if swap.new.as_ref().is_some_and(|new| new.body.len() <= LARGEST_IN_BATCH)
            && let Some(is_applied) = self.in_batch(&self.swaps, swap, swap_all).await?
        {
            return Ok(is_applied);
        }
        let swap = swap.clone();
        self.on_tables(|connection| Box::pin(async move { connection.swap(&swap).await })).await
    }

    async fn sweep(&self, limit: u32) -> Result<u32> {
        self.on_tables(move |connection| connection.sweep(limit)).await
    }

    async fn now(&self) -> Result<SystemTime> {
        self.run(self.pool.get().cloned(), |connection| connection.now()).await
    }

    fn largest_record(&self) -> usize {
        self.context.dialect.largest_record()
    }

    fn schema(&self) -> Option<&str> {
        self.context.dialect.schema()
    }
}

#[async_trait]
impl Inspector for Service {
    async fn status(&self, key: &Key) -> Result<Status> {
        let key = key.clone();
        self.serve(|connection| Box::pin(async move { connection.status(&key).await })).await
    }

    async fn list(&self) -> Result<Vec<Status>> {
        self.serve(|connection| connection.list()).await
    }

    async fn evict(&self, key: &Key) -> Result<bool> {
        let key = key.clone();
        self.serve(|connection| Box::pin(async move { connection.evict(&key).await })).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let mut findings = self.serve(|connection| connection.diagnose()).await?;
        findings.extend(self.check_schemas().await);
        Ok(findings)
    }
}
