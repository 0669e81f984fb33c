//! The peers on Redis, and its raw commands.

use std::time::Duration;

use anyhow::{Result, ensure};
use distributed_lock_core::{DistributedLock as _, LockHandle, LockProvider};
use distributed_lock_redis::RedisLockProvider;
use measure::Client;
use measure::once::Once;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, AsyncConnectionConfig, IntoConnectionInfo};
use rslock::LockManager;
use tokio::time::sleep;

/// polylock's default lease.
const TTL: Duration = Duration::from_secs(10);

fn without_nagle(url: &str) -> Result<redis::Client> {
    let settings = TcpSettings::default().set_nodelay(true);
    Ok(redis::Client::open(url.into_connection_info()?.set_tcp_settings(settings))?)
}

pub async fn connection(url: &str) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(without_nagle(url)?.get_multiplexed_async_connection_with_config(&config).await?)
}

pub struct Rslock(LockManager);

impl Rslock {
    /// Three tries, up to 200 ms apart, and then again.
    pub fn by_default(url: &str) -> Self {
        Self(LockManager::new(vec![url]))
    }

    /// Between tries it sleeps a random whole number of milliseconds below `retry_ms`.
    pub fn tuned(url: &str, retry_ms: u64) -> Result<Self> {
        let mut manager = LockManager::from_clients(vec![without_nagle(url)?]);
        manager.set_retry(u32::MAX, Duration::from_millis(retry_ms));
        Ok(Self(manager))
    }
}

impl Client for Rslock {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = self.0.acquire(name.as_bytes(), TTL).await?;
        work.await;
        guard.release().await;
        Ok(())
    }
}

/// Its `acquire` makes one attempt whatever the timeout, so waiting is left to the caller.
pub struct DistributedLock(RedisLockProvider);

impl DistributedLock {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self(RedisLockProvider::new(url).await?))
    }
}

impl Client for DistributedLock {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let lock = self.0.create_lock(name);
        loop {
            if let Some(handle) = lock.try_acquire().await? {
                work.await;
                return Ok(handle.release().await?);
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}

/// `SET NX PX` and a token-checked delete, on one pipelined connection.
pub struct Raw {
    connection: MultiplexedConnection,
    release: String,
}

impl Raw {
    pub async fn connect(url: &str) -> Result<Self> {
        const RELEASE: &str =
            "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";
        let mut connection = connection(url).await?;
        let release =
            redis::cmd("SCRIPT").arg("LOAD").arg(RELEASE).query_async(&mut connection).await?;
        Ok(Self { connection, release })
    }
}

impl Client for Raw {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let (mut connection, token) = (self.connection.clone(), fastrand::u64(..));
        let mut set = redis::cmd("SET");
        set.arg(name).arg(token).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
        while !set.query_async::<bool>(&mut connection).await? {
            sleep(Duration::from_millis(1)).await;
        }
        work.await;
        let mut release = redis::cmd("EVALSHA");
        release.arg(&self.release).arg(1).arg(name).arg(token);
        ensure!(release.query_async::<bool>(&mut connection).await?, "the lock was not held");
        Ok(())
    }
}

/// Adds one to a key with `WATCH`, in two round trips a try. It serves one task.
pub struct WatchLoop(pub MultiplexedConnection);

impl Client for WatchLoop {
    const IS_LOCK: bool = false;

    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let mut connection = self.0.clone();
        let mut read = redis::pipe();
        read.cmd("WATCH").arg(name).ignore().get(name);
        loop {
            let (count,): (Option<u64>,) = read.query_async(&mut connection).await?;
            let mut write = redis::pipe();
            write.atomic().set(name, count.unwrap_or(0) + 1);
            if write.query_async::<Option<(String,)>>(&mut connection).await?.is_some() {
                work.await;
                return Ok(());
            }
        }
    }

    async fn check(&self, rival: &Self, name: &str, cycles: u64) -> Result<()> {
        let count = rival.0.clone().get::<_, Option<u64>>(name).await?.unwrap_or(0);
        ensure!(count == cycles, "{cycles} updates added up to {count}");
        Ok(())
    }
}

/// Marks a key as started and then stores the result in it, on one pipelined connection.
pub struct TwoSets(pub MultiplexedConnection);

impl Once for TwoSets {
    async fn run(&self, name: &str, work: impl Future<Output = u64> + Send) -> Result<u64> {
        const STARTED: &str = "started";
        /// A day, as polylock keeps a result.
        const KEEP_MS: u64 = 24 * 3600 * 1000;
        let (mut connection, mut start) = (self.0.clone(), redis::cmd("SET"));
        start.arg(name).arg(STARTED).arg("NX").arg("GET").arg("PX").arg(KEEP_MS);
        if let Some(earlier) = start.query_async::<Option<String>>(&mut connection).await? {
            ensure!(earlier != STARTED, "the first run has not finished");
            return Ok(earlier.parse()?);
        }
        let (result, mut finish) = (work.await, redis::cmd("SET"));
        finish.arg(name).arg(result).arg("PX").arg(KEEP_MS).exec_async(&mut connection).await?;
        Ok(result)
    }
}
