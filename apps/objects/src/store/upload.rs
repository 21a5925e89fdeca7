//! A request's body as chunks.

use std::io::{self, Read};

use plainsail::http::{self, StatusCode};
use plainsail::sync::{self, SendError};
use sha2::{Digest as _, Sha256, Sha512};

use super::scratch::{Scratch, ScratchFile};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::shelf::Source;
use crate::shelf::format::{BATCH_CHUNKS, CHUNK_BYTES, Chunk, SEAL_BYTES, Tally};

/// The digests that a client says its content has.
#[derive(Default)]
pub struct Promised {
    pub sha_256: Option<Vec<u8>>,
    pub sha_512: Option<Vec<u8>>,
}

impl Promised {
    pub fn is_empty(&self) -> bool {
        self.sha_256.is_none() && self.sha_512.is_none()
    }

    /// The same chunks. The last one carries the digest, and fails unless the promise is kept.
    pub fn check(&self, source: Source<'_>) -> impl FnMut() -> Result<Chunk> {
        let mut sha_256 = Sha256::new();
        let mut sha_512 = self.sha_512.is_some().then(Sha512::new);
        move || {
            let chunk = source()?.digested(&mut sha_256);
            sha_512.iter_mut().for_each(|hasher| hasher.update(&chunk.bytes));
            let Some(digest) = chunk.digest else { return Ok(chunk) };
            if self.sha_256.as_ref().is_some_and(|promised| *promised != digest.0)
                || self.sha_512 != sha_512.take().map(|hasher| hasher.finalize().to_vec())
            {
                let message = format!(
                    "the body does not match its digest; it has sha-256=:{}:",
                    String::from(digest)
                );
                return Err(http::Error::new(StatusCode::BAD_REQUEST, "bad_digest", message).into());
            }
            Ok(chunk)
        }
    }
}

/// Cuts `body` into chunks, and fails past `limit` bytes. `length` only sizes the buffers.
pub fn chunks_of(
    body: &mut dyn Read,
    length: Option<u64>,
    limit: u64,
) -> impl FnMut() -> Result<Chunk> {
    let mut received = 0;
    move || {
        let left = length.map_or(u64::MAX, |length| length.saturating_sub(received));
        let mut bytes = buffer(left.min(CHUNK_BYTES as u64) as usize);
        let mut filled = 0;
        while let count @ 1.. = body.read(&mut bytes[filled..])? {
            filled += count;
        }
        bytes.truncate(filled);
        received += filled as u64;
        if received > limit { Err(Error::TooLarge(limit)) } else { Ok(Chunk::new(bytes)) }
    }
}

/// Zeros, with room for a seal after them.
fn buffer(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length + SEAL_BYTES];
    bytes.truncate(length);
    bytes
}

/// A body that is kept as it arrives, for when a back end fails half way through it.
pub struct Staged<'a> {
    /// So far.
    pub content: Tally,
    /// If the source has computed it.
    pub digest: Option<Digest>,
    /// Of a body that fits one batch.
    small_chunks: Vec<Chunk>,
    /// Of any other.
    file: Option<ScratchFile<'a>>,
}

impl<'a> Staged<'a> {
    /// Receives all of `source`, and gives its chunks to `store`, whose outcome is returned. A large
    /// body is stored while it arrives, and arrives whole even if `store` gives up. Parks.
    pub fn receive<T>(
        source: Source<'_>,
        scratch: &'a Scratch,
        store: impl FnOnce(Source<'_>) -> T,
    ) -> Result<(Staged<'a>, T)> {
        let mut staged = Staged {
            content: Tally::default(),
            digest: None,
            small_chunks: Vec::new(),
            file: None,
        };
        let mut first_chunks = Vec::new();
        while first_chunks.len() < BATCH_CHUNKS {
            first_chunks.push(source()?);
            if first_chunks.last().is_some_and(Chunk::is_last) {
                first_chunks.iter().for_each(|chunk| staged.add(chunk));
                staged.small_chunks = first_chunks;
                let outcome = store(&mut staged.chunks());
                return Ok((staged, outcome));
            }
        }
        let mut file = scratch.file()?;
        let outcome = plainsail::scope(|scope| {
            let (sender, receiver) = sync::channel(BATCH_CHUNKS);
            let broken_off = |_| Error::Io(io::Error::other("the upload broke off"));
            let storing =
                scope.spawn_local(move || store(&mut || receiver.recv().map_err(broken_off)))?;
            let mut first_chunks = first_chunks.into_iter();
            loop {
                let chunk = first_chunks.next().map_or_else(&mut *source, Ok)?;
                file.write_all_at(&chunk.bytes, staged.content.size)?;
                staged.add(&chunk);
                let is_last = chunk.is_last();
                if let Err(SendError::Wait(_, error)) = sender.send(chunk) {
                    return Err(Error::Wait(error));
                }
                if is_last {
                    return Ok(storing.join().map_err(io::Error::from)?);
                }
            }
        })?;
        Ok((Staged { file: Some(file), ..staged }, outcome))
    }

    fn add(&mut self, chunk: &Chunk) {
        self.content.add(chunk);
        self.digest = chunk.digest;
    }

    /// Its chunks, from the start.
    pub fn chunks(&self) -> impl FnMut() -> Result<Chunk> {
        let (mut small_chunks, mut tally) = (self.small_chunks.iter(), Tally::default());
        move || {
            let mut chunk = match (small_chunks.next(), &self.file) {
                (Some(chunk), _) => chunk.clone(),
                (None, file) => {
                    let left = self.content.size - tally.size;
                    let mut bytes = buffer(left.min(CHUNK_BYTES as u64) as usize);
                    file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, tally.size))?;
                    Chunk::new(bytes)
                }
            };
            tally.add(&chunk);
            if chunk.is_last() && tally != self.content {
                return Err(Error::Damaged("the upload's scratch file".into()));
            }
            chunk.digest = self.digest.filter(|_| chunk.is_last());
            Ok(chunk)
        }
    }
}
