//! What the connection engine needs from a server.

use std::future::pending;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::tables::TableConnection;
use crate::backend::{
    LARGEST_RECORD, LockAndRead, LockedRead, StoredRecord, Swap, no_clock, no_raw_keys,
};
use crate::key::Key;
use crate::{Capability, Error, Finding, Mode, Result, Status};

/// One lock, and how it is wanted or held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The lock.
    pub key: Key,
    /// The mode.
    pub mode: Mode,
    /// The key's [`Dialect::lock_id`].
    pub id: u64,
}

/// One stretch of a wait.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// How long to block at most: never zero, and no more than [`Dialect::longest_wait`].
    pub timeout: Duration,
    /// How long this acquire has been at the server, over all stretches and connections.
    pub waited: Duration,
    /// Whether this stretch goes on from the last one on this connection, for the same acquire.
    pub resumed: bool,
    /// Whether the acquire wants no other lock, so that the answer may be [`Waited::Confirmed`].
    pub is_only_lock: bool,
}

/// How a stretch of a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waited {
    /// The connection holds the lock, besides what it held.
    Granted,
    /// The connection holds exactly what it held. This may come before the timeout.
    Busy,
    /// The connection holds nothing: it also let go of the acquire's earlier locks.
    Emptied,
    /// Like `Granted`, and the connection is already as a heartbeat would leave it: the server keeps the
    /// lock for a whole lease from this call. After a short wait, the engine then sends none.
    Confirmed,
}

/// How to reach one kind of server. The engine bounds every call by `io_timeout`.
#[async_trait]
pub trait Dialect: Send + Sync + 'static {
    /// The backend's name in errors, logs and metrics.
    fn name(&self) -> &'static str;

    /// Whether the server keeps this promise.
    fn supports(&self, capability: Capability) -> bool;

    /// How many locks of different guards a connection should carry before the next is used. With
    /// 1, each guard has a connection of its own and lets go of all its locks in one call.
    fn locks_per_connection(&self) -> usize;

    /// Whether guards should share a connection only when the client has more guards than connections,
    /// as on a server that evicts and names holders by their connections. Only then does the engine
    /// call [`LockConnection::lock_and_read`] and [`LockConnection::swap_and_unlock`].
    fn prefers_own_connections(&self) -> bool {
        false
    }

    /// The most locks that one client should hold, unless `max_locks` says otherwise. It is asked once
    /// the first connection is open.
    fn default_max_locks(&self) -> Option<usize> {
        None
    }

    /// Whether a login failed only because the server has no room for another connection. The engine
    /// then backs off, and makes do with the connections that it has.
    fn is_full(&self, error: &Error) -> bool {
        let _ = error;
        false
    }

    /// The most records to pass to [`ServiceConnection::read_all`] and [`ServiceConnection::swap_all`].
    /// With 1, those are never called.
    fn record_batch_size(&self) -> usize {
        1
    }

    /// See [`DistributedLock::raw_name`](crate::DistributedLock::raw_name).
    async fn raw_name(&self, key: &str, mode: Mode) -> Result<String> {
        let _ = (key, mode);
        Err(no_raw_keys())
    }

    /// A number that is equal for any two keys that are one lock to the server. The engine keeps such
    /// keys on different connections, since a server grants a connection its own lock again.
    fn lock_id(&self, key: &Key) -> u64 {
        key.local_hash()
    }

    /// See [`RecordStore::largest_record`](crate::backend::RecordStore::largest_record).
    fn largest_record(&self) -> usize {
        LARGEST_RECORD
    }

    /// See [`RecordStore::schema`](crate::backend::RecordStore::schema).
    fn schema(&self) -> Option<&str> {
        None
    }

    /// The most targets to pass in one call, when they belong to different guards.
    fn batch_size(&self) -> usize {
        1
    }

    /// How many attempts and releases may be under way on a connection before a second one shares the
    /// work. Set it if locks cost the server enough to keep one of its threads busy.
    fn busy_threshold(&self) -> usize {
        usize::MAX
    }

    /// How long one [`LockConnection::wait_lock`] may block. During a longer one than a lease, the
    /// engine checks on the service connection that the server still answers.
    fn longest_wait(&self) -> Duration;

    /// Opens a connection for locks. Dropping the future must close its socket.
    async fn connect(&self) -> Result<Box<dyn LockConnection>>;

    /// Opens the connection for tokens, records and inspection.
    async fn connect_service(&self) -> Result<Box<dyn ServiceConnection>>;
}

