//! Logging in to one host, which must be a primary.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::backend::Moment;
use lock_core::tls::TlsSource;
use lock_core::{Error, ErrorKind, Result};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;

use super::connection::{Connection, Io, ServerAddress, ServerId, column, flag, socket_path};
use super::passwords::{PasswordFinder, Passwords};
use crate::config::{Encryption, Endpoint, Login};
use crate::error::{self, DriverError, from_sqlstate, sqlstate};
use crate::sql;

/// The first with `ROLLBACK AND CHAIN`.
const OLDEST_VERSION: u32 = 120_000;

#[cfg(unix)]
type Socket = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
type Socket = Either<TcpStream, TcpStream>;

type Handshake = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;

pub(crate) struct Dialer {
    pub(crate) login: Login,
    passwords: PasswordFinder,
    tls: TlsSource,
    pub(crate) io_timeout: Duration,
    /// Until a pooler has refused them.
    sends_default_options: AtomicBool,
}

impl Dialer {
    pub(crate) async fn new(login: Login, io_timeout: Duration) -> Result<Self> {
        Ok(Self {
            tls: TlsSource::new(login.tls.clone()).await?,
            passwords: PasswordFinder::new(&login, io_timeout),
            login,
            io_timeout,
            sends_default_options: true.into(),
        })
    }

    /// Runs `connect` with the present passwords.
    pub(super) async fn with_passwords<T, F>(
        &self,
        connect: impl FnOnce(Passwords) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.passwords.log_in(&self.login, connect).await
    }

    /// A silent host must leave the others time.
    pub(crate) fn limit_per_host(&self) -> Duration {
        let share = self.io_timeout / self.login.endpoints.len() as u32;
        self.login.connect_timeout.map_or(share, |limit| limit.min(share))
    }

    /// A connection to the first of a host's addresses that is a primary, or that is too full to tell.
    pub(super) async fn open_host(
        &self,
        endpoint: &Endpoint,
        passwords: &Passwords,
        limit: Duration,
    ) -> Result<Connection> {
        let began = Instant::now();
        let left = || limit.saturating_sub(began.elapsed());
        let addresses = within(limit, addresses_of(endpoint)).await?;
        let mut outcome = Err(Error::new(ErrorKind::Unavailable, "the host has no address"));
        for (index, address) in addresses.iter().enumerate() {
            // So must a silent address, such as an IPv6 one without a route.
            let share = if index + 1 < addresses.len() { left().min(limit / 2) } else { left() };
            let attempt = async {
                let socket = within(share, self.socket(address)).await?;
                let connection = within(left(), self.log_in(address, passwords, socket)).await?;
                timeout(left(), self.check(connection)).await.map_err(|_| error::queued())?
            };
            outcome = attempt.await;
            let may_go_on =
                |error: &Error| error.kind() == ErrorKind::Unavailable && !error::is_full(error);
            if !outcome.as_ref().is_err_and(may_go_on) || left().is_zero() {
                break;
            }
        }
        outcome
    }

    /// A connection to one address, with no time limit.
    pub(crate) async fn open_at(&self, address: &ServerAddress) -> Result<Connection> {
        let open = |passwords| async move {
            self.check(self.log_in(address, &passwords, self.socket(address).await?).await?).await
        };
        self.with_passwords(open).await
    }

    async fn log_in(
        &self,
        address: &ServerAddress,
        passwords: &Passwords,
        socket: Socket,
    ) -> Result<Connection> {
        let (first, second) = match (address, self.login.encryption) {
            (ServerAddress::Unix(..), _) | (_, Encryption::Never) => (SslMode::Disable, None),
            (_, Encryption::Allowed) => (SslMode::Disable, Some(SslMode::Require)),
            (_, Encryption::Preferred) => (SslMode::Prefer, Some(SslMode::Disable)),
            (_, Encryption::Required) => (SslMode::Require, None),
        };
        let mut outcome = self.log_in_as(address, passwords, socket, first).await;
        // PGOPTIONS is meant for every program, and polylock needs none of what a pooler refuses.
        if outcome.as_ref().is_err_and(error::is_refusal_of_options)
            && self.login.default_options.is_some()
        {
            self.sends_default_options.store(false, Ordering::Relaxed);
            outcome = self.log_in_as(address, passwords, self.socket(address).await?, first).await;
        }
        match (outcome, second) {
            // 28000 is how pg_hba.conf refuses a kind of connection.
            (Err(error), Some(mode))
                if error::is_handshake(&error) || sqlstate(&error) == "28000" =>
            {
                let again =
                    self.log_in_as(address, passwords, self.socket(address).await?, mode).await;
                again.map_err(|last| if sqlstate(&last) == "28P01" { last } else { error })
            }
            (outcome, _) => outcome,
        }
        .map_err(error::from_login)
    }

