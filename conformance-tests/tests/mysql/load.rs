//! An API server's ordinary load, with no option set.

use futures_util::future::try_join_all;

use crate::busy;
use crate::site::prelude::*;

trials! {
    a_thousand_tasks_each_take_a_lock_and_run_a_once_inside_a_lock: BOTH,
    a_thousand_runs_at_the_same_moment_need_at_most_20_connections: BOTH,
    a_semaphore_of_100_admits_100_in_one_client: BOTH,
    six_clients_that_want_too_many_connections_back_off: BOTH,
    one_connection_is_enough_on_a_full_server: BOTH,
}

async fn a_thousand_tasks_each_take_a_lock_and_run_a_once_inside_a_lock(t: Site) -> Verdict {
    busy::nested_locks_and_once(&t.client("").await?).await
}

async fn a_thousand_runs_at_the_same_moment_need_at_most_20_connections(t: Site) -> Verdict {
    busy::simultaneous_runs(&t.url("")).await
}

async fn a_semaphore_of_100_admits_100_in_one_client(t: Site) -> Verdict {
    let (a, b) = (t.client("").await?, t.client("").await?);
    let _permits = try_join_all((0..100).map(|_| take(a.semaphore("api", 100)))).await?;
    assert!(!is_free(b.semaphore("api", 100)).await?);
    Ok(())
}

async fn six_clients_that_want_too_many_connections_back_off(t: Site) -> Verdict {
    let t = t.on_own_server().await?;
    t.sql("SET GLOBAL max_connections = 60").await?;
    busy::six_clients_on_a_full_server(&t.url(""), 60).await?;
    let refusals = t.sql("SHOW GLOBAL STATUS LIKE 'Connection_errors_max_connections'").await?;
    assert_ne!(refusals.split('\t').nth(1).ok_or("no counter")?, "0", "no login was refused");
    Ok(())
}

async fn one_connection_is_enough_on_a_full_server(t: Site) -> Verdict {
    let admins = t.server.url().replace("/app", &format!("/{}", t.name));
    t.sql("ALTER USER {name} WITH MAX_USER_CONNECTIONS 1").await?;
    busy::all_kinds_of_call(&t.client("").await?, &polylock::connect(&admins).await?).await
}
