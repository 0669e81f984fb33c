//! Sentinel and Cluster: failovers, moving slots, and `replicas`.

use std::time::{Duration, Instant};

use conformance_tests::{Verdict, eventually, expect_kind, with_options, within};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use polylock::{ErrorKind, Locks, Severity};
use test_servers::libtest_mimic::Trial;
use test_servers::{Proxy, Redis, RedisCluster, RedisOptions, RedisSentinel, closed_port};
use tokio::time::sleep;

use crate::support::*;

pub(crate) fn trials() -> Vec<Trial> {
    let trials = [
        trials!("redis", RedisReplica:
            nothing_counts_until_a_replica_has_it,
            waits_for_a_slow_replica_do_not_add_up,
            calls_that_are_no_longer_polled_hold_up_no_others,
            a_run_that_is_no_longer_polled_holds_up_no_others,
        ),
        trials!("redis_sentinel", RedisSentinel:
            holders_and_waiters_follow_the_sentinels,
            a_holder_on_a_deposed_primary_is_told,
            with_replicas_a_holder_is_told_before_the_next_enters,
            clients_leave_a_frozen_primary_and_a_frozen_sentinel,
            a_url_that_does_not_fit_the_sentinels_is_refused,
            diagnose_asks_every_sentinel,
        ),
        trials!("redis_cluster", RedisCluster:
            names_with_braces_work_and_are_distinct,
            locks_and_records_follow_a_moving_slot,
            a_writer_that_is_redirected_twice_does_not_pass_a_reader,
            holders_and_waiters_follow_a_shards_failover,
            a_takeover_without_the_lock_tells_its_holder,
            a_frozen_shard_costs_only_its_own_locks,
            diagnose_asks_every_seed,
        ),
    ];
    trials.into_iter().flatten().collect()
}

async fn pair(url: &str, options: &str) -> Verdict<(Locks, Locks)> {
    Ok((connect(url, options).await?, connect(url, options).await?))
}

async fn nothing_counts_until_a_replica_has_it() -> Verdict {
    let primary = Redis::launch().await?;
    let replica = Redis::launch_with(RedisOptions::new().replica_of(primary.port())).await?;
    replica.wait_for_replication().await?;
    works(&primary.url(), "replicas=1").await?;
    let locks = connect(&primary.url(), "replicas=1&lease=120s&io_timeout=2s").await?;
    assert_eq!(finding(&locks, "failover").await?.severity, Severity::Good);
    let guard = locks.lock("held").await?;
    assert_eq!(locks.record::<u32>("count").get().await?, None);

    // A frozen replica still counts for what it has confirmed, such as this client's last write.
    replica.pause().await?;
    connect(&primary.url(), "").await?.record("count").update(|_| 7).await?;
    let record = locks.record::<u32>("count");
    let (read, grant, token) =
        tokio::join!(record.get(), locks.lock("job").into_future(), guard.fence());
    let error = expect_kind(read, ErrorKind::Unavailable)?;
    assert!(error.to_string().contains("`replicas`"), "{error}");
    expect_kind(grant, ErrorKind::Unavailable)?;
    expect_kind(token, ErrorKind::Unavailable)?;

    replica.resume().await?;
    assert_eq!(record.get().await?, Some(7));
    assert!(locks.lock("job").try_now().await?.is_some());
    Ok(guard.release().await?)
}

/// Callers share a `WAIT`, and a `status` of one name.
async fn calls_that_are_no_longer_polled_hold_up_no_others() -> Verdict {
    let primary = Redis::launch().await?;
    let replica = Redis::launch_with(RedisOptions::new().replica_of(primary.port())).await?;
    replica.wait_for_replication().await?;
    let locks = connect(&primary.url(), "replicas=1&lease=120s&io_timeout=60s").await?;
    let calls = async |name: String| {
        locks.lock(&name).await?.release().await?;
        locks.record::<u32>(&name).get().await?;
        locks.status("shared").await
    };
    let mut kept = Vec::new();
    for polls in 1.. {
        let (mut call, mut outcome) = (Box::pin(calls(polls.to_string())), None);
        for _ in 0..polls {
            outcome = outcome.or_else(|| call.as_mut().now_or_never());
            sleep(Duration::from_millis(10)).await;
        }
        kept.push(call);
        within(PROMPTLY, "the other calls", calls("other".to_owned())).await??;
        if outcome.transpose()?.is_some() {
            break;
        }
    }
    Ok(())
}

