//! Passwords and TLS.

use test_servers::certificates;

use crate::rotation::Answer::Gives;
use crate::rotation::{Load, NEW, OLD, Source, follows_its_authority};
use crate::site::prelude::*;

trials! {
    a_first_login_works_without_tls_and_so_does_the_next: BOTH,
    an_account_needs_no_password: BOTH,
    an_account_with_another_method_is_told_which_ones_work: [Kind::Mariadb],
    each_tls_mode_checks_what_it_says: BOTH,
    an_account_can_demand_a_client_certificate: BOTH,
    a_changed_authority_needs_no_restart: BOTH,
    a_password_changes_under_load: BOTH,
}

/// MySQL needs the whole password the first time, under its own RSA key.
async fn a_first_login_works_without_tls_and_so_does_the_next(t: Site) -> Verdict {
    expect_kind(polylock::connect(&t.url_with("wrong", "ssl-mode=DISABLED")).await, Denied)?;
    let too_long = t.url_with(&"long".repeat(60), "ssl-mode=DISABLED");
    expect_kind(polylock::connect(&too_long).await, Denied)?;
    for _ in 0..2 {
        assert!(is_free(t.client("ssl-mode=DISABLED").await?.lock("x")).await?);
    }
    Ok(())
}

async fn an_account_needs_no_password(t: Site) -> Verdict {
    t.sql("ALTER USER {name} IDENTIFIED BY ''").await?;
    assert!(is_free(polylock::connect(&t.url_with("", "")).await?.lock("x")).await?);
    Ok(())
}

async fn an_account_with_another_method_is_told_which_ones_work(t: Site) -> Verdict {
    t.sql("INSTALL SONAME 'auth_ed25519'; ALTER USER {name} IDENTIFIED VIA ed25519 USING PASSWORD('x')").await?;
    let refusal = expect_kind(t.client("").await, Denied)?.to_string();
    assert!(refusal.contains("ed25519") && refusal.contains("mysql_native_password"), "{refusal}");
    Ok(())
}

/// The server's certificate names `localhost`, and not its address.
async fn each_tls_mode_checks_what_it_says(t: Site) -> Verdict {
    let (ca, unrelated) = (certificates()?.ca.display(), certificates()?.unrelated_ca.display());
    t.sql("ALTER USER {name} REQUIRE SSL").await?;
    let by_name = |options| t.url(options).replace("@127.0.0.1", "@localhost");
    let identity = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}");
    for url in
        [t.url(""), t.url("ssl-mode=REQUIRED"), t.url(&format!("ssl-ca={ca}")), by_name(&identity)]
    {
        polylock::connect(&url).await?;
    }
    for options in ["ssl-mode=DISABLED", &format!("ssl-ca={unrelated}"), &identity] {
        expect_kind(t.client(options).await, Denied)?;
    }
    Ok(())
}

async fn an_account_can_demand_a_client_certificate(t: Site) -> Verdict {
    let (cert, key) =
        (certificates()?.client_certificate.display(), certificates()?.client_key.display());
    t.sql("ALTER USER {name} REQUIRE X509").await?;
    expect_kind(t.client("").await, Denied)?;
    assert!(is_free(t.client(&format!("ssl-cert={cert}&ssl-key={key}")).await?.lock("x")).await?);
    Ok(())
}

async fn a_changed_authority_needs_no_restart(t: Site) -> Verdict {
    follows_its_authority(&t.url(""), "ssl-ca").await
}

async fn a_password_changes_under_load(t: Site) -> Verdict {
    t.sql(&format!("ALTER USER {{name}} IDENTIFIED BY '{OLD}'")).await?;
    let (source, url) = (Source::file()?, t.url_with("", "lease=20s&io_timeout=20s"));
    let locks = source.connect(&url).await?;
    let (guard, load) = (take(locks.lock("held")).await?, Load::start(&locks));
    load.makes_progress().await?;
    t.sql(&format!("ALTER USER {{name}} IDENTIFIED BY '{NEW}'")).await?;
    expect_kind(source.connect(&url).await, Denied)?;
    source.set(Gives(NEW))?;
    // The first token takes a new login.
    guard.fence().await?;
    load.makes_progress().await?;
    load.stop().await?;
    Ok(guard.release().await?)
}
