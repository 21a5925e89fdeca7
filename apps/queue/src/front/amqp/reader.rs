//! The coroutine that reads a connection's frames, as far as the server has memory for them.

use std::io;
use std::time::{Duration, Instant};

use plainsail::{WaitError, time};
use plainsail_amqp::wire::FrameReader;

use super::intake::{Flow, Intake};
use super::prompter::Prompter;
use super::refusal::{Ending, RESOURCE_ERROR};
use crate::broker::ConnectionHandle;
use crate::broker::port::Standing;
use crate::front::turnstile;

/// How often a connection that holds much looks up from a silent socket.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A client that keeps others waiting for memory has to get this far in each `read_timeout`.
const PROGRESS_BYTES_MIN: usize = 64 << 10;

pub(super) struct Reader<'a> {
    prompter: &'a Prompter<'a>,
    handle: &'a ConnectionHandle,
    silence_max: Duration,
    stall_max: Duration,
    standing: Standing,
    /// While it holds much: when it last made progress, and what it held then.
    progress: Option<(Instant, usize)>,
}

impl<'a> Reader<'a> {
    pub fn new(
        prompter: &'a Prompter<'a>,
        handle: &'a ConnectionHandle,
        silence_max: Duration,
        stall_max: Duration,
    ) -> Self {
        Reader {
            prompter,
            handle,
            silence_max,
            stall_max,
            standing: Standing::default(),
            progress: None,
        }
    }

    /// Parks until the connection ends.
    pub fn run(mut self, frames: &mut FrameReader, mut intake: Intake<'_>) -> Result<Flow, Ending> {
        let mut unfinished = self.handle.account().charge(0);
        loop {
            if self.handle.account().is_in_a_crowd() {
                turnstile::pass(frames.buffered_bytes()).map_err(io::Error::from)?;
            }
            let flow = intake.take_buffered(frames);
            unfinished.set(intake.unfinished_bytes());
            // What came before a fault or a close still counts.
            match intake.take_commands().map(|commands| self.handle.send(commands)) {
                Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                    return Err(error.into());
                }
                Some(_) => {}
                // Nothing will answer this, and Nagle's algorithm may be holding back the rest.
                None => self.prompter.prompt(),
            }
            match flow? {
                Flow::Open => self.read(frames)?,
                ended => return Ok(ended),
            }
        }
    }

    fn read(&mut self, frames: &mut FrameReader) -> Result<(), Ending> {
        let mut silence_left = self.silence_max;
        while self.handle.account().holds_much() && silence_left > LOOK_INTERVAL {
            if self.handle.await_memory(&mut self.standing)? {
                self.progress = None;
            }
            self.check_progress()?;
            match time::timeout(LOOK_INTERVAL, || self.prompter.read(|stream| frames.fill(stream)))
            {
                Err(error) if WaitError::of(&error) == Some(WaitError::TimedOut) => {
                    silence_left -= LOOK_INTERVAL
                }
                read => return Ok(read?),
            }
        }
        (self.standing, self.progress) = Default::default();
        Ok(time::timeout(silence_left, || self.prompter.read(|stream| frames.fill(stream)))?)
    }

    /// Ends a connection that sits on memory for which others wait.
    fn check_progress(&mut self) -> Result<(), Ending> {
        let (account, now) = (self.handle.account(), time::now());
        let held = account.bytes();
        // While the broker has its commands, the delay is not the client's.
        let stalled = self.progress.filter(|&(_, before)| {
            held.abs_diff(before) < PROGRESS_BYTES_MIN && !self.handle.has_commands_in_broker()
        });
        let (since, _) = *self.progress.insert(stalled.unwrap_or((now, held)));
        let since = self.standing.overdue_since().map_or(since, |overdue| overdue.min(since));
        let is_in_the_way = self.standing.has_overdraft() || account.holds_a_quarter_of_all();
        if now - since < self.stall_max || !is_in_the_way || !account.are_others_waiting() {
            return Ok(());
        }
        let reason = format!(
            "this connection has sat on {held} bytes of unfinished messages or open transactions \
             for {:?}, while others wait for memory; send or commit sooner, or raise memory_bytes",
            self.stall_max
        );
        Err(RESOURCE_ERROR.because(reason).into())
    }
}
