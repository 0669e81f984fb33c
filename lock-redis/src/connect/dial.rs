//! Opening a stream to a server.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use lock_core::config::{Authenticator, PasswordSource, Secret, Settings};
use lock_core::tls::{TlsOptions, TlsSource};
use lock_core::{Error, Result};
use parking_lot::Mutex;
use redis::RedisConnectionInfo;
use redis::aio::PubSub;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::Error::{AlertReceived, InvalidCertificate, PeerIncompatible};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::error::{invalid, unavailable};
use crate::format::{self, KeyFormat};

/// Keeps an idle connection in the tables of firewalls and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Endpoint {
    pub(crate) fn tcp(host: &str, port: u16) -> Self {
        Self::Tcp { host: host.to_ascii_lowercase(), port }
    }

    /// An endpoint that this server names. It leaves out the host if that is its own.
    pub(crate) fn neighbour(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp { host: own, .. } if matches!(host, "" | "?") => Self::tcp(own, port),
            _ => Self::tcp(host.trim_matches(['[', ']']), port),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<PasswordSource>,
    pub(crate) db: u32,
    pub(crate) client_name: Option<String>,
}

/// What a URL says about every connection.
#[derive(Debug, Default)]
pub(crate) struct DialOptions {
    pub(crate) hosts: Vec<Endpoint>,
    pub(crate) login: Login,
    pub(crate) tls: Option<TlsOptions>,
    /// The scheme that differs from the URL's only in whether it has TLS.
    pub(crate) other_scheme: &'static str,
    pub(crate) keys: KeyFormat,
    pub(crate) replicas: u32,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What all of a client's connections have in common.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) login: Login,
    pub(super) authenticator: Arc<Authenticator>,
    pub(crate) keys: KeyFormat,
    pub(crate) replicas: u32,
    pub(crate) runtime: Handle,
    pub(crate) lease: Duration,
    pub(crate) io_timeout: Duration,
    /// Names the client's channel. Were two alike, each would only ignore the other's messages.
    pub(crate) client: String,
    pub(super) process: String,
    /// Which server each of Redlock's endpoints last turned out to be.
    pub(super) identities: Arc<Mutex<HashMap<Endpoint, String>>>,
    pub(super) other_scheme: &'static str,
    hosts: Vec<Endpoint>,
    namespace: String,
    tls: Option<(Arc<TlsSource>, lock_core::tls::Verify)>,
}

impl Dialer {
    pub(crate) async fn new(options: DialOptions, settings: &Settings) -> Result<Self> {
        let DialOptions { hosts, login, tls, other_scheme, keys, replicas } = options;
        let tls = match tls {
            None => None,
            Some(options) => {
                let verify = options.verify;
                Some((Arc::new(TlsSource::new(options).await?), verify))
            }
        };
        Ok(Self {
            authenticator: Authenticator::new(login.password.clone(), settings.io_timeout()).into(),
            login,
            keys,
            replicas,
            runtime: Handle::current(),
            lease: settings.lease(),
            io_timeout: settings.io_timeout(),
            client: format!("{:032x}", fastrand::u128(..)),
            process: format::this_process(),
            identities: Arc::default(),
            other_scheme,
            hosts,
            namespace: settings.namespace().to_owned(),
            tls,
        })
    }

    /// A dialer for servers that check passwords on their own, and that has not logged in yet.
    pub(crate) fn with_login(&self, login: Login) -> Arc<Self> {
        let authenticator = Authenticator::new(login.password.clone(), self.io_timeout).into();
        Arc::new(Self { login, authenticator, ..self.clone() })
    }

    /// The tag of a lock in the client's namespace that nobody uses.
    pub(crate) fn unused_tag(&self) -> String {
        format!("{}:l:{:032x}", self.namespace, fastrand::u128(..))
    }

    /// How much of a server's certificate is checked, or `None` without TLS.
    pub(crate) fn verify(&self) -> Option<lock_core::tls::Verify> {
        self.tls.as_ref().map(|&(_, verify)| verify)
    }

    /// How long a connection may leave calls unanswered before later calls get a new one. It is
    /// less than the sixth of a lease after which the engine sends a renewal again.
    pub(crate) fn silence_limit(&self) -> Duration {
        (self.lease / 8).min(self.io_timeout / 2)
    }

