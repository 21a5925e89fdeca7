//! The `host[:port]` of a `Host` header or a URL, by the grammar of RFC 3986.

use std::net::Ipv6Addr;

/// The host without its port, or `None` if `authority` is malformed. It may be empty.
#[inline]
pub(super) fn host_name(authority: &str) -> Option<&str> {
    let length = match authority.strip_prefix('[') {
        Some(rest) => bracketed_length(rest)?,
        None => authority.bytes().take_while(|&byte| is_name_byte(byte)).count(),
    };
    match &authority.as_bytes()[length..] {
        [] => Some(authority),
        [b':', port @ ..] if length > 0 && port.iter().all(u8::is_ascii_digit) => {
            Some(&authority[..length])
        }
        _ => None,
    }
}

/// With both brackets. A link-local address may have a zone, as in `[fe80::1%25eth0]`.
fn bracketed_length(after_bracket: &str) -> Option<usize> {
    let (inside, _) = after_bracket.split_once(']')?;
    let (address, zone) = inside.split_once('%').unwrap_or((inside, ""));
    let is_valid = address.parse::<Ipv6Addr>().is_ok() && zone.bytes().all(is_name_byte);
    is_valid.then_some(inside.len() + 2)
}

/// The grammar allows a comma too, but a comma is how two `Host` headers look once they are merged.
#[inline]
fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'!' | b'$'..=b'+' | b';' | b'=')
}
