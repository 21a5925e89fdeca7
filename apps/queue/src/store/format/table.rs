//! Sorted rows of `N` words, searched where they lie on disk. Each row has its own checksum, so
//! any stretch can be read and trusted alone.

use super::address::Position;
use super::{CHECKSUM_BYTES, read_words, write_words};

/// A message's row in an index.
pub const ENTRY_BYTES: usize = Table::<2>::ROW_BYTES;
/// What packing a segment adds to a message's size.
pub const PACKED_OVERHEAD_BYTES: usize = Table::<2>::ROW_BYTES + CHECKSUM_BYTES;

pub struct Table<const N: usize> {
    pub segment: u32,
    pub start: u64,
    pub rows: u64,
}

impl<const N: usize> Table<N> {
    pub const ROW_BYTES: usize = N * 8 + CHECKSUM_BYTES;

    /// Adds a row to a file that is being built in memory.
    pub fn push(contents: &mut Vec<u8>, segment: u32, row: [u64; N]) {
        let at = contents.len();
        contents.resize(at + Self::ROW_BYTES, 0);
        write_words(&mut contents[at..], &row, Position::new(segment, at as u32));
    }

    pub fn offset_of(&self, row: u64) -> u64 {
        self.start + row * Self::ROW_BYTES as u64
    }

    /// The rows in `bytes`, which start at row `first`, up to a damaged one.
    pub fn decode(&self, bytes: &[u8], first: u64) -> Vec<[u64; N]> {
        let offsets = (self.offset_of(first) as u32..).step_by(Self::ROW_BYTES);
        (bytes.chunks_exact(Self::ROW_BYTES).zip(offsets))
            .map_while(|(row, offset)| read_words(row, Position::new(self.segment, offset)))
            .collect()
    }
}
