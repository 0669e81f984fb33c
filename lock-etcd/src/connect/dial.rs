//! Opening a socket, with or without TLS.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use lock_core::Result;
use lock_core::config::invalid;
use lock_core::tls::TlsSource;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use crate::config::Endpoint;
use crate::error::broken;

pub(crate) type Socket = TokioIo<Either<TcpStream, TlsStream<TcpStream>>>;

pub(crate) struct Dialer(pub(super) Option<TlsSource>);

impl Dialer {
    pub(super) fn scheme(&self) -> &'static str {
        if self.0.is_some() { "https" } else { "http" }
    }

    /// `protocol` is the version of HTTP, as TLS names it.
    pub(crate) async fn dial(&self, endpoint: &Endpoint, protocol: &[u8]) -> Result<Socket> {
        let failed = |cause| broken(&cause);
        let socket = TcpStream::connect((&*endpoint.host, endpoint.port)).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let Some(tls) = &self.0 else { return Ok(TokioIo::new(Either::Left(socket))) };
        let mut tls = tls.config().await;
        tls.alpn_protocols = vec![protocol.to_vec()];
        let name = ServerName::try_from(endpoint.host.clone())
            .map_err(|cause| invalid("a host's name is malformed").with_source(cause))?;
        let socket = TlsConnector::from(Arc::new(tls)).connect(name, socket).await;
        Ok(TokioIo::new(Either::Right(socket.map_err(failed)?)))
    }
}
