//! What a call has in its headers and trailers.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::{CONTENT_TYPE, Code, Status};
use crate::http::{self, Error, Head, HeaderMap, HeaderName, HeaderValue, header};

pub(super) const TIMEOUT_HEADER: &str = "grpc-timeout";
/// The value of such a name is any bytes, and travels as base64.
const BINARY_SUFFIX: &str = "-bin";
/// The protocol allows a timeout 8 digits.
const TIMEOUT_COUNT_MAX: u128 = 99_999_999;
/// With their lengths in nanoseconds.
const UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];

/// What a handler has added to its response.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub headers: HeaderMap,
    pub trailers: HeaderMap,
}

/// Whether a request or a response with these headers is gRPC's, with protobuf. gRPC-Web is not.
pub(crate) fn is_call(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let rest = kind.and_then(|kind| kind.strip_prefix(CONTENT_TYPE.as_bytes()));
    matches!(rest.map(|rest| rest.strip_prefix(b"+proto").unwrap_or(rest)), Some([] | [b';', ..]))
}

pub(super) fn decode(name: &str, value: &[u8]) -> Option<Vec<u8>> {
    if !name.ends_with(BINARY_SUFFIX) {
        return Some(value.into());
    }
    let first = value.split(|byte| b",=".contains(byte)).next()?;
    STANDARD_NO_PAD.decode(first).ok()
}

pub(super) fn find(headers: &HeaderMap, name: &str) -> Option<Vec<u8>> {
    decode(name, headers.get(name)?.as_bytes())
}

pub(super) fn append(headers: &mut HeaderMap, name: &str, value: &[u8]) -> Result<(), Status> {
    let unfit = || Status::new(Code::Internal, format!("the metadata {name:?} cannot be sent"));
    let name: HeaderName = name.parse().map_err(|_| unfit())?;
    let value = match name.as_str().ends_with(BINARY_SUFFIX) {
        true => HeaderValue::try_from(STANDARD_NO_PAD.encode(value)).ok(),
        false => HeaderValue::from_bytes(value.trim_ascii()).ok().filter(|_| value.is_ascii()),
    };
    headers.try_append(name, value.ok_or_else(unfit)?).map(drop).map_err(|_| unfit())
}

/// In the finest unit that fits.
pub(super) fn timeout_value(left: Duration) -> HeaderValue {
    let mut counts =
        UNITS.iter().map(|&(unit, nanos)| (left.as_nanos().div_ceil(nanos.into()), unit));
    let (count, unit) =
        counts.find(|&(count, _)| count <= TIMEOUT_COUNT_MAX).unwrap_or((TIMEOUT_COUNT_MAX, 'H'));
    format!("{count}{unit}").try_into().expect("it is text")
}

/// Gives the router a call's timeout, as the header that it knows.
pub(crate) fn adopt_timeout(head: &mut Head) -> http::Result<()> {
    let Some(text) = head.header(TIMEOUT_HEADER) else { return Ok(()) };
    let parse = |&(unit, nanos): &(char, u64)| {
        let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
        u64::try_from((u128::from(count) * u128::from(nanos)).div_ceil(1_000_000)).ok()
    };
    let malformed = || Error::bad_request(format!("{TIMEOUT_HEADER} has to be like 500m or 2S"));
    let millis = UNITS.iter().find_map(parse).ok_or_else(malformed)?;
    head.add_field(http::TIMEOUT_HEADER.as_bytes(), itoa::Buffer::new().format(millis).as_bytes());
    Ok(())
}
