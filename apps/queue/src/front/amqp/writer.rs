//! The coroutine that writes a connection's output, and its heartbeats.

use std::io::{self, Write};
use std::time::Duration;

use plainsail::net::Stream;
use plainsail::sync::{Receiver, RecvError};
use plainsail::{WaitError, time};
use plainsail_amqp::wire::{
    FRAME_OVERHEAD_BYTES, FrameWriter, HEARTBEAT_FRAME, Method, connection,
};

use super::handshake::Agreement;
use super::outlet::Chunk;
use super::prompter::Prompter;
use super::{CLOSE_GRACE, refusal};
use crate::broker::Receipts;

/// Chunks that are waiting are joined up to this size, to save system calls.
const JOINED_BYTES_MAX: usize = 16 << 10;
const BODY_BYTES_PER_WRITE: usize = 256 << 10;

/// Fails a write of which the client takes nothing for too long.
struct Impatient<'a> {
    stream: &'a Stream,
    stall_max: Duration,
}

impl Write for Impatient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        time::timeout(self.stall_max, || self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns once the connection has nothing more to say. Parks.
pub(super) fn write_chunks(
    stream: &Stream,
    stall_max: Duration,
    chunks: Receiver<Chunk>,
    receipts: &Receipts,
    prompter: &Prompter<'_>,
    agreement: &Agreement,
) -> io::Result<()> {
    let mut stream = Impatient { stream, stall_max };
    let quiet_max = agreement.heartbeat.map_or(Duration::MAX, |interval| interval / 2);
    let (mut set_aside, mut has_client_closed) = (None, false);
    loop {
        let chunk =
            match set_aside.take().map_or_else(|| time::timeout(quiet_max, || chunks.recv()), Ok) {
                Err(RecvError::Wait(WaitError::TimedOut)) => Chunk::Frames(HEARTBEAT_FRAME.into()),
                received => received?,
            };
        match chunk {
            Chunk::Frames(mut frames) => {
                while frames.len() < JOINED_BYTES_MAX && set_aside.is_none() {
                    match chunks.try_recv() {
                        Ok(Chunk::Frames(more)) if more.len() < JOINED_BYTES_MAX => {
                            frames.extend(more)
                        }
                        Ok(other) => set_aside = Some(other),
                        Err(_) => break,
                    }
                }
                stream.write_all(&frames)?;
            }
            Chunk::Body { channel, mut body } => {
                let payload_max = agreement.frame_max - FRAME_OVERHEAD_BYTES;
                let mut frames = Vec::with_capacity(BODY_BYTES_PER_WRITE.min(body.remaining()));
                while body.remaining() > 0 {
                    let part = body.take(BODY_BYTES_PER_WRITE / agreement.frame_max * payload_max);
                    frames.clear();
                    FrameWriter::new(&mut frames, channel)
                        .body(&part.map_err(io::Error::other)?, agreement.frame_max);
                    stream.write_all(&frames)?;
                }
            }
            Chunk::Receipt(receipt) => receipts.hand_in(receipt),
            Chunk::Acknowledge => prompter.prompt(),
            Chunk::Close(frame) => {
                stream.write_all(&frame)?;
                // The reader cancels this when the client answers. Closes that cross are each owed
                // an answer.
                let crosses = || chunks.iter().any(|chunk| matches!(chunk, Chunk::ClientClosed));
                if has_client_closed || time::timeout(CLOSE_GRACE, crosses) {
                    // The client may not have stayed for it.
                    let _ = stream.write_all(&close_ok());
                }
                return Ok(());
            }
            Chunk::ClientClosed => has_client_closed = true,
            Chunk::CloseOk => return stream.write_all(&close_ok()),
        }
    }
}

fn close_ok() -> Vec<u8> {
    refusal::encode(0, &Method::Connection(connection::AMQPMethod::CloseOk(connection::CloseOk {})))
}