    /// A stream, and the address at its other end.
    pub(super) async fn open(&self, endpoint: &Endpoint) -> Result<(Box<dyn Stream>, String)> {
        let (host, port) = match endpoint {
            Endpoint::Tcp { host, port } => (host.as_str(), *port),
            #[cfg(unix)]
            Endpoint::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                let stream = stream.map_err(|cause| unreachable(endpoint, cause))?;
                return Ok((Box::new(stream), endpoint.to_string()));
            }
            #[cfg(not(unix))]
            Endpoint::Unix(_) => return Err(invalid("this system has no Unix sockets; use TCP")),
        };
        let open_tcp = || async { tcp(host, port).await.map_err(|it| unreachable(endpoint, it)) };
        let Some((tls, _)) = &self.tls else {
            let (stream, peer) = open_tcp().await?;
            return Ok((Box::new(stream), peer));
        };
        // A server without TLS stays silent. Giving up before the caller does lets this say so.
        let deadline = Instant::now() + self.io_timeout.mul_f64(0.8);
        let connector = TlsConnector::from(Arc::new(tls.config().await));
        let without_tls = format!("if it has no TLS, use `{}://`", self.other_scheme);
        let mut refusal = None;
        for name in self.certified_names(endpoint, host) {
            let name = ServerName::try_from(name.to_owned()).map_err(|_| {
                invalid(format!("no certificate can name {endpoint}; use another name"))
            })?;
            let (stream, peer) = open_tcp().await?;
            match timeout_at(deadline, connector.connect(name, stream)).await {
                Ok(Ok(stream)) => return Ok((Box::new(stream), peer)),
                Ok(Err(cause)) => {
                    let advice = match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                        Some(InvalidCertificate(_)) => {
                            refusal = refusal.or(Some(cause));
                            continue;
                        }
                        Some(AlertReceived(_) | PeerIncompatible(_)) => {
                            "check `ssl_min_version`, and whether it wants `ssl_certfile`"
                        }
                        _ => &without_tls,
                    };
                    let message = format!("TLS with {endpoint} failed; {advice}");
                    return Err(unavailable(message).with_source(cause));
                }
                Err(_) => {
                    return Err(unavailable(format!(
                        "{endpoint} did not answer the TLS handshake in time; {without_tls}"
                    )));
                }
            }
        }
        let error = unavailable(format!(
            "TLS with {endpoint} failed; check that its certificate names this host, and that \
             `ssl_ca_certs` holds its authority"
        ));
        Err(refusal.into_iter().fold(error, Error::with_source))
    }

    /// The names of which a server's certificate must have one. An IP address that a cluster or a
    /// sentinel announced may also show the certificate of a host in the URL, which vouched for it.
    fn certified_names<'a>(&'a self, endpoint: &Endpoint, host: &'a str) -> Vec<&'a str> {
        let mut names = vec![host];
        if host.parse::<IpAddr>().is_ok() && !self.hosts.contains(endpoint) {
            for seed in &self.hosts {
                if let Endpoint::Tcp { host, .. } = seed
                    && !names.contains(&host.as_str())
                {
                    names.push(host);
                }
            }
        }
        names
    }

    /// A connection for subscriptions.
    pub(crate) async fn pub_sub(&self, endpoint: &Endpoint) -> Result<PubSub> {
        self.authenticator.log_in(|password| self.pub_sub_with(endpoint, password)).await
    }

    /// The driver's errors are dropped, since one that answers a login may quote the password.
    async fn pub_sub_with(&self, endpoint: &Endpoint, password: Option<Secret>) -> Result<PubSub> {
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &self.login.user {
            info = info.set_username(user).set_password("");
        }
        if let Some(password) = password {
            info = info.set_password(password.expose());
        }
        let (stream, _) = self.open(endpoint).await?;
        let connection = PubSub::new(&info, stream).await;
        connection.map_err(|_| unavailable(format!("cannot log in to {endpoint} to subscribe")))
    }
}

async fn tcp(host: &str, port: u16) -> io::Result<(TcpStream, String)> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    // Some sandboxes refuse this, and locks do not depend on it.
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    let peer = stream.peer_addr()?.to_string();
    Ok((stream, peer))
}

fn unreachable(endpoint: &Endpoint, cause: io::Error) -> Error {
    unavailable(format!("cannot connect to {endpoint}; check the URL and the server"))
        .with_source(cause)
}
