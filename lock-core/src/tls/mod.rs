//! One rustls client configuration for every backend that speaks TLS.
//!
//! A backend fills in [`TlsOptions`] from its URL, and asks a [`TlsSource`] for each connection's
//! configuration. It needs this crate's feature `tls`, which uses ring, or `tls-aws-lc`. The types are
//! those of rustls 0.23.

mod source;
mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};

pub use self::source::TlsSource;
use self::verifier::Verifier;
pub use self::verifier::Verify;
use crate::{Error, ErrorKind, Result};

/// Who may sign a server's certificate, and the certificates that need no signer.
type Authorities = (RootCertStore, Vec<CertificateDer<'static>>);

/// What a URL says about TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsOptions {
    /// How much is checked.
    pub verify: Verify,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub root_cert: Option<PathBuf>,
    /// A PEM file with the client's certificate chain.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with that certificate's key. By default, the certificate's own file.
    pub client_key: Option<PathBuf>,
    /// Whether TLS 1.2 is refused, which leaves 1.3.
    pub needs_tls13: bool,
}

impl TlsOptions {
    /// [`Self::client_config`], on a thread that may block.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn load(self) -> Result<ClientConfig> {
        off_thread(move || self.client_config()).await
    }

    /// Reads the files, which blocks, and builds a configuration.
    pub fn client_config(&self) -> Result<ClientConfig> {
        self.config_with_pem(None, None)
    }

    /// As [`Self::client_config`], with PEM text in place of the files: the `authorities` to trust, and
    /// the client's `identity`, which is its certificate chain and its key.
    pub fn config_with_pem(
        &self,
        authorities: Option<&[u8]>,
        identity: Option<&[u8]>,
    ) -> Result<ClientConfig> {
        let provider = provider().ok_or_else(|| {
            Error::invalid("TLS has no crypto provider; enable this backend's default features")
        })?;
        let authorities = self.authorities(authorities)?;
        let identity = match identity {
            Some(pem) => Some(identity_in(pem, &provider)?),
            None => self.identity(&provider)?,
        };
        self.config_with(provider, authorities, identity)
    }

    /// As [`Self::client_config`], for a backend that reads its certificates itself. `roots` may sign
    /// the server's certificate, `pinned` certificates need no signer, and `identity` is the client's.
    pub fn config_with(
        &self,
        provider: Arc<CryptoProvider>,
        (roots, pinned): (RootCertStore, Vec<CertificateDer<'static>>),
        identity: Option<CertifiedKey>,
    ) -> Result<ClientConfig> {
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { verify: self.verify, roots, pinned, algorithms });
        let versions: &[_] = if self.needs_tls13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|cause| Error::invalid("cannot set up TLS").with_source(cause))?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        Ok(match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        })
    }

    fn authorities(&self, pem: Option<&[u8]>) -> Result<Authorities> {
        let (mut roots, mut pinned) = (RootCertStore::empty(), Vec::new());
        if self.verify != Verify::Nothing {
            pinned = match (pem, &self.root_cert) {
                (Some(pem), _) => certificates_in(pem, "the certificate authority")?,
                (None, Some(path)) => certificates(path)?,
                (None, None) => Vec::new(),
            };
            roots.add_parsable_certificates(if pinned.is_empty() {
                rustls_native_certs::load_native_certs().certs
            } else {
                pinned.clone()
            });
            if roots.is_empty() {
                return Err(Error::invalid(
                    "no usable certificate authority was found; name a PEM file of them in the URL",
                ));
            }
        }
        Ok((roots, pinned))
    }

    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
        let Some(cert) = &self.client_cert else {
            return match self.client_key {
                Some(_) => Err(Error::invalid("a client key needs a client certificate too")),
                None => Ok(None),
            };
        };
        let key = self.client_key.as_ref().unwrap_or(cert);
        // The parser's error can quote a line of the file.
        let key = PrivateKeyDer::from_pem_file(key).map_err(|_| {
            let hint = if key == cert {
                "; name the key's file too, or name this one as the authority if it is one"
            } else {
                ""
            };
            Error::invalid(format!(
                "{key:?} is not a readable, unencrypted private key in PEM{hint}"
            ))
        })?;
        certified(certificates(cert)?, key, provider).map(Some)
    }
}

async fn off_thread<T: Send + 'static>(
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |cause| Error::new(ErrorKind::Other, "cannot set up TLS").with_source(cause);
    tokio::task::spawn_blocking(read).await.map_err(failed)?
}

fn identity_in(pem: &[u8], provider: &CryptoProvider) -> Result<CertifiedKey> {
    let key = PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| Error::invalid("the client key is not an unencrypted private key in PEM"))?;
    certified(certificates_in(pem, "the client certificate")?, key, provider)
}

fn certified(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey> {
    let unusable =
        |cause| Error::invalid("the client certificate and key cannot be used").with_source(cause);
    let key = provider.key_provider.load_private_key(key).map_err(unusable)?;
    let identity = CertifiedKey::new(chain, key);
    // rustls cannot read an X.509 v1 certificate, but it is for the server to judge that one.
    match identity.keys_match() {
        Err(cause @ rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(unusable(cause))
        }
        _ => Ok(identity),
    }
}

/// The provider that a feature chose, or else the process's default, which is never set here.
#[allow(deprecated, reason = "ring builds in a fraction of the other's time")]
fn provider() -> Option<Arc<CryptoProvider>> {
    cfg_select! {
        feature = "tls" => Some(Arc::new(rustls::crypto::ring::default_provider())),
        feature = "tls-aws-lc" => Some(Arc::new(rustls::crypto::aws_lc_rs::default_provider())),
        _ => CryptoProvider::get_default().cloned(),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path).map_err(|cause| {
        Error::invalid(format!("cannot read the certificate file {path:?}")).with_source(cause)
    })?;
    certificates_in(&bytes, &format!("{path:?}"))
}

fn certificates_in(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let text = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Error::invalid(format!("{what} holds no certificate in PEM"))),
    }
}