/// A connection that holds locks.
///
/// After an error, or when the future of any method but [`Self::broken`] has been dropped, the
/// engine calls only [`Self::close`]. Dropping the connection must close its socket, without
/// blocking. A connection that has been cut is `Unavailable`.
#[async_trait]
pub trait LockConnection: Send + 'static {
    /// Tries each of `targets` without waiting, and gives one answer for each, in order: whether it
    /// was granted, or an error after which it is certainly not held and all else is as it was.
    async fn try_lock(&mut self, targets: &[Target]) -> Result<Vec<Result<bool>>>;

    /// Blocks on the server for `target`. The connection holds nothing but the same acquire's
    /// earlier locks.
    async fn wait_lock(&mut self, target: &Target, wait: Wait) -> Result<Waited>;

    /// Gives up whatever kept this connection's place in the queue between stretches. Called when a wait
    /// ends without its locks. One that ends with them is followed by [`Self::heartbeat`], unless it
    /// was [`Waited::Confirmed`].
    async fn stop_waiting(&mut self) -> Result<()> {
        Ok(())
    }

    /// Releases `targets`. It is an error if one of them was not held.
    async fn unlock(&mut self, targets: &[Target]) -> Result<()>;

    /// One round trip that fails unless the connection still holds all that it was granted, and
    /// that restarts the server's timer if there is one.
    async fn heartbeat(&mut self) -> Result<()>;

    /// See [`DistributedLock::lock_and_read`](crate::DistributedLock::lock_and_read). The connection
    /// holds nothing, so a commit that stalls holds up nobody's heartbeats.
    async fn lock_and_read(&mut self, target: &Target, call: &LockAndRead) -> Result<LockedRead> {
        let _ = (target, call);
        Ok(LockedRead::Declined)
    }

    /// See [`Grant::swap_and_release`](crate::backend::Grant::swap_and_release). The connection holds
    /// nothing but the lock of the swap's record.
    async fn swap_and_unlock(&mut self, swap: &Swap) -> Result<Option<bool>> {
        let _ = swap;
        Ok(None)
    }

    /// This connection as one for tokens and records, for when the server is too full to open another.
    /// Each call is followed by [`Self::heartbeat`], which must fail if the call has cost a lock.
    fn as_service(&mut self) -> Option<&mut dyn ServiceConnection> {
        None
    }

    /// Ends if the connection breaks between statements, for drivers that can tell.
    ///
    /// # Cancel safety
    /// The future is dropped whenever there is a statement to send, which must do no harm.
    async fn broken(&mut self) -> Error {
        pending().await
    }

    /// Ends the session, and a statement still running in it. If it can, it returns only when the
    /// server has dropped the session's locks and its place in any queue.
    async fn close(&mut self) {}
}

/// One record's answer in [`ServiceConnection::read_all`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum BatchRead {
    /// The record, as [`ServiceConnection::read`] would give it.
    Found(StoredRecord),
    /// There is no such record, or it has expired.
    Absent,
    /// It was left out, as a large one should be. The engine then reads it alone.
    Skipped,
}

/// The connection for everything but holding locks. Its methods are those of
/// [`TokenStore`](crate::backend::TokenStore), [`RecordStore`](crate::backend::RecordStore) and
/// [`Inspector`](crate::backend::Inspector), with the same rules.
///
/// After an error or a dropped future, the engine drops the connection.
#[async_trait]
pub trait ServiceConnection: Send + 'static {
    /// One round trip.
    async fn ping(&mut self) -> Result<()>;

    /// The statements of a server that keeps tokens and records in tables. By default, the next six
    /// methods use them.
    fn tables(&mut self) -> Option<&mut dyn TableConnection> {
        None
    }

    /// See [`TokenStore::draw`](crate::backend::TokenStore::draw).
    async fn draw(&mut self, count: u32) -> Result<u64> {
        self.tables().ok_or_else(|| Capability::Fencing.missing())?.draw(count).await
    }

    /// See [`RecordStore::read`](crate::backend::RecordStore::read).
    async fn read(&mut self, key: &Key) -> Result<Option<StoredRecord>> {
        self.tables().ok_or_else(|| Capability::Records.missing())?.read(key).await
    }

    /// See [`RecordStore::swap`](crate::backend::RecordStore::swap).
    async fn swap(&mut self, swap: &Swap) -> Result<bool> {
        self.tables().ok_or_else(|| Capability::Records.missing())?.swap(swap).await
    }

    /// [`Self::read`] for several records in one round trip, with one answer for each, in order.
    async fn read_all(&mut self, keys: &[Key]) -> Result<Vec<BatchRead>> {
        self.tables().ok_or_else(|| Capability::Records.missing())?.read_all(keys).await
    }

    /// [`Self::swap`] for several different records in one commit, with one answer for each, in order.
    /// None of them is a removal. After an error other than `Unavailable`, none has been applied.
    async fn swap_all(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        self.tables().ok_or_else(|| Capability::Records.missing())?.swap_all(swaps).await
    }

    /// See [`RecordStore::sweep`](crate::backend::RecordStore::sweep).
    async fn sweep(&mut self, limit: u32) -> Result<u32> {
        self.tables().ok_or_else(|| Capability::Records.missing())?.sweep(limit).await
    }

    /// See [`RecordStore::now`](crate::backend::RecordStore::now).
    async fn now(&mut self) -> Result<SystemTime> {
        Err(no_clock())
    }

    /// The schemas of this database, other than this client's, that have polylock's tables too. The
    /// engine warns about them at its first use of the tables, and in its diagnosis.
    async fn other_schemas(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// See [`Inspector::status`](crate::backend::Inspector::status).
    async fn status(&mut self, _key: &Key) -> Result<Status> {
        Err(Capability::Inspect.missing())
    }

    /// See [`Inspector::list`](crate::backend::Inspector::list).
    async fn list(&mut self) -> Result<Vec<Status>> {
        Err(Capability::Inspect.missing())
    }

    /// See [`Inspector::evict`](crate::backend::Inspector::evict).
    async fn evict(&mut self, _key: &Key) -> Result<bool> {
        Err(Capability::Evict.missing())
    }

    /// See [`Inspector::diagnose`](crate::backend::Inspector::diagnose).
    async fn diagnose(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}
