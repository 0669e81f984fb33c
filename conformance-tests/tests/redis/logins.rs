//! Passwords, rights, TLS and sockets.

use conformance_tests::{Verdict, eventually, expect_kind, with_options};
use polylock::{ErrorKind, Severity};
use test_servers::libtest_mimic::Trial;
use test_servers::{Redis, RedisCluster, RedisOptions, RedisSentinel, Redlock, certificates};
use tokio::net::{TcpStream, UnixListener};

use crate::rotation::follows_its_authority;
use crate::support::*;

const PASSWORD: &str = "Qz1@:/?#%;={} Qz2";

pub(crate) fn trials() -> Vec<Trial> {
    let trials = [
        trials!("redis", Redis:
            an_awkward_password_works_and_is_never_shown,
            a_server_that_quotes_the_login_is_not_quoted,
            a_changed_password_is_denied_until_it_is_restored,
            a_user_limited_to_the_keys_works_by_polling,
            a_user_without_the_keys_is_denied,
            a_prefix_keeps_keys_and_channels_within_a_users_rights,
            other_clients_tuning_is_passed_over,
            the_wrong_scheme_suggests_the_other,
            a_server_that_speaks_tls_is_never_said_to_lack_it,
            a_unix_socket_works,
            tls_checks_the_authority_and_the_host,
            a_changed_authority_needs_no_restart,
            a_client_certificate_is_presented,
        ),
        trials!("redis_sentinel", RedisSentinel:
            tls_and_users_work_with_sentinels,
            a_primarys_address_is_verified_by_the_sentinels_name,
        ),
        trials!("redis_cluster", RedisCluster:
            tls_and_users_work_in_a_cluster,
            a_nodes_address_is_verified_by_the_seeds_name,
        ),
        trials!("redlock", Redlock: tls_and_users_work_with_redlock),
    ];
    trials.into_iter().flatten().collect()
}

fn trust() -> Verdict<String> {
    Ok(format!("ssl_ca_certs={}", certificates()?.ca.display()))
}

fn assert_hidden(error: &polylock::Error) {
    assert!(!format!("{error} {error:?}").contains("Qz"), "{error}");
}

async fn an_awkward_password_works_and_is_never_shown() -> Verdict {
    let server = Redis::launch_with(RedisOptions::new().password(PASSWORD)).await?;
    works(&server.url(), "").await?;
    let bare = format!("redis://127.0.0.1:{}", server.port());
    let locks = bare.parse::<polylock::Config>()?.password(PASSWORD).connect().await?;
    assert!(!format!("{locks:?}").contains("Qz"));
    for url in [bare, server.url().replace("Qz1", "Qz3"), server.url().replace("//:", "//eve:")] {
        assert_hidden(&expect_kind(connect(&url, "").await, ErrorKind::Denied)?);
    }
    Ok(())
}

async fn a_server_that_quotes_the_login_is_not_quoted() -> Verdict {
    let server = Redis::launch().await?;
    let url = server.url().replace("//", "//:Qz1@");
    assert_hidden(&expect_kind(connect(&url, "").await, ErrorKind::Denied)?);
    let echo = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("redis://:Qz1@{}", echo.local_addr()?);
    let answer = async {
        let (mut stream, _) = echo.accept().await?;
        let reply = b"-ERR unknown command 'AUTH', with args beginning with: 'Qz1'\r\n-ERR no\r\n";
        tokio::io::AsyncReadExt::read_u8(&mut stream).await?;
        tokio::io::AsyncWriteExt::write_all(&mut stream, reply).await.map(|()| stream)
    };
    let (refusal, _stream) = tokio::join!(connect(&url, ""), answer);
    assert_hidden(&expect_kind(refusal, ErrorKind::Denied)?);
    Ok(())
}

async fn a_changed_password_is_denied_until_it_is_restored() -> Verdict {
    let server = Redis::launch_with(RedisOptions::new().user("app", "Qz1")).await?;
    let locks = connect(&server.url(), LONG).await?;
    server.command(&["ACL", "SETUSER", "app", "resetpass", ">other"]).await?;
    server.command(&["CLIENT", "KILL", "USER", "app"]).await?;
    assert_hidden(&expect_kind(locks.lock("job").await, ErrorKind::Denied)?);
    server.command(&["ACL", "SETUSER", "app", ">Qz1"]).await?;
    Ok(locks.lock("job").await?.release().await?)
}

async fn limited(rules: &str) -> Verdict<Redis> {
    let server = Redis::launch_with(RedisOptions::new().user("app", "secret")).await?;
    let command = format!("ACL SETUSER app reset on >secret resetchannels {rules}");
    server.command(&Vec::from_iter(command.split_whitespace())).await?;
    Ok(server)
}

