//! Sending an object's content, or a range of it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;

use plainsail::http::{HeaderName, HeaderValue, Method, Request, Response, Version, header};

use super::digests::{self, CONTENT_DIGEST, REPR_DIGEST};
use super::{Call, Need, Reading};
use crate::clock::moment;
use crate::error::Result;
use crate::shelf::format::{BATCH_CHUNKS, CHUNK_BYTES, Record, Tally};
use crate::shelf::{Fetch, Object};
use crate::store::Store;

/// Whatever was stored, a browser saves it and runs none of it.
static NEVER_RUN: [(HeaderName, HeaderValue); 3] = [
    (header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment")),
    (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'")),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        HeaderValue::from_static("same-origin"),
    ),
];

/// An id never has two contents, so the tag only has to catch an id that was mistaken for another.
pub(super) fn version(record: &Record) -> Version {
    let Tally { size, checksum } = record.content;
    Version { etag: format!("\"{size:x}-{checksum:08x}\""), modified: Some(moment(record.created)) }
}

pub(super) fn get(call: &mut Call, request: &mut Request<'_>) -> Result<Response> {
    let (id, wants_body) = (request.parse_param("id")?, request.method() == Method::GET);
    let wants_start = ["range", "if-none-match"].iter().all(|name| request.header(name).is_none());
    let fetch = if wants_body && wants_start { Fetch::FirstChunks } else { Fetch::Record };
    let mut object = call.find(id, Need::Read, fetch)?;
    let size = object.record.content.size;
    version(&object.record).serve(request, size, |bytes| {
        let (length, mut digest) = (bytes.end - bytes.start, object.record.digest);
        if digest.is_none() && digests::is_wanted(request) {
            let _transfer = call.begin_transfer(Some(size))?;
            digest = Some(object.verify()?);
        }
        let labels = [
            (header::CONTENT_TYPE, object.record.content_type.clone()),
            (header::CONTENT_ENCODING, object.record.content_encoding.clone()),
        ];
        let mut response = match wants_body {
            true => stream(call, object, bytes)?,
            false => Response::sized_stream(length, |_| Ok(())),
        };
        for (name, value) in labels {
            if let Some(value) = value {
                response = response.with_header(name, value);
            }
        }
        if let Some(digest) = digest.map(digests::header_value) {
            if wants_body && length == size {
                response = response.with_header(CONTENT_DIGEST, &digest);
            }
            response = response.with_header(REPR_DIGEST, digest);
        }
        response.headers_mut().extend(NEVER_RUN.iter().cloned());
        Ok(response)
    })
}

fn stream(call: &Call, object: Object, bytes: Range<u64>) -> Result<Response> {
    let length = bytes.end - bytes.start;
    let transfer = call.begin_transfer(Some(length))?;
    let (download, call) = (Download::begin(&call.api.store, object, bytes)?, call.clone());
    Ok(Response::sized_stream(length, move |output| {
        let _transfer = transfer;
        download.send(&call.api.store, output).map(|()| call.record(Reading::Bytes(length)))
    }))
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
