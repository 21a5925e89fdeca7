//! A message's bytes as the cache shows them, and as a connection keeps them until they are sent.

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;

use super::lent::Lent;
use crate::store::files::error::StoreError;

/// A message's bytes, in the cache.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub(super) block: &'a Bytes,
    pub(super) bytes: &'a [u8],
    pub(super) lent: Option<&'a Arc<Lent>>,
}

impl<'a> Loaded<'a> {
    /// For a message that is in memory by itself.
    pub fn whole(message: &'a Bytes) -> Self {
        Loaded { block: message, bytes: message, lent: None }
    }

    pub(super) fn within(block: &'a Bytes, start: usize, size: u32) -> Self {
        Loaded { block, bytes: &block[start..][..size as usize], lent: None }
    }

    /// A handle on the message. It is a copy if it would keep a far larger block in memory.
    pub fn to_bytes(&self) -> Bytes {
        match self.len() < self.block.len() / 4 {
            true => Bytes::copy_from_slice(self),
            false => self.block.slice_ref(self),
        }
    }

    /// A handle on its last `count` bytes, for a client that may take long over them.
    pub fn parcel(&self, count: usize) -> Parcel {
        let source =
            self.lent.map_or_else(|| Source::Own(self.to_bytes()), |it| Source::Lent(it.clone()));
        Parcel { source, part: self.len() - count..self.len() }
    }
}

impl Deref for Loaded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

enum Source {
    Own(Bytes),
    Lent(Arc<Lent>),
}

/// Bytes of a message on their way to a client. The store may take back the memory of a large one.
pub struct Parcel {
    source: Source,
    part: Range<usize>,
}

impl Parcel {
    /// How many bytes have not been taken.
    pub fn remaining(&self) -> usize {
        self.part.len()
    }

    /// Up to so many of the next bytes. Drop them before waiting for anything, as they may keep the
    /// whole message in memory. Parks if they have to be read again.
    pub fn take(&mut self, bytes_max: usize) -> Result<Bytes, StoreError> {
        let piece = self.part.start..self.part.start + self.remaining().min(bytes_max);
        self.part.start = piece.end;
        match &self.source {
            Source::Own(bytes) => Ok(bytes.slice(piece)),
            Source::Lent(lent) => lent.read(piece),
        }
    }
}
