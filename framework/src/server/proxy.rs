//! The header with which a proxy names its client: versions 1 and 2 of HAProxy's PROXY protocol.

use std::io::{self, Read};
use std::net::SocketAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};

use super::connection::Origin;
use crate::net::Stream;

const SHORTEST_HEADER: &[u8] = b"PROXY UNKNOWN\r\n";
/// Version 2 starts with this much, of which the last two bytes count the rest.
const FIXED_BYTES: usize = 16;

/// Parks until the header is here. It reads nothing past it, as TLS and some protocols read the
/// stream itself.
#[inline(never)]
pub(super) fn read_origin(mut stream: &Stream, proxy: SocketAddr) -> io::Result<Origin> {
    let mut bytes = Vec::new();
    loop {
        let start = bytes.len();
        bytes.resize(start + least_missing(&bytes), 0);
        stream.read_exact(&mut bytes[start..])?;
        match ProxyHeader::parse(&bytes, ParseConfig::default()) {
            Ok((header, _)) => return Ok(origin(&header, proxy)),
            Err(Error::BufferTooShort) => {}
            Err(_) => {
                let problem = "it is listed as a proxy, and did not begin with a PROXY header";
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
        }
    }
}

/// How many more bytes are sure to belong to the unfinished header that begins with `start`.
fn least_missing(start: &[u8]) -> usize {
    match *start {
        [] => SHORTEST_HEADER.len(),
        [b'\r', .., high, low] if start.len() == FIXED_BYTES => {
            usize::from(u16::from_be_bytes([high, low])).max(1)
        }
        [b'\r', ..] | [.., b'\r'] => 1,
        _ => b"\r\n".len(),
    }
}

fn origin(header: &ProxyHeader<'_>, proxy: SocketAddr) -> Origin {
    // A header with no address is for the proxy's own connection, such as a health check.
    let mut peer = header.proxied_address().map_or(proxy, |addresses| addresses.source);
    // The proxy's loopback is not ours, and must not earn what a local client may do.
    if peer.ip().to_canonical().is_loopback() && !proxy.ip().to_canonical().is_loopback() {
        peer.set_ip(proxy.ip());
    }
    let is_tls = header.ssl().is_some_and(|tls| tls.client_ssl());
    Origin { peer: Some(peer), is_tls, is_proxied: true, ..Origin::default() }
}
