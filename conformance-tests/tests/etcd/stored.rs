//! The keys and values that every release must go on writing and reading.

use polylock::{Mode, Party};

use crate::support::*;

trials! { Etcd:
    locks_have_these_keys_and_values,
    tokens_and_records_have_these_keys_and_values,
    what_the_first_release_stored_is_read,
    a_value_that_polylock_did_not_write_is_invalid_data,
    tokens_rise_while_their_counter_is_deleted,
    a_busy_lock_uses_its_keys_again,
}

/// All keys and values, with `#` for each word of 16 or 32 hex digits.
async fn dump(etcd: &Etcd) -> Verdict<Vec<String>> {
    let mask = |word: &str| {
        let digits = word.trim_end_matches(['-', ' ']);
        let is_id =
            matches!(digits.len(), 16 | 32) && digits.bytes().all(|it| it.is_ascii_hexdigit());
        if is_id { word.replace(digits, "#") } else { word.to_owned() }
    };
    let listing = etcd.etcdctl(&["get", "--prefix", ""]).await?;
    Ok(listing.lines().map(|line| line.split_inclusive(['-', ' ']).map(mask).collect()).collect())
}

async fn locks_have_these_keys_and_values() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let a = client(&etcd.url(), "namespace=shop&prefix=/app/").await?;
    let _guards =
        [a.lock("a/b%2F é").await?, a.lock("a").shared().await?, a.semaphore("s", 1).await?];
    let _raw = a.raw("raw/key").await?;
    a.flush().await;
    let value = format!("# {} {}", Party::this_host(), std::process::id());
    let keys = [
        "/app/polylock/shop/locks/l:a%2Fb%252F é/w-#-0",
        "/app/polylock/shop/locks/l:a/r-#-0",
        "/app/polylock/shop/locks/s0:s/w-#-0",
        "raw/key/w-#-0",
    ];
    assert_eq!(dump(&etcd).await?, keys.map(|key| [key, &value]).concat());
    let names: Vec<_> = a.list().await?.into_iter().map(|status| status.name).collect();
    assert_eq!(names, ["a", "a/b%2F é", "s"]);
    Ok(())
}

async fn tokens_and_records_have_these_keys_and_values() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let a = client(&etcd.url(), UNHURRIED).await?;
    let token = a.lock("x").await?.fence().await?;
    a.record("a/b").update(|_| 7).await?;
    a.flush().await;
    let stored = [
        ["polylock/default/records/r:a%2Fb", r#"# {"format":1,"value":7}"#],
        ["polylock/default/tokens/1", ""],
        ["polylock/default/tokens/offset", &format!("{:019}", token - 1)],
    ];
    assert_eq!(dump(&etcd).await?, stored.concat());
    Ok(())
}

async fn what_the_first_release_stored_is_read() -> Verdict {
    const ID: &str = "0123456789abcdef0123456789abcdef";
    let etcd = Etcd::launch("").await?;
    for (key, value) in [
        ("tokens/offset", "0009000000000000000".to_owned()),
        ("tokens/1", String::new()),
        ("tokens/64", String::new()),
        ("tokens/64", String::new()),
        ("records/r:count", format!(r#"{ID} {{"format":1,"value":41}}"#)),
        ("records/o:job", format!(r#"{ID} {{"format":1,"run":"done","value":"paid"}}"#)),
        ("locks/l:x/r-0123456789abcdef-0", format!("{ID} old-host 77")),
    ] {
        etcd.etcdctl(&["put", &format!("polylock/default/{key}"), &value]).await?;
    }
    let a = client(&etcd.url(), UNHURRIED).await?;
    assert_eq!(a.lock("y").await?.fence().await?, 9_000_000_000_000_130);
    assert_eq!(a.record("count").update(|old| old.unwrap_or(0) + 1).await?, 42);
    assert_eq!(a.once("job").get().await?, Some("paid".to_owned()));
    let holder = a.status("x").await?.holders.remove(0);
    assert_eq!(
        (holder.mode, holder.host, holder.pid),
        (Mode::Shared, Some("old-host".into()), Some(77))
    );
    assert!(a.lock("x").try_now().await?.is_none());
    assert!(a.lock("x").shared().try_now().await?.is_some());
    Ok(())
}

async fn a_value_that_polylock_did_not_write_is_invalid_data() -> Verdict {
    let etcd = Etcd::launch("").await?;
    for key in ["polylock/default/tokens/offset", "polylock/default/records/r:x"] {
        etcd.etcdctl(&["put", key, "7"]).await?;
    }
    let a = client(&etcd.url(), UNHURRIED).await?;
    fails(a.lock("x").await?.fence().await, InvalidData, "default/tokens/offset")?;
    fails(a.record::<u8>("x").get().await, InvalidData, "records/r:x")
}

async fn tokens_rise_while_their_counter_is_deleted() -> Verdict {
    let etcd = Etcd::launch("").await?;
    // Once these tokens are gone, an offset that counts on them is half an hour behind.
    etcd.etcdctl(&["put", "polylock/default/tokens/2147483648", ""]).await?;
    let (proxy, url) = Proxy::for_url(&etcd.url())?;
    let a = client(&url, UNHURRIED).await?;
    let earlier = a.lock("x").await?.fence().await?;
    let guard = a.lock("x").await?;
    // The read takes one second to arrive, and the write two more.
    proxy.set_latency(Duration::from_secs(1));
    let delete = async {
        sleep(Duration::from_millis(1500)).await;
        etcd.etcdctl(&["del", "--prefix", "polylock/default/tokens/"]).await?;
        proxy.heal();
        Verdict::Ok(())
    };
    let (later, deleted) = tokio::join!(guard.fence(), delete);
    assert!(later? > earlier);
    deleted
}

/// Each key that was ever used slows the lock down until the next compaction.
async fn a_busy_lock_uses_its_keys_again() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let (a, mut keys) = (client(&etcd.url(), UNHURRIED).await?, Vec::new());
    for _ in 0..5 {
        let guard = a.lock("x").await?;
        keys.extend(etcd.keys("polylock/default/locks/").await?);
        guard.release().await?;
    }
    assert_eq!(keys, vec![keys[0].clone(); 5]);
    Ok(())
}
