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
        let message = "give the content's one digest as sha-256=:BASE64: or sha-512=:BASE64:";
        http::Error::new(StatusCode::BAD_REQUEST, "bad_digest", message)
    };
    let mut promised = Promised::default();
    // A put has the whole content, so the two say the same.
    let names = [CONTENT_DIGEST, REPR_DIGEST];
    if names.iter().all(|name| request.header(name).is_none()) {
        return Ok(promised);
    }
    let headers = request.headers();
    for value in names.into_iter().flat_map(|name| headers.get_all(name)) {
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
            let bytes = bytes.filter(|bytes| bytes.len() == length).ok_or_else(malformed)?;
            if *place.get_or_insert_with(|| bytes.clone()) != bytes {
                return Err(malformed().into());
            }
        }
    }
    if promised.is_empty() { Err(malformed().into()) } else { Ok(promised) }
}
