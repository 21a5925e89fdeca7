//! The `host[:port]` of a `Host` header or a URL, by the grammar of RFC 3986.

use std::net::Ipv6Addr;

/// The host without its port, or `None` if `authority` is malformed. It may be empty.
pub(super) fn host_name(authority: &str) -> Option<&str> {
    host_length(authority.as_bytes()).map(|length| &authority[..length])
}

/// The length of [`host_name`], for bytes that are not known to be text.
#[inline]
pub(super) fn host_length(authority: &[u8]) -> Option<usize> {
    let length = match authority {
        [b'[', rest @ ..] => bracketed_length(str::from_utf8(rest).ok()?)?,
        _ => authority.iter().take_while(|&&byte| is_name_byte(byte)).count(),
    };
    match &authority[length..] {
        [] => Some(length),
        [b':', port @ ..] if length > 0 && port.iter().all(u8::is_ascii_digit) => Some(length),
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

#[inline]
fn is_name_byte(byte: u8) -> bool {
    NAME_BYTES[usize::from(byte)]
}

/// The grammar allows a comma too, but a comma is how two `Host` headers look once they are merged.
static NAME_BYTES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'!' | b'$'..=b'+' | b';' | b'=');
        byte += 1;
    }
    table
};
