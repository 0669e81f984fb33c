//! URLs as psql takes them, passwords and TLS.

use test_servers::{Certificates, certificates};

use crate::rotation::follows_its_authority;
use crate::site::prelude::*;

trials! {
    each_sslmode_means_what_it_does_to_libpq: [Direct],
    required_tls_never_downgrades: [Pooled],
    a_client_certificate_logs_in: [Direct],
    a_changed_authority_needs_no_restart: [Direct],
    an_awkward_password_works_and_is_never_shown: [Direct, Pooled],
    a_client_works_again_once_its_password_does: [Direct],
    libpqs_spellings_reach_the_same_lock: [Direct],
    other_clients_urls_reach_the_same_lock: [Direct],
    the_certificates_that_openssl_makes_work: [Direct],
    a_unix_socket_works: [Direct],
    bad_parameters_name_the_cause: [Direct],
}

/// Whether the server sees TLS on the connection that holds a lock.
async fn is_encrypted(t: &Site, url: &str) -> Verdict<bool> {
    let guard = take(polylock::connect(url).await?.lock("x")).await?;
    let sql = "SELECT ssl FROM pg_stat_ssl JOIN pg_locks USING (pid) JOIN pg_database d \
               ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()";
    let ssl = t.sql(sql).await?;
    guard.release().await?;
    Ok(ssl == "t")
}

async fn each_sslmode_means_what_it_does_to_libpq(t: Site) -> Verdict {
    let files = certificates()?;
    let ours = format!("sslrootcert={}", files.ca.display());
    let other = format!("sslrootcert={}", files.unrelated_ca.display());
    // The certificate is for `localhost` only.
    let by_name = |options: &str| t.url(options).replace("@127.0.0.1", "@localhost");
    for (url, expected) in [
        (t.url("sslmode=disable"), false),
        (t.url("sslmode=allow"), false),
        (t.url(""), true),
        (t.url(&format!("sslmode=prefer&{other}")), true),
        (t.url("sslmode=require&channel_binding=require"), true),
        (t.url("ssl=true"), true),
        (t.url(&format!("sslmode=verify-ca&{ours}")), true),
        (by_name(&format!("sslmode=verify-full&{ours}")), true),
        (by_name(&format!("sslmode=verify-full&hostaddr=127.0.0.1&{ours}")), true),
    ] {
        assert_eq!(is_encrypted(&t, &url).await?, expected, "{url}");
    }
    for url in [
        t.url(&format!("sslmode=verify-full&{ours}")),
        by_name(&format!("sslmode=verify-full&{other}")),
        by_name(&format!("sslmode=verify-ca&{other}")),
        by_name(&format!("sslmode=require&{other}")),
        t.url("sslmode=disable&channel_binding=require"),
    ] {
        expect_kind(polylock::connect(&url).await, Denied)?;
    }
    // A machine may have no authorities at all, which is a different error.
    let error = polylock::connect(&by_name("sslrootcert=system")).await.err();
    assert!(error.is_some_and(|error| error.to_string().contains("certificate")));
    Ok(())
}

async fn required_tls_never_downgrades(t: Site) -> Verdict {
    // This pooler has no TLS.
    t.client("sslmode=prefer").await?;
    let root = format!("sslrootcert={}", certificates()?.ca.display());
    for mode in ["require", "verify-ca", "verify-full"] {
        let refusal = polylock::connect(&t.url(&format!("sslmode={mode}&{root}"))).await;
        assert!(expect_kind(refusal, Denied)?.to_string().contains("TLS"));
    }
    Ok(())
}

async fn a_client_certificate_logs_in(t: Site) -> Verdict {
    let files = certificates()?;
    let (cert, key) = (files.client_certificate.display(), files.client_key.display());
    let url = |options: &str| t.url_as(Certificates::CLIENT_NAME, "", options);
    assert!(is_encrypted(&t, &url(&format!("sslmode=require&sslcert={cert}&sslkey={key}"))).await?);
    expect_kind(polylock::connect(&url("sslmode=require")).await, Denied)?;
    Ok(())
}

async fn a_changed_authority_needs_no_restart(t: Site) -> Verdict {
    follows_its_authority(&t.url("sslmode=verify-ca"), "sslrootcert").await
}

async fn an_awkward_password_works_and_is_never_shown(t: Site) -> Verdict {
    let password = "Zq7@:/?#%;={} Xk9";
    t.sql(&format!("CREATE ROLE {} LOGIN PASSWORD '{password}'", t.name)).await?;
    let url = t.url_as(&t.name, password, "");
    let locks = polylock::connect(&url).await?;
    assert!(is_free(locks.lock("x")).await?);
    let wrong = t.url_as(&t.name, &format!("{password}!"), "");
    let error = expect_kind(polylock::connect(&wrong).await, Denied)?;
    let config = url.parse::<polylock::Config>()?;
    let backend = lock_postgres::Config::try_from(url.parse::<lock_core::config::Address>()?)?;
    let unquoted = format!("host=127.0.0.1 password={password}").parse::<polylock::Config>();
    let shown = format!("{error} {error:?} {config:?} {backend:?} {locks:?} {unquoted:?}");
    assert!(!shown.contains("Zq7") && !shown.contains("Xk9"), "{shown}");
    Ok(())
}

async fn a_client_works_again_once_its_password_does(t: Site) -> Verdict {
    let a = polylock::connect(&t.plain_role("").await?).await?;
    let guard = take(a.lock("x")).await?;
    t.sql(&format!("ALTER ROLE {} PASSWORD 'changed'", t.name)).await?;
    expect_kind(a.lock("y").await, Denied)?;
    t.sql(&format!("ALTER ROLE {} PASSWORD 'plain'", t.name)).await?;
    assert!(is_free(a.lock("y")).await?);
    Ok(guard.release().await?)
}

