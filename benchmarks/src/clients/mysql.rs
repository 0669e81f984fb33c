//! `GET_LOCK` and `RELEASE_LOCK` through mysql_async.

use anyhow::{Result, ensure};
use measure::Client;
use mysql_async::prelude::Queryable;
use mysql_async::{Opts, OptsBuilder, Pool, PoolConstraints, PoolOpts};

/// Two prepared statements, on a pooled connection for each lock.
pub struct GetLock(Pool);

impl GetLock {
    pub fn by_default(url: &str) -> Result<Self> {
        Self::with(url, PoolOpts::new())
    }

    /// Connections stay open and are not reset, so nothing is sent but the two statements.
    pub fn bare(url: &str) -> Result<Self> {
        let size = PoolConstraints::new(100, 100).unwrap_or_default();
        Self::with(url, PoolOpts::new().with_constraints(size).with_reset_connection(false))
    }

    fn with(url: &str, pool: PoolOpts) -> Result<Self> {
        let options = OptsBuilder::from_opts(Opts::from_url(url)?).prefer_socket(false);
        Ok(Self(Pool::new(options.pool_opts(pool))))
    }
}

impl Client for GetLock {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let mut connection = self.0.get_conn().await?;
        let granted = connection.exec_first("SELECT GET_LOCK(?, 3600)", (name,)).await?;
        ensure!(granted == Some(true), "the lock was not granted");
        work.await;
        let was_held = connection.exec_first("SELECT RELEASE_LOCK(?)", (name,)).await?;
        ensure!(was_held == Some(true), "the lock was not held");
        Ok(())
    }
}