async fn a_user_limited_to_the_keys_works_by_polling() -> Verdict {
    // The commands that the manual lists.
    let server = limited(
        "~polylock:* +evalsha +eval +time +exists +get +mget +set +del +incrby +pttl +pexpire +pexpireat \
         +persist +hget +hmget +hgetall +hset +hdel +zadd +zrem +zrange +zscore +scan",
    )
    .await?;
    works(&server.url(), "").await?;
    let locks = connect(&server.url(), "").await?;
    assert_eq!(finding(&locks, "pubsub").await?.severity, Severity::Warning);
    assert_eq!(finding(&locks, "eviction").await?.severity, Severity::Warning);
    works(&limited("~polylock:* +@all -@dangerous").await?.url(), "").await
}

async fn a_user_without_the_keys_is_denied() -> Verdict {
    for (rules, named) in [
        ("~other:* +@all", "polylock:{default:l:"),
        ("~polylock:* +@all -@scripting", "evalsha"),
        ("~polylock:* +@all -time", "TIME"),
    ] {
        let server = limited(rules).await?;
        let error = expect_kind(connect(&server.url(), "").await, ErrorKind::Denied)?;
        assert!(["ACL SETUSER", named].iter().all(|it| error.to_string().contains(it)), "{error}");
    }
    let server = limited("~polylock:* +@all -hset").await?;
    let locks = connect(&server.url(), "").await?;
    is_refused(locks.lock("job").shared().await, ErrorKind::Denied, "HSET")?;
    is_refused(locks.record("count").update(|_| 7).await, ErrorKind::Denied, "HSET")
}

async fn a_prefix_keeps_keys_and_channels_within_a_users_rights() -> Verdict {
    let server = limited("~shop:* &shop:* +@all -@dangerous +info").await?;
    let url = with_options(&server.url(), LONG);
    let (a, b) = (connect(&url, "prefix=shop:").await?, connect(&url, "prefix=shop:").await?);
    exercise([&a, &b], "job", async || Ok(())).await?;
    assert_eq!(finding(&a, "pubsub").await?.severity, Severity::Good);
    let guard = a.lock("job").await?;
    let waiter = queue_up(&b, "job").await?;
    let channels = async || server.command(&["PUBSUB", "CHANNELS", "shop:polylock:wake:1:*"]).await;
    eventually(PROMPTLY, "a subscription", async || Ok(!channels().await?.items().is_empty()))
        .await?;
    assert!(keys(&server).await?.contains(&format!("shop:{}", key("job"))));
    guard.release().await?;
    enters(waiter).await?.release().await?;
    assert_eq!(server.command(&["ACL", "LOG"]).await?.text(), "", "something was refused");
    is_refused(connect(&url, "").await, ErrorKind::Denied, "`prefix`")
}

async fn other_clients_tuning_is_passed_over() -> Verdict {
    works(&Redis::launch().await?.url(), "max_connections=50&family=0").await
}

async fn the_wrong_scheme_suggests_the_other() -> Verdict {
    let (plain, secure) =
        (Redis::launch().await?, Redis::launch_with(RedisOptions::new().tls()).await?);
    for (with, without, path) in [
        ("rediss", "redis", ""),
        ("rediss+cluster", "redis+cluster", ""),
        ("rediss+sentinel", "redis+sentinel", "/name"),
    ] {
        let url = format!("{without}://localhost:{}{path}", secure.port());
        is_refused(connect(&url, "").await, ErrorKind::Unavailable, &format!("`{with}://`"))?;
        let url = format!("{with}://localhost:{}{path}?{}", plain.port(), trust()?);
        is_refused(connect(&url, "").await, ErrorKind::Unavailable, &format!("`{without}://`"))?;
    }
    Ok(())
}

async fn a_server_that_speaks_tls_is_never_said_to_lack_it() -> Verdict {
    let options = RedisOptions::new().tls().config("tls-protocols TLSv1.2");
    let server = Redis::launch_with(options).await?;
    let url = with_options(&server.url(), &trust()?);
    connect(&url, "").await?;
    let too_new = connect(&url, "ssl_min_version=TLSv1.3").await;
    is_refused(too_new, ErrorKind::Unavailable, "`ssl_min_version`")?;
    server.command(&["CONFIG", "SET", "tls-auth-clients", "yes"]).await?;
    is_refused(connect(&url, "").await, ErrorKind::Unavailable, "`ssl_certfile`")
}

