//! Messages on a stream. Each is a byte that says whether it is compressed, a 4-byte length, and
//! that many bytes of protobuf.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{fmt, io};

use bytes::{Buf, Bytes};
use prost::Message;

use super::{Code, Status, call};
use crate::http::http2::{RecvHalf, SendHalf, is_past_deadline};
use crate::runtime::with_deadline;
use crate::{WaitError, time};

const PREFIX_BYTES: usize = 5;
/// A stated length reserves no more than this before its bytes have come.
const RESERVED_BYTES_MAX: usize = 256 << 10;
pub(super) const ENCODING_HEADER: &str = "grpc-encoding";
pub(super) const ACCEPTED_ENCODINGS: &str =
    if cfg!(feature = "compression") { "identity,gzip" } else { "identity" };

pub(super) fn encode(message: &impl Message) -> Result<Vec<u8>, Status> {
    let length = message.encoded_len();
    let stated = i32::try_from(length).map_err(|_| too_large(i32::MAX as u64))?;
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.push(0);
    bytes.extend(stated.to_be_bytes());
    message.encode(&mut bytes).expect("a vector takes any bytes");
    Ok(bytes)
}

fn too_large(bytes_max: u64) -> Status {
    Status::new(Code::ResourceExhausted, format!("a message may have at most {bytes_max} bytes"))
}

fn malformed(problem: impl fmt::Display) -> Status {
    Status::new(Code::Internal, format!("a message is malformed: {problem}"))
}

pub(super) struct Reader {
    pub recv_half: RecvHalf,
    bytes_max: u64,
    is_gzip: bool,
    /// Of the prefix or the message that is being read. It outlasts a wait that is cut short.
    gathered: Vec<u8>,
    /// Whether the next message is compressed, and its length, once its prefix has been read.
    next: Option<(bool, usize)>,
}

impl Reader {
    pub fn new(recv_half: RecvHalf, bytes_max: u64, encoding: Option<&[u8]>) -> Reader {
        Reader {
            recv_half,
            bytes_max,
            is_gzip: encoding == Some(b"gzip"),
            gathered: Vec::new(),
            next: None,
        }
    }

    /// Parks until a message has begun. A stream may pause between messages, though not within one.
    pub fn await_message(&mut self) -> Result<(), Status> {
        let is_between = self.next.is_none() && self.gathered.is_empty();
        Ok(if is_between { self.recv_half.await_input() } else { Ok(()) }?)
    }

    /// Parks until the next message is here; `None` at the end.
    pub fn read<T: Message + Default>(&mut self) -> Result<Option<T>, Status> {
        crate::runtime::begin_wait().map_err(io::Error::from)?;
        if self.next.is_none() {
            let Some(mut prefix) = self.take(PREFIX_BYTES)? else { return Ok(None) };
            self.next = Some((prefix.get_u8() != 0, prefix.get_u32() as usize));
        }
        let (is_compressed, length) = self.next.expect("it has just been read");
        if length as u64 > self.bytes_max {
            return Err(too_large(self.bytes_max));
        }
        let bytes = self.take(length)?.ok_or_else(|| malformed("it ends too soon"))?;
        self.next = None;
        let bytes = if is_compressed { self.decompress(&bytes)? } else { bytes };
        T::decode(bytes).map(Some).map_err(malformed)
    }

    /// The message of a call that has to have exactly one.
    pub fn read_single<T: Message + Default>(&mut self) -> Result<T, Status> {
        match (self.read()?, self.recv_half.next_bytes(1)?.is_empty()) {
            (Some(message), true) => Ok(message),
            _ => Err(Status::new(Code::Unimplemented, "this method takes exactly one message")),
        }
    }

    /// `None` if the stream ends before the first of these bytes.
    fn take(&mut self, count: usize) -> Result<Option<Bytes>, Status> {
        while self.gathered.len() < count {
            let piece = self.recv_half.next_bytes(count - self.gathered.len())?;
            match piece.len() {
                0 if self.gathered.is_empty() => return Ok(None),
                0 => return Err(malformed("it ends too soon")),
                length if length == count => return Ok(Some(piece)),
                _ if self.gathered.is_empty() => {
                    self.gathered.reserve(count.min(RESERVED_BYTES_MAX))
                }
                _ => {}
            }
            self.gathered.extend_from_slice(&piece);
        }
        Ok(Some(std::mem::take(&mut self.gathered).into()))
    }

    #[cfg_attr(not(feature = "compression"), expect(unused_variables))]
    fn decompress(&self, compressed: &[u8]) -> Result<Bytes, Status> {
        #[cfg(feature = "compression")]
        if self.is_gzip {
            let (mut bytes, decoder) = (Vec::new(), flate2::bufread::GzDecoder::new(compressed));
            let mut decoder = io::Read::take(decoder, self.bytes_max.saturating_add(1));
            let length = io::Read::read_to_end(&mut decoder, &mut bytes).map_err(malformed)?;
            return if length as u64 > self.bytes_max {
                Err(too_large(self.bytes_max))
            } else {
                Ok(bytes.into())
            };
        }
        let hint = if self.is_gzip { "; gzip needs the feature `compression`" } else { "" };
        Err(Status::new(
            Code::Unimplemented,
            format!("the encodings here are {ACCEPTED_ENCODINGS}{hint}"),
        ))
    }
}

/// Tells a reader's own timeouts, after which a stream can go on, from what ends it.
pub(super) struct Timeouts {
    /// The call's.
    deadline: Option<Instant>,
    /// The last of the reader's own deadlines to cut a read short.
    last: Option<Instant>,
}

impl Timeouts {
    pub fn within(deadline: Option<Instant>) -> Timeouts {
        Timeouts { deadline, last: None }
    }

    /// Each timeout is let pass once. A loop that ignores errors would otherwise meet it for ever.
    pub fn allow_going_on(&mut self, failure: &Status) -> bool {
        let previous = std::mem::replace(&mut self.last, time::deadline());
        WaitError::behind(failure) == Some(WaitError::TimedOut)
            && is_past_deadline()
            && previous != self.last
            && self.deadline.is_none_or(|deadline| time::now() < deadline)
    }
}

/// The sending end of a stream of messages.
///
/// A client ends its stream with [`finish`](Self::finish). Dropping it before that cancels the call,
/// so that a server never takes a part of a stream for the whole.
pub struct Sender<T> {
    send_half: Arc<SendHalf>,
    cancels_on_drop: bool,
    /// That of whoever began the call.
    deadline: Option<Instant>,
    message: PhantomData<fn(&T)>,
}

impl<T: Message> Sender<T> {
    pub(super) fn new(send_half: Arc<SendHalf>, cancels_on_drop: bool) -> Self {
        Sender { send_half, cancels_on_drop, deadline: time::deadline(), message: PhantomData }
    }

    /// Parks until the other side has room for the earlier messages. If a client's fails because the
    /// call is over, its [`Replies`](super::Replies) tell why.
    pub fn send(&mut self, message: &T) -> Result<(), Status> {
        call::begin(&self.send_half, None)?;
        let bytes = encode(message)?;
        let length = bytes.len() as u64;
        with_deadline(self.deadline, || self.send_half.send(bytes.into()))?;
        self.send_half.streamed_bytes.fetch_add(length, Ordering::Relaxed);
        Ok(())
    }

    /// Says that there are no more. Never parks.
    pub fn finish(mut self) {
        self.cancels_on_drop = false;
        // It fails only if the call is over, which the replies tell.
        let _ = self.send_half.finish(Bytes::new(), None);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.send_half.reset(h2::Reason::CANCEL);
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sender").finish_non_exhaustive()
    }
}
