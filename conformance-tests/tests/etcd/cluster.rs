//! Three members, mostly with the default `lease` and `io_timeout`.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use futures_util::future::try_join_all;
use test_servers::EtcdCluster;

use crate::support::*;

trials! { EtcdCluster:
    locks_outlast_a_killed_leader,
    locks_outlast_a_leader_that_is_cut_off_from_its_peers,
    locks_outlast_a_frozen_leader,
    locks_outlast_a_frozen_follower,
    busy_clients_see_no_error_while_the_leader_changes,
    a_write_that_was_lost_with_the_leader_is_repeated_once_the_next_is_known,
    a_holder_that_reaches_only_a_cut_off_leader_is_told_before_another_enters,
}

/// A client that is connected to `member`, and knows of the others.
async fn client_on(cluster: &EtcdCluster, member: &Etcd) -> Verdict<(Locks, Vec<Proxy>)> {
    let (proxies, url) = Proxy::for_each_host(&cluster.url())?;
    let others =
        cluster.members().iter().zip(&proxies).filter(|(it, _)| it.port() != member.port());
    others.clone().for_each(|(_, proxy)| proxy.refuse());
    let locks = client(&url, "").await?;
    others.for_each(|(_, proxy)| proxy.heal());
    Ok((locks, proxies))
}

fn follower_of<'a>(cluster: &'a EtcdCluster, leader: &Etcd) -> Verdict<&'a Etcd> {
    Ok(cluster.members().iter().find(|it| it.port() != leader.port()).ok_or("no follower")?)
}

/// Checks that a holder and a waiter on `member` go on elsewhere after `fault`.
async fn outlast(
    cluster: &EtcdCluster,
    member: &Etcd,
    fault: impl Future<Output = test_servers::Result<()>>,
) -> Verdict {
    let (a, b) = (client_on(cluster, member).await?, client_on(cluster, member).await?);
    let guard = a.0.lock("x").await?;
    let (token, next) = (guard.fence().await?, tokio::spawn(b.0.lock("x").into_future()));
    has_keys(member, "polylock/default/locks/", 2).await?;
    fault.await?;
    sleep(Duration::from_secs(12)).await;
    guard.check()?;
    assert!(!next.is_finished(), "the wait has ended: {:?}", next.await);
    // A client can also connect while the member is out.
    assert!(client(&cluster.url(), "").await?.lock("x").try_now().await?.is_none());
    guard.release().await?;
    assert!(within(PROMPTLY, "the waiter", next).await???.fence().await? > token);
    Ok(())
}

async fn locks_outlast_a_killed_leader() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let leader = cluster.leader(None).await?;
    outlast(&cluster, leader, leader.crash()).await
}

async fn locks_outlast_a_leader_that_is_cut_off_from_its_peers() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let leader = cluster.leader(None).await?;
    outlast(&cluster, leader, cluster.isolate(leader)).await
}

async fn locks_outlast_a_frozen_leader() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let leader = cluster.leader(None).await?;
    outlast(&cluster, leader, leader.pause()).await
}

async fn locks_outlast_a_frozen_follower() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let follower = follower_of(&cluster, cluster.leader(None).await?)?;
    outlast(&cluster, follower, follower.pause()).await
}

async fn a_write_that_was_lost_with_the_leader_is_repeated_once_the_next_is_known() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let leader = cluster.leader(None).await?;
    // Silence alone would be noticed only after half a minute.
    let a = client(&follower_of(&cluster, leader)?.url(), "lease=120s&io_timeout=120s").await?;
    let guard = a.lock("x").await?;
    leader.pause().await?;
    let release = tokio::spawn(guard.release());
    cluster.leader(Some(leader)).await?;
    a.status("y").await?;
    // etcd itself gives up on the write after seven seconds.
    Ok(within(Duration::from_secs(3), "the release", release).await???)
}

async fn a_holder_that_reaches_only_a_cut_off_leader_is_told_before_another_enters() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let leader = cluster.leader(None).await?;
    let a = client(&leader.url(), "lease=3s&io_timeout=3s").await?;
    let stale = a.lock("x").await?;
    let token = stale.fence().await?;
    cluster.isolate(leader).await?;
    let b = client(&cluster.leader(Some(leader)).await?.url(), UNHURRIED).await?;
    let guard = b.lock("x").timeout(PROMPTLY * 2).await?;
    assert!(!stale.is_held() && guard.fence().await? > token);
    fails(a.lock("y").try_now().await, Unavailable, "no leader")?;
    cluster.heal();
    cluster.wait_until_settled().await?;
    assert!(a.lock("x").try_now().await?.is_none());
    Ok(guard.release().await?)
}

async fn busy_clients_see_no_error_while_the_leader_changes() -> Verdict {
    let cluster = EtcdCluster::launch().await?;
    let clients = try_join_all(cluster.members().iter().map(|it| client_on(&cluster, it))).await?;
    let (must_stop, runs) = (AtomicBool::new(false), AtomicU32::new(0));
    let task = async |n: usize| {
        let (locks, mut round) = (&clients[n % 3].0, 0);
        while !must_stop.load(SeqCst) {
            let guard = locks.lock(n.to_string()).await?;
            guard.fence().await?;
            let work = async |_| Verdict::Ok(runs.fetch_add(1, SeqCst));
            let outcome = locks.once(format!("{n} {round}")).at_most_once().run(work).await??;
            outcome.store_error.map_or(Ok(()), Err)?;
            guard.release().await?;
            sleep(Duration::from_millis(100)).await;
            round += 1;
        }
        Verdict::Ok(round)
    };
    let makes_progress = async || {
        let goal = runs.load(SeqCst) + 60;
        eventually(PROMPTLY * 2, "more runs", async || Ok(runs.load(SeqCst) >= goal)).await
    };
    let faults = async {
        makes_progress().await?;
        cluster.move_leader(cluster.leader(None).await?).await?;
        makes_progress().await?;
        cluster.leader(None).await?.crash().await?;
        makes_progress().await?;
        must_stop.store(true, SeqCst);
        Ok(())
    };
    let (rounds, ()) = tokio::try_join!(try_join_all((0..30).map(task)), faults)?;
    assert_eq!(rounds.iter().sum::<u32>(), runs.load(SeqCst));
    Ok(())
}
