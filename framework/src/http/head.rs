//! A request's head, kept as its bytes with the places of its parts.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::authority::{host_length, host_name};
use super::body::Framing;
use super::envelope::{Envelope, members};
use super::{Error, Method, Result, StatusCode, TIMEOUT_HEADER};
use crate::trace::{self, Trace};

const HEADERS_MAX: usize = 100;
/// Most requests have fewer, and a parser's table on the stack stays resident while it is idle.
const HEADERS_USUAL: usize = 16;

type Span = Range<u32>;

/// One is reused for all of a connection's requests.
#[derive(Default)]
pub(crate) struct Head {
    bytes: Vec<u8>,
    pub method: Method,
    /// The path, then perhaps `?` and a query.
    target: String,
    path_length: usize,
    fields: Vec<(Span, Span)>,
    pub is_http_10: bool,
    envelope: Envelope,
    pub(super) notes: Notes,
}

/// What the framework acts on, beside the framing.
#[derive(Clone, Copy, Default)]
pub(super) struct Notes {
    pub expects_continue: bool,
    pub has_timeout: bool,
    has_trace: bool,
    /// The target was a whole URL that starts with `https`.
    pub needs_tls: bool,
    /// Its place among the fields.
    host: Option<usize>,
}

impl Notes {
    #[inline]
    fn note_context(&mut self, name: &[u8]) {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
        self.has_timeout |= is(TIMEOUT_HEADER);
        self.has_trace |= is(trace::ID_HEADER) || is(trace::PARENT_HEADER);
    }
}

#[cold]
fn too_large(input: &[u8], limit: usize) -> Error {
    match input.trim_ascii_start().contains(&b'\n') {
        true => over_limit(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, limit),
        false => over_limit(StatusCode::URI_TOO_LONG, limit),
    }
}

fn over_limit(status: StatusCode, limit: usize) -> Error {
    let message =
        format!("a request's head may have at most {limit} bytes and {HEADERS_MAX} headers");
    Error::new(status, "head_too_large", message)
}

#[cold]
fn malformed(input: &[u8], error: httparse::Error) -> Error {
    let version = input.trim_ascii_start().split(|&byte| byte == b' ').nth(2);
    let message = format!("this is not HTTP/1.1: {error}");
    match version.and_then(|version| version.strip_prefix(b"HTTP/")) {
        Some([b'0'..=b'9', b'.', b'0'..=b'9', b'\r', ..]) if error == httparse::Error::Version => {
            Error::new(StatusCode::HTTP_VERSION_NOT_SUPPORTED, "not_implemented", message)
        }
        _ => Error::bad_request(message),
    }
}

impl Head {
    /// Takes the head that starts `input`, and returns its length, or `None` if it is not all there.
    #[inline]
    pub(super) fn parse(&mut self, input: &[u8], limit: usize) -> Result<Option<usize>> {
        let within = &input[..input.len().min(limit)];
        let parsed = match self.parse_with::<HEADERS_USUAL>(within) {
            Ok(Some(length)) => return Ok(Some(length)),
            Err(None) => self.parse_with::<HEADERS_MAX>(within),
            parsed => parsed,
        };
        match parsed {
            Ok(None) if input.len() >= limit => Err(too_large(within, limit)),
            parsed => parsed.map_err(|error| error.unwrap_or_else(|| too_large(within, limit))),
        }
    }

    /// `Err(None)` is for more than `N` headers.
    #[inline(never)]
    fn parse_with<const N: usize>(&mut self, input: &[u8]) -> Result<Option<usize>, Option<Error>> {
        let mut table = [const { MaybeUninit::uninit() }; N];
        let mut parsed = httparse::Request::new(&mut []);
        let outcome = parsed.parse_with_uninit_headers(input, &mut table);
        // Even a refusal has to know the method, as one to HEAD has no body.
        let method = parsed.method.unwrap_or("GET");
        if method != self.method.as_str() {
            self.method =
                method.parse().map_err(|_| Error::bad_request("the method is malformed"))?;
        }
        let length = match outcome {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(None),
            Err(error) => return Err(Some(malformed(input, error))),
        };
        self.is_http_10 = parsed.version == Some(0);
        let target = parsed.path.unwrap_or_default();
        self.start(target);
        self.bytes.extend_from_slice(&input[..length]);
        let span = |part: &[u8]| {
            let start = part.as_ptr().addr().wrapping_sub(input.as_ptr().addr()).min(length) as u32;
            start..start + part.len() as u32
        };
        for header in &*parsed.headers {
            self.note(header.name.as_bytes(), header.value)?;
            self.fields.push((span(header.name.as_bytes()), span(header.value)));
        }
        if self.notes.host.is_none() && !self.is_http_10 {
            return Err(Some(Error::bad_request("a request needs a Host header")));
        }
        if !target.starts_with('/') || target.contains('#') || self.method == Method::CONNECT {
            self.take_unusual_target(target)?;
        }
        Ok(Some(length))
    }

    #[inline]
    fn note(&mut self, name: &[u8], value: &[u8]) -> Result<()> {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
        match name.len() {
            4 if is("host") => {
                let is_valid = host_length(value).is_some();
                if self.notes.host.replace(self.fields.len()).is_some() || !is_valid {
                    return Err(Error::bad_request("Host has to be one host, with perhaps a port"));
                }
            }
            6 if is("expect") && !self.is_http_10 => {
                for expectation in members(value) {
                    if !expectation.eq_ignore_ascii_case(b"100-continue") {
                        let (status, message) = (
                            StatusCode::EXPECTATION_FAILED,
                            "the only expectation is 100-continue",
                        );
                        return Err(Error::new(status, "bad_request", message));
                    }
                    self.notes.expects_continue = true;
                }
            }
            _ => {
                self.notes.note_context(name);
                self.envelope.note(name, value);
            }
        }
        Ok(())
    }

