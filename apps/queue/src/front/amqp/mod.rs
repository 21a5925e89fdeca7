//! The AMQP 0-9-1 front end. Each connection is two coroutines: one reads frames and turns them
//! into commands for the broker, and one writes what the broker has answered.

mod content;
mod handshake;
mod intake;
mod outlet;
mod peer;
mod prompter;
mod reader;
mod refusal;
mod requests;
mod writer;

use std::io::{self, Read};
use std::net::Shutdown;
use std::time::Duration;

use plainsail::net::Stream;
use plainsail::server::Connection;
use plainsail::{WaitError, time};
use plainsail_amqp::wire::{self, FrameKind, FrameReader, connection};

pub(crate) use peer::Peer;

use crate::access::{Logins, audit, refused};
use crate::broker::BrokerHandle;
use crate::config::Config;
use handshake::{Accepted, Names};
use intake::{Flow, Intake};
use outlet::Chunk;
use prompter::Prompter;
use reader::Reader;
use refusal::Ending;

/// How long a client has to answer our close, before the socket is closed under it.
pub(crate) const CLOSE_GRACE: Duration = Duration::from_secs(2);

/// A connection's own, its reader and its writer.
pub(crate) const COROUTINES: usize = 3;

pub(super) const SERVER_IS_FULL: &str =
    "connection refused: the server's connection limit is reached";

/// Serves one client until it is gone. Parks.
pub(crate) fn serve(
    connection: &mut Connection,
    peer: &Peer,
    broker: &BrokerHandle,
    logins: &Logins,
    config: &Config,
) -> io::Result<()> {
    let (stream, limits, address) = (connection.stream(), connection.limits(), peer.address);
    let mut frames = FrameReader::new(handshake::FRAME_BYTES_MAX_BEFORE_TUNING);
    let handshake = || handshake::perform(stream, &mut frames, peer, broker, logins, config);
    let (accepted, names) = match time::timeout(limits.read_timeout, handshake) {
        Ok(opened) => opened,
        Err(Ending::Refused(refusal)) => {
            refused!(peer:% = address; "a connection is refused: {}", refusal.text);
            refuse(stream, &mut frames, &refusal);
            return Ok(());
        }
        Err(Ending::Lost(error)) if has_timed_out(&error) => {
            refused!(peer:% = address; "a connection is dropped: its handshake took too long");
            return Ok(());
        }
        // Load balancers connect and leave all the time.
        Err(Ending::Lost(error)) => return Err(error),
    };

    let Names { user, vhost, client } = names;
    audit!(user, vhost, peer:% = address, client; "a connection is opened");
    let why = match converse(stream, &mut frames, accepted, config) {
        Ok(()) => {
            audit!(user, vhost, peer:% = address, client; "a connection is closed");
            return Ok(());
        }
        Err(Ending::Refused(refusal)) => refusal.text,
        Err(Ending::Lost(error)) if has_timed_out(&error) => {
            "it went silent or stopped reading".into()
        }
        Err(Ending::Lost(error)) => format!("it left without closing: {error}"),
    };
    refused!(user, vhost, peer:% = address, client; "a connection is closed: {why}");
    Ok(())
}

fn has_timed_out(error: &io::Error) -> bool {
    WaitError::of(error) == Some(WaitError::TimedOut)
}

/// Closes a connection that is not open yet.
fn refuse(mut stream: &Stream, frames: &mut FrameReader, refusal: &refusal::Refusal) {
    let close = refusal.close_connection();
    let _ = time::timeout(CLOSE_GRACE, || io::Write::write_all(&mut stream, &close));
    await_close_ok(stream, frames);
}

fn converse(
    stream: &Stream,
    frames: &mut FrameReader,
    accepted: Accepted,
    config: &Config,
) -> Result<(), Ending> {
    let Accepted { handle, agreement, output, chunks } = accepted;
    let silence_max = agreement.heartbeat.map_or(Duration::MAX, |interval| interval * 2);
    let receipts = handle.receipts();
    let prompter = Prompter::new(stream);
    plainsail::scope(|scope| {
        let reader = scope.spawn_local_named("AMQP reader", || {
            let reader = Reader::new(&prompter, &handle, silence_max, config.limits.read_timeout);
            let ended = reader.run(frames, Intake::new(&agreement, config, handle.account()));
            match &ended {
                Ok(Flow::ClientClosed) => {
                    // The writer sends the close-ok, once the broker has finished or stopped.
                    let _ = output.try_send(Chunk::ClientClosed);
                    let _ = handle.finish();
                    time::sleep(Duration::MAX).ok();
                }
                Err(Ending::Refused(refusal)) => {
                    let _ = output.try_send(Chunk::Close(refusal.close_connection()));
                    if await_close_ok(stream, frames) == Some(connection::Close::METHOD_ID) {
                        // It was sent blind, so our close may not have left yet.
                        let _ = output.try_send(Chunk::ClientClosed);
                        time::sleep(CLOSE_GRACE).ok();
                    }
                }
                _ => {}
            }
            ended.map(drop)
        })?;
        // Whichever of the two ends first ends the other, at once or after a grace period.
        let writer = scope.spawn_local_named("AMQP writer", || {
            let written = writer::write_chunks(
                stream,
                config.limits.write_timeout,
                chunks,
                &receipts,
                &prompter,
                &agreement,
            );
            scope.cancel();
            written
        })?;
        let read = reader.join();
        writer.cancel();
        match (read.map_err(io::Error::from)?, writer.join().map_err(io::Error::from)?) {
            (Err(Ending::Lost(error)), written)
                if WaitError::of(&error) == Some(WaitError::Cancelled) =>
            {
                Ok(written?)
            }
            (read, _) => read,
        }
    })
}

/// Reads on for a while: closing a socket with unread input resets it, which could destroy our
/// close before the client has seen it. Returns the id of the method that ended the wait.
fn await_close_ok(mut stream: &Stream, frames: &mut FrameReader) -> Option<u16> {
    let ends = [connection::CloseOk::METHOD_ID, connection::Close::METHOD_ID];
    time::timeout(CLOSE_GRACE, || {
        while let Ok(frame) = frames.read_frame(stream) {
            let (class, method) = wire::method_ids(frame.payload);
            if frame.kind == FrameKind::Method
                && class == connection::CLASS_ID
                && ends.contains(&method)
            {
                return Some(method);
            }
        }
        drain(&mut stream);
        None
    })
}

fn drain(stream: &mut impl Read) {
    let _ = io::copy(stream, &mut io::sink());
}

/// Sends `last_words` to a peer that does not speak AMQP 0-9-1, and ends the connection.
fn turn_away(mut stream: &Stream, last_words: &[u8]) -> io::Result<()> {
    io::Write::write_all(&mut stream, last_words)?;
    stream.shutdown(Shutdown::Write)?;
    time::timeout(CLOSE_GRACE, || drain(&mut stream));
    Ok(())
}
