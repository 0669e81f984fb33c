//! Logging in, and checking that the server is what the URL takes it for.

use std::sync::Arc;

use lock_core::config::Secret;
use lock_core::{Error, ErrorKind, Result};
use redis::Pipeline;

use super::connection::Connection;
use super::dial::{Dialer, Endpoint};
use super::keyspace::Keyspace;
use super::role::{Role, check_hello, stated};
use crate::error::{CallError, accepted, invalid, parse, unavailable, unexpected};

/// The value of `name` in the text of `INFO`.
pub(crate) fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// A new connection. It takes one round trip to log in, and on a primary one more to test it.
pub(crate) async fn open(
    dialer: &Arc<Dialer>,
    endpoint: &Endpoint,
    role: Role,
) -> Result<Arc<Connection>> {
    dialer.authenticator.log_in(|password| open_with(dialer, endpoint, role, password)).await
}

async fn open_with(
    dialer: &Arc<Dialer>,
    endpoint: &Endpoint,
    role: Role,
    password: Option<Secret>,
) -> Result<Arc<Connection>> {
    let (stream, peer) = dialer.open(endpoint).await?;
    let mut connection =
        Connection::new(dialer, endpoint, stream, role == Role::ClusterNode).await?;
    let login = &dialer.login;
    let logs_in = login.user.is_some() || password.is_some();
    let mut commands = Pipeline::new();
    if logs_in {
        let password = password.as_ref().map_or("", Secret::expose);
        commands.cmd("AUTH").arg(&login.user).arg(password);
    }
    // Unlike ROLE and INFO, no ACL can forbid it.
    commands.cmd("HELLO").arg(2);
    if login.db != 0 {
        commands.cmd("SELECT").arg(login.db);
    }
    if role == Role::Voter {
        commands.cmd("INFO").arg("server");
    }
    if let Some(name) = &login.client_name {
        commands.cmd("CLIENT").arg("SETNAME").arg(name);
    }
    let replies = connection.pipeline(&commands).await;
    let mut replies =
        replies.map_err(|cause| no_answer_to_hello(dialer, endpoint, cause))?.into_iter();
    let mut next = || accepted(replies.next().ok_or_else(unexpected)?);
    if logs_in {
        next().map_err(|failure| refused_login(endpoint, failure))?;
    }
    match next() {
        Ok(hello) => {
            check_hello(endpoint, role, &hello)?;
            connection.asks_role = role.must_be_primary() && stated(&hello, "role").is_some();
        }
        Err(failure) if failure.code() == "NOAUTH" && role == Role::Sentinel => {
            let message =
                format!("the sentinel {endpoint} wants a login; give `sentinel_password`");
            return Err(Error::new(ErrorKind::Denied, message));
        }
        // Some proxies do not know the command.
        Err(failure) => match Error::from(failure) {
            error if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Other) => {}
            error => return Err(error),
        },
    }
    if login.db != 0 {
        next().map_err(|failure| match Error::from(failure) {
            error if error.kind() != ErrorKind::Other => error,
            error => invalid(format!("{endpoint} has no database {}; use another", login.db))
                .with_source(error),
        })?;
    }
    if role == Role::Voter {
        let info = next().ok().and_then(|info| parse::<String>(info).ok()).unwrap_or_default();
        check_distinct(dialer, endpoint, field(&info, "run_id").unwrap_or(&peer))?;
    }
    let connection = Arc::new(connection);
    if role.must_be_primary() {
        tokio::try_join!(connection.check_routing(), check_wait(&connection))?;
        connection.check_primary()?;
    }
    Ok(connection)
}

/// The server's words are left out, since a server that does not know `AUTH` quotes its arguments.
fn refused_login(endpoint: &Endpoint, failure: CallError) -> Error {
    let denied = |why| Error::new(ErrorKind::Denied, format!("{endpoint} {why}"));
    match &failure {
        CallError::Refused(text) if text.starts_with("ERR max number of clients") => failure.into(),
        CallError::Refused(text) if text.contains("without any password configured") => {
            denied("has no password; give none")
        }
        CallError::Refused(_) => denied("refused the user or the password; check both"),
        CallError::Failed(_) => failure.into(),
    }
}

/// The first commands had no answer in Redis's protocol.
fn no_answer_to_hello(dialer: &Dialer, endpoint: &Endpoint, cause: Error) -> Error {
    let advice = match (dialer.verify(), endpoint) {
        (None, Endpoint::Tcp { .. }) => {
            format!("if it wants TLS, use `{}://`", dialer.other_scheme)
        }
        (Some(_), _) => "if it wants a client certificate, give `ssl_certfile`".to_owned(),
        (None, Endpoint::Unix(_)) => "check the path".to_owned(),
    };
    unavailable(format!(
        "{endpoint} did not answer `HELLO`; {advice}, and if it is a proxy that hangs up on that \
         command, connect to a server itself"
    ))
    .with_source(cause)
}

/// `WAIT` has no key, so a proxy may send it to another server than the write went to.
async fn check_wait(connection: &Arc<Connection>) -> Result<()> {
    if connection.dialer.replicas == 0 || connection.keyspace().await? != Keyspace::SeveralServers {
        return Ok(());
    }
    let message = format!(
        "{} spreads names over several servers, so `WAIT` cannot confirm a write; remove \
         `replicas`, or connect to a server itself",
        connection.endpoint
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Checked on every connection, so that a server which was down at the start never votes twice.
fn check_distinct(dialer: &Dialer, endpoint: &Endpoint, identity: &str) -> Result<()> {
    let mut identities = dialer.identities.lock();
    identities.remove(endpoint);
    if let Some((other, _)) = identities.iter().find(|(_, other)| *other == identity) {
        return Err(invalid(format!(
            "{other} and {endpoint} are the same server; name each of Redlock's servers once"
        )));
    }
    identities.insert(endpoint.clone(), identity.to_owned());
    Ok(())
}
