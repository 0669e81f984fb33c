//! What a library must do to be measured, and the check that it is a lock.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::sync::Notify;
use tokio::time::sleep;

/// What one process of an application would have, shared by its tasks.
pub trait Client: Send + Sync + Sized + 'static {
    /// Whether `work` runs under a lock, rather than with a call on a record.
    const IS_LOCK: bool = true;

    /// Waits for the lock, runs `work`, and waits for the release.
    fn hold(
        &self,
        name: &str,
        work: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Fails unless this client excludes `rival`, after `_cycles` calls of `hold` on `name`.
    fn check(
        &self,
        rival: &Self,
        name: &str,
        _cycles: u64,
    ) -> impl Future<Output = Result<()>> + Send {
        keeps_out(self, rival, name)
    }
}

/// The rival must wait while the lock is held, and get it afterwards.
async fn keeps_out<C: Client>(holder: &C, rival: &C, name: &str) -> Result<()> {
    let (is_held, has_overlapped, taken) =
        (AtomicBool::new(false), AtomicBool::new(false), Notify::new());
    let mut first = pin!(holder.hold(name, async {
        is_held.store(true, SeqCst);
        taken.notify_one();
        sleep(Duration::from_millis(15)).await;
        is_held.store(false, SeqCst);
    }));
    tokio::select! {
        biased;
        () = taken.notified() => {}
        outcome = &mut first => {
            outcome?;
            bail!("the lock was released before its work had run");
        }
    }
    let second = rival.hold(name, async { has_overlapped.store(is_held.load(SeqCst), SeqCst) });
    tokio::try_join!(first, second)?;
    ensure!(!has_overlapped.load(SeqCst), "a second client took a lock that was held");
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use tokio::sync::Mutex;

    use super::*;

    pub struct NoLock;

    impl Client for NoLock {
        async fn hold(&self, _: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
            work.await;
            Ok(())
        }
    }

    impl Client for Mutex<()> {
        async fn hold(&self, _: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
            let _guard = self.lock().await;
            work.await;
            Ok(())
        }
    }

    #[tokio::test]
    async fn the_check_tells_a_lock_from_none() {
        assert!(NoLock.check(&NoLock, "name", 0).await.is_err());
        let lock = Mutex::new(());
        lock.check(&lock, "name", 0).await.unwrap();
    }
}