/// Now and then a `once` tests whether one server has all the keys, and the others wait for the result.
async fn a_run_that_is_no_longer_polled_holds_up_no_others() -> Verdict {
    let server = Redis::launch().await?;
    // With a run beforehand and without, so that the test falls to either of the two callers.
    for earlier in 0..2 {
        let locks = connect(&server.url(), "lease=120s&io_timeout=60s").await?;
        let run = async || {
            let name = fastrand::u64(..).to_string();
            locks.once(name).run(async |_| Ok::<_, String>(7)).await
        };
        for _ in 0..earlier {
            run().await??;
        }
        for _ in 0..100 {
            let mut kept = Box::pin(run());
            let at_once = kept.as_mut().now_or_never();
            assert_eq!(within(PROMPTLY, "another run", run()).await???.value, 7);
            if at_once.is_none() {
                kept.await??;
            }
        }
    }
    Ok(())
}

async fn waits_for_a_slow_replica_do_not_add_up() -> Verdict {
    let primary = Redis::launch().await?;
    let proxy = Proxy::new("127.0.0.1", primary.port())?;
    let replica = Redis::launch_with(RedisOptions::new().replica_of(proxy.port())).await?;
    replica.wait_for_replication().await?;
    let locks = connect(&primary.url(), "replicas=1&lease=4s").await?;
    proxy.set_latency(Duration::from_millis(50));
    let guard = locks.lock("held").await?;
    // One WAIT each would block a connection for 20 s a round.
    let started = Instant::now();
    let churn = async |task: u32| {
        while started.elapsed() < Duration::from_secs(5) {
            within(PROMPTLY, "a grant", locks.lock(task.to_string())).await??.release().await?;
        }
        Verdict::Ok(())
    };
    try_join_all((0..200).map(churn)).await?;
    Ok(guard.release().await?)
}

async fn holders_and_waiters_follow_the_sentinels() -> Verdict {
    let servers = RedisSentinel::launch().await?;
    let (a, b) = pair(&servers.url(), "replicas=2&lease=120s").await?;
    a.record("count").update(|_| 7).await?;
    let guard = a.lock("job").await?;
    let token = guard.fence().await?;
    let waiter = queue_up(&b, "job").await?;
    let primary = servers.fail_over().await?;
    has_subscribers(primary, 1).await?;
    // The deposed primary must rejoin before two replicas can confirm anything.
    servers.wait_until_settled().await?;
    guard.release().await?;
    assert!(enters(waiter).await?.fence().await? > token);
    assert_eq!(a.record::<u32>("count").get().await?, Some(7));
    Ok(())
}

async fn a_holder_on_a_deposed_primary_is_told() -> Verdict {
    let servers = RedisSentinel::launch().await?;
    let (a, b) = pair(&servers.url(), "lease=6s").await?;
    assert_eq!(finding(&a, "failover").await?.severity, Severity::Warning);
    servers.block_replication().await?;
    let guard = a.lock("job").await?;
    let primary = servers.fail_over().await?;
    // The old primary would go on renewing it for 10 s, and then it would have to run out.
    within(Duration::from_secs(4), "the loss", guard.lost()).await?;
    let next = b.lock("job").await?;
    assert!(keys(primary).await?.contains(&key("job")));
    expect_kind(guard.release().await, ErrorKind::Lost)?;
    Ok(next.release().await?)
}

async fn with_replicas_a_holder_is_told_before_the_next_enters() -> Verdict {
    let servers = RedisSentinel::launch().await?;
    let a = connect(&servers.url(), "replicas=1&lease=4s&io_timeout=2s").await?;
    let guard = a.lock("job").await?;
    servers.block_replication().await?;
    expect_kind(a.lock("other").await, ErrorKind::Unavailable)?;
    servers.fail_over().await?;
    let next = connect(&servers.url(), "").await?.lock("job").await?;
    assert!(!guard.is_held());
    Ok(next.release().await?)
}

async fn clients_leave_a_frozen_primary_and_a_frozen_sentinel() -> Verdict {
    let servers = RedisSentinel::launch().await?;
    let (a, b) = pair(&servers.url(), "replicas=1&lease=120s&io_timeout=90s").await?;
    let guard = a.lock("job").await?;
    servers.primary().await?.pause().await?;
    assert!(
        within(Duration::from_secs(60), "an answer", b.lock("job").try_now()).await??.is_none()
    );
    servers.sentinels()[0].pause().await?;
    let late = within(PROMPTLY, "a client", connect(&servers.url(), "io_timeout=90s")).await??;
    guard.release().await?;
    assert!(late.lock("job").try_now().await?.is_some());
    Ok(())
}

