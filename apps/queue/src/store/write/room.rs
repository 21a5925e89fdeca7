//! What may still be written, by the last measurement of the disk, and the alarm for a full one.
//!
//! New messages leave one segment free. What lets consumers drain the disk may go further: moves
//! between lanes take half of that segment, and definitions an eighth of one from the reserve.

use std::cell::Cell;
use std::time::{Duration, Instant};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Room {
    segment_bytes: u64,
    /// Beside the reserve.
    free_bytes: u64,
    /// Of all definitions together.
    definition_bytes: u64,
    /// The part of `free_bytes` that indexes are yet to take.
    owed_bytes: u64,
    alarm: Cell<Option<Alarm>>,
    last_warning: Cell<Option<Instant>>,
}

#[derive(Clone, Copy)]
struct Alarm {
    /// It ends when a message of this size fits.
    wanted_bytes: u64,
    was_refused_since_measurement: bool,
    definition_bytes_max: u64,
    is_logged: bool,
}

impl Room {
    pub fn new(segment_bytes: u32, free_bytes: u64, definition_bytes: u64) -> Room {
        let (owed_bytes, alarm, last_warning) = Default::default();
        let segment_bytes = segment_bytes.into();
        Room { segment_bytes, free_bytes, definition_bytes, owed_bytes, alarm, last_warning }
    }

    /// What new messages may take.
    pub fn usable_bytes(&self) -> u64 {
        self.free_bytes.saturating_sub(self.owed_bytes + self.segment_bytes)
    }

    pub fn is_alarm_on(&self) -> bool {
        self.alarm.get().is_some()
    }

    /// Each of these three raises the alarm if a message of that size would not fit.
    #[inline]
    pub fn takes_message(&self, bytes: u64) -> bool {
        let fits = bytes <= self.usable_bytes();
        if !fits {
            self.raise_alarm(bytes);
        }
        fits
    }

    pub fn takes_move(&self, bytes: u64) -> bool {
        self.takes_message(bytes)
            || bytes + self.owed_bytes + self.segment_bytes / 2 <= self.free_bytes
    }

    /// `unsynced_bytes` are on their way to the disk already.
    pub fn takes_definitions(&self, unsynced_bytes: u64, bytes: u64) -> bool {
        let is_allowed = |alarm: Alarm| self.definition_bytes + bytes <= alarm.definition_bytes_max;
        self.takes_message(unsynced_bytes + bytes) || self.alarm.get().is_some_and(is_allowed)
    }

    #[inline]
    pub fn set_owed_bytes(&mut self, bytes: u64) {
        self.owed_bytes = bytes;
    }

    pub fn note_definition(&mut self, old_bytes: usize, new_bytes: usize) {
        self.definition_bytes = self.definition_bytes + new_bytes as u64 - old_bytes as u64;
    }

    #[cold]
    fn raise_alarm(&self, bytes: u64) {
        let mut alarm = self.alarm.get().unwrap_or(Alarm {
            wanted_bytes: 0,
            was_refused_since_measurement: true,
            definition_bytes_max: self.definition_bytes + self.segment_bytes / 8,
            is_logged: false,
        });
        alarm.wanted_bytes = alarm.wanted_bytes.max(bytes);
        alarm.was_refused_since_measurement = true;
        let now = plainsail::time::now();
        if !alarm.is_logged && self.last_warning.get().is_none_or(|at| at + WARNING_INTERVAL <= now)
        {
            log::warn!(
                "the disk is full: {bytes} bytes do not fit in the {} that are left for messages, \
                 so publishers are blocked until consumers make room",
                self.usable_bytes()
            );
            alarm.is_logged = true;
            self.last_warning.set(Some(now));
        }
        self.alarm.set(Some(alarm));
    }

    /// Whoever waits for room asks again after each measurement.
    pub fn measured(&mut self, free_bytes: u64) {
        self.free_bytes = free_bytes;
        let Some(mut alarm) = self.alarm.take() else { return };
        if !std::mem::take(&mut alarm.was_refused_since_measurement) {
            // A huge message whose publisher has given up must not keep the alarm on.
            alarm.wanted_bytes = alarm.wanted_bytes.min(self.segment_bytes / 8);
        }
        if alarm.wanted_bytes > self.usable_bytes() {
            self.alarm.set(Some(alarm));
        } else if alarm.is_logged {
            log::info!("the disk has room again");
        }
    }
}
