//! Asking a server for TLS, and what a login needs to know of it.

use std::io::{self, Read, Write};

use plainsail::net::{Stream, TcpStream};
use plainsail::tls::Connector;
use ring::digest;

use crate::Result;

/// A length of 8, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];

/// When to use TLS, and whom to trust.
pub(crate) enum Tls {
    Never,
    IfOffered(Connector),
    Always(Connector),
}

impl Tls {
    pub fn negotiate(&self, host: &str, mut socket: TcpStream) -> Result<Stream> {
        let (Tls::IfOffered(connector) | Tls::Always(connector)) = self else {
            return Ok(socket.into());
        };
        socket.write_all(&SSL_REQUEST)?;
        let mut answer = [0];
        socket.read_exact(&mut answer)?;
        let problem = match (&answer, self) {
            (b"S", _) => match connector.connect(host, socket) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    format!("TLS failed: {error}. To trust an authority, add sslrootcert=FILE")
                }
                stream => return Ok(stream?),
            },
            (b"N", Tls::IfOffered(_)) => return Ok(socket.into()),
            (b"N", _) => "the server does not offer TLS, which the URL requires".into(),
            // It could not start a process for this connection.
            (b"E", _) => return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
            _ => "that is not a PostgreSQL server".into(),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, problem).into())
    }
}

/// The `tls-server-end-point` of RFC 5929: the certificate, hashed as it was for its signature, and
/// with SHA-256 at least. `None` for a kind of signature that is not listed here.
pub(crate) fn certificate_hash(stream: &Stream) -> Option<Vec<u8>> {
    const RSA: &[u8] = &[0x2A, 0x86, 0x48, 0x86, 0xF7, 0x0D, 1, 1];
    const ECDSA: &[u8] = &[0x2A, 0x86, 0x48, 0xCE, 0x3D, 4, 3];

    let Stream::Tls(tls) = stream else { return None };
    let certificate = tls.peer_certificate()?;
    let (fields, _) = split_der(&certificate)?;
    let (_signed_part, rest) = split_der(fields)?;
    let (signature_algorithm, _) = split_der(rest)?;
    let (identifier, _) = split_der(signature_algorithm)?;
    let algorithm = match identifier.split_last()? {
        (4 | 5 | 11, RSA) | (2, ECDSA) => &digest::SHA256,
        (12, RSA) | (3, ECDSA) => &digest::SHA384,
        (13, RSA) | (4, ECDSA) => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, &certificate).as_ref().to_vec())
}

/// The contents of the first DER value, and what follows it.
fn split_der(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_tag, length], rest) = bytes.split_first_chunk()?;
    if length < 0x80 {
        return rest.split_at_checked(length.into());
    }
    let (digits, rest) = rest.split_at_checked((length & 0x7F).into())?;
    rest.split_at_checked(digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)))
}
