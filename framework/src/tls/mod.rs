//! TLS through rustls, with the `tls` feature.

mod acceptor;
mod certificate;
mod stream;
mod unverified;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

pub use acceptor::Acceptor;
pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, WantsVerifier};
pub use stream::TlsStream;
use unverified::AnyCertificate;

use crate::net::Stream;
use crate::{blocking, fs};

/// Its name in a handshake.
const HTTP2: &str = "h2";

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

    /// The same, offering HTTP/2, and HTTP/1.1 too unless `is_alone`. Protocols that its own
    /// configuration names stand.
    #[cfg(feature = "http2")]
    pub(crate) fn offering_http2(mut self, is_alone: bool) -> Connector {
        if self.0.alpn_protocols.is_empty() {
            let names: &[&str] = if is_alone { &[HTTP2] } else { &[HTTP2, "http/1.1"] };
            Arc::make_mut(&mut self.0).alpn_protocols =
                names.iter().map(|&name| name.into()).collect();
        }
        self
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
