//! The model server as one whose locks live on a connection, like the SQL servers.

use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::locks::{LockTable, OwnerId};
use super::records::RecordTable;
use crate::backend::{Key, LockAndRead, LockedRead, StoredRecord, Swap, unique_id};
use crate::connection::{
    BatchRead, Dialect, LockConnection, ServiceConnection, Target, Wait, Waited,
};
use crate::simulation::chance::percent;
use crate::simulation::executor::spawn;
use crate::simulation::history::{self, At, Span, note};
use crate::simulation::network::{Link, unavailable};
use crate::simulation::plan::Connections;
use crate::simulation::time::{Millis, duration};
use crate::{Capability, Error, Result};

const NO_ROOM: &str = "the server has no room for another connection";

#[derive(Clone)]
pub(crate) struct ModelDialect {
    pub(crate) link: Link,
    pub(crate) locks: LockTable,
    pub(crate) records: RecordTable,
    pub(crate) options: Connections,
}

impl ModelDialect {
    async fn open(&self, has_timer: bool) -> Result<Connection> {
        let client = self.link.client;
        let is_open = |(of, span): &&(_, Span)| *of == client && span.to == At::NEVER;
        let open = history::with(|history| history.connections.iter().filter(is_open).count());
        if open >= self.options.server_limit {
            self.link.request("login", async { Ok(()) }).await?;
            note!("client {client} is refused a connection");
            return Err(unavailable(NO_ROOM));
        }
        let id: OwnerId = unique_id()?.into();
        let lease = self.link.plan.clients[client].lease_on_server;
        let span = Span::since(note!("client {client} opens connection {id:.6}"));
        let row = history::with(|history| {
            history.connections.push((client, span));
            history.connections.len() - 1
        });
        let ended = self.locks.begin(&id, client, has_timer.then_some(lease));
        let session = Session { id, lease, locks: self.locks.clone() };
        let mut connection = Connection {
            dialect: self.clone(),
            session,
            ended,
            row: Some(row),
            is_in_doubt: false,
            is_lent: false,
        };
        connection.statement("login", |_| ()).await?;
        Ok(connection)
    }
}

#[async_trait]
impl Dialect for ModelDialect {
    fn name(&self) -> &'static str {
        "model"
    }

    fn supports(&self, capability: Capability) -> bool {
        match capability {
            Capability::BoundedTakeover => self.options.has_timer,
            other => !matches!(other, Capability::Inspect | Capability::Evict),
        }
    }

    fn locks_per_connection(&self) -> usize {
        self.options.locks_per_connection
    }

    fn prefers_own_connections(&self) -> bool {
        self.options.prefers_own_connections
    }

    fn is_full(&self, error: &Error) -> bool {
        error.to_string().contains(NO_ROOM)
    }

    fn record_batch_size(&self) -> usize {
        self.options.batch_size
    }

    fn busy_threshold(&self) -> usize {
        self.options.batch_size
    }

    fn batch_size(&self) -> usize {
        self.options.batch_size
    }

    fn longest_wait(&self) -> Duration {
        duration(self.options.longest_wait)
    }

    async fn connect(&self) -> Result<Box<dyn LockConnection>> {
        Ok(Box::new(self.open(self.options.has_timer).await?))
    }

    async fn connect_service(&self) -> Result<Box<dyn ServiceConnection>> {
        Ok(Box::new(self.open(false).await?))
    }
}

/// The server's end of a connection.
#[derive(Clone)]
struct Session {
    id: OwnerId,
    lease: Millis,
    locks: LockTable,
}

impl Session {
    /// Restarts the timer, which stands still while a statement `blocks`.
    fn keep(&self, blocks: Duration) -> Result<()> {
        let is_open = self.locks.keep(&self.id, blocks.as_millis() as Millis + self.lease);
        if is_open { Ok(()) } else { Err(unavailable("the session has ended")) }
    }

    fn take(&self, target: &Target) -> bool {
        self.locks.take(&self.id, &target.key, target.mode)
    }

    /// A wait that times out keeps its place for the next, unless it lets go of everything.
    async fn wait(self, target: Target, wait: Wait) -> Result<Waited> {
        self.keep(wait.timeout)?;
        let mut is_granted = self.take(&target);
        if !is_granted {
            let woken = self.locks.enqueue(&self.id, &target.key, target.mode);
            let _ = timeout(wait.timeout, woken).await;
        }
        self.keep(Duration::ZERO)?;
        is_granted = is_granted || self.take(&target);
        if !is_granted && self.locks.holds_any(&self.id) && percent(30) {
            self.locks.release_all(&self.id);
            return Ok(Waited::Emptied);
        }
        Ok(match is_granted {
            true if wait.is_only_lock && percent(70) => Waited::Confirmed,
            true => Waited::Granted,
            false => Waited::Busy,
        })
    }
}

/// The client's end of a connection.
struct Connection {
    dialect: ModelDialect,
    session: Session,
    ended: oneshot::Receiver<()>,
    /// Its place in the history, until it is closed.
    row: Option<usize>,
    /// Whether a statement has failed, or was given up.
    is_in_doubt: bool,
    /// Whether the last call was one on tokens or records, whose failure the next heartbeat reports.
    is_lent: bool,
}

