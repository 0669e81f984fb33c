//! TLS, client certificates, passwords and rights.

use conformance_tests::with_options;
use test_servers::{Certificates, certificates};

use crate::rotation::{Answer, Load, OLD, Source, follows_its_authority};
use crate::support::*;

trials! { Etcd:
    a_client_certificate_logs_in_by_its_common_name,
    a_server_that_cannot_be_verified_is_refused_unless_the_url_allows_it,
    a_changed_authority_needs_no_restart,
    the_wrong_scheme_is_named,
    a_user_needs_only_its_namespace,
    a_password_is_accepted_before_logins_are_enabled_and_used_afterwards,
    a_token_that_has_expired_is_replaced,
    a_password_changes_under_load,
}

const BRIEF: &str = "io_timeout=3s";

pub(crate) fn with_certificate(url: &str) -> Verdict<String> {
    let Certificates { ca, client_certificate, client_key, .. } = certificates()?;
    let [ca, cert, key] = [ca, client_certificate, client_key].map(|path| path.display());
    Ok(with_options(url, &format!("cacert={ca}&cert={cert}&key={key}")))
}

/// Adds a user who has the rights that the manual lists, for the default namespace.
async fn add_user(etcd: &Etcd, name: &str, password: &str) -> Verdict {
    let rights =
        ["role", "grant-permission", "locks", "--prefix", "readwrite", "polylock/default/"];
    etcd.etcdctl(&["role", "add", "locks"]).await?;
    etcd.etcdctl(&rights).await?;
    etcd.etcdctl(&["user", "add", &format!("{name}:{password}")]).await?;
    etcd.etcdctl(&["user", "grant-role", name, "locks"]).await?;
    Ok(etcd.enable_logins().await?)
}

async fn a_client_certificate_logs_in_by_its_common_name() -> Verdict {
    let etcd = Etcd::launch_with_tls().await?;
    add_user(&etcd, Certificates::CLIENT_NAME, "unused").await?;
    let url = with_certificate(&etcd.url())?;
    works(&url).await?;
    fails(client(&url, "namespace=other").await, Denied, "grant-permission")?;
    client(&with_certificate(&etcd.url_as("root", Etcd::PASSWORD))?, "namespace=other").await?;
    let anonymous = format!("{BRIEF}&cacert={}", certificates()?.ca.display());
    fails(client(&etcd.url(), &anonymous).await, Unavailable, "certificates")
}

async fn a_server_that_cannot_be_verified_is_refused_unless_the_url_allows_it() -> Verdict {
    let etcd = Etcd::launch_with_tls().await?;
    let url = with_certificate(&etcd.url())?;
    let stranger = format!("cacert={}", certificates()?.unrelated_ca.display());
    fails(client(&url, &stranger).await, Unavailable, "UnknownIssuer")?;
    let by_address = url.replace("localhost", "127.0.0.1");
    fails(client(&by_address, "").await, Unavailable, "not valid for name")?;
    fails(client(&url, "cacert=/no/such.pem").await, InvalidInput, "/no/such.pem")?;
    works(&with_options(&by_address, &format!("{stranger}&insecure-skip-tls-verify=true"))).await
}

async fn a_changed_authority_needs_no_restart() -> Verdict {
    let etcd = Etcd::launch_with_tls().await?;
    follows_its_authority(&with_certificate(&etcd.url())?, "cacert").await
}

async fn the_wrong_scheme_is_named() -> Verdict {
    let (plain, secure) = tokio::try_join!(Etcd::launch(""), Etcd::launch_with_tls())?;
    let with_tls = with_certificate(&format!("etcds://localhost:{}", plain.port()))?;
    fails(client(&with_tls, BRIEF).await, Unavailable, "`etcds://`")?;
    fails(client(&secure.url().replace("etcds", "etcd"), BRIEF).await, Unavailable, "`etcds://`")
}

async fn a_user_needs_only_its_namespace() -> Verdict {
    let etcd = Etcd::launch("").await?;
    add_user(&etcd, "app", "p@ss/word").await?;
    let url = etcd.url_as("app", "p@ss/word");
    works(&url).await?;
    let a = client(&url, UNHURRIED).await?;
    assert!(a.diagnose().await?.iter().any(|finding| finding.topic == "cluster"));
    fails(a.raw("elsewhere").await, Denied, "each raw key")?;
    fails(client(&etcd.url(), "").await, Denied, "user and password")
}

async fn a_password_is_accepted_before_logins_are_enabled_and_used_afterwards() -> Verdict {
    let etcd = Etcd::launch("").await?;
    let a = client(&etcd.url_as("root", Etcd::PASSWORD), UNHURRIED).await?;
    let guard = a.lock("x").await?;
    etcd.enable_logins().await?;
    guard.fence().await?;
    Ok(guard.release().await?)
}

async fn a_token_that_has_expired_is_replaced() -> Verdict {
    let etcd = Etcd::launch("--auth-token-ttl=1").await?;
    etcd.enable_logins().await?;
    let (proxy, url) = Proxy::for_url(&etcd.url_as("root", Etcd::PASSWORD))?;
    let guard = client(&url, UNHURRIED).await?.lock("x").await?;
    sleep(Duration::from_secs(3)).await;
    guard.release().await?;
    assert!(proxy.counters().total > 1, "the token has not expired");
    Ok(())
}

async fn a_password_changes_under_load() -> Verdict {
    let (etcd, source) = (Etcd::launch("").await?, Source::file()?);
    add_user(&etcd, "app", OLD).await?;
    let a = source.connect(&with_options(&etcd.url().replace("://", "://app@"), UNHURRIED)).await?;
    let load = Load::start(&a);
    load.makes_progress().await?;
    // This ends the user's tokens too. etcdctl reads only one word of a password.
    etcd.set_password("app", "Qz2").await?;
    sleep(Duration::from_millis(500)).await;
    source.set(Answer::Gives("Qz2"))?;
    load.makes_progress().await?;
    load.stop().await
}
