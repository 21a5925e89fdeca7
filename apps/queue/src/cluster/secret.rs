//! The secret that nodes share. It yields an Ed25519 key, and both ends of TLS 1.3 require that key
//! of the other, so there are no certificates and nothing expires.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use plainsail::tls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use plainsail::tls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use plainsail::tls::rustls::crypto::{self, CryptoProvider, ring};
use plainsail::tls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use plainsail::tls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use plainsail::tls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use plainsail::tls::rustls::sign::CertifiedKey;
use plainsail::tls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme,
};
use plainsail::tls::{Acceptor, Connector};

const SECRET_BYTES: usize = 32;
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];

/// A new secret, as it is written in its file.
pub fn generate() -> String {
    let mut secret = [0; SECRET_BYTES];
    plainsail::random::fill(&mut secret);
    BASE64.encode(secret)
}

/// Reads a file of secrets. The first is this node's own, and a peer may have any. Parks.
pub fn load(path: &Path) -> Result<(Acceptor, Connector)> {
    let load = || {
        let text = plainsail::fs::read_to_string(path)?;
        let secrets = text.trim_start_matches('\u{feff}').split_whitespace();
        let keys = secrets.map(key_of).collect::<Result<Vec<_>>>()?;
        ensure!(!keys.is_empty(), "it is empty");
        configure(keys)
    };
    load().with_context(|| format!("cannot use the cluster's secret in {path:?}"))
}

fn key_of(secret: &str) -> Result<Arc<CertifiedKey>> {
    let seed = BASE64.decode(secret).ok().filter(|seed| seed.len() == SECRET_BYTES);
    let seed = seed.context("it has to hold only what `plainsail-queue cluster secret` prints")?;
    let key = ring::sign::any_eddsa_type(&[&PKCS8_PREFIX[..], &seed].concat().into())?;
    let public = key.public_key().context("the key has no public half")?.to_vec();
    Ok(Arc::new(CertifiedKey::new(vec![public.into()], key)))
}

fn configure(keys: Vec<Arc<CertifiedKey>>) -> Result<(Acceptor, Connector)> {
    #[allow(deprecated, reason = "ring is the one that the framework builds")]
    let mut provider = ring::default_provider();
    provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let (provider, own) = (Arc::new(provider), keys[0].clone());
    let known = Arc::new(KnownKeys { keys, provider: provider.clone() });

    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(known.clone())
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.clone())));
    server.send_tls13_tickets = 0;
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(known)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
    Ok((Acceptor::new(server.into()), Connector::new(client.into())))
}

/// Whether a connection failed because one end did not know the other's key.
pub fn is_mismatch(error: &std::io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)
                | rustls::Error::AlertReceived(rustls::AlertDescription::UnknownCA)
        )
    )
}

#[derive(Debug)]
struct KnownKeys {
    keys: Vec<Arc<CertifiedKey>>,
    provider: Arc<CryptoProvider>,
}

impl KnownKeys {
    fn check(&self, shown: &CertificateDer<'_>) -> Result<(), rustls::Error> {
        match self.keys.iter().any(|key| key.cert[0] == *shown) {
            true => Ok(()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }
}

/// What the two verifiers have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let (key, algorithms) =
                (key[..].into(), &self.provider.signature_verification_algorithms);
            crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KnownKeys {
    verify_signatures!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for KnownKeys {
    verify_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }
}
