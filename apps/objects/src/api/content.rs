//! Sending an object's content, or a range of it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;

use plainsail::http::{self, IntoResponse, Method, Request, Response, StatusCode, header};

use super::digests::{self, CONTENT_DIGEST, REPR_DIGEST};
use super::{Call, Need};
use crate::error::Result;
use crate::shelf::format::{BATCH_CHUNKS, CHUNK_BYTES};
use crate::shelf::{Fetch, Object};
use crate::store::Store;

pub(super) fn get(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let (id, wants_body) = (request.parse_param("id")?, request.method() == Method::GET);
    let range = request.header("range").filter(|_| wants_body);
    let fetch = if wants_body && range.is_none() { Fetch::FirstChunks } else { Fetch::Record };
    let mut object = call.find(id, Need::Read, fetch)?;
    let size = object.record.content.size;
    let mut digest = object.record.digest;
    if digest.is_none() && digests::is_wanted(request) {
        let _transfer = call.begin_transfer(Some(size))?;
        digest = Some(object.verify()?);
    }
    let content_type = object.record.content_type.clone();
    let tag = format!("\"{size:x}-{:08x}\"", object.record.content.checksum);

    let range = range.filter(|_| request.header("if-range").is_none_or(|known| known == tag));
    let part = range.and_then(|range| parse_range(range, size));
    if part.as_ref().is_some_and(Range::is_empty) {
        let message = format!(
            "the range {:?} is outside the object's {size} bytes",
            range.unwrap_or_default()
        );
        let refusal = http::Error::new(StatusCode::RANGE_NOT_SATISFIABLE, "bad_range", message);
        return Ok(refusal
            .into_response()
            .with_header(header::CONTENT_RANGE, format!("bytes */{size}")));
    }
    let bytes = part.clone().unwrap_or(0..size);
    let length = bytes.end - bytes.start;

    let mut response = if wants_body {
        let transfer = call.begin_transfer(Some(length))?;
        let (download, call) = (Download::begin(&call.api.store, object, bytes)?, call.clone());
        Response::sized_stream(length, move |output| {
            let _transfer = transfer;
            download.send(&call.api.store, output).map(|()| call.count_bytes(length))
        })
    } else {
        Response::sized_stream(length, |_| Ok(()))
    };
    if let Some(content_type) = content_type {
        response = response.with_header(header::CONTENT_TYPE, content_type);
    }
    if let Some(digest) = digest.map(digests::header_value) {
        if wants_body && part.is_none() {
            response = response.with_header(CONTENT_DIGEST, &digest);
        }
        response = response.with_header(REPR_DIGEST, digest);
    }
    if let Some(Range { start, end }) = part {
        response = response
            .with_status(StatusCode::PARTIAL_CONTENT)
            .with_header(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1));
    }
    // Whatever was stored, a browser saves it and runs none of it.
    Ok(response
        .with_header(header::CONTENT_DISPOSITION, "attachment")
        .with_header(header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'")
        .with_header("cross-origin-resource-policy", "same-origin")
        .with_header(header::ACCEPT_RANGES, "bytes")
        .with_header(header::ETAG, tag))
}

/// Empty if it cannot be satisfied. `None` for all but one well-formed range, as HTTP lets a server
/// ignore those.
fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (_, range) = text.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    match range.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(number(count)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => Some(number(first)?..number(last)?.saturating_add(1).min(size)),
    }
}

/// Some of an object's bytes on their way out.
pub(super) struct Download {
    object: Object,
    bytes: Range<u64>,
    chunks: Range<u64>,
    checked: VecDeque<Vec<u8>>,
}

impl Download {
    /// Checks the first chunks, while damage can still be answered with an error. Parks.
    pub fn begin(store: &Store, object: Object, bytes: Range<u64>) -> Result<Download> {
        let chunks = bytes.start / CHUNK_BYTES as u64..bytes.end.div_ceil(CHUNK_BYTES as u64);
        let mut download = Download { object, bytes, chunks, checked: VecDeque::new() };
        let first = download.chunks.clone().take(BATCH_CHUNKS);
        download.checked =
            first.map(|index| download.piece(store, index)).collect::<Result<_>>()?;
        Ok(download)
    }

    /// Checks all other chunks too, at the price of reading them twice. Parks.
    pub fn check_rest(&mut self, store: &Store) -> Result<()> {
        let mut rest = self.chunks.clone().skip(self.checked.len());
        rest.try_for_each(|index| self.piece(store, index).map(drop))
    }

    /// Stops before a damaged chunk. Parks.
    pub fn send(mut self, store: &Store, output: &mut dyn Write) -> io::Result<()> {
        for index in self.chunks.clone() {
            let piece = self.checked.pop_front().map_or_else(|| self.piece(store, index), Ok);
            output.write_all(&piece.map_err(|error| {
                log::error!("cutting off a download: {error}");
                io::Error::other(error)
            })?)?;
        }
        Ok(())
    }

    /// What is wanted of one chunk. A short range does not count as a transfer, so it must not keep
    /// whole chunks waiting for a slow client.
    fn piece(&mut self, store: &Store, index: u64) -> Result<Vec<u8>> {
        let chunk = store.chunk(&mut self.object, index, self.chunks.end - 1)?.bytes;
        let offset = index * CHUNK_BYTES as u64;
        let within = |at: u64| at.saturating_sub(offset).min(chunk.len() as u64) as usize;
        let wanted = within(self.bytes.start)..within(self.bytes.end);
        Ok(if wanted.len() == chunk.len() { chunk } else { chunk[wanted].to_vec() })
    }
}
