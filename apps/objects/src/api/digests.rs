//! The digest headers of RFC 9530.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use plainsail::http::{self, Request, StatusCode};

use crate::digest::Digest;
use crate::error::Result;
use crate::store::Promised;

pub const CONTENT_DIGEST: &str = "content-digest";
pub const REPR_DIGEST: &str = "repr-digest";

pub fn header_value(digest: Digest) -> String {
    format!("sha-256=:{}:", String::from(digest))
}

pub fn is_wanted(request: &Request<'_>) -> bool {
    ["want-content-digest", "want-repr-digest"].iter().any(|name| request.header(name).is_some())
}

/// A header that has no known algorithm is refused, or its sender would count on a check that was
/// never made.
pub fn promised(request: &Request<'_>) -> Result<Promised> {
    let malformed = || {
        let message = "give Content-Digest as sha-256=:BASE64: or sha-512=:BASE64:";
        http::Error::new(StatusCode::BAD_REQUEST, "bad_digest", message)
    };
    let mut promised = Promised::default();
    if request.header(CONTENT_DIGEST).is_none() {
        return Ok(promised);
    }
    for value in request.headers().get_all(CONTENT_DIGEST) {
        for member in value.to_str().map_err(|_| malformed())?.split(',') {
            let (algorithm, rest) = member.trim().split_once('=').ok_or_else(malformed)?;
            let (place, length) = match algorithm.to_ascii_lowercase().as_str() {
                "sha-256" => (&mut promised.sha_256, 32),
                "sha-512" => (&mut promised.sha_512, 64),
                _ => continue,
            };
            let text = rest.strip_prefix(':').and_then(|rest| rest.split_once(':'));
            let bytes =
                text.and_then(|it| BASE64_STANDARD_NO_PAD.decode(it.0.trim_end_matches('=')).ok());
            *place = Some(bytes.filter(|bytes| bytes.len() == length).ok_or_else(malformed)?);
        }
    }
    if promised.is_empty() { Err(malformed().into()) } else { Ok(promised) }
}