impl Connection {
    async fn request<T: Send + 'static>(
        &mut self,
        what: &'static str,
        handler: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        assert!(!self.is_in_doubt, "a connection in doubt is closed: one is used for {what}");
        self.is_in_doubt = true;
        let answer = self.dialect.link.request(what, handler).await;
        self.is_in_doubt = answer.is_err();
        answer
    }

    async fn statement<T: Send + 'static>(
        &mut self,
        what: &'static str,
        handler: impl FnOnce(&Session) -> T + Send + 'static,
    ) -> Result<T> {
        let session = self.session.clone();
        self.request(what, async move { session.keep(Duration::ZERO).map(|()| handler(&session)) })
            .await
    }

    /// The server learns of it sooner or later. The receiver ends when it has.
    fn hang_up(&mut self) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        if let Some(row) = self.row.take() {
            let (link, Session { id, locks, .. }) =
                (self.dialect.link.clone(), self.session.clone());
            let at = note!("client {} closes connection {id:.6}", link.client);
            history::with(|history| history.connections[row].1.to = at);
            spawn(None, async move {
                link.delay().await;
                locks.end(&id);
                drop(done);
            });
        }
        receiver
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hang_up();
    }
}

#[async_trait]
impl LockConnection for Connection {
    async fn try_lock(&mut self, targets: &[Target]) -> Result<Vec<Result<bool>>> {
        let targets = targets.to_vec();
        let take_each =
            move |session: &Session| targets.iter().map(|it| Ok(session.take(it))).collect();
        self.statement("try_lock", take_each).await
    }

    async fn wait_lock(&mut self, target: &Target, wait: Wait) -> Result<Waited> {
        self.request("wait_lock", self.session.clone().wait(target.clone(), wait)).await
    }

    async fn stop_waiting(&mut self) -> Result<()> {
        self.statement("stop_waiting", |session| session.locks.leave_queues(&session.id)).await
    }

    async fn unlock(&mut self, targets: &[Target]) -> Result<()> {
        let targets = targets.to_vec();
        let release_each = move |Session { id, locks, .. }: &Session| {
            for Target { key, .. } in &targets {
                assert!(locks.release(id, key), "{id:.6} unlocks {key:?}, which it does not hold");
            }
        };
        self.statement("unlock", release_each).await
    }

    async fn heartbeat(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_lent) && self.is_in_doubt {
            return Err(unavailable("the connection has failed"));
        }
        self.statement("heartbeat", |_| ()).await
    }

    async fn lock_and_read(&mut self, target: &Target, call: &LockAndRead) -> Result<LockedRead> {
        if !self.dialect.link.plan.combines_calls {
            return Ok(LockedRead::Declined);
        }
        let (records, target, call) = (self.dialect.records.clone(), target.clone(), call.clone());
        let handler = move |session: &Session| {
            assert!(!session.locks.holds_any(&session.id), "a commit holds up heartbeats");
            records.lock_and_read(&target.key, &call, || session.take(&target))
        };
        self.statement("lock_and_read", handler).await
    }

    async fn swap_and_unlock(&mut self, swap: &Swap) -> Result<Option<bool>> {
        if !self.dialect.link.plan.combines_calls || percent(10) {
            return Ok(None);
        }
        let (records, swap) = (self.dialect.records.clone(), swap.clone());
        // As a commit does, it ends all that the connection holds.
        let handler = move |session: &Session| {
            let is_applied = records.swap(&swap);
            session.locks.release_all(&session.id);
            Some(is_applied)
        };
        self.statement("swap_and_unlock", handler).await
    }

    fn as_service(&mut self) -> Option<&mut dyn ServiceConnection> {
        self.is_lent = true;
        Some(self)
    }

    async fn broken(&mut self) -> Error {
        if !self.dialect.options.reports_breaks {
            return pending().await;
        }
        let _ = (&mut self.ended).await;
        self.is_in_doubt = true;
        unavailable("the connection was cut")
    }

    async fn close(&mut self) {
        let _ = self.hang_up().await;
        self.dialect.link.delay().await;
    }
}

#[async_trait]
impl ServiceConnection for Connection {
    async fn ping(&mut self) -> Result<()> {
        self.statement("ping", |_| ()).await
    }

    async fn draw(&mut self, count: u32) -> Result<u64> {
        let records = self.dialect.records.clone();
        self.statement("draw", move |_| records.draw(count)).await
    }

    async fn read(&mut self, key: &Key) -> Result<Option<StoredRecord>> {
        let (records, key) = (self.dialect.records.clone(), key.clone());
        self.statement("read", move |_| records.read(&key)).await
    }

    /// A write that is on its way can still commit after its session has ended.
    async fn swap(&mut self, swap: &Swap) -> Result<bool> {
        let (records, swap) = (self.dialect.records.clone(), swap.clone());
        let session = self.session.clone();
        self.request("swap", async move {
            let is_applied = records.swap(&swap);
            session.keep(Duration::ZERO).map(|()| is_applied)
        })
        .await
    }

    async fn read_all(&mut self, keys: &[Key]) -> Result<Vec<BatchRead>> {
        let (records, keys) = (self.dialect.records.clone(), keys.to_vec());
        let read = move |key: &Key| match percent(90) {
            true => records.read(key).map_or(BatchRead::Absent, BatchRead::Found),
            false => BatchRead::Skipped,
        };
        self.statement("read_all", move |_| keys.iter().map(read).collect()).await
    }

    async fn swap_all(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        let (records, swaps) = (self.dialect.records.clone(), swaps.to_vec());
        let session = self.session.clone();
        self.request("swap_all", async move {
            let answers = swaps.iter().map(|swap| records.swap(swap)).collect();
            session.keep(Duration::ZERO).map(|()| answers)
        })
        .await
    }

    async fn sweep(&mut self, _limit: u32) -> Result<u32> {
        self.statement("sweep", |_| 0).await
    }
}
