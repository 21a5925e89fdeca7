//! TLS through rustls, with the `tls` feature.

mod stream;
mod unverified;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, ServerConfig, ServerConnection,
    WantsVerifier,
};
pub use stream::TlsStream;
use unverified::AnyCertificate;

use crate::net::Stream;
use crate::{blocking, fs, time};

const RELOAD_CHECK_INTERVAL: Duration = Duration::from_secs(1);

fn invalid(what: &Path, error: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("cannot use {what:?}: {error}"))
}

/// The one that the program has installed, or else ring, which builds quickly and anywhere.
fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "a program that wants post-quantum key exchange installs aws-lc-rs"
    )]
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

fn read_pem(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path).map_err(|error| invalid(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn certificates(path: &Path, pem: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(invalid(path, "it holds no PEM certificate")),
        parsed => parsed.map_err(|error| invalid(path, error)),
    }
}

/// A server's certificate and key. Clones share them.
#[derive(Clone)]
pub struct Acceptor(Arc<parking_lot::Mutex<Identity>>);

struct Identity {
    config: Arc<ServerConfig>,
    files: Option<PemFiles>,
}

#[derive(Clone)]
struct PemFiles {
    /// The certificate chain, then the key.
    paths: [PathBuf; 2],
    last_read: [String; 2],
    next_check: Instant,
}

impl PemFiles {
    /// Returns a new configuration if the files have changed.
    fn read(&mut self) -> io::Result<Option<Arc<ServerConfig>>> {
        let [chain_path, key_path] = &self.paths;
        let contents = [read_pem(chain_path)?, read_pem(key_path)?];
        if mem::replace(&mut self.last_read, contents) == self.last_read {
            return Ok(None);
        }
        let chain = certificates(chain_path, &self.last_read[0])?;
        let key = PrivateKeyDer::from_pem_slice(self.last_read[1].as_bytes());
        let key = key.map_err(|_| invalid(key_path, "it holds no PEM private key"))?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(|config| Some(Arc::new(config))).map_err(|error| invalid(key_path, error))
    }
}

impl Acceptor {
    /// Reads a certificate chain and its key. When the files change, new connections use the new pair
    /// within a second; until the two match, they use the old one. Parks.
    pub fn from_pem_files(
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> io::Result<Acceptor> {
        let paths = [chain.into(), key.into()];
        let mut files = PemFiles { paths, last_read: Default::default(), next_check: time::now() };
        let config = files.read()?.ok_or_else(|| invalid(&files.paths[0], "it is empty"))?;
        Ok(Acceptor(Arc::new(Identity { config, files: Some(files) }.into())))
    }

    /// For full control, such as client certificates. Never parks.
    pub fn new(config: Arc<ServerConfig>) -> Acceptor {
        Acceptor(Arc::new(Identity { config, files: None }.into()))
    }

    /// Parks for the handshake.
    pub fn accept(&self, stream: impl Into<Stream>) -> io::Result<Stream> {
        self.reload_if_due();
        let session =
            ServerConnection::new(self.0.lock().config.clone()).map_err(io::Error::other)?;
        TlsStream::shake_hands(session.into(), stream.into())
    }

    fn reload_if_due(&self) {
        let now = time::now();
        let due =
            self.0.lock().files.as_mut().filter(|files| files.next_check <= now).map(|files| {
                files.next_check = now + RELOAD_CHECK_INTERVAL;
                files.clone()
            });
        let Some(mut files) = due else { return };
        let read = files.read();
        let mut identity = self.0.lock();
        match read {
            Ok(Some(config)) => {
                log::info!("the certificate in {:?} is now in use", files.paths[0]);
                identity.config = config;
            }
            Ok(None) => {}
            Err(error) => log::warn!("the old certificate stays in use: {error}"),
        }
        identity.files = Some(files);
    }
}

/// Whom a client trusts. Clones share that.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    /// Trusts the operating system's authorities. Parks.
    pub fn system() -> io::Result<Connector> {
        Connector::trusting(blocking(rustls_native_certs::load_native_certs)?.certs)
    }

    /// Trusts only the certificates in a PEM file. Parks.
    pub fn from_pem_file(path: impl AsRef<Path>) -> io::Result<Connector> {
        Connector::trusting(certificates(path.as_ref(), &read_pem(path.as_ref())?)?)
    }

    /// For full control. Never parks.
    pub fn new(config: Arc<ClientConfig>) -> Connector {
        Connector(config)
    }

    /// Encrypts, and accepts any certificate: it keeps out those who only listen, and not those who
    /// can pose as the server. Never parks.
    pub fn unverified() -> io::Result<Connector> {
        let verifier = Arc::new(AnyCertificate(provider().signature_verification_algorithms));
        let config = client_builder()?.dangerous().with_custom_certificate_verifier(verifier);
        Ok(Connector(Arc::new(config.with_no_client_auth())))
    }

    fn trusting(authorities: Vec<CertificateDer<'static>>) -> io::Result<Connector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let config = client_builder()?.with_root_certificates(roots).with_no_client_auth();
        Ok(Connector(Arc::new(config)))
    }

    /// Parks for the handshake, in which the server has to prove that it is `host`.
    pub fn connect(&self, host: &str, stream: impl Into<Stream>) -> io::Result<Stream> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(io::Error::other)?;
        let session = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        TlsStream::shake_hands(session.into(), stream.into())
    }
}

fn client_builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_safe_default_protocol_versions().map_err(io::Error::other)
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Acceptor").finish_non_exhaustive()
    }
}
