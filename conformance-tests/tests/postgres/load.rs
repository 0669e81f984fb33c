//! An API server's ordinary load, with no option set, on a server with its default `max_connections`.

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use polylock::{Guard, Locks};
use test_servers::Proxy;

use crate::busy;
use crate::site::prelude::*;

trials! {
    a_thousand_tasks_each_take_a_lock_and_run_a_once_inside_a_lock: [Direct, Pooled],
    a_thousand_runs_at_the_same_moment_need_at_most_20_connections: [Direct, Pooled],
    a_semaphore_of_100_admits_100_in_one_client: [Direct, Pooled],
    six_clients_that_want_too_many_connections_back_off: [Direct],
    one_connection_is_enough_on_a_full_server: [Direct, Session],
    a_client_fills_half_of_the_lock_table_and_then_waits_for_room: [Direct],
    each_of_19_locks_can_be_listed_and_evicted_after_a_burst: [Direct, Pooled],
    a_busy_queue_settles_after_a_long_hold: [Direct],
}

async fn on_default_server(t: &Site) -> Verdict<Site> {
    let t = t.on_own_server().await?;
    t.sql("ALTER SYSTEM SET max_connections = 100").await?;
    t.sql("ALTER SYSTEM SET max_locks_per_transaction = 64").await?;
    t.server.stop().await?;
    t.server.start().await?;
    Ok(t)
}

async fn take_many(locks: &Locks, prefix: &str, count: usize) -> Verdict<Vec<Guard>> {
    try_join_all((0..count).map(|n| take(locks.lock(format!("{prefix}{n}"))))).await
}

async fn a_thousand_tasks_each_take_a_lock_and_run_a_once_inside_a_lock(t: Site) -> Verdict {
    let t = on_default_server(&t).await?;
    let a = t.client("").await?;
    busy::nested_locks_and_once(&a).await?;
    t.is_clean().await
}

async fn a_thousand_runs_at_the_same_moment_need_at_most_20_connections(t: Site) -> Verdict {
    let t = on_default_server(&t).await?;
    busy::simultaneous_runs(&t.url("")).await
}

async fn a_semaphore_of_100_admits_100_in_one_client(t: Site) -> Verdict {
    let (a, b) = (t.client("").await?, t.client("").await?);
    let _permits = try_join_all((0..100).map(|_| take(a.semaphore("api", 100)))).await?;
    assert!(!is_free(a.semaphore("api", 100)).await? && !is_free(b.semaphore("api", 100)).await?);
    Ok(())
}

async fn six_clients_that_want_too_many_connections_back_off(t: Site) -> Verdict {
    let t = on_default_server(&t).await?;
    busy::six_clients_on_a_full_server(&t.url(""), 100).await
}

async fn one_connection_is_enough_on_a_full_server(t: Site) -> Verdict {
    let url = t.plain_role("").await?;
    t.sql(&format!("GRANT CREATE ON DATABASE {0} TO {0}", t.name)).await?;
    let (a, b) = (polylock::connect(&url).await?, t.client("").await?);
    t.sql(&format!("ALTER ROLE {} CONNECTION LIMIT 0", t.name)).await?;
    busy::all_kinds_of_call(&a, &b).await?;
    t.is_clean().await
}

async fn a_client_fills_half_of_the_lock_table_and_then_waits_for_room(t: Site) -> Verdict {
    let t = on_default_server(&t).await?;
    let a = t.client("").await?;
    let mut guards = take_many(&a, "", 3200).await?;
    let full = a.lock("more").timeout(Duration::from_millis(100)).await;
    assert!(expect_kind(full, Capacity)?.to_string().contains("max_locks=3200"));
    t.sql("SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 3000) n").await?;
    let waiting = waiter(a.lock("more"));
    guards.pop();
    enters(waiting).await?.release().await?;
    drop(guards);
    t.is_clean().await
}

async fn each_of_19_locks_can_be_listed_and_evicted_after_a_burst(t: Site) -> Verdict {
    let t = on_default_server(&t).await?;
    let (a, b) = (t.client("").await?, t.client("").await?);
    let before = take(a.lock("before")).await?;
    try_join_all(take_many(&a, "burst", 300).await?.into_iter().map(Guard::release)).await?;
    let mut guards = take_many(&a, "after", 18).await?;
    guards.push(before);
    let list = b.list().await?;
    assert_eq!(list.iter().filter(|status| !status.partial_name).count(), 19);
    for (status, evicted) in list.iter().zip(1..) {
        assert!(b.evict(&status.name).await?);
        let lost = || guards.iter().filter(|guard| !guard.is_held()).count();
        eventually(LONG_WAIT, "one more loss", async || Ok(lost() == evicted)).await?;
    }
    Ok(())
}

/// Waiters that have rejoined are out of order, and each that gives way rejoins in turn.
async fn a_busy_queue_settles_after_a_long_hold(t: Site) -> Verdict {
    const TURNS: usize = 30;
    let (proxy, url) = Proxy::for_url(&t.url("lease=20s"))?;
    let clients = try_join_all((0..20).map(|_| polylock::connect(&url))).await?;
    let guard = take(t.client("").await?.lock("x")).await?;
    // How many requests had been sent after each turn.
    let sent = Mutex::new(Vec::new());
    let task = async |locks: &Locks| {
        for _ in 0..TURNS {
            locks.lock("x").run(|_| sleep(Duration::from_millis(3))).await?;
            sent.lock().push(proxy.counters().request_chunks as usize);
        }
        Verdict::Ok(())
    };
    let long_hold = async {
        sleep(Duration::from_secs(11)).await;
        Ok(guard.release().await?)
    };
    tokio::try_join!(long_hold, try_join_all(clients.iter().map(task)))?;
    // The first turns put the queue back in order. After that, one takes four requests, or six if the
    // wait is long.
    let sent = sent.into_inner();
    let later = &sent[sent.len() / 3..];
    let each = (later[later.len() - 1] - later[0]) / later.len();
    assert!(each < 8, "{each} requests for each turn");
    Ok(())
}
