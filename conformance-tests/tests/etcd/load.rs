//! An API server's ordinary load, with no option set.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Barrier;

use crate::support::*;

trials! { Etcd:
    a_thousand_tasks_each_run_a_once_inside_a_lock_on_one_connection,
    five_thousand_held_locks_are_renewed_and_listed,
    five_hundred_waiters_on_as_many_names_are_woken,
    a_semaphore_of_100_admits_100_in_one_client,
    sixteen_replicas_draw_tokens_at_once,
    a_distant_replica_gets_tokens_beside_busy_near_ones,
    tokens_drawn_in_bursts_differ_and_never_pass_the_clock,
    releases_that_share_a_write_each_get_their_own_answer,
    a_steady_stream_of_callers_does_not_keep_a_client_from_reconnecting,
}

async fn all<F>(tasks: impl Iterator<Item = F>) -> Verdict
where
    F: Future<Output = Verdict> + Send + 'static,
{
    try_join_all(tasks.map(tokio::spawn)).await?.into_iter().collect()
}

async fn a_thousand_tasks_each_run_a_once_inside_a_lock_on_one_connection() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (proxy, url) = Proxy::for_url(&etcd.url())?;
    let (a, together) = (client(&url, "").await?, Arc::new(Barrier::new(1000)));
    let task = async |a: Locks, together: Arc<Barrier>, n: usize| {
        let outer = a.lock(format!("outer {n}")).await?;
        together.wait().await;
        a.lock(format!("contended {}", n % 50)).await?.release().await?;
        let outcome = a.once(n.to_string()).run(async |_| Verdict::Ok(n)).await??;
        assert_eq!((outcome.value, outcome.replayed), (n, false));
        outcome.store_error.map_or(Ok(()), Err)?;
        Ok(outer.release().await?)
    };
    all((0..1000).map(|n| task(a.clone(), together.clone(), n))).await?;
    // A second is tried if the server is slow.
    assert!(proxy.counters().peak <= 3, "{:?}", proxy.counters());
    has_keys(&etcd, "polylock/default/locks/", 0).await
}

async fn five_thousand_held_locks_are_renewed_and_listed() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (a, b) = (client(&etcd.url(), "").await?, client(&etcd.url(), "").await?);
    let taking = stream::iter(0..5000).map(|n| a.lock(n.to_string()).into_future());
    let guards: Vec<_> = taking.buffer_unordered(200).try_collect().await?;
    sleep(Duration::from_secs(11)).await;
    guards.iter().try_for_each(|guard| guard.check())?;
    assert_eq!(b.list().await?.len(), 5000);
    Ok(())
}

async fn five_hundred_waiters_on_as_many_names_are_woken() -> Verdict {
    // Go's HTTP/2 server, which etcd uses for TLS, has a limit on streams of its own.
    let etcd = Etcd::launch_with_tls().await?;
    let url = crate::logins::with_certificate(&etcd.url())?;
    let (a, b) = (client(&url, UNHURRIED).await?, client(&url, UNHURRIED).await?);
    let names = || (0..500).map(|n| n.to_string());
    let guards = try_join_all(names().map(|name| a.lock(name).into_future())).await?;
    let waiters: Vec<_> = names().map(|name| tokio::spawn(b.lock(name).into_future())).collect();
    has_keys(&etcd, "polylock/default/locks/", 1000).await?;
    within(PROMPTLY, "another lock", b.lock("another")).await??.release().await?;
    drop(guards);
    for entered in within(PROMPTLY * 2, "the waiters", try_join_all(waiters)).await?? {
        drop(entered?);
    }
    Ok(())
}

async fn a_semaphore_of_100_admits_100_in_one_client() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (a, b) = (client(&etcd.url(), "").await?, client(&etcd.url(), "").await?);
    let _permits = try_join_all((0..100).map(|_| a.semaphore("api", 100).into_future())).await?;
    for locks in [a, b] {
        assert!(locks.semaphore("api", 100).try_now().await?.is_none());
    }
    Ok(())
}

