//! Running work once for a name, as two loads: names that are new, and names that have a result.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Client;

/// polylock's `once`, or what people write in its place.
pub trait Once: Send + Sync + Sized + 'static {
    /// Runs `work` and stores its result, or returns the result of an earlier run.
    fn run(
        &self,
        name: &str,
        work: impl Future<Output = u64> + Send,
    ) -> impl Future<Output = Result<u64>> + Send;

    /// The result of an earlier run, by the quickest way that this entrant has.
    fn replay(&self, name: &str) -> impl Future<Output = Result<u64>> + Send {
        run_again(self, name)
    }
}

async fn run_again(once: &impl Once, name: &str) -> Result<u64> {
    let has_run = AtomicBool::new(false);
    let work = async {
        has_run.store(true, Relaxed);
        0
    };
    let result = once.run(name, work).await?;
    ensure!(!has_run.load(Relaxed), "the work ran twice for one name");
    Ok(result)
}

/// Each number has a name of its own, and is the result of that name's work. The names are
/// scattered as idempotency keys are, since an index takes rising keys faster.
fn name_of(number: u64) -> String {
    format!("once-{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Far from every other client's, and from overflow.
fn first_number() -> u64 {
    fastrand::u64(..1 << 62)
}

fn expect(number: u64, result: u64) -> Result<()> {
    ensure!(result == number, "the work gave {number}, but the caller got {result}");
    Ok(())
}

async fn run_first(once: &impl Once, number: u64, work: impl Future + Send) -> Result<()> {
    let has_run = AtomicBool::new(false);
    let work = async {
        work.await;
        has_run.store(true, Relaxed);
        number
    };
    let result = once.run(&name_of(number), work).await?;
    ensure!(has_run.load(Relaxed), "the work did not run for a new name");
    expect(number, result)
}

async fn expect_replays(rival: &impl Once, numbers: Range<u64>) -> Result<()> {
    let replay = |number| async move { expect(number, run_again(rival, &name_of(number)).await?) };
    stream::iter(numbers).map(replay).buffer_unordered(64).try_collect().await
}

/// Every call is the first for its name.
pub struct Fresh<O> {
    once: O,
    next: AtomicU64,
    first_unchecked: AtomicU64,
}

impl<O> Fresh<O> {
    pub fn new(once: O) -> Self {
        let first = first_number();
        Self { once, next: first.into(), first_unchecked: first.into() }
    }
}

impl<O: Once> Client for Fresh<O> {
    const IS_LOCK: bool = false;

    async fn hold(&self, _: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        run_first(&self.once, self.next.fetch_add(1, Relaxed), work).await
    }

    async fn check(&self, rival: &Self, _: &str, _: u64) -> Result<()> {
        let end = self.next.load(Relaxed);
        expect_replays(&rival.once, self.first_unchecked.swap(end, Relaxed)..end).await
    }
}

/// Every call is for one of a few names whose work has run.
pub struct Replayed<O> {
    once: O,
    numbers: Range<u64>,
    calls: AtomicU64,
}

impl<O: Once> Replayed<O> {
    /// Enough that no two tasks ask for one name at once, which could share an answer.
    const NAMES: u64 = 512;

    pub async fn prepare(once: O) -> Result<Self> {
        let first = first_number();
        let numbers = first..first + Self::NAMES;
        let runs = stream::iter(numbers.clone()).map(|number| run_first(&once, number, async {}));
        runs.buffer_unordered(16).try_collect::<()>().await?;
        Ok(Self { once, numbers, calls: 0.into() })
    }
}

impl<O: Once> Client for Replayed<O> {
    const IS_LOCK: bool = false;

    async fn hold(&self, _: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let number = self.numbers.start + self.calls.fetch_add(1, Relaxed) % Self::NAMES;
        expect(number, self.once.replay(&name_of(number)).await?)?;
        work.await;
        Ok(())
    }

    async fn check(&self, rival: &Self, _: &str, _: u64) -> Result<()> {
        expect_replays(&rival.once, self.numbers.clone()).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use tokio::sync::Mutex;

    use super::*;

    #[derive(Clone, Default)]
    struct Results(Arc<Mutex<HashMap<String, u64>>>);

    impl Once for Results {
        async fn run(&self, name: &str, work: impl Future<Output = u64> + Send) -> Result<u64> {
            let mut results = self.0.lock().await;
            if !results.contains_key(name) {
                results.insert(name.to_owned(), work.await);
            }
            Ok(results[name])
        }
    }

    /// Answers without running the work.
    struct Idle;

    impl Once for Idle {
        async fn run(&self, _: &str, _: impl Future<Output = u64> + Send) -> Result<u64> {
            Ok(u64::MAX)
        }
    }

    #[tokio::test]
    async fn a_rival_that_runs_the_work_again_fails_the_turn() {
        let results = Results::default();
        let client = Fresh::new(results.clone());
        client.hold("", async {}).await.unwrap();
        client.check(&Fresh::new(results), "", 0).await.unwrap();
        client.hold("", async {}).await.unwrap();
        let error = client.check(&Fresh::new(Results::default()), "", 0).await.unwrap_err();
        assert_eq!(error.to_string(), "the work ran twice for one name");
    }

    #[tokio::test]
    async fn skipped_work_and_a_wrong_result_fail_the_turn() {
        let client = Fresh::new(Idle);
        let error = client.hold("", async {}).await.unwrap_err();
        assert_eq!(error.to_string(), "the work did not run for a new name");
        let error = client.check(&Fresh::new(Idle), "", 0).await.unwrap_err();
        assert!(error.to_string().starts_with("the work gave"), "{error}");
    }
}
