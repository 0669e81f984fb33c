//! Acquiring through a [`Dialect`]: try, then block on the server or poll.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

use super::context::EngineContext;
use super::dialect::{Dialect, Target};
use super::limits::Limits;
use super::pool::{Caps, ConnectionGrant, Event, Pool, WaitEnd};
use super::service::Service;
use super::worker;
use crate::backend::{
    Grant, Inspector, Key, LockAndRead, LockedRead, RecordStore, Request, TokenStore,
};
use crate::config::Settings;
use crate::retry::{Backoff, within};
use crate::{Capability, DistributedLock, KeyKind, Mode, Result};

/// How long a waiter polls after the server has refused it a connection to wait on.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// A backend made from a [`Dialect`].
pub struct ConnectionEngine {
    pool: Arc<Pool>,
    service: Arc<Service>,
}

impl ConnectionEngine {
    /// Opens the first connection, within `io_timeout`. All connections run on the present tokio
    /// runtime.
    ///
    /// # Cancel safety
    /// Dropping the future closes that connection.
    pub async fn connect(
        dialect: impl Dialect,
        settings: &Settings,
        limits: Limits,
    ) -> Result<Self> {
        let first = within(settings.io_timeout(), dialect.connect()).await;
        let first = first.map_err(|error| error.with_backend(dialect.name()))?;
        let caps = Caps {
            max_connections: limits.max_connections,
            max_locks: limits.max_locks(dialect.default_max_locks()),
            locks_per_connection: dialect.locks_per_connection().max(1),
            busy_threshold: dialect.busy_threshold().max(1),
            prefers_own_connections: dialect.prefers_own_connections(),
        };
        let service = Arc::new(Service::new(Arc::new(EngineContext::new(dialect, settings))));
        let for_workers = Arc::clone(&service);
        let start_worker = move |inbox| worker::start(&for_workers, inbox, None);
        let inbox = Pool::open(caps, start_worker);
        let pool = Arc::clone(&inbox.pool);
        service.borrow_from(&pool);
        worker::start(&service, inbox, Some(first));
        Ok(Self { pool, service })
    }

    fn target(&self, key: &Key, mode: Mode) -> Target {
        Target { key: key.clone(), mode, id: self.service.context.dialect.lock_id(key) }
    }

    async fn take(&self, keys: &[Key], request: &Request) -> Result<Option<ConnectionGrant>> {
        let target = |key| self.target(key, request.mode());
        let targets: Arc<[Target]> = keys.iter().map(target).collect();
        let (context, began) = (&self.service.context, Instant::now());
        let is_for_record = keys.iter().all(|key| {
            matches!(key.kind(), KeyKind::Once | KeyKind::Period { .. } | KeyKind::Record)
        });
        let (mut polling, mut next_wait) = (Backoff::polling(), began);
        loop {
            // Those who read a record take its lock next.
            let coming = if is_for_record { self.service.callers() } else { 0 };
            let grant = match self.pool.attempt(&targets, request, coming, context.io_timeout).await
            {
                // The pool now makes do with the connections that it has.
                Err(error)
                    if context.dialect.is_full(&error) && self.pool.has_open_connection() =>
                {
                    if request.is_cancelled() {
                        return Ok(None);
                    } else {
                        continue;
                    }
                }
                outcome => outcome?,
            };
            if grant.is_some() || request.is_over() {
                return Ok(grant);
            }
            request.report_waiting();
            if Instant::now() >= next_wait {
                match self.pool.wait(&targets, request, began).await? {
                    WaitEnd::Granted(grant) => return Ok(Some(grant)),
                    WaitEnd::Busy => return Ok(None),
                    WaitEnd::Interrupted => {}
                    WaitEnd::Unconnected => next_wait = Instant::now() + RECONNECT_PAUSE,
                }
            }
            request.pause(polling.next()).await;
            if request.is_cancelled() {
                return Ok(None);
            }
        }
    }
}

#[async_trait]
impl DistributedLock for ConnectionEngine {
    fn name(&self) -> &'static str {
        self.service.context.dialect.name()
    }

    fn supports(&self, capability: Capability) -> bool {
        self.service.context.dialect.supports(capability)
    }

    async fn acquire(&self, key: &Key, request: &Request) -> Result<Option<Box<dyn Grant>>> {
        Ok(self.take(std::slice::from_ref(key), request).await?.map(|grant| Box::new(grant) as _))
    }

    async fn acquire_all(
        &self,
        keys: &[Key],
        request: &Request,
    ) -> Result<Option<Vec<Box<dyn Grant>>>> {
        Ok(self.take(keys, request).await?.map(|grant| vec![Box::new(grant) as _]))
    }

    async fn lock_and_read(
        &self,
        key: &Key,
        call: &LockAndRead,
    ) -> Result<LockedRead<Box<dyn Grant>>> {
        // Callers who outnumber the connections are served faster in batches. One connection is left
        // for attempts, which must not queue behind a commit.
        let callers = self.pool.guard_count() + self.service.callers() + 1;
        let caps = self.pool.caps;
        let has_room = caps.prefers_own_connections && callers < caps.lock_connections();
        if !has_room || !self.service.has_used_tables() {
            return Ok(LockedRead::Declined);
        }
        let target = self.target(key, Mode::Exclusive);
        Ok(self.pool.lock_and_read(target, call).await?.map(|grant| Box::new(grant) as _))
    }

    async fn raw_name(&self, key: &str, mode: Mode) -> Result<String> {
        let context = &self.service.context;
        within(context.io_timeout, context.dialect.raw_name(key, mode)).await
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(&*self.service)
    }

    fn records(&self) -> Option<&dyn RecordStore> {
        Some(&*self.service)
    }

    fn inspector(&self) -> Option<&dyn Inspector> {
        Some(&*self.service)
    }

    async fn close(&self) {
        let context = &self.service.context;
        self.pool.send(Event::Closing);
        let closed = async {
            self.service.close().await;
            context.tasks.idle().await;
        };
        let _ = timeout(context.io_timeout, closed).await;
    }
}

impl Drop for ConnectionEngine {
    fn drop(&mut self) {
        self.pool.send(Event::Closing);
    }
}

impl fmt::Debug for ConnectionEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectionEngine").field(&self.name()).finish()
    }
}
