//! Sessions: opening one, checking it with every statement, and ending it.

mod login;
mod server;
mod wire;

use std::mem::take;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lock_core::config::Authenticator;
use lock_core::tls::TlsSource;
use lock_core::{Error, ErrorKind, Result};
use mysql_common::value::Value;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use self::login::Peer;
use self::server::{Server, require_writable};
pub(crate) use self::wire::{Reply, Statement, Wire, column};
use crate::config::{Config, TlsMode};
use crate::error::unexpected_reply;
use crate::names;
use crate::sql::{self, Expression, GROUP};

/// How many columns at the end of a statement on locks are about the session.
const CHECK_COLUMNS: usize = 2;

/// What all of a client's sessions share.
pub(crate) struct Connector {
    pub(crate) config: Config,
    tls: Option<TlsSource>,
    authenticator: Authenticator,
    first_server: OnceLock<Server>,
}

impl Connector {
    pub(crate) async fn new(config: Config) -> Result<Self> {
        let tls = match config.tls_mode {
            TlsMode::Disabled => None,
            _ => Some(TlsSource::new(config.tls.clone()).await?),
        };
        let authenticator =
            Authenticator::new(config.password.clone(), config.settings.io_timeout());
        Ok(Self { config, tls, authenticator, first_server: OnceLock::new() })
    }

    /// The server as the first session found it.
    pub(crate) fn server(&self) -> &Server {
        self.first_server.get().expect("the engine opens a connection before it asks")
    }

    async fn log_in(&self) -> Result<(Wire, Peer)> {
        let tls = match &self.tls {
            None => None,
            Some(tls) => Some(TlsConnector::from(Arc::new(tls.config().await))),
        };
        self.authenticator
            .log_in(|password| login::log_in(&self.config, tls.as_ref(), password))
            .await
    }
}

pub(crate) struct Session {
    pub(crate) connector: Arc<Connector>,
    pub(crate) wire: Wire,
    pub(crate) server: Server,
    /// Whatever takes a session's locks away, such as a proxy that swaps or resets it, takes this one too.
    pub(crate) label: String,
    /// As `user@host`.
    pub(crate) account: String,
    pub(crate) is_private: bool,
    pub(crate) is_proxied: bool,
    /// The server's time at the login in microseconds, and ours.
    began: (u64, Instant),
}

impl Session {
    /// The server ends the session once it has heard nothing for `silence`.
    pub(crate) async fn open(connector: &Arc<Connector>, silence: Duration) -> Result<Self> {
        let (mut wire, peer) = connector.log_in().await?;
        let (label, set_up) = (names::label()?, sql::set_up(silence.as_secs()));
        let statements =
            [&set_up, sql::ISOLATE, sql::VARIABLES].map(|text| Statement(text, vec![]));
        let mut server = Server::accept(&wire.run(&statements).await?[2], &peer.version)?;
        let facts = wire.run(&[Statement(&sql::BEGIN, vec![(&label).into()])]).await?.remove(0);
        let wait_timeout: u64 = facts.get(3)?;
        if wait_timeout < connector.config.settings.lease().as_secs().min(silence.as_secs()) {
            let message = format!(
                "the server or a proxy keeps `wait_timeout` at {wait_timeout} s, and would give a \
                 lock away before its lease ends; use a shorter `lease`"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        server.keeps_wait_timeout = wait_timeout == silence.as_secs();
        let is_proxied = facts.get::<u64>(0)? as u32 != peer.connection_id;
        wire.may_pipeline = !is_proxied && !server.is_aurora;
        connector.first_server.get_or_init(|| server.clone());
        Ok(Self {
            connector: Arc::clone(connector),
            is_proxied,
            account: facts.get(1)?,
            began: (facts.get(2)?, Instant::now()),
            is_private: peer.is_private,
            wire,
            server,
            label,
        })
    }

    /// About the server's time, in microseconds since 1970.
    pub(crate) fn estimated_time(&self) -> u64 {
        self.began.0 + self.began.1.elapsed().as_micros() as u64
    }

    /// Runs statements on locks, and fails unless each shows that the session is intact.
    async fn run_checked(&mut self, mut statements: Vec<Statement<'_>>) -> Result<Vec<Reply>> {
        statements.iter_mut().for_each(|statement| statement.1.push((&self.label).into()));
        let replies = self.wire.run(&statements).await?;
        replies.iter().try_for_each(check)?;
        Ok(replies)
    }

    /// Works each expression out for its names, and gives the numbers. Neighbours with the same
    /// expression may share a statement. Others keep their order, as a reader's two must.
    pub(crate) async fn evaluate(
        &mut self,
        mut calls: Vec<(&Expression, Vec<Value>)>,
    ) -> Result<Vec<Option<usize>>> {
        let mut statements = Vec::new();
        // Each expression is a static, so its address tells it from the others.
        let runs = calls.chunk_by_mut(|a, b| std::ptr::eq(a.0, b.0));
        for group in runs.flat_map(|run| run.chunks_mut(GROUP)) {
            let (expression, is_whole) = (group[0].0, group.len() == GROUP);
            let names = group.iter_mut().map(|(_, names)| take(names));
            if is_whole {
                statements.push(Statement(&expression.for_group, names.flatten().collect()));
            } else {
                statements.extend(names.map(|names| Statement(&expression.for_one, names)));
            }
        }
        let replies = self.run_checked(statements).await?;
        let rows = replies.iter().flat_map(|reply| &reply.rows);
        rows.flat_map(|row| (0..row.len() - CHECK_COLUMNS).map(|index| column(row, index)))
            .collect()
    }

    /// [`Self::run_checked`] for one statement, on the locks `names`.
    pub(crate) async fn ask(&mut self, text: &str, names: Vec<Value>) -> Result<Reply> {
        Ok(self.run_checked(vec![Statement(text, names)]).await?.remove(0))
    }

    /// Runs any other statement, and gives its reply if the session is then intact. A server that has
    /// become a replica would otherwise serve old records.
    pub(crate) async fn run(&mut self, text: &str, values: Vec<Value>) -> Result<Reply> {
        let statements =
            [Statement(text, values), Statement(&sql::CHECK, vec![(&self.label).into()])];
        let mut replies = self.wire.run(&statements).await?;
        check(&replies[1])?;
        Ok(replies.swap_remove(0))
    }

    /// Returns when the server has freed the session's locks, or cannot be asked to.
    pub(crate) async fn close(&mut self) {
        if !self.wire.is_in_doubt {
            let _ = self.wire.run(&[Statement(sql::RELEASE_ALL, vec![])]).await;
            return self.wire.quit().await;
        }
        // A session in `GET_LOCK` looks at its socket only once a second.
        self.wire.abort();
        if let Ok((mut wire, _)) = self.connector.log_in().await {
            let statement = |text| Statement(text, vec![(&self.label).into()]);
            let _ = wire.run(&[statement(sql::KILL), statement(sql::AWAIT_END)]).await;
            wire.quit().await;
        }
    }
}

/// Reads the last two columns of a statement on locks.
fn check(reply: &Reply) -> Result<()> {
    let count = reply.rows.first().map(|row| row.len()).filter(|&count| count > CHECK_COLUMNS);
    let count = count.ok_or_else(unexpected_reply)?;
    if reply.get::<Option<bool>>(count - 2)? != Some(true) {
        let message = "the connection's session has lost its locks; connect to the server \
                       directly, not through a proxy that shares or resets sessions";
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    // MariaDB 12 answers with a word.
    let read_only = reply.get::<u8>(count - 1).map(|number| number.to_string());
    require_writable(&read_only.or_else(|_| reply.get(count - 1))?)
}