async fn tls_checks_the_authority_and_the_host() -> Verdict {
    let server = Redis::launch_with(RedisOptions::new().tls().password(PASSWORD)).await?;
    let url = with_options(&server.url(), &trust()?);
    works(&url, "").await?;
    assert_eq!(finding(&connect(&url, "").await?, "tls").await?.severity, Severity::Good);

    let wrong_host = url.replace("localhost", "127.0.0.1");
    let wrong_authority = format!("sslrootcert={}", certificates()?.unrelated_ca.display());
    for url in [&wrong_host, &with_options(&server.url(), &wrong_authority)] {
        let error = expect_kind(connect(url, "").await, ErrorKind::Unavailable)?;
        assert!(error.to_string().contains("invalid peer certificate"), "{error}");
        let unchecked = connect(url, "ssl_cert_reqs=none").await?;
        assert_eq!(finding(&unchecked, "tls").await?.severity, Severity::Warning);
    }
    connect(&wrong_host, "ssl_check_hostname=false").await?;

    let plain = Redis::launch().await?;
    let url = plain.url().replace("redis:", "rediss:") + "?io_timeout=1s";
    expect_kind(connect(&url, &trust()?).await, ErrorKind::Unavailable)?;
    let url = server.url().replace("rediss:", "redis:");
    assert_hidden(&expect_kind(connect(&url, "").await, ErrorKind::Unavailable)?);
    Ok(())
}

async fn a_changed_authority_needs_no_restart() -> Verdict {
    let server = Redis::launch_with(RedisOptions::new().tls()).await?;
    follows_its_authority(&server.url(), "ssl_ca_certs").await
}

async fn a_client_certificate_is_presented() -> Verdict {
    let server = Redis::launch_with(RedisOptions::new().tls()).await?;
    server.command(&["CONFIG", "SET", "tls-auth-clients", "yes"]).await?;
    let url = with_options(&server.url(), &trust()?);
    expect_kind(connect(&url, "").await, ErrorKind::Unavailable)?;
    let (cert, key) = (&certificates()?.client_certificate, &certificates()?.client_key);
    works(&url, &format!("ssl_certfile={}&sslkey={}", cert.display(), key.display())).await
}

async fn a_unix_socket_works() -> Verdict {
    let directory = tempfile::tempdir()?;
    let socket = directory.path().join("redis.sock");
    // A container's own socket is out of reach, so this one leads to the server's port.
    let (server, listener) = (Redis::launch().await?, UnixListener::bind(&socket)?);
    let port = server.port();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            });
        }
    });
    works(&format!("unix://{}", socket.display()), "db=1").await?;
    works(&format!("redis+unix://{}", socket.display()), "").await
}

fn secured() -> RedisOptions {
    RedisOptions::new().tls().user("app", PASSWORD)
}

async fn tls_and_users_work_with_sentinels() -> Verdict {
    let servers = RedisSentinel::launch_with(secured()).await?;
    let url = with_options(&servers.url(), &trust()?);
    for sentinel in servers.sentinels() {
        let rights = ["+sentinel|master", "+sentinel|get-master-addr-by-name"];
        sentinel.command(&["ACL", "SETUSER", "asker", "on", ">Qz1", rights[0], rights[1]]).await?;
    }
    works(&url, "replicas=1&sentinel_username=asker&sentinel_password=Qz1").await?;
    let wrong = connect(&url, "sentinel_username=asker&sentinel_password=Qz2").await;
    assert_hidden(&expect_kind(wrong, ErrorKind::Denied)?);
    Ok(())
}

async fn tls_and_users_work_in_a_cluster() -> Verdict {
    let servers = RedisCluster::launch_with(secured()).await?;
    works(&with_options(&servers.url(), "replicas=1"), &trust()?).await
}

async fn a_primarys_address_is_verified_by_the_sentinels_name() -> Verdict {
    let servers = RedisSentinel::launch_with(RedisOptions::new().tls_by_name_only()).await?;
    works(&servers.url(), &trust()?).await
}

async fn a_nodes_address_is_verified_by_the_seeds_name() -> Verdict {
    let servers = RedisCluster::launch_with(RedisOptions::new().tls_by_name_only()).await?;
    let url = format!("rediss+cluster://localhost:{}?{}", servers.servers()[0].port(), trust()?);
    works(&url, "prefix=shop:").await?;
    let by_address = url.replace("localhost", "127.0.0.1");
    is_refused(connect(&by_address, "").await, ErrorKind::Unavailable, "invalid peer certificate")
}

async fn tls_and_users_work_with_redlock() -> Verdict {
    let servers = Redlock::launch_with(secured()).await?;
    let url = with_options(&servers.url(), &trust()?);
    let (a, b) = (connect(&url, "").await?, connect(&url, "").await?);
    let guard = a.lock("job").await?;
    assert!(b.lock("job").try_now().await?.is_none());
    guard.release().await?;
    assert_hidden(&expect_kind(connect(&url.replace("Qz1", "Qz3"), "").await, ErrorKind::Denied)?);
    Ok(())
}
