//! The headers that say where a message ends and whether another may follow (RFC 9112, 6 and 9).

use super::body::Framing;
use super::{Error, Result, StatusCode};

/// What those headers said. Requests and responses are held to different rules about it.
#[derive(Clone, Copy, Default)]
pub(super) struct Envelope {
    length: Option<u64>,
    has_bad_length: bool,
    has_list_of_lengths: bool,
    has_transfer_encoding: bool,
    has_unknown_coding: bool,
    /// An old name for no coding at all.
    says_identity: bool,
    times_chunked: u8,
    ends_chunked: bool,
    says_close: bool,
    says_keep_alive: bool,
}

/// The members of a comma-separated header, without the empty ones.
pub(super) fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits.trim_ascii()).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

impl Envelope {
    #[inline]
    pub fn note(&mut self, name: &[u8], value: &[u8]) {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
        match name.len() {
            10 if is("connection") => {
                for option in members(value) {
                    self.says_close |= option.eq_ignore_ascii_case(b"close");
                    self.says_keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            14 if is("content-length") => {
                self.has_list_of_lengths |= value.contains(&b',');
                for length in value.split(|&byte| byte == b',').map(number) {
                    self.has_bad_length |= length.is_none() || self.length.or(length) != length;
                    self.length = length;
                }
            }
            17 if is("transfer-encoding") => {
                self.has_transfer_encoding = true;
                for coding in members(value) {
                    self.ends_chunked = coding.eq_ignore_ascii_case(b"chunked");
                    self.times_chunked =
                        self.times_chunked.saturating_add(self.ends_chunked.into());
                    let is_identity = coding.eq_ignore_ascii_case(b"identity");
                    self.says_identity |= is_identity;
                    self.has_unknown_coding |= !self.ends_chunked && !is_identity;
                }
            }
            _ => {}
        }
    }

    /// Whether the sender allows another message on the connection.
    #[inline]
    pub fn keeps_alive(&self, is_http_10: bool) -> bool {
        let is_ambiguous = self.has_transfer_encoding && self.length.is_some();
        !self.says_close && (!is_http_10 || self.says_keep_alive) && !is_ambiguous
    }

    /// It refuses whatever a proxy in front of the server could have read another way.
    #[inline]
    pub fn request_framing(&self, is_http_10: bool) -> Result<Framing> {
        if self.has_bad_length || self.has_list_of_lengths {
            return Err(Error::bad_request("Content-Length has to be one number"));
        }
        if !self.has_transfer_encoding {
            return Ok(Framing::Length(self.length.unwrap_or(0)));
        }
        let problem = if is_http_10 {
            "HTTP/1.0 has no Transfer-Encoding"
        } else if self.length.is_some() {
            "Content-Length and Transfer-Encoding conflict"
        } else if self.times_chunked != u8::from(self.ends_chunked) {
            "chunked has to be the last Transfer-Encoding, once"
        } else if self.has_unknown_coding || self.says_identity {
            let message = "the only Transfer-Encoding is chunked";
            return Err(Error::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", message));
        } else if self.ends_chunked {
            return Ok(Framing::ChunkSize);
        } else {
            "Transfer-Encoding is empty"
        };
        Err(Error::bad_request(problem))
    }

    /// For a response that may have a body.
    pub fn response_framing(&self, is_http_10: bool) -> Result<Framing, &'static str> {
        match self.has_transfer_encoding {
            true if is_http_10 => Err("an HTTP/1.0 response has a Transfer-Encoding"),
            true if self.has_unknown_coding
                || self.times_chunked != u8::from(self.ends_chunked) =>
            {
                Err("the response has a Transfer-Encoding that this client cannot undo")
            }
            true if self.ends_chunked => Ok(Framing::ChunkSize),
            true => Ok(Framing::UntilClose),
            false if self.has_bad_length => Err("the response's Content-Length is not one number"),
            false => Ok(self.length.map_or(Framing::UntilClose, Framing::Length)),
        }
    }
}