async fn sixteen_replicas_draw_tokens_at_once() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let url = etcd.url();
    let replicas = try_join_all((0..16).map(|_| client(&url, ""))).await?;
    let registers = Arc::new([const { AtomicU64::new(0) }; 50]);
    let task = async |locks: Locks, registers: Arc<[AtomicU64; 50]>, name: usize| {
        for _ in 0..2 {
            let guard = locks.lock(name.to_string()).await?;
            let token = guard.fence().await?;
            assert!(registers[name].swap(token, SeqCst) < token);
            guard.release().await?;
        }
        Ok(())
    };
    all((0..200).map(|n| task(replicas[n % 16].clone(), registers.clone(), n % 50))).await
}

async fn a_distant_replica_gets_tokens_beside_busy_near_ones() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (proxy, url) = Proxy::for_url(&etcd.url())?;
    proxy.set_latency(Duration::from_millis(50));
    let draw = async |url: &str, name: &str, times: usize| {
        let locks = client(url, "").await?;
        for _ in 0..times {
            let guard = locks.lock(name).await?;
            guard.fence().await?;
            guard.release().await?;
        }
        Verdict::Ok(())
    };
    let near = etcd.url();
    tokio::select! {
        distant = draw(&url, "distant", 5) => distant,
        near = try_join_all(["a", "b"].map(|name| draw(&near, name, usize::MAX))) => near.map(drop),
    }
}

async fn tokens_drawn_in_bursts_differ_and_never_pass_the_clock() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let url = etcd.url();
    let replicas = try_join_all((0..3).map(|_| client(&url, UNHURRIED))).await?;
    let mut tokens = BTreeSet::new();
    for burst in [1, 5, 300, 23, 100] {
        let guards = (0..burst).map(|n| replicas[n % 3].lock(n.to_string()).into_future());
        let (guards, highest) = (try_join_all(guards).await?, tokens.last().copied());
        for token in try_join_all(guards.iter().map(|guard| guard.fence())).await? {
            assert!(Some(token) > highest && tokens.insert(token), "{token} after {highest:?}");
            assert!(u128::from(token) <= UNIX_EPOCH.elapsed()?.as_micros());
        }
        try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
    }
    Ok(())
}

async fn releases_that_share_a_write_each_get_their_own_answer() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (a, b) = (client(&etcd.url(), UNHURRIED).await?, client(&etcd.url(), UNHURRIED).await?);
    let guards = try_join_all((0..200).map(|n| a.lock(n.to_string()).into_future())).await?;
    assert!(b.evict("100").await?);
    let successor = b.lock("100").await?;
    let answers = join_all(guards.into_iter().map(|guard| guard.release())).await;
    let failed =
        answers.iter().enumerate().filter_map(|(n, it)| Some((n, it.as_ref().err()?.kind())));
    assert_eq!(failed.collect::<Vec<_>>(), [(100, polylock::ErrorKind::Lost)]);
    has_keys(&etcd, "polylock/default/locks/", 1).await?;
    Ok(successor.release().await?)
}

async fn a_steady_stream_of_callers_does_not_keep_a_client_from_reconnecting() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (proxy, url) = Proxy::for_url(&etcd.url())?;
    let (a, mut calls) = (client(&url, "io_timeout=2s").await?, tokio::task::JoinSet::new());
    // Connecting then takes longer than the time between two callers.
    proxy.set_latency(Duration::from_millis(50));
    proxy.discard();
    for n in 0..1000 {
        if n == 200 {
            proxy.heal();
            proxy.set_latency(Duration::from_millis(50));
        }
        calls.spawn(a.lock(n.to_string()).try_now());
        if matches!(calls.try_join_next(), Some(Ok(Ok(Some(_))))) {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
    Err("no call succeeded after the outage".into())
}