async fn libpqs_spellings_reach_the_same_lock(t: Site) -> Verdict {
    let _guard = take(t.client("").await?.lock("x")).await?;
    let (port, name, password) = (t.server.port(), &t.name, Postgres::PASSWORD);
    let closed = test_servers::closed_port();
    for text in [
        t.url("").replace("postgres://", " PostgreSQL://"),
        format!("postgres:///{name}?host=127.0.0.1&port={port}&user=postgres&password={password}"),
        format!("host=127.0.0.1 port = {port} dbname='{name}' user=postgres password={password}"),
        format!(
            "hostaddr=127.0.0.1,127.0.0.1 port={closed},{port} dbname={name} user=postgres \
             options='-c search_path=\\'\\'' lease=30s password='{password}'"
        ),
        t.url(
            "connect_timeout=10&keepalives=1&keepalives_idle=30&keepalives_interval=5&\
             keepalives_count=3&tcp_user_timeout=9000&gssencmode=disable&client_encoding=UTF8&\
             target_session_attrs=primary&options=-c%20statement_timeout%3D5s",
        ),
    ] {
        assert!(!is_free(polylock::connect(&text).await?.lock("x")).await?, "{text}");
    }
    let _named = t.client("application_name=billing%20api").await?;
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'billing api'";
    assert_eq!(t.sql(sql).await?, "1");
    Ok(())
}

async fn other_clients_urls_reach_the_same_lock(t: Site) -> Verdict {
    let _guard = take(t.client("").await?.lock("x")).await?;
    let (port, name, password) = (t.server.port(), &t.name, Postgres::PASSWORD);
    for text in [
        t.url("").replace("postgres://", "postgresql+psycopg://"),
        t.url("ssl=require&prepared_statement_cache_size=0")
            .replace("postgres://", "postgresql+asyncpg://"),
        format!(
            "jdbc:postgresql://127.0.0.1:{port}/{name}?user=postgres&password={password}&currentSchema=app&prepareThreshold=0"
        ),
        t.url("schema=public&connection_limit=1&pool_timeout=20&sslaccept=accept_invalid_certs"),
        t.url("ssl-mode=require&statement-cache-capacity=0"),
        t.url("sslmode=no-verify&supa=base-pooler.x"),
        format!("Host=127.0.0.1;Port={port};Username=postgres;Password={password};Database={name}"),
        format!(
            "Server=127.0.0.1;Port={port};User Id=postgres;Password={password};Database={name};\
             Ssl Mode=Require;Trust Server Certificate=true;Maximum Pool Size=20;lease=30s;"
        ),
    ] {
        assert!(!is_free(polylock::connect(&text).await?.lock("x")).await?, "{text}");
    }
    Ok(())
}

async fn the_certificates_that_openssl_makes_work(t: Site) -> Verdict {
    let t = t.on_own_server().await?;
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../lock-core/tests/certificates");
    let read = |name| std::fs::read_to_string(format!("{directory}/{name}"));
    for name in ["v1.pem", "self-signed.pem"] {
        t.server.use_certificate(&read(name)?, &read("server.key")?).await?;
        let verified = format!("sslmode=verify-full&sslrootcert={directory}/{name}");
        for options in ["sslmode=prefer", "sslmode=require", &verified] {
            let url = t.url(options).replace("@127.0.0.1", "@localhost");
            assert!(is_encrypted(&t, &url).await?, "{name} {options}");
        }
    }
    Ok(())
}

async fn a_unix_socket_works(t: Site) -> Verdict {
    // A container's socket is out of reach, so a socket of the test's own leads to the server's port.
    let (directory, port) = (tempfile::tempdir()?, t.server.port());
    let listener = tokio::net::UnixListener::bind(directory.path().join(".s.PGSQL.6000"))?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    let _guard = take(t.client("").await?.lock("x")).await?;
    let (path, name) = (directory.path().display().to_string(), &t.name);
    let login = format!("postgres://postgres:{}@", Postgres::PASSWORD);
    for url in [
        format!("{login}/{name}?host={path}&port=6000"),
        format!("{login}{}:6000/{name}", path.replace('/', "%2F")),
    ] {
        assert!(!is_free(polylock::connect(&url).await?.lock("x")).await?, "{url}");
    }
    Ok(())
}

async fn bad_parameters_name_the_cause(t: Site) -> Verdict {
    for (text, cause) in [
        (t.url("sslmod=require"), "did you mean `sslmode`"),
        (t.url("sslmode=verify_full"), "did you mean `verify-full`"),
        (t.url("scope=sesion"), "did you mean `session`"),
        (t.url("sslmode=require&sslrootcert=system"), "verify-full"),
        (t.url("sslmode=verify-full&sslrootcert=/no/such/file"), "/no/such/file"),
        (t.url("sslmode=disable&ssl=true"), "contradicts"),
        (t.url("sslnegotiation=direct"), "sslmode=require"),
        (t.url("target_session_attrs=standby"), "primary"),
        (t.url("gssencmode=require"), "gssencmode"),
        (t.url("conection_limit=1"), "unknown option"),
        (t.url("targetServerType=secondary"), "primary"),
        (t.url("sslmode=require&ssl-mode=disable"), "two options set `sslmode`"),
        (t.url("port=1,2"), "one port"),
        (t.url("port=0"), "1 to 65535"),
        (t.url("schema=a%22b"), "letters"),
        (t.url("dbname=absent"), "no such database"),
        (t.url("options=-c%20absent%3D1"), "`options`"),
        ("host=127.0.0.1 dbname='open".to_owned(), "not closed"),
    ] {
        let error = expect_kind(polylock::connect(&text).await, InvalidInput)?;
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
