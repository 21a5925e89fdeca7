//! gzip for responses.

use std::io::{self, Write};
use std::mem;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::http::envelope::members;
use crate::http::group::Rank;
use crate::http::response::Body;
use crate::http::version::GZIP_TAG_END;
use crate::http::{HeaderValue, Request, Response, Router, StatusCode, header};

/// Less than this goes in one packet anyway.
const BYTES_MIN: u64 = 1024;
/// About a millisecond's work, after which the thread's other coroutines get a turn.
const PIECE_BYTES: usize = 64 << 10;
/// Higher levels take much longer and save little.
const LEVEL: Compression = Compression::new(3);

impl Router {
    /// Compresses text, JSON, XML and the like with gzip for clients that accept it, streams and files
    /// included; a stream's `flush` still sends at once. It leaves alone a body under 1 KiB, a range,
    /// an event stream (each would hold a compressor for as long as it lasts),
    /// and a response with `Content-Encoding` or `Cache-Control: no-transform`. Wherever this is
    /// called, it goes outside your own middleware.
    ///
    /// Keep it from pages that hold a secret beside text that an attacker chooses, as their size then
    /// gives the secret away.
    pub fn compress(self) -> Router {
        self.layer(Rank::Compression, |request, next| {
            let mut response = next.run(request);
            let is_unchanged = response.status() == StatusCode::NOT_MODIFIED;
            if !request.is_framed && !is_grpc(request) && (is_unchanged || is_worth_it(&response)) {
                let headers = response.headers_mut();
                headers.append(header::VARY, HeaderValue::from_static("accept-encoding"));
                let known = request.header("if-none-match").unwrap_or_default();
                if !is_unchanged && accepts_gzip(request) {
                    compress(&mut response);
                } else if is_unchanged && known.contains(GZIP_TAG_END) {
                    mark_tag(&mut response);
                }
            }
            response
        })
    }
}

/// Its refusals are turned into trailers later, for which they have to be readable.
fn is_grpc(request: &Request<'_>) -> bool {
    request.header("content-type").is_some_and(|kind| kind.starts_with("application/grpc"))
}

fn is_worth_it(response: &Response) -> bool {
    let kind = response.header(header::CONTENT_TYPE).unwrap_or_default();
    let kind = kind.split(';').next().unwrap_or_default().trim();
    let endings = ["json", "xml", "javascript", "wasm", "yaml"];
    (kind.starts_with("text/") || endings.iter().any(|ending| kind.ends_with(ending)))
        && !response.is_events
        && response.length().is_none_or(|length| length >= BYTES_MIN)
        && !matches!(response.status().as_u16(), 100..200 | 204..=206)
        && response.header(header::CONTENT_ENCODING).is_none()
        && !response.header(header::CACHE_CONTROL).is_some_and(|rule| rule.contains("no-transform"))
}

fn accepts_gzip(request: &Request<'_>) -> bool {
    let is_accepted = |wanted: &str| {
        request.head.values("accept-encoding").flat_map(members).find_map(|member| {
            let member = str::from_utf8(member).ok()?;
            let (coding, weight) = member.split_once(';').unwrap_or((member, "q=1"));
            let weight: f32 = weight.split_once('=')?.1.trim().parse().ok()?;
            coding.trim().eq_ignore_ascii_case(wanted).then_some(weight > 0.0)
        })
    };
    is_accepted("gzip").or_else(|| is_accepted("*")).unwrap_or(false)
}

/// Other bytes need another tag. It stays strong, so that `If-Match` can use it.
fn mark_tag(response: &mut Response) {
    if let Some(tag) = response.headers_mut().get_mut(header::ETAG)
        && let Some(start) = tag.as_bytes().strip_suffix(b"\"")
    {
        let marked = [start, GZIP_TAG_END.as_bytes()].concat();
        *tag = HeaderValue::from_bytes(&marked).expect("it was valid");
    }
}

fn compress(response: &mut Response) {
    mark_tag(response);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    // These speak of the bytes before compression.
    headers.remove(header::ACCEPT_RANGES);
    headers.remove("content-digest");
    headers.remove("repr-digest");

    response.body = match mem::replace(&mut response.body, Body::Bytes(Vec::new().into())) {
        Body::Bytes(bytes) if bytes.len() <= PIECE_BYTES => {
            let mut encoder = GzEncoder::new(Vec::new(), LEVEL);
            let compressed = encoder.write_all(&bytes).and_then(|()| encoder.finish());
            Body::Bytes(compressed.expect("a vector takes any bytes").into())
        }
        Body::Bytes(bytes) => stream(None, move |output| output.write_all(&bytes)),
        Body::Stream { length, write } => stream(length, write),
        upgrade @ Body::Upgrade(_) => upgrade,
    };
}

fn stream(
    length: Option<u64>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static,
) -> Body {
    let write = move |output: &mut dyn Write| {
        let gate = Gate { output, is_open: true };
        let mut encoder = Encoder { gzip: GzEncoder::new(gate, LEVEL), bytes: 0 };
        write(&mut encoder)?;
        if length.is_some_and(|length| length != encoder.bytes) {
            return Err(io::Error::other("a body does not have its stated length"));
        }
        encoder.gzip.try_finish()
    };
    Body::Stream { length: None, write: Box::new(write) }
}

struct Encoder<'a> {
    gzip: GzEncoder<Gate<'a>>,
    bytes: u64,
}

impl Write for Encoder<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.gzip.write(&bytes[..bytes.len().min(PIECE_BYTES)])?;
        let pieces_before = self.bytes / PIECE_BYTES as u64;
        self.bytes += count as u64;
        if self.bytes / PIECE_BYTES as u64 > pieces_before {
            crate::yield_now()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.gzip.flush()
    }
}

/// A `GzEncoder` that is dropped writes its ending, which would make a failed body look whole.
impl Drop for Encoder<'_> {
    fn drop(&mut self) {
        self.gzip.get_mut().is_open = false;
    }
}

struct Gate<'a> {
    output: &'a mut dyn Write,
    is_open: bool,
}

impl Write for Gate<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_open { self.output.write(bytes) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