async fn a_url_that_does_not_fit_the_sentinels_is_refused() -> Verdict {
    let servers = RedisSentinel::launch().await?;
    let (sentinel, server) = (servers.sentinels()[0].port(), servers.servers()[0].port());
    for (url, remedy) in [
        (servers.url() + "-typo", "sentinel monitor"),
        (format!("redis://127.0.0.1:{sentinel}"), "redis+sentinel://"),
        (format!("redis+sentinel://127.0.0.1:{server}/locks"), "not a sentinel"),
        (format!("redis+cluster://127.0.0.1:{server}"), "not in a cluster"),
    ] {
        let error = expect_kind(connect(&url, "").await, ErrorKind::InvalidInput)?;
        assert!(error.to_string().contains(remedy), "{error}");
    }
    works(&(servers.url() + "/2"), "").await
}

/// Puts two hosts in place of `HOSTS` in `url`. `foreign` is a port of another deployment.
async fn diagnose_asks_every_host(url: &str, [own, another, foreign]: [u16; 3]) -> Verdict {
    for (second, severity) in
        [(another, Severity::Good), (closed_port(), Severity::Warning), (foreign, Severity::Unsafe)]
    {
        let url = url.replace("HOSTS", &format!("127.0.0.1:{own},127.0.0.1:{second}"));
        let hosts = finding(&connect(&url, "").await?, "hosts").await?;
        assert_eq!(hosts.severity, severity, "{hosts:?}");
        assert!(hosts.detail.contains(&second.to_string()), "{hosts:?}");
    }
    Ok(())
}

async fn diagnose_asks_every_sentinel() -> Verdict {
    let (ours, theirs) = tokio::try_join!(RedisSentinel::launch(), RedisSentinel::launch())?;
    let hosts = [&ours.sentinels()[0], &ours.sentinels()[1], &theirs.sentinels()[0]];
    diagnose_asks_every_host("redis+sentinel://HOSTS/locks", hosts.map(|host| host.port())).await
}

async fn diagnose_asks_every_seed() -> Verdict {
    let (ours, theirs) = tokio::try_join!(RedisCluster::launch(), RedisCluster::launch())?;
    let hosts = [&ours.servers()[0], &ours.servers()[4], &theirs.servers()[0]];
    diagnose_asks_every_host("redis+cluster://HOSTS", hosts.map(|host| host.port())).await
}

async fn names_with_braces_work_and_are_distinct() -> Verdict {
    let cluster = RedisCluster::launch().await?;
    expect_kind(connect(&cluster.servers()[0].url(), "").await, ErrorKind::InvalidInput)?;
    // One replica is enough of a seed.
    let url = format!("redis+cluster://127.0.0.1:{}", cluster.servers()[5].port());
    let (a, b) = pair(&url, LONG).await?;
    let mut names = ["a", "{a}", "a{b}c", "{}", "}x", "x{", "a}:queue"];
    let guard = within(PROMPTLY, "all the names", a.lock_all(names)).await??;
    names.sort_unstable();
    assert_eq!(Vec::from_iter(b.list().await?.into_iter().map(|status| status.name)), names);
    guard.release().await?;
    for name in names {
        exercise([&a, &b], name, async || Ok(())).await?;
    }
    for server in cluster.servers() {
        let redirects = server.command(&["INFO", "errorstats"]).await?.field("errorstat_MOVED");
        assert_eq!(redirects, None, "the client's slots differ from the server's");
    }
    Ok(())
}

async fn locks_and_records_follow_a_moving_slot() -> Verdict {
    let cluster = RedisCluster::launch().await?;
    let (a, b) = pair(&cluster.url(), "lease=4s").await?;
    // Names that agree up to a closing brace share a slot.
    let slot = cluster.slot_of(&key("}")).await?;
    let (kept, released) = (a.lock("}kept").await?, a.lock("}released").shared().await?);
    let target = cluster.begin_migration(slot).await?;
    released.release().await?;
    let taken = b.lock("}released").await?;
    assert!(a.lock("}released").try_now().await?.is_none());
    let waiter = queue_up(&a, "}released").await?;
    taken.release().await?;
    let taken = enters(waiter).await?;
    sleep(Duration::from_secs(5)).await;
    cluster.finish_migration(slot, target).await?;
    assert!(b.lock("}kept").try_now().await?.is_none());
    kept.release().await?;
    taken.release().await?;

    let slot = cluster.slot_of("polylock:{default:r:}").await?;
    let add = async |name| a.record(name).update(|old: Option<u32>| old.unwrap_or(0) + 1).await;
    assert_eq!(add("}old").await?, 1);
    let target = cluster.begin_migration(slot).await?;
    assert_eq!((add("}old").await?, add("}new").await?), (2, 1));
    cluster.finish_migration(slot, target).await?;
    assert_eq!((add("}old").await?, add("}new").await?), (3, 2));
    Ok(())
}

