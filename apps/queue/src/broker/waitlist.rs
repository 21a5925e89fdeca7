//! A queue's waitlist: dead letters and delayed messages that came while it was full.
//!
//! They have no publisher to refuse, so they wait in a lane of the queue and enter it in order as it
//! gets room. Waiting here, and not where they came from, holds up no other queue and takes no memory.

use super::backlog::Level;
use super::queues::Queue;
use super::{Agenda, Broker, Message, QueueKey};
use crate::store::{Cursor, Id, LaneId, Miss, Shortage, Store};

pub(super) fn open(queue: Id, is_stored: bool, store: &Store) -> Cursor {
    let lane = if is_stored { LaneId::durable } else { LaneId::volatile };
    store.cursor(lane(queue, Level::WAITLIST.number()))
}

/// What the index keeps of a waiting message, so that it is not read before it fits.
struct Ticket {
    body_bytes: u64,
    is_persistent: bool,
}

impl Ticket {
    fn from_stamp(stamp: u64) -> Ticket {
        Ticket { body_bytes: stamp >> 1, is_persistent: stamp & 1 == 1 }
    }

    fn stamp(&self) -> u64 {
        self.body_bytes << 1 | u64::from(self.is_persistent)
    }
}

impl Queue {
    /// Call it when a message has been taken out other than by dispatching.
    pub fn note_room(&mut self, key: QueueKey, agenda: &mut Agenda) {
        if self.waitlist.waiting() > 0 {
            self.schedule(key, agenda);
        }
    }
}

impl Broker {
    pub(super) fn add_to_waitlist(&mut self, key: QueueKey, message: &[u8], is_persistent: bool) {
        let ticket = Ticket { body_bytes: Message::view(message).body.len() as u64, is_persistent };
        let queue = &mut self.queues[key];
        self.holdings.store.append(&[queue.waitlist.lane()], ticket.stamp(), message);
        queue.waitlist.note_appended(message.len());
        queue.schedule(key, &mut self.agenda);
        if self.warnings.allows(("waitlist", key), self.timers.now) {
            let queue = self.describe_queue(key);
            log::warn!("{queue:?} is full, so dead letters or delayed messages wait to enter it");
        }
    }

    /// Lets in as many as fit.
    pub(super) fn admit_waitlisted(&mut self, key: QueueKey) -> Result<(), Miss> {
        while self.queues[key].waitlist.waiting() > 0 && self.take_a_move(key) {
            if !self.admit_one_waitlisted(key)? {
                break;
            }
            self.holdings.store.end_batch_if_large();
        }
        Ok(())
    }

    /// Tells whether one has entered.
    pub(super) fn admit_one_waitlisted(&mut self, key: QueueKey) -> Result<bool, Miss> {
        let (queue, store) = (&mut self.queues[key], &mut self.holdings.store);
        let Some(stored) = store.peek(&mut queue.waitlist)? else { return Ok(false) };
        let Ticket { body_bytes, is_persistent } = Ticket::from_stamp(stored.stamp);
        // One that is larger than the limit itself enters an empty queue, or it would block the rest.
        let counted_bytes = if queue.backlog.len() == 0 { 0 } else { body_bytes };
        if queue.rules.refuses_overflow() && queue.is_too_full_for(1, counted_bytes) {
            return Ok(false);
        }
        match store.shortage_for_move(stored.size as usize) {
            // That may last, and nobody who asks for a message should hang on it.
            Some(Shortage::Disk) => {
                self.await_sync(key);
                return Ok(false);
            }
            Some(Shortage::Memory) => return Err(Miss::Unsynced),
            None => {}
        }
        let message = store.read(&stored)?.to_vec();
        queue.waitlist.advance();
        store.remove(&stored);
        self.enqueue(&message, is_persistent, &[key]);
        Ok(true)
    }
}
