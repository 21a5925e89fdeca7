//! The two coroutines that move bytes between a connection's socket and its state.

use std::io::{self, Write};
use std::mem;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use plainsail::net::Stream;
use plainsail::{Builder, WaitError, time};

use super::shared::Shared;
use super::waiters::Step;
use super::{Error, Result};
use crate::wire::{FrameReader, HEARTBEAT_FRAME};

/// How long a connection that is closing, or overrun, may go without progress.
const PATIENCE: Duration = Duration::from_secs(30);
/// A buffer that a large message grew past this is not kept.
const SPARE_BYTES_MAX: usize = 1 << 20;
const ANSWER_BYTES_MAX: usize = 16 << 20;

pub(super) fn start(shared: &Arc<Shared>, stream: Stream, frames: FrameReader) -> Result<()> {
    let heartbeat = shared.lock().traffic.tuning.heartbeat;
    let named = |name| Builder::new().name(name).without_context();
    let writer = (shared.clone(), Arc::new(stream));
    let (shared, stream) = writer.clone();

    named("amqp-writer").spawn_local(move || {
        let (shared, stream) = writer;
        let written = write_all(&shared, &stream, heartbeat.map_or(Duration::MAX, |it| it / 2));
        // The reader has the last word: it may be about to see why the broker hung up.
        let ended = time::timeout(PATIENCE, || {
            shared.wait(|state| match state.outcome {
                Some(_) => Ok(Step::Done(())),
                None => Ok(Step::Park(state.traffic.writer.join())),
            })
        });
        shared.lock().end(written.and(ended).map_err(lost));
        let _ = stream.shutdown(Shutdown::Both);
    })?;
    named("amqp-reader").spawn_local(move || {
        if let Err(error) =
            read_all(&shared, &stream, frames, heartbeat.map_or(Duration::MAX, |it| it * 2))
        {
            shared.lock().end(Err(lost(error.blame_broker())));
            let _ = stream.shutdown(Shutdown::Both);
        }
    })?;
    Ok(())
}

/// These coroutines' own timeouts must not look like a caller's, which can be retried.
fn lost(error: Error) -> Error {
    match error {
        Error::Wait(wait) => Error::Io(Arc::new(wait.into())),
        other => other,
    }
}

fn read_all(
    shared: &Shared,
    stream: &Stream,
    mut frames: FrameReader,
    silence_max: Duration,
) -> Result<()> {
    loop {
        let mut state = shared.lock();
        let queued = state.traffic.output.len();
        while let Some(frame) = frames.next_frame()? {
            state.receive(frame)?;
            if state.outcome.is_some() {
                return Ok(());
            }
        }
        state.traffic.answer_bytes += state.traffic.output.len() - queued;
        if state.traffic.answer_bytes > ANSWER_BYTES_MAX {
            return Err(Error::Protocol("it keeps sending, and reads no answers".into()));
        }
        let may_read = state.may_read();
        drop(state);
        if !may_read {
            pause(shared)?;
        }
        time::timeout(silence_max, || frames.fill(stream)).map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut if WaitError::of(&error).is_some() => Error::HeartbeatLost,
            _ => error.into(),
        })?;
    }
}

/// Leaves further messages with the broker until the application catches up.
fn pause(shared: &Shared) -> Result<()> {
    loop {
        let resumed = time::timeout(PATIENCE, || {
            shared.repeat(|state| {
                if state.may_read() {
                    Step::Done(())
                } else {
                    Step::Park(state.traffic.reader.join())
                }
            })
        });
        match resumed {
            Err(Error::Wait(WaitError::TimedOut)) => {
                let state = shared.lock();
                if state.parked_callers > 0 && state.traffic.is_overrun() {
                    return Err(Error::Overrun);
                }
            }
            other => return other,
        }
    }
}

/// Returns once the connection is closing and everything queued has been written.
fn write_all(shared: &Shared, stream: &Stream, idle_limit: Duration) -> Result<()> {
    let mut batch = Vec::new();
    loop {
        let has_more = time::timeout(idle_limit, || {
            shared.repeat(|state| {
                let traffic = &mut state.traffic;
                if traffic.output.is_empty() && state.failure.is_none() {
                    return Step::Park(traffic.writer.join());
                }
                mem::swap(&mut traffic.output, &mut batch);
                traffic.answer_bytes = 0;
                traffic.callers.wake();
                Step::Done(!batch.is_empty())
            })
        });
        match has_more {
            Ok(true) => write_batch(shared, stream, &batch)?,
            Ok(false) => return Ok(()),
            Err(Error::Wait(WaitError::TimedOut)) => write_batch(shared, stream, &HEARTBEAT_FRAME)?,
            Err(error) => return Err(error),
        }
        batch.clear();
        batch.shrink_to(SPARE_BYTES_MAX);
    }
}

/// A broker that has blocked an open connection may take nothing for as long as it likes.
fn write_batch(shared: &Shared, mut stream: &Stream, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match time::timeout(PATIENCE, || stream.write(bytes)).map_err(Error::from) {
            Ok(count) => bytes = &bytes[count..],
            Err(Error::Wait(WaitError::TimedOut)) if shared.lock().failure.is_none() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
