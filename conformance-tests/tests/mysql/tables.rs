//! The tables, and the rights that each call needs.

use futures_util::future::try_join_all;

use crate::site::prelude::*;

trials! {
    locks_need_no_right_and_a_refusals_script_grants_the_rest: BOTH,
    the_list_of_locks_says_what_it_needs: BOTH,
    clients_that_race_to_make_the_tables_all_succeed: BOTH,
    a_url_without_a_database_uses_one_of_polylocks_own: BOTH,
    a_database_may_have_any_letters_in_its_name: BOTH,
    rows_of_format_1_open: BOTH,
}

async fn locks_need_no_right_and_a_refusals_script_grants_the_rest(t: Site) -> Verdict {
    // The login needs some right in the database.
    t.sql("REVOKE ALL ON {name}.* FROM {name}; CREATE TABLE theirs (a INT); GRANT SELECT ON theirs TO {name}").await?;
    let a = t.client("").await?;
    let guard = take(a.lock("x")).await?;
    assert!(a.status("x").await?.is_held());
    let refusal = expect_kind(guard.fence().await, Denied)?.to_string();
    t.sql(refusal.split_once('\n').ok_or("the refusal has no script")?.1).await?;
    guard.fence().await?;
    a.record("r").update(|_| 1).await?;
    Ok(guard.release().await?)
}

async fn the_list_of_locks_says_what_it_needs(t: Site) -> Verdict {
    let (t, is_mysql) = (t.on_own_server().await?, t.kind == Kind::Mysql);
    if !is_mysql {
        t.sql("UNINSTALL SONAME 'metadata_lock_info'").await?;
    }
    let a = t.client("").await?;
    let _guard = take(a.lock("x")).await?;
    assert_eq!(a.status("x").await?.holders[0].pid, None);
    let refusal = expect_kind(a.list().await, Denied)?.to_string();
    let (named, remedy) = match is_mysql {
        true => ("metadata_locks", "GRANT SELECT ON performance_schema.metadata_locks TO {name}"),
        false => (
            "INSTALL SONAME",
            "INSTALL SONAME 'metadata_lock_info'; GRANT PROCESS ON *.* TO {name}",
        ),
    };
    assert!(refusal.contains(named), "{refusal}");
    t.sql(remedy).await?;
    let list = t.client("").await?.list().await?;
    assert_eq!((list.len(), list[0].holders[0].pid), (1, Some(std::process::id())));
    Ok(())
}

async fn clients_that_race_to_make_the_tables_all_succeed(t: Site) -> Verdict {
    let clients = try_join_all((0..8).map(|_| t.client(""))).await?;
    // MySQL finds a deadlock in only some of the races.
    for _ in 0..20 {
        let guards = clients.iter().zip(0..).map(|(of, n)| take(of.lock(n.to_string())));
        let guards = try_join_all(guards).await?;
        let mut tokens = try_join_all(guards.iter().map(|guard| guard.fence())).await?;
        tokens.sort_unstable();
        tokens.dedup();
        assert_eq!(tokens.len(), 8);
        try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
        t.sql("DROP TABLE {name}.polylock_tokens_v1, {name}.polylock_records_v1").await?;
    }
    Ok(())
}

async fn a_url_without_a_database_uses_one_of_polylocks_own(t: Site) -> Verdict {
    let url = |database| t.server.url().replace("/app", database);
    let a = polylock::connect(&url("")).await?;
    a.record("r").update(|_| 7).await?;
    let (_guard, b) = (take(a.lock("x")).await?, polylock::connect(&url("/polylock")).await?);
    assert_eq!((b.record("r").get().await?, is_free(b.lock("x")).await?), (Some(7), false));
    Ok(())
}

async fn a_database_may_have_any_letters_in_its_name(t: Site) -> Verdict {
    t.sql("CREATE DATABASE `café`").await?;
    let a = polylock::connect(&t.server.url().replace("/app", "/caf%C3%A9")).await?;
    a.record("r").update(|_| "🔒".to_owned()).await?;
    assert!(t.sql("SELECT body FROM `café`.polylock_records_v1").await?.contains('🔒'));
    assert_eq!(a.record("r").get().await?, Some("🔒".to_owned()));
    Ok(())
}

async fn rows_of_format_1_open(t: Site) -> Verdict {
    t.sql(include_str!("rows_v1.sql")).await?;
    let a = t.client("").await?;
    assert_eq!(a.record("kept").get().await?, Some("é".to_owned()));
    assert_eq!(a.record::<String>("expired").get().await?, None);
    let replay = a.once("invoice:7").run(async |_| Err::<u32, _>("it ran again")).await??;
    assert_eq!((replay.value, replay.replayed), (1234, true));
    assert_eq!(take(a.lock("x")).await?.fence().await?, 9_000_000_000_000_001);
    Ok(())
}