    /// Makes a path of a whole URL, whose host then replaces `Host`. Handlers get no other target but
    /// `*`: appended to an upstream's address, it could name another host.
    #[cold]
    pub(super) fn take_unusual_target(&mut self, target: &str) -> Result<()> {
        if self.method == Method::CONNECT {
            let message = "this server makes no tunnels";
            return Err(Error::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", message));
        }
        if target == "*" && self.method == Method::OPTIONS {
            return Ok(());
        }
        let refusal = || {
            Error::bad_request("the target has to be a path or an HTTP URL, with no login and no #")
        };
        let (scheme, rest) = target.split_once("://").ok_or_else(refusal)?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        self.notes.needs_tls = scheme.eq_ignore_ascii_case("https");
        let is_http = self.notes.needs_tls || scheme.eq_ignore_ascii_case("http");
        if !is_http || host_name(authority).is_none_or(str::is_empty) || path.contains('#') {
            return Err(refusal());
        }
        self.set_target(&format!("/{}", path.strip_prefix('/').unwrap_or(path)));
        if let Some(place) = self.notes.host {
            self.fields.remove(place);
        }
        self.add_field(b"host", authority.as_bytes());
        Ok(())
    }

    /// The head of an HTTP/2 request, as HTTP/1.1 would have had it.
    #[cfg(feature = "http2")]
    pub(super) fn take_parts(
        &mut self,
        parts: &super::types::request::Parts,
        limit: usize,
    ) -> Result<()> {
        use super::header::{COOKIE, EXPECT, HOST};

        self.method = parts.method.clone();
        let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
        self.start(target);
        if !target.starts_with('/') {
            self.take_unusual_target(target)?;
        }
        let named = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
        let host = named.or_else(|| Some(parts.headers.get(HOST)?.as_bytes()));
        let host = host.ok_or_else(|| Error::bad_request("a request needs an :authority"))?;
        let differs = |other: &super::HeaderValue| !other.as_bytes().eq_ignore_ascii_case(host);
        if parts.headers.get_all(HOST).iter().any(differs) {
            return Err(Error::bad_request("Host and :authority differ"));
        }
        self.note(b"host", host)?;
        self.add_field(b"host", host);
        let mut cookies = Vec::new();
        for (name, value) in &parts.headers {
            match *name {
                HOST => {}
                COOKIE => cookies.push(value.as_bytes()),
                EXPECT => self.note(b"expect", value.as_bytes())?,
                _ => self.add_field(name.as_ref(), value.as_bytes()),
            }
        }
        if !cookies.is_empty() {
            self.add_field(b"cookie", &cookies.join(&b"; "[..]));
        }
        if self.fields.len() > HEADERS_MAX {
            return Err(over_limit(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, limit));
        }
        Ok(())
    }

    /// With room for a usual request.
    #[cfg(feature = "http2")]
    pub(super) fn roomy() -> Head {
        Head {
            bytes: Vec::with_capacity(512),
            fields: Vec::with_capacity(HEADERS_USUAL),
            ..Head::default()
        }
    }

    /// Begins a head with no headers.
    #[inline]
    pub fn start(&mut self, target: &str) {
        self.set_target(target);
        self.bytes.clear();
        self.fields.clear();
        (self.envelope, self.notes) = Default::default();
    }

    #[inline]
    fn set_target(&mut self, target: &str) {
        self.target.clear();
        self.target.push_str(target);
        self.path_length = target.bytes().position(|byte| byte == b'?').unwrap_or(target.len());
    }

    /// For a header that did not come as HTTP, and so says nothing about framing.
    pub fn add_field(&mut self, name: &[u8], value: &[u8]) {
        let [name_span, value_span] = [name, value].map(|part| {
            let start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(part);
            start..self.bytes.len() as u32
        });
        self.notes.note_context(name);
        self.fields.push((name_span, value_span));
    }

    #[inline]
    pub(super) fn framing(&self) -> Result<Framing> {
        self.envelope.request_framing(self.is_http_10)
    }

    #[inline]
    pub(super) fn keeps_alive(&self) -> bool {
        self.envelope.keeps_alive(self.is_http_10)
    }

    /// The caller's trace, or a new one.
    #[inline(always)]
    pub fn trace(&self) -> Trace {
        if self.notes.has_trace { self.given_trace() } else { Trace::new() }
    }

    #[inline(never)]
    fn given_trace(&self) -> Trace {
        Trace::from_headers(|name| self.header(name))
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    #[inline]
    pub fn path(&self) -> &str {
        &self.target[..self.path_length]
    }

    pub fn query(&self) -> &str {
        self.target.get(self.path_length + 1..).unwrap_or_default()
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let part = |span: &Span| &self.bytes[span.start as usize..span.end as usize];
        self.fields.iter().map(move |(name, value)| (part(name), part(value)))
    }

    /// The values of every header of this name.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let wanted = self.fields().filter(|field| field.0.eq_ignore_ascii_case(name.as_bytes()));
        wanted.map(|(_, value)| value)
    }

    /// The first header of this name, if it is UTF-8.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.values(name).next()?).ok()
    }
}
