//! Telling a program on this machine from a stranger whose request only seems to come from it.

use std::net::IpAddr;

use super::Request;
use super::authority::host_name;

/// A header whose name has one of these was added by a proxy, a tunnel or a CDN.
const FORWARDING_PARTS: [&str; 10] = [
    "forwarded",
    "real-ip",
    "client-ip",
    "clientip",
    "connecting-ip",
    "remote-ip",
    "remote-addr",
    "originating-ip",
    "viewer-address",
    "cdn-loop",
];
const FORWARDING_PREFIXES: [&str; 4] = ["x-envoy-", "x-original-", "x-proxy", "tailscale-"];

fn is_forwarding_header(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_ascii_lowercase().replace('_', "-");
    name == "via"
        || FORWARDING_PARTS.iter().any(|part| name.contains(part))
        || FORWARDING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Any site can point its own name at 127.0.0.1, so only these prove where a browser meant to go.
fn names_this_machine(host: &str) -> bool {
    let Some(name) = host_name(host) else { return false };
    let address = name.trim_matches(['[', ']']).parse().map(|ip: IpAddr| ip.to_canonical());
    name.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

impl Request<'_> {
    /// Whether a program on this machine made the request, as far as a server can tell: the peer is a
    /// loopback address, no PROXY header and none such as `Forwarded`, `X-Forwarded-For`, `X-Real-IP` or
    /// `Via` shows a proxy, and `Host`, if there is one, is `localhost` or a loopback address.
    ///
    /// The peer of a Unix socket is unknown, and so is not local. Nor is HTTP/1.0, or HTTP/2 without TLS,
    /// the only signs that a bare nginx gives. A proxy that gives none cannot be told from a local program.
    pub fn is_local(&self) -> bool {
        let is_harmless = |(name, value): (&[u8], &[u8])| match name.eq_ignore_ascii_case(b"host") {
            true => str::from_utf8(value).is_ok_and(names_this_machine),
            false => !is_forwarding_header(name),
        };
        self.peer().is_some_and(|peer| peer.ip().to_canonical().is_loopback())
            && self.body.caller().is_none_or(|caller| caller.origin().is_local())
            && !self.head.is_http_10
            && self.head.fields().all(is_harmless)
    }
}
