//! polylock, through its public API.

use anyhow::{Error, Result, ensure};
use measure::Client;
use measure::once::Once;
use polylock::Locks;

pub struct Plain(pub Locks);

impl Client for Plain {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = self.0.lock(name).await?;
        work.await;
        Ok(guard.release().await?)
    }
}

impl Once for Plain {
    async fn run(&self, name: &str, work: impl Future<Output = u64> + Send) -> Result<u64> {
        let outcome = self.0.once(name).run(|_| async { Ok::<_, Error>(work.await) }).await??;
        outcome.store_error.map_or(Ok(outcome.value), |error| Err(error.into()))
    }
}

/// Draws a token under every lock.
pub struct Fenced(pub Locks);

impl Client for Fenced {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = self.0.lock(name).await?;
        guard.fence().await?;
        work.await;
        Ok(guard.release().await?)
    }
}

/// Adds one to a record.
pub struct Update(pub Locks);

impl Client for Update {
    const IS_LOCK: bool = false;

    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        self.0.record::<u64>(name).update(|count| count.unwrap_or(0) + 1).await?;
        work.await;
        Ok(())
    }

    async fn check(&self, rival: &Self, name: &str, cycles: u64) -> Result<()> {
        let count = rival.0.record::<u64>(name).get().await?.unwrap_or(0);
        ensure!(count == cycles, "{cycles} updates added up to {count}");
        Ok(())
    }
}