    async fn log_in_as(
        &self,
        address: &ServerAddress,
        passwords: &Passwords,
        socket: Socket,
        mode: SslMode,
    ) -> Result<Connection, DriverError> {
        let mut driver = self.login.driver.clone();
        if let Some(password) = passwords.at(address) {
            driver.password(password);
        }
        if let Some(options) = &self.login.default_options
            && self.sends_default_options.load(Ordering::Relaxed)
        {
            driver.options(options);
        }
        driver.ssl_mode(mode);
        if mode == SslMode::Disable {
            driver.ssl_negotiation(SslNegotiation::Postgres);
        }
        let began = AtomicBool::new(false);
        let handshake = WatchedHandshake(self.handshake(address).await, &began);
        let (client, socket_io) = driver.connect_raw(socket, handshake).await?;
        let (io, is_encrypted) = (Io::new(Box::pin(socket_io)), began.into_inner());
        let (address, server, clock) = (address.clone(), ServerId::default(), (0, Moment::now()));
        Ok(Connection {
            client,
            io,
            address,
            server,
            is_encrypted,
            version: 0,
            pid: 0,
            clock,
            lock_table: None,
        })
    }

    async fn check(&self, mut connection: Connection) -> Result<Connection> {
        let row = connection.row(sql::LOGIN_FACTS).await?;
        (connection.pid, connection.version) = (column(&row, 1)?, column(&row, 2)?);
        connection.clock = (column(&row, 4)?, Moment::now());
        connection.server = ServerId { started: column(&row, 5)?, database: column(&row, 6)? };
        connection.lock_table = column(&row, 7).ok();
        if flag(&row, 0)? {
            return Err(error::standby());
        }
        if self.login.must_be_writable && flag(&row, 3)? {
            return Err(from_sqlstate("25006"));
        }
        if connection.version < OLDEST_VERSION {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the server is older than PostgreSQL 12",
            ));
        }
        Ok(connection)
    }

    async fn handshake(&self, address: &ServerAddress) -> Handshake {
        let name = match address {
            ServerAddress::Tcp(_, name) => name,
            ServerAddress::Unix(..) => "",
        };
        let mut tls = self.tls.config().await;
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        tls.enable_sni = self.login.sends_name;
        let mut tls = MakeRustlsConnect::new(tls);
        let Ok(handshake) = MakeTlsConnect::<Socket>::make_tls_connect(&mut tls, name);
        handshake
    }

    async fn socket(&self, address: &ServerAddress) -> Result<Socket> {
        let connect = async {
            io::Result::<Socket>::Ok(match address {
                ServerAddress::Tcp(address, _) => {
                    let stream = TcpStream::connect(address).await?;
                    stream.set_nodelay(true)?;
                    self.login.tcp.apply(&stream)?;
                    Either::Left(stream)
                }
                #[cfg(unix)]
                ServerAddress::Unix(directory, port) => {
                    let path = socket_path(directory, *port);
                    Either::Right(tokio::net::UnixStream::connect(path).await?)
                }
                #[cfg(not(unix))]
                ServerAddress::Unix(..) => return Err(io::ErrorKind::Unsupported.into()),
            })
        };
        connect.await.map_err(|cause| {
            Error::new(ErrorKind::Unavailable, "cannot connect; check the address and the server")
                .with_source(cause)
        })
    }
}

pub(crate) async fn addresses_of(endpoint: &Endpoint) -> Result<Vec<ServerAddress>> {
    let Endpoint { host, address, port } = endpoint;
    let tcp = |address| ServerAddress::Tcp(address, host.clone());
    Ok(match address {
        Some(address) => vec![tcp(SocketAddr::new(*address, *port))],
        None if host.starts_with('/') => {
            vec![ServerAddress::Unix(host.clone(), *port)]
        }
        None => {
            let found = lookup_host((host.as_str(), *port)).await.map_err(|cause| {
                Error::new(ErrorKind::Unavailable, "cannot resolve the host").with_source(cause)
            });
            found?.map(tcp).collect()
        }
    })
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        let message = format!(
            "no answer within {limit:.1?}; check the server and the network, or raise `io_timeout`"
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    })
}

/// Notes whether the driver went on to a TLS handshake, which it does not tell.
struct WatchedHandshake<'a>(Handshake, &'a AtomicBool);

impl TlsConnect<Socket> for WatchedHandshake<'_> {
    type Stream = <Handshake as TlsConnect<Socket>>::Stream;
    type Error = io::Error;
    type Future = <Handshake as TlsConnect<Socket>>::Future;

    fn connect(self, socket: Socket) -> Self::Future {
        self.1.store(true, Ordering::Relaxed);
        self.0.connect(socket)
    }
}
