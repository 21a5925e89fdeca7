//! A large message that clients are being sent. If they are slow and others need its memory, it is
//! *recalled*, and they get the rest from its segment, a piece at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::store::files::error::StoreError;
use crate::store::files::segment::SegmentFile;
use crate::store::files::space::Pin;
use crate::store::format::address::{Entry, Stored};

/// The message's own checksum is of no use for a piece, so each block gets one at the recall.
const BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone)]
enum Place {
    Memory(Bytes),
    Disk { block_checksums: Arc<[u32]> },
}

pub struct Lent {
    message: Stored,
    /// The message may be removed while it is still being sent.
    pin: Pin,
    place: Mutex<Place>,
}

impl Lent {
    pub fn new(message: Stored, pin: Pin, bytes: Bytes) -> Lent {
        Lent { message, pin, place: Mutex::new(Place::Memory(bytes)) }
    }

    /// `None` once it has been recalled.
    pub fn in_memory(&self) -> Option<Bytes> {
        if let Place::Memory(bytes) = &*self.place.lock() { Some(bytes.clone()) } else { None }
    }

    pub fn recall(&self) {
        if let Some(bytes) = self.in_memory() {
            let block_checksums = bytes.chunks(BLOCK_BYTES).map(crc32fast::hash).collect();
            *self.place.lock() = Place::Disk { block_checksums };
        }
    }

    /// Parks if it has been recalled.
    pub fn read(&self, part: Range<usize>) -> Result<Bytes, StoreError> {
        let place = self.place.lock().clone();
        match place {
            Place::Memory(bytes) => Ok(bytes.slice(part)),
            Place::Disk { block_checksums } => {
                let start = part.start / BLOCK_BYTES * BLOCK_BYTES;
                let end = part.end.next_multiple_of(BLOCK_BYTES).min(self.message.size as usize);
                let (mut blocks, checksums) =
                    (vec![0; end - start], &block_checksums[start / BLOCK_BYTES..]);
                plainsail::blocking(|| self.read_blocks(start, &mut blocks, checksums))??;
                Ok(Bytes::from(blocks).slice(part.start - start..part.end - start))
            }
        }
    }

    fn read_blocks(
        &self,
        start: usize,
        blocks: &mut [u8],
        checksums: &[u32],
    ) -> Result<(), StoreError> {
        let Stored { position, size, stamp, .. } = self.message;
        let entry = Entry { offset: position.offset(), size, stamp };
        let is_sound = |blocks: &[u8]| {
            blocks.chunks(BLOCK_BYTES).zip(checksums).all(|(it, &sum)| crc32fast::hash(it) == sum)
        };
        SegmentFile::open(self.pin.folder(), position.segment())?
            .read_part(&entry, start, blocks, is_sound)
    }
}
