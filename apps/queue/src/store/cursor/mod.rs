//! Walking a lane from its first live message. Nothing here reads a message's bytes.

mod put_back;

use std::collections::VecDeque;
use std::ops::Range;

use super::Store;
use super::format::address::{Id, LaneId, Stored};
use super::format::op::Op;
use super::read::cache::Miss;
use put_back::PutBack;

const LOOKAHEAD: usize = 32;
/// Rows that one step of adding up bodies looks at.
const ROWS_PER_STEP: usize = 4096;

/// A place in a lane. Messages before it have been taken; they stay stored until they are removed.
pub struct Cursor {
    lane: LaneId,
    /// Taken and given back. They come before the rest, and this is never empty.
    put_back: Option<Box<PutBack>>,
    /// The next few, so that most steps need no look-up.
    ahead: VecDeque<Stored>,
    /// The number after the last one in `ahead`.
    next_number: u64,
    waiting: u64,
    waiting_bytes: u64,
    delivered_before_start_below: u64,
    taken_below: u64,
}

impl Cursor {
    /// The lane that it walks.
    pub fn lane(&self) -> LaneId {
        self.lane
    }

    /// How many messages are yet to be taken.
    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// Their size together.
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    /// Counts in a message that has been appended to the lane.
    pub fn note_appended(&mut self, size: usize) {
        self.waiting += 1;
        self.waiting_bytes += size as u64;
    }

    /// Whether `message` has been taken before, or may have been before the server last started.
    pub fn was_delivered(&self, message: &Stored) -> bool {
        message.number < self.delivered_before_start_below.max(self.taken_below)
    }

    /// Steps over the message that [`Store::peek`] returned.
    #[inline]
    pub fn advance(&mut self) {
        if let Some(put_back) = &self.put_back {
            let front = put_back.front.expect("peek found a message");
            return self.take_out(&front);
        }
        let message = self.ahead.pop_front().expect("peek found a message");
        self.waiting -= 1;
        self.waiting_bytes -= u64::from(message.size);
        self.taken_below = message.number + 1;
    }

    /// Has a message that was taken wait again, in its old place.
    pub fn put_back(&mut self, message: &Stored) {
        self.put_back.get_or_insert_default().insert(message);
        self.note_appended(message.size as usize);
    }

    /// Whether any that wait have been put back.
    pub fn has_put_back(&self) -> bool {
        self.put_back.is_some()
    }

    /// Takes a message that [waits](Store::is_waiting) from any place. Unless it was the next, it has
    /// to be removed before the cursor is used again.
    pub fn take_out(&mut self, message: &Stored) {
        self.waiting -= 1;
        self.waiting_bytes -= u64::from(message.size);
        match self.put_back.as_mut().filter(|_| message.number < self.taken_below) {
            Some(put_back) => put_back.remove(message),
            None => self.ahead.retain(|ahead| ahead.number != message.number),
        }
        self.put_back.take_if(|put_back| put_back.is_empty());
    }

    /// Frees its buffer if that is empty.
    pub fn tidy(&mut self) {
        if self.ahead.is_empty() {
            self.ahead = VecDeque::new();
        }
    }

    /// No message that has never been taken has a lower number.
    fn first_untaken(&self) -> u64 {
        self.ahead.front().map_or(self.next_number, |message| message.number)
    }
}

impl Store {
    /// A cursor before every live message of `lane`.
    pub fn cursor(&self, lane: LaneId) -> Cursor {
        let found = self.catalog.lanes.get(&lane);
        let runs = || found.into_iter().flat_map(|lane| &lane.runs);
        Cursor {
            lane,
            put_back: None,
            ahead: VecDeque::new(),
            next_number: 0,
            waiting: runs().map(|run| u64::from(run.live)).sum(),
            waiting_bytes: runs().map(|run| run.live_bytes).sum(),
            delivered_before_start_below: found.map_or(0, |lane| lane.delivered_below),
            taken_below: 0,
        }
    }

    /// The cursor's next message, which may not be synced yet.
    #[inline]
    pub fn peek(&mut self, cursor: &mut Cursor) -> Result<Option<Stored>, Miss> {
        if let Some(put_back) = &mut cursor.put_back {
            if put_back.front.is_none() {
                let first = put_back.first_from(0).expect("it is not empty");
                self.messages_from(cursor.lane, first, 1, |found| put_back.front = Some(found))?;
            }
            return Ok(put_back.front);
        }
        if cursor.ahead.is_empty() && cursor.waiting > 0 {
            self.look_ahead(cursor)?;
        }
        Ok(cursor.ahead.front().copied())
    }

    fn look_ahead(&mut self, cursor: &mut Cursor) -> Result<(), Miss> {
        let Cursor { lane, ahead, next_number, .. } = cursor;
        if self.is_removing(*lane, *next_number) {
            self.finish_removal();
        }
        self.messages_from(*lane, *next_number, LOOKAHEAD, |found| ahead.push_back(found))?;
        *next_number = ahead.back().expect("messages are waiting").number + 1;
        Ok(())
    }