async fn a_writer_that_is_redirected_twice_does_not_pass_a_reader() -> Verdict {
    let cluster = RedisCluster::launch().await?;
    let (a, b) = pair(&with_options(&cluster.url(), LONG), "io_timeout=60s").await?;
    let slot = cluster.slot_of(&key("job")).await?;
    let second = cluster.begin_migration(slot).await?;
    let reader = a.lock("job").shared().await?;

    // The writer's call waits at the second node until the slot is on its way to the third.
    second.command(&["CLIENT", "PAUSE", "60000", "WRITE"]).await?;
    let writer = tokio::spawn(b.lock("job").try_now());
    let count = async |section, field| -> Verdict<_> {
        Ok(second.command(&["INFO", section]).await?.field(field))
    };
    let is_paused = async || Ok(count("clients", "blocked_clients").await?.as_deref() == Some("1"));
    eventually(PROMPTLY, "the writer's call", is_paused).await?;
    cluster.finish_migration(slot, second).await?;
    let third = cluster.begin_migration(slot).await?;
    second.command(&["CLIENT", "UNPAUSE"]).await?;
    let has_gone_on = async || {
        Ok(writer.is_finished() || count("errorstats", "errorstat_TRYAGAIN").await?.is_some())
    };
    eventually(PROMPTLY, "the writer to go on", has_gone_on).await?;

    cluster.finish_migration(slot, third).await?;
    let entered = within(IN_TIME, "the writer", writer).await???;
    assert!(entered.is_none(), "a writer entered beside a reader");
    Ok(reader.release().await?)
}

async fn holders_and_waiters_follow_a_shards_failover() -> Verdict {
    let cluster = RedisCluster::launch().await?;
    let a = connect(&with_options(&cluster.url(), LONG), "replicas=1&io_timeout=30s").await?;
    let b = connect(&cluster.url(), "lease=6s&io_timeout=30s").await?;
    let guard = a.lock("job").await?;
    let waiter = queue_up(&b, "job").await?;
    let slot = cluster.slot_of(&key("job")).await?;
    cluster.fail_over(slot).await?;
    assert!(a.status("job").await?.is_held());
    cluster.wait_until_settled().await?;
    guard.fence().await?;
    cluster.primary_of(slot).await?.crash().await?;
    assert!(!waiter.is_finished());
    guard.release().await?;
    within(IN_TIME, "the waiter", waiter).await???.release().await?;
    Ok(())
}

async fn a_takeover_without_the_lock_tells_its_holder() -> Verdict {
    let cluster = RedisCluster::launch().await?;
    let (a, b) = pair(&cluster.url(), "lease=6s").await?;
    let careful = connect(&cluster.url(), "replicas=1&io_timeout=2s").await?;
    cluster.block_replication().await?;
    expect_kind(careful.lock("other").await, ErrorKind::Unavailable)?;
    let guard = a.lock("job").await?;
    cluster.fail_over(cluster.slot_of(&key("job")).await?).await?;
    within(Duration::from_secs(4), "the loss", guard.lost()).await?;
    Ok(b.lock("job").await?.release().await?)
}

async fn a_frozen_shard_costs_only_its_own_locks() -> Verdict {
    let cluster =
        RedisCluster::launch_with(RedisOptions::new().config("cluster-node-timeout 60000"));
    let cluster = cluster.await?;
    let locks = connect(&cluster.url(), "lease=4s").await?;
    let guards = try_join_all((0..30).map(|n| locks.lock(n.to_string()).into_future())).await?;
    let frozen = &cluster.servers()[0];
    let on_frozen = keys(frozen).await?;
    frozen.pause().await?;
    let lost = || Vec::from_iter((0..30).filter(|&n| !guards[n].is_held()));
    eventually(IN_TIME, "the losses", async || Ok(lost().len() >= on_frozen.len())).await?;
    sleep(Duration::from_secs(4)).await;
    assert!(!on_frozen.is_empty());
    assert!(lost().iter().all(|n| on_frozen.contains(&key(&n.to_string()))), "{:?}", lost());
    Ok(())
}
