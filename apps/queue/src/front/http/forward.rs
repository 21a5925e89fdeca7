//! Passing a request to the leader, over a connection that carries one client's requests.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use plainsail::http::types::{HeaderName, HeaderValue};
use plainsail::http::{Error, IntoResponse, Method, Request, Response, Result, StatusCode, header};
use plainsail::net::Stream;

use crate::cluster::{Expiry, until_closed};

/// For the answer of a leader that is handing over.
const GRACE: Duration = Duration::from_millis(50);
const HEADERS_MAX: usize = 64;
/// Headers about one connection, or that the server adds by itself.
const NOT_PASSED_ON: [&str; 8] = [
    "connection",
    "content-length",
    "date",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Returns the leader's answer, and whether the connection can take another request. Parks.
pub(super) fn forward(
    request: &mut Request<'_>,
    leader: &Stream,
    expiry: &Expiry,
) -> Result<(Response, bool)> {
    let exchange = || {
        // The leader may refuse a request, and stop reading, before it has all of it.
        let sent = send(request, leader)?;
        let (response, stays_open) =
            request.while_connected(|| receive(leader).map_err(unknown))?;
        Ok((response, stays_open && sent.is_ok()))
    };
    until_closed(expiry, GRACE, exchange)?.unwrap_or_else(|| Err(unknown("it no longer leads")))
}

fn unknown(cause: impl std::fmt::Display) -> Error {
    let message = format!(
        "the leader did not answer ({cause}), so this may or may not have taken effect; repeat it"
    );
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "outcome_unknown", message)
}

/// The outer error is the client's, and the inner one the leader's.
fn send(request: &mut Request<'_>, leader: &Stream) -> Result<io::Result<()>> {
    // Our own server leaves the body out again.
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let mut head = format!("{method} {} HTTP/1.1\r\n", request.target()).into_bytes();
    let mut headers = request.headers();
    headers.entry(header::HOST).or_insert(HeaderValue::from_static("localhost"));
    if !request.is_local() {
        // The leader cannot see all that tells so, such as the version of HTTP.
        headers.append(header::VIA, HeaderValue::from_static("1.1 plainsail-queue"));
    }
    for (name, value) in headers.iter().filter(|(name, _)| !NOT_PASSED_ON.contains(&name.as_str()))
    {
        head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    let length = request.content_length();
    let framing =
        length.map_or("transfer-encoding: chunked".into(), |it| format!("content-length: {it}"));
    head.extend(format!("{framing}\r\n\r\n").bytes());

    let mut output = BufWriter::new(leader);
    let mut buffer = vec![0; length.unwrap_or(u64::MAX).clamp(1, 64 << 10) as usize];
    let mut written = output.write_all(&head);
    while written.is_ok() {
        let count = request.read(&mut buffer)?;
        written = match length {
            Some(_) => output.write_all(&buffer[..count]),
            None => output.write_all(
                &[format!("{count:x}\r\n").as_bytes(), &buffer[..count], b"\r\n"].concat(),
            ),
        };
        if count == 0 {
            break;
        }
    }
    Ok(written.and_then(|()| output.flush()))
}

fn receive(leader: &Stream) -> io::Result<(Response, bool)> {
    let mut input = BufReader::new(leader);
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        read_line(&mut input, &mut head)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut parsed = httparse::Response::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let find = |name: &str| {
        let found = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok())
    };

    let mut body = Vec::new();
    if find("transfer-encoding").is_some() {
        read_chunks(&mut input, &mut body)?;
    } else {
        let length = find("content-length").map_or(Ok(0), str::parse).map_err(io::Error::other)?;
        read_more(&mut input, &mut body, length)?;
    }
    let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(io::Error::other)?;
    let mut response = body.into_response().with_status(status);
    let own_headers = response.headers_mut();
    own_headers.clear();
    for header in parsed.headers.iter() {
        let name = HeaderName::try_from(header.name).map_err(io::Error::other)?;
        if !NOT_PASSED_ON.contains(&name.as_str()) {
            own_headers.append(name, header.value.try_into().map_err(io::Error::other)?);
        }
    }
    Ok((response, find("connection") != Some("close")))
}

fn read_chunks(input: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        read_line(input, &mut line)?;
        let Ok(httparse::Status::Complete((_, length))) = httparse::parse_chunk_size(&line) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        read_more(input, body, length as usize)?;
        read_line(input, &mut line)?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn read_line(input: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<()> {
    match input.read_until(b'\n', text)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

fn read_more(input: &mut impl Read, body: &mut Vec<u8>, length: usize) -> io::Result<()> {
    let start = body.len();
    body.resize(start + length, 0);
    input.read_exact(&mut body[start..])
}
