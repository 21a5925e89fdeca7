//! The bytes on disk. Fixed-width numbers are little-endian, and checksums are CRC-32.

pub mod address;
pub mod batch;
pub mod header;
pub mod op;
pub mod table;

use address::Position;

pub const CHECKSUM_BYTES: usize = 4;

/// A checksum that also depends on where the bytes belong, so that sound bytes from the wrong
/// place do not pass.
pub fn checksum_at(position: Position, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let seed = position.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    let mut hasher = crc32fast::Hasher::new_with_initial(seed as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// Writes `words` and then their checksum, which together fill `record`.
fn write_words(record: &mut [u8], words: &[u64], position: Position) {
    let (body, checksum) = record.split_at_mut(words.len() * 8);
    for (bytes, word) in body.chunks_exact_mut(8).zip(words) {
        bytes.copy_from_slice(&word.to_le_bytes());
    }
    checksum.copy_from_slice(&checksum_at(position, body));
}

/// The reverse of [`write_words`], from the start of `bytes`.
pub fn read_words<const N: usize>(bytes: &[u8], position: Position) -> Option<[u64; N]> {
    let (body, checksum) = bytes.get(..N * 8 + CHECKSUM_BYTES)?.split_at(N * 8);
    let words = body.as_chunks().0;
    (checksum == checksum_at(position, body))
        .then(|| std::array::from_fn(|index| u64::from_le_bytes(words[index])))
}

pub fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

pub fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}