    /// Whether a removal that the catalog has yet to hear of reaches `first` or beyond.
    fn is_removing(&self, lane: LaneId, first: u64) -> bool {
        self.removing.as_ref().is_some_and(|removal| {
            removal.first.lane == lane && removal.first.number + u64::from(removal.count) > first
        })
    }

    /// The first live message of `lane` that has at least this number.
    pub fn first_from(&mut self, lane: LaneId, number: u64) -> Result<Option<Stored>, Miss> {
        self.finish_removal();
        let mut first = None;
        self.messages_from(lane, number, 1, |found| first = Some(found))?;
        Ok(first)
    }

    /// Shows `each` up to `count` live messages from `first` on: at least one, if there is any.
    #[inline]
    fn messages_from(
        &mut self,
        lane: LaneId,
        first: u64,
        count: usize,
        each: impl FnMut(Stored),
    ) -> Result<(), Miss> {
        self.cache.list(&self.catalog, lane, first, count, each)
    }

    /// The number of the first message that the cursor has yet to take, from `number` on.
    pub fn next_waiting(&mut self, cursor: &Cursor, number: u64) -> Option<u64> {
        self.finish_removal();
        cursor.put_back.as_ref().and_then(|put_back| put_back.first_from(number)).or_else(|| {
            let lane = self.catalog.lanes.get(&cursor.lane)?;
            Some(lane.next_live(number.max(cursor.first_untaken()))?.0.start)
        })
    }

    /// Whether the cursor has yet to take this message.
    pub fn is_waiting(&mut self, cursor: &Cursor, message: &Stored) -> bool {
        message.lane == cursor.lane
            && self.next_waiting(cursor, message.number) == Some(message.number)
    }

    /// From the number of the first message that the cursor has never taken, to that of the next to
    /// be appended.
    pub fn numbers_ahead(&self, cursor: &Cursor) -> Range<u64> {
        let end = self.next_number(cursor.lane);
        let first = cursor.ahead.front().map(|message| message.number).or_else(|| {
            Some(self.catalog.lanes.get(&cursor.lane)?.next_live(cursor.next_number)?.0.start)
        });
        first.unwrap_or(end)..end
    }

    /// The number of the next message to be appended to `lane`.
    pub fn next_number(&self, lane: LaneId) -> u64 {
        self.catalog.next_number(lane)
    }

    /// Adds to `total` the bodies of the live messages with these numbers, and uses the numbers up as
    /// it goes. It reads rows only of runs that have lost some of their messages.
    pub fn add_up_bodies(
        &mut self,
        lane: LaneId,
        numbers: &mut Range<u64>,
        total: &mut u64,
    ) -> Result<(), Miss> {
        self.finish_removal();
        while let Some((live, run)) =
            self.catalog.lanes.get(&lane).and_then(|lane| lane.next_live(numbers.start))
            && live.start < numbers.end
        {
            if live == run.numbers
                && live.end <= numbers.end
                && let Some(head_bytes) = run.head_bytes
            {
                *total += run.live_bytes - head_bytes;
                numbers.start = live.end;
                continue;
            }
            self.messages_from(lane, live.start, ROWS_PER_STEP, |message| {
                if message.number < numbers.end {
                    *total +=
                        u64::from(message.size).saturating_sub(Stored::head_bytes(message.stamp));
                    numbers.start = message.number + 1;
                }
            })?;
        }
        *numbers = 0..0;
        Ok(())
    }

    /// Removes every message that the cursor has yet to take, without reading any.
    pub fn remove_waiting(&mut self, cursor: &mut Cursor) {
        if cursor.waiting == 0 {
            return;
        }
        let (lane, first, mut bytes) = (cursor.lane, cursor.first_untaken(), cursor.waiting_bytes);
        if let Some(put_back) = cursor.put_back.take() {
            bytes -= put_back.bytes();
            put_back.into_removals(lane).for_each(|removal| self.record(removal));
        }
        self.record(Op::RemoveFrom { lane, first, bytes });
        cursor.ahead.clear();
        cursor.next_number = self.next_number(lane);
        (cursor.waiting, cursor.waiting_bytes) = (0, 0);
    }

    /// Tells whether the lane has no live message. If so, only its next number stays in memory, and
    /// [`lanes`](Self::lanes) leaves it out until it gets another.
    pub fn retire(&mut self, lane: LaneId) -> bool {
        self.finish_removal();
        self.catalog.retire(lane)
    }

    /// Drops those of these lanes that have no live message and are not in use.
    pub fn drop_retired(&mut self, lanes: Range<LaneId>) {
        for lane in self.catalog.spent_among(lanes) {
            self.record(Op::DropLane(lane));
        }
    }

    /// The owner of a lane whose read may go on now, though no [`Event`](super::Event) has said so.
    pub fn next_woken_reader(&mut self) -> Option<Id> {
        self.cache.next_woken().map(LaneId::owner)
    }

    /// Whether reads wait for memory, so that the cache has to be trimmed again soon.
    pub fn has_reads_in_line(&self) -> bool {
        self.cache.has_line()
    }
}
