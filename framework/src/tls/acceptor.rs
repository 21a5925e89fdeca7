//! The server's side of a handshake, with files that are read again when they change.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io, mem};

use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use super::certificate::Certificate;
use super::{TlsStream, certificates, invalid, provider, read_pem};
use crate::net::Stream;
use crate::time;

const RELOAD_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A server's certificate and key. Clones share them.
#[derive(Clone)]
pub struct Acceptor(Arc<Mutex<State>>);

struct State {
    identity: Identity,
    files: Option<PemFiles>,
}

#[derive(Clone)]
struct Identity {
    config: Arc<ServerConfig>,
    /// The same, offering HTTP/2 unless it names protocols of its own.
    http_config: Arc<ServerConfig>,
    /// When its certificate is valid, if that is known.
    term: Option<RangeInclusive<SystemTime>>,
}

impl Identity {
    fn new(config: Arc<ServerConfig>, term: Option<RangeInclusive<SystemTime>>) -> Identity {
        let mut http_config = config.clone();
        if config.alpn_protocols.is_empty() {
            let names = [super::HTTP2, "http/1.1", "http/1.0"];
            Arc::make_mut(&mut http_config).alpn_protocols = names.map(Vec::from).into();
        }
        Identity { config, http_config, term }
    }

    fn is_valid_now(&self) -> bool {
        self.term.as_ref().is_none_or(|term| term.contains(&time::wall_clock()))
    }
}

#[derive(Clone)]
struct PemFiles {
    chain: PathBuf,
    key: PathBuf,
    clients: Option<ClientAuthorities>,
    /// The text of those three.
    last_read: [String; 3],
    /// Made from that text, and not in use yet.
    successor: Option<Identity>,
    next_check: Instant,
}

#[derive(Clone)]
struct ClientAuthorities {
    path: PathBuf,
    is_required: bool,
}

impl ClientAuthorities {
    fn verifier(&self, pem: &str) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(&self.path, pem)? {
            roots.add(authority).map_err(|error| invalid(&self.path, error))?;
        }
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let builder = if self.is_required { builder } else { builder.allow_unauthenticated() };
        builder.build().map_err(|error| invalid(&self.path, error))
    }
}

impl PemFiles {
    fn open(
        chain: PathBuf,
        key: PathBuf,
        clients: Option<ClientAuthorities>,
    ) -> io::Result<Acceptor> {
        let (last_read, next_check) = (Default::default(), time::now());
        let mut files = PemFiles { chain, key, clients, last_read, successor: None, next_check };
        files.read()?;
        let identity = files.identity()?;
        Ok(Acceptor(Arc::new(State { identity, files: Some(files) }.into())))
    }

    /// Returns whether they have changed.
    fn read(&mut self) -> io::Result<bool> {
        let authorities = self.clients.as_ref().map(|clients| read_pem(&clients.path));
        let authorities = authorities.transpose()?.unwrap_or_default();
        let contents = [read_pem(&self.chain)?, read_pem(&self.key)?, authorities];
        Ok(mem::replace(&mut self.last_read, contents) != self.last_read)
    }

    fn identity(&self) -> io::Result<Identity> {
        let [chain, key, authorities] = &self.last_read;
        let chain = certificates(&self.chain, chain)?;
        let term = Certificate::parse(&chain[0]).map(|own| own.term());
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
        let key = key.map_err(|_| invalid(&self.key, "it holds no PEM private key"))?;
        let verifier = match &self.clients {
            Some(clients) => clients.verifier(authorities)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
            });
        Ok(Identity::new(config.map_err(|error| invalid(&self.key, error))?.into(), term))
    }

    /// What should replace `present` now. One that is not valid yet waits until it is.
    fn renewal(&mut self, present: &Identity) -> io::Result<Option<Identity>> {
        let has_changed = self.read()?;
        if has_changed {
            self.successor = None;
            self.successor = Some(self.identity()?);
        }
        match self.successor.take_if(|new| new.is_valid_now() || !present.is_valid_now()) {
            None if has_changed => Err(invalid(&self.chain, "it has expired, or is not valid yet")),
            renewal => Ok(renewal),
        }
    }
}

impl Acceptor {
    /// Reads a certificate chain and its key. When the files change, new connections use the new pair
    /// within a second. They use the old one until the two match, and while only the old one is within
    /// its dates. Parks.
    pub fn from_pem_files(
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> io::Result<Acceptor> {
        PemFiles::open(chain.into(), key.into(), None)
    }

    /// For full control. Never parks.
    pub fn new(config: Arc<ServerConfig>) -> Acceptor {
        let identity = Identity::new(config, None);
        Acceptor(Arc::new(State { identity, files: None }.into()))
    }

    /// Asks clients for a certificate, which one of the authorities in a PEM file must have signed.
    /// A client may show none unless `is_required`. That file is read again like the others. Fails
    /// unless this came [from files](Self::from_pem_files). Parks.
    pub fn verifying_clients(
        self,
        authorities: impl Into<PathBuf>,
        is_required: bool,
    ) -> io::Result<Acceptor> {
        let clients = ClientAuthorities { path: authorities.into(), is_required };
        let files = self.0.lock().files.clone();
        let problem = "an acceptor with a configuration of its own sets its verifier there";
        let files = files.ok_or_else(|| invalid(&clients.path, problem))?;
        PemFiles::open(files.chain, files.key, Some(clients))
    }

    /// When the certificate in use expires, if it came from a file. Parks to look for a new one.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.reload_if_due();
        self.0.lock().identity.term.as_ref().map(|term| *term.end())
    }

    /// Parks for the handshake.
    pub fn accept(&self, stream: impl Into<Stream>) -> io::Result<Stream> {
        self.accept_offering(false, stream.into())
    }

    pub(crate) fn accept_offering(&self, http2: bool, stream: Stream) -> io::Result<Stream> {
        self.reload_if_due();
        let Identity { config, http_config, .. } = self.0.lock().identity.clone();
        let config = if http2 { http_config } else { config };
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        TlsStream::shake_hands(session.into(), stream)
    }

    fn reload_if_due(&self) {
        let Some((mut files, present)) = self.claim_check() else { return };
        let renewal = files.renewal(&present);
        let mut state = self.0.lock();
        match renewal {
            Ok(Some(identity)) => {
                log::info!("the certificate in {:?} is now in use", files.chain);
                state.identity = identity;
            }
            Ok(None) => {}
            Err(error) => log::warn!("the old certificate stays in use: {error}"),
        }
        state.files = Some(files);
    }

    /// Copies what a check needs, if one is due, as reading parks and must not hold the lock.
    fn claim_check(&self) -> Option<(PemFiles, Identity)> {
        let (now, mut state) = (time::now(), self.0.lock());
        let files = state.files.as_mut().filter(|files| files.next_check <= now)?;
        files.next_check = now + RELOAD_CHECK_INTERVAL;
        Some((files.clone(), state.identity.clone()))
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Acceptor").finish_non_exhaustive()
    }
}
