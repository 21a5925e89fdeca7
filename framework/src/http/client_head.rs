//! The heads that a client writes and reads.

use std::fmt;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use super::authority::host_name;
use super::body::{Framing, Input};
use super::envelope::Envelope;
use super::types::{self, request::Parts};
use super::{HeaderName, HeaderValue, Method, StatusCode, TIMEOUT_HEADER, header, send};
use crate::time;
use crate::trace::{ID_HEADER, PARENT_HEADER, Trace};

pub(super) const HEAD_BYTES_MAX: usize = 64 << 10;
const HEADERS_USUAL: usize = 64;

pub(super) fn invalid(problem: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

/// Adds the headers that the URL stands for, and returns its origin. An error never shows the URL,
/// which may hold a password.
pub(super) fn prepare(request: &mut Parts) -> io::Result<String> {
    let (Some(scheme), Some(authority)) = (request.uri.scheme_str(), request.uri.authority())
    else {
        return Err(invalid("a request needs a whole URL, like http://host/path"));
    };
    let (login, host) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
    let port = host_name(host).filter(|name| !name.is_empty()).map(|name| &host[name.len()..]);
    if !port.is_some_and(|port| port.len() <= 1 || port[1..].parse::<u16>().is_ok()) {
        return Err(invalid("the URL's host or port is malformed"));
    }
    if request.method == Method::CONNECT {
        return Err(invalid("this client makes no tunnels"));
    }
    request.headers.entry(header::HOST).or_insert(host.parse().map_err(invalid)?);
    if !login.is_empty() {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
        let credentials = format!("Basic {}", STANDARD.encode(pair)).parse().map_err(invalid)?;
        request.headers.entry(header::AUTHORIZATION).or_insert(credentials);
    }
    Ok(format!("{scheme}://{host}"))
}

/// The headers that carry the caller's trace and deadline, for a request whose own headers `given`
/// looks up. Its own trace stands, and so does its own timeout if that is the shorter.
pub(crate) fn context_headers<'a>(
    given: impl Fn(&str) -> Option<&'a [u8]>,
) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();
    for (name, value) in Trace::current().iter().flat_map(Trace::headers) {
        // A `tracestate` belongs to its `traceparent`.
        if given(name).is_none() && (name == ID_HEADER || given(PARENT_HEADER).is_none()) {
            headers.push((name, value.into_owned()));
        }
    }
    if let Some(deadline) = time::deadline() {
        let left = deadline.saturating_duration_since(time::now()).as_millis();
        let own = given(TIMEOUT_HEADER).map(|text| String::from_utf8_lossy(text).trim().parse());
        if own.is_none_or(|own| own.is_ok_and(|own: u128| left < own)) {
            headers.push((TIMEOUT_HEADER, left.to_string()));
        }
    }
    headers
}

pub(super) fn add_context(headers: &mut header::HeaderMap) {
    for (name, value) in context_headers(|name| headers.get(name).map(HeaderValue::as_bytes)) {
        headers.insert(name, value.try_into().expect("a trace and a number are valid text"));
    }
}

/// Writes the request line and the headers. The caller adds the framing and the empty line.
pub(super) fn write(output: &mut Vec<u8>, request: &Parts) -> io::Result<()> {
    write!(output, "{} {}", request.method, request.uri.path())?;
    if let Some(query) = request.uri.query() {
        write!(output, "?{query}")?;
    }
    output.extend_from_slice(b" HTTP/1.1\r\n");
    send::fields(output, &request.headers, &header::EXPECT);
    Ok(())
}

/// Parks until the final response's head is here. Also returns how its body is framed, and whether the
/// connection can be used again after that.
pub(super) fn read(
    input: &mut impl Input,
    method: &Method,
) -> io::Result<(types::Response<()>, Framing, bool)> {
    let mut bytes_left = HEAD_BYTES_MAX;
    loop {
        let available = input.buffer().available();
        let Some((response, length)) = parse(&available[..available.len().min(bytes_left)])? else {
            if available.len() >= bytes_left {
                return Err(invalid("the response's head is too large"));
            }
            if input.fill()? == 0 {
                let problem = "the server closed without a response";
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem));
            }
            continue;
        };
        input.buffer().consume(length);
        bytes_left -= length;

        let mut envelope = Envelope::default();
        for (name, value) in response.headers() {
            envelope.note(name.as_ref(), value.as_bytes());
        }
        let is_http_10 = response.version() == types::Version::HTTP_10;
        let framing = match response.status().as_u16() {
            101 => return Err(invalid("the server switched protocols unasked")),
            100..200 => continue,
            204 | 304 => Framing::Length(0),
            _ if method == Method::HEAD => Framing::Length(0),
            _ => envelope.response_framing(is_http_10).map_err(invalid)?,
        };
        let is_reusable = envelope.keeps_alive(is_http_10) && framing != Framing::UntilClose;
        return Ok((response, framing, is_reusable));
    }
}

/// The head that starts `input` and its length, if it is all there.
fn parse(input: &[u8]) -> io::Result<Option<(types::Response<()>, usize)>> {
    let mut rules = httparse::ParserConfig::default();
    rules.allow_obsolete_multiline_headers_in_responses(true);
    rules.allow_spaces_after_header_name_in_responses(true);
    let mut capacity = HEADERS_USUAL;
    loop {
        let mut table = vec![httparse::EMPTY_HEADER; capacity];
        let mut parsed = httparse::Response::new(&mut table);
        match rules.parse_response(&mut parsed, input) {
            Ok(httparse::Status::Complete(length)) => return Ok(Some((convert(&parsed)?, length))),
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => capacity *= 4,
            Err(error) => return Err(invalid(error)),
        }
    }
}

fn convert(parsed: &httparse::Response<'_, '_>) -> io::Result<types::Response<()>> {
    let mut response = types::Response::new(());
    *response.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(invalid)?;
    if parsed.version == Some(0) {
        *response.version_mut() = types::Version::HTTP_10;
    }
    for field in &*parsed.headers {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(invalid)?;
        let value = HeaderValue::from_bytes(field.value).or_else(|_| unfold(field.value));
        response.headers_mut().try_append(name, value.map_err(invalid)?).map_err(invalid)?;
    }
    Ok(response)
}

fn unfold(value: &[u8]) -> Result<HeaderValue, header::InvalidHeaderValue> {
    let lines: Vec<_> = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
    HeaderValue::from_bytes(lines.join(&b' ').trim_ascii())
}
