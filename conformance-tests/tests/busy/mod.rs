//! The loads of a busy service, and the calls that the SQL backends' own trials share.

use std::sync::Arc;
use std::time::Duration;

use conformance_tests::{Verdict, within};
use futures_util::future::try_join_all;
use polylock::{Acquire, Guard, Locks};
use test_servers::Proxy;
use tokio::sync::Barrier;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

/// Generous, since it only ever delays a failure.
pub(crate) const LONG_WAIT: Duration = Duration::from_secs(30);

pub(crate) async fn take(acquire: Acquire) -> Verdict<Guard> {
    Ok(acquire.timeout(LONG_WAIT).await?)
}

pub(crate) async fn is_free(acquire: Acquire) -> Verdict<bool> {
    let Some(guard) = acquire.try_now().await? else { return Ok(false) };
    guard.release().await?;
    Ok(true)
}

pub(crate) fn waiter(acquire: Acquire) -> JoinHandle<polylock::Result<Guard>> {
    tokio::spawn(acquire.into_future())
}

pub(crate) async fn enters(waiter: JoinHandle<polylock::Result<Guard>>) -> Verdict<Guard> {
    Ok(within(LONG_WAIT, "the waiter to enter", waiter).await???)
}

pub(crate) async fn in_tasks<F>(count: usize, task: impl Fn(usize, Arc<Barrier>) -> F) -> Verdict
where
    F: Future<Output = Verdict> + Send + 'static,
{
    let all = Arc::new(Barrier::new(count));
    let mut tasks: JoinSet<_> = (0..count).map(|n| task(n, Arc::clone(&all))).collect();
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}

pub(crate) async fn nested_locks_and_once(a: &Locks) -> Verdict {
    let task = async |a: Locks, n: usize, all: Arc<Barrier>| {
        let outer = a.lock(format!("outer {n}")).await?;
        all.wait().await;
        let inner = a.lock(format!("inner {n}")).await?;
        all.wait().await;
        inner.release().await?;
        a.lock(format!("contended {}", n % 50)).await?.release().await?;
        let outcome = a.once(n.to_string()).run(async |_| Verdict::Ok(n)).await??;
        assert!(outcome.value == n && !outcome.replayed && outcome.store_error.is_none());
        Ok(outer.release().await?)
    };
    in_tasks(1000, |n: usize, all| task(a.clone(), n, all)).await
}

/// A thousand, on at most 20 connections.
pub(crate) async fn simultaneous_runs(url: &str) -> Verdict {
    let (proxy, proxied) = Proxy::for_url(url)?;
    let a = polylock::connect(&proxied).await?;
    let run = async |a: Locks, n: usize, all: Arc<Barrier>| {
        let work = async |_| {
            all.wait().await;
            // Some are too large for a batch.
            Verdict::Ok("x".repeat(n * 20))
        };
        assert!(a.once(n.to_string()).run(work).await??.store_error.is_none());
        Ok(())
    };
    in_tasks(1000, |n, all| run(a.clone(), n, all)).await?;
    assert!(proxy.counters().peak <= 20, "{:?}", proxy.counters());

    let b = polylock::connect(url).await?;
    let replay = async |b: Locks, n: usize| {
        let outcome = b.once(n.to_string()).run(async |_| Err::<String, _>("it ran")).await??;
        assert_eq!(outcome.value.len(), n * 20);
        Ok(())
    };
    in_tasks(1000, |n, _| replay(b.clone(), n)).await
}

/// `room` is the server's limit on connections, and is at most 100.
pub(crate) async fn six_clients_on_a_full_server(url: &str, room: usize) -> Verdict {
    let (proxy, url) = Proxy::for_url(url)?;
    let clients = try_join_all((0..6).map(|_| polylock::connect(&url))).await?;
    let began = std::time::Instant::now();
    let task = async |locks: Locks, n: usize, all: Arc<Barrier>| {
        for round in 0..10 {
            let guard = locks.lock(format!("own {n}")).await?;
            all.wait().await;
            guard.fence().await?;
            guard.release().await?;
            locks
                .lock(format!("contended {}", n / 6))
                .run(|_| sleep(Duration::from_millis(20)))
                .await?;
            locks.once(format!("{round} {}", n / 2)).run(async |_| Verdict::Ok(())).await??;
        }
        Ok(())
    };
    in_tasks(6 * 19, |n, all| task(clients[n % 6].clone(), n, all)).await?;
    let (logins, seconds) = (proxy.counters().total, began.elapsed().as_secs() as usize + 1);
    assert!(logins > room, "the server was never full");
    assert!(logins < 200 + 6 * 8 * seconds, "{logins} logins in {seconds} s");
    Ok(())
}

/// `a` locks, draws tokens and writes records from 100 tasks, and `b` checks the outcome.
pub(crate) async fn all_kinds_of_call(a: &Locks, b: &Locks) -> Verdict {
    let held = take(a.lock("held")).await?;
    let task = async |a: Locks, n: usize| {
        let guard = a.lock(n.to_string()).await?;
        let token = guard.fence().await?;
        let outcome = a.once(n.to_string()).run(async |_| Verdict::Ok(token)).await??;
        assert!(outcome.store_error.is_none());
        a.record("count").update(|count| count.unwrap_or(0) + 1).await?;
        Ok(guard.release().await?)
    };
    in_tasks(100, |n, _| task(a.clone(), n)).await?;
    assert_eq!(b.record("count").get().await?, Some(100));
    assert!(!is_free(b.lock("held")).await?);
    Ok(held.release().await?)
}
