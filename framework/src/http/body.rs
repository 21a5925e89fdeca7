//! Reading a body, for the server and the client alike.

use std::io;
use std::time::Duration;

use crate::net::InputBuffer;
use crate::server::Limits;
use crate::time;

const CHUNK_LINE_BYTES_MAX: usize = 1024;
/// How far trailers and chunk extensions, which are read and dropped, may outweigh the data.
const EXTRA_BYTES_MAX: usize = 32 << 10;
/// What a chunk's size line may take without counting as extra.
const PLAIN_LINE_BYTES: usize = 18;
/// A read of this many bytes of a body is worth its own system call, which saves copying them.
const UNBUFFERED_BYTES_MIN: usize = 64 << 10;

/// Where a body's bytes come from.
pub(super) trait Input {
    fn buffer(&mut self) -> &mut InputBuffer;

    /// Returns 0 at the end of the stream.
    fn fill(&mut self) -> io::Result<usize>;

    /// Like `fill`, into `output` instead of the buffer, which is empty.
    fn read_unbuffered(&mut self, output: &mut [u8]) -> io::Result<usize>;
}

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    Length(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    Trailers,
}

pub(super) struct Decoder {
    pub framing: Framing,
    extra_bytes: usize,
}

fn malformed(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

fn expect_more(count: usize) -> io::Result<usize> {
    match count {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the body ends too soon")),
        _ => Ok(count),
    }
}

/// All of `output` has to be within the body.
fn read_data(input: &mut impl Input, output: &mut [u8]) -> io::Result<usize> {
    if input.buffer().available().is_empty() {
        if output.len() >= UNBUFFERED_BYTES_MIN {
            return expect_more(input.read_unbuffered(output)?);
        }
        expect_more(input.fill()?)?;
    }
    Ok(input.buffer().take(output))
}

impl Decoder {
    #[inline]
    pub fn new(framing: Framing) -> Decoder {
        Decoder { framing, extra_bytes: 0 }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.framing, Framing::Length(0))
    }

    pub fn read(&mut self, input: &mut impl Input, output: &mut [u8]) -> io::Result<usize> {
        loop {
            self.framing = match self.framing {
                Framing::Length(0) => return Ok(0),
                _ if output.is_empty() => return Ok(0),
                Framing::UntilClose if input.buffer().available().is_empty() => {
                    match input.fill()? {
                        0 => Framing::Length(0),
                        _ => Framing::UntilClose,
                    }
                }
                Framing::UntilClose => return Ok(input.buffer().take(output)),
                Framing::ChunkData(0) => match self.line(input, |line| line.is_empty())? {
                    true => Framing::ChunkSize,
                    false => return Err(malformed("a chunk is longer than its size says")),
                },
                Framing::Length(ref mut left) | Framing::ChunkData(ref mut left) => {
                    let wanted = output.len().min((*left).try_into().unwrap_or(usize::MAX));
                    let count = read_data(input, &mut output[..wanted])?;
                    *left -= count as u64;
                    self.extra_bytes = self.extra_bytes.saturating_sub(count);
                    return Ok(count);
                }
                Framing::ChunkSize => match self.line(input, chunk_size)? {
                    Some(0) => Framing::Trailers,
                    Some(size) => Framing::ChunkData(size),
                    None => return Err(malformed("a chunk's size is malformed")),
                },
                Framing::Trailers => match self.line(input, trailer_length)? {
                    Some(0) => Framing::Length(0),
                    Some(length) => {
                        self.extra_bytes += length.min(PLAIN_LINE_BYTES);
                        Framing::Trailers
                    }
                    None => return Err(malformed("a trailer is malformed")),
                },
            };
        }
    }

    /// Consumes a line, which has to end in CRLF: proxies disagree about any other ending.
    fn line<R>(&mut self, input: &mut impl Input, parse: impl FnOnce(&[u8]) -> R) -> io::Result<R> {
        loop {
            let available = input.buffer().available();
            let Some(end) =
                available.iter().take(CHUNK_LINE_BYTES_MAX).position(|&byte| byte == b'\n')
            else {
                if available.len() >= CHUNK_LINE_BYTES_MAX {
                    return Err(malformed("a line in a chunked body is too long"));
                }
                expect_more(input.fill()?)?;
                continue;
            };
            let is_text =
                |line: &&[u8]| line.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control());
            let line = available[..end].strip_suffix(b"\r").filter(is_text);
            let parsed =
                parse(line.ok_or_else(|| malformed("a line in a chunked body is malformed"))?);
            input.buffer().consume(end + 1);
            self.extra_bytes += end.saturating_sub(PLAIN_LINE_BYTES);
            if self.extra_bytes > EXTRA_BYTES_MAX {
                return Err(malformed("a chunked body has too many extensions or trailers"));
            }
            return Ok(parsed);
        }
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let (digits, rest) =
        line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    if !matches!(rest.trim_ascii_start(), [] | [b';', ..]) {
        return None;
    }
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// `None` unless the line is empty, is a field, or continues one.
fn trailer_length(line: &[u8]) -> Option<usize> {
    let name = line.iter().position(|&byte| byte == b':').map(|colon| &line[..colon]);
    let is_field = name.is_some_and(|name| super::HeaderName::from_bytes(name).is_ok());
    (is_field || matches!(line, [] | [b' ' | b'\t', ..])).then_some(line.len())
}

/// How much longer a server waits for a body. Time spent waiting uses it up, and bytes that arrive
/// restore it, so a trickle runs out while a handler may read as slowly as it likes.
pub(crate) struct Patience {
    left: Duration,
    most: Duration,
    bytes_per_second: u32,
}

impl Patience {
    #[inline]
    pub fn new(limits: &Limits) -> Patience {
        let most = limits.read_timeout;
        Patience { left: most, most, bytes_per_second: limits.min_bytes_per_second.max(1) }
    }

    pub fn read(&mut self, read: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        let started = time::now();
        let count = time::timeout(self.left, read)?;
        self.left = self.left.saturating_sub(time::now() - started);
        self.note_arrival(count);
        Ok(count)
    }

    /// As at the start of a body.
    #[cfg(feature = "grpc")]
    pub fn renewed(self) -> Patience {
        Patience { left: self.most, ..self }
    }

    pub fn note_arrival(&mut self, bytes: usize) {
        let earned = Duration::from_secs(bytes as u64) / self.bytes_per_second;
        self.left = self.left.saturating_add(earned).min(self.most);
    }
}
