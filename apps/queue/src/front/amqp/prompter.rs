//! Keeps a client that leaves Nagle's algorithm on from stalling.
//!
//! Such a client sends nothing more until TCP has acknowledged its last bytes, which takes 40 ms if we
//! have no answer to send. *Prompting* it, by acknowledging at once, costs a packet that other clients
//! do not need. So a busy connection is tried without, for as long as its input never pauses.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use plainsail::net::Stream;
use plainsail::{WaitError, time};

/// The pause that ends a trial, and so the most that a client loses by one. It grows with each read
/// that needed no prompt, as a short timer wakes two threads in vain.
const PATIENCE_MIN: Duration = Duration::from_millis(2);
const PATIENCE_PER_READ: Duration = Duration::from_micros(20);
const PATIENCE_MAX: Duration = Duration::from_millis(30);
/// Prompts between two trials. They double after each trial that fails at once.
const PROMPTS_MIN: u32 = 64;
const PROMPTS_MAX: u32 = 4096;
/// A client that has got through so many reads unprompted has probably paused of its own accord.
const CONVINCING_READS: u32 = 16;

#[derive(Clone, Copy)]
enum Mode {
    Prompting { left: u32 },
    OnTrial { reads: u32 },
}

/// A connection's reader and writer share it.
pub(super) struct Prompter<'a> {
    stream: &'a Stream,
    mode: Cell<Mode>,
    prompts_between_trials: Cell<u32>,
}

impl<'a> Prompter<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        let mode = Cell::new(Mode::Prompting { left: PROMPTS_MIN });
        Prompter { stream, mode, prompts_between_trials: Cell::new(PROMPTS_MIN) }
    }

    /// For input that gets no answer for now.
    pub fn prompt(&self) {
        if let Mode::Prompting { left } = self.mode.get() {
            self.stream.acknowledge_input();
            self.mode.set(Mode::Prompting { left: left.saturating_sub(1) });
        }
    }

    /// Every read has to go through this, as only here does a trial begin and end. Parks.
    #[inline]
    pub fn read(&self, mut read: impl FnMut(&Stream) -> io::Result<()>) -> io::Result<()> {
        let reads = match self.mode.get() {
            Mode::Prompting { left: 1.. } => return read(self.stream),
            Mode::Prompting { left: 0 } => 0,
            Mode::OnTrial { reads } => reads.saturating_add(1),
        };
        self.mode.set(Mode::OnTrial { reads });
        let patience = (PATIENCE_MIN + PATIENCE_PER_READ * reads).min(PATIENCE_MAX);
        match time::timeout(patience, || read(self.stream)) {
            Err(error) if WaitError::of(&error) == Some(WaitError::TimedOut) => {
                self.end_trial(reads);
                read(self.stream)
            }
            outcome => outcome,
        }
    }

    fn end_trial(&self, reads: u32) {
        let left = match reads < CONVINCING_READS {
            true => (2 * self.prompts_between_trials.get()).min(PROMPTS_MAX),
            false => PROMPTS_MIN,
        };
        self.prompts_between_trials.set(left);
        self.mode.set(Mode::Prompting { left });
        self.prompt();
    }
}
