//! The header that starts every file.
//!
//! ```text
//! | "PLAINSQ\n" | kind u32, version u32 | segment u64 | 3 x u64, by kind | checksum |
//! ```

use super::address::Position;
use super::{CHECKSUM_BYTES, join, read_words, split, write_words};

pub const HEADER_BYTES: usize = 6 * 8 + CHECKSUM_BYTES;
const MAGIC: u64 = u64::from_le_bytes(*b"PLAINSQ\n");
/// Format 2 has the same layout as 1, and kinds of definitions and lanes that 1 lacks.
const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Segment = 1,
    PackedSegment = 2,
    Index = 3,
    Checkpoint = 4,
    Seal = 5,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    pub segment: u32,
    pub fields: [u64; 3],
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let ([a, b, c], mut bytes) = (self.fields, [0; HEADER_BYTES]);
        let words = [MAGIC, join(FORMAT_VERSION, self.kind as u32), self.segment.into(), a, b, c];
        write_words(&mut bytes, &words, Position::default());
        bytes
    }

    /// A header that has to be of one of `kinds`, and for `segment` if that is given.
    pub fn decode(bytes: &[u8], kinds: &[Kind], segment: Option<u32>) -> Result<Self, BadHeader> {
        let Some([MAGIC, tag, found, fields @ ..]) = read_words::<6>(bytes, Position::default())
        else {
            return Err(BadHeader::Damaged("the file's header fails its checksum"));
        };
        let (version, kind) = split(tag);
        if version > FORMAT_VERSION {
            return Err(BadHeader::TooNew { version });
        }
        match kinds.iter().find(|&&wanted| wanted as u32 == kind) {
            Some(&kind) if segment.is_none_or(|segment| u64::from(segment) == found) => {
                Ok(Header { kind, segment: found as u32, fields })
            }
            _ => Err(BadHeader::Damaged("the header is that of another file")),
        }
    }
}

pub enum BadHeader {
    Damaged(&'static str),
    TooNew { version: u32 },
}
