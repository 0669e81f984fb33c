//! The peers on PostgreSQL, and its raw statements.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result, ensure};
use measure::Client;
use measure::once::Once;
use sqlx::postgres::{PgAdvisoryLock, PgAdvisoryLockKey, PgPool, PgPoolOptions};
use tokio_postgres::{NoTls, Statement};

fn cheap_key(name: &str) -> i64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name).cast_signed()
}

/// `PgAdvisoryLock` on a pool of 10.
pub struct Sqlx {
    pool: PgPool,
    lock: fn(&str) -> PgAdvisoryLock,
}

impl Sqlx {
    pub async fn by_default(url: &str) -> Result<Self> {
        Ok(Self { pool: PgPool::connect(url).await?, lock: |name| PgAdvisoryLock::new(name) })
    }

    /// Without the ping before each use of a connection, and without HKDF for each key.
    pub async fn tuned(url: &str) -> Result<Self> {
        let pool = PgPoolOptions::new().test_before_acquire(false).connect(url).await?;
        let lock =
            |name: &str| PgAdvisoryLock::with_key(PgAdvisoryLockKey::BigInt(cheap_key(name)));
        Ok(Self { pool, lock })
    }
}

impl Client for Sqlx {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = (self.lock)(name).acquire(self.pool.acquire().await?).await?;
        work.await;
        guard.release_now().await?;
        Ok(())
    }
}

/// Two prepared statements on one pipelined connection, whose tasks do not exclude each other.
pub struct Raw {
    client: tokio_postgres::Client,
    lock: Statement,
    unlock: Statement,
}

impl Raw {
    pub async fn connect(url: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let lock = client.prepare("SELECT pg_advisory_lock($1)").await?;
        let unlock = client.prepare("SELECT pg_advisory_unlock($1)").await?;
        Ok(Self { client, lock, unlock })
    }
}

impl Client for Raw {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let key = cheap_key(name);
        self.client.execute(&self.lock, &[&key]).await?;
        work.await;
        let was_held: bool = self.client.query_one(&self.unlock, &[&key]).await?.try_get(0)?;
        ensure!(was_held, "the lock was not held");
        Ok(())
    }
}

/// A table of idempotency keys, on a pool of 20 with prepared statements. No connection is kept
/// during the work.
pub struct KeyTable(PgPool);

impl KeyTable {
    pub async fn by_default(url: &str) -> Result<Self> {
        Self::connect(PgPoolOptions::new(), url).await
    }

    /// Without the ping before each use of a connection.
    pub async fn tuned(url: &str) -> Result<Self> {
        Self::connect(PgPoolOptions::new().test_before_acquire(false), url).await
    }

    async fn connect(options: PgPoolOptions, url: &str) -> Result<Self> {
        const CREATE: &str = "CREATE TABLE IF NOT EXISTS idempotency_keys \
            (key text PRIMARY KEY, result text, started_at timestamptz NOT NULL DEFAULT now())";
        let pool = options.max_connections(20).connect(url).await?;
        sqlx::query(CREATE).execute(&pool).await?;
        Ok(Self(pool))
    }
}

impl Once for KeyTable {
    async fn run(&self, name: &str, work: impl Future<Output = u64> + Send) -> Result<u64> {
        const START: &str = "INSERT INTO idempotency_keys (key) VALUES ($1) ON CONFLICT DO NOTHING";
        const FINISH: &str = "UPDATE idempotency_keys SET result = $2 WHERE key = $1";
        if sqlx::query(START).bind(name).execute(&self.0).await?.rows_affected() == 0 {
            return self.replay(name).await;
        }
        let result = work.await;
        sqlx::query(FINISH).bind(name).bind(result.to_string()).execute(&self.0).await?;
        Ok(result)
    }

    async fn replay(&self, name: &str) -> Result<u64> {
        const READ: &str = "SELECT result FROM idempotency_keys WHERE key = $1";
        let result: Option<String> = sqlx::query_scalar(READ).bind(name).fetch_one(&self.0).await?;
        Ok(result.context("the first run has not finished")?.parse()?)
    }
}
