//! The peer in memory.

use std::sync::Arc;

use anyhow::Result;
use lockable::LockPool;
use measure::Client;

/// It has no settings.
#[derive(Clone, Default)]
pub struct Lockable(Arc<LockPool<String>>);

impl Client for Lockable {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let _guard = self.0.async_lock(name.to_owned()).await;
        work.await;
        Ok(())
    }
}
