//! Walking a lane from its first live message.

use std::collections::VecDeque;
use std::ops::Range;

use super::Store;
use super::format::address::{LaneId, Position, Stored};
use super::format::op::Op;
use super::read::cache::Miss;

const LOOKAHEAD: usize = 32;

/// A place in a lane. Messages before it have been taken; they stay stored until they are removed.
pub struct Cursor {
    lane: LaneId,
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

    /// Whether `message` may have been delivered before the server last started.
    pub fn was_delivered(&self, message: &Stored) -> bool {
        message.number < self.delivered_before_start_below
    }

    /// Steps over the message that [`Store::peek`] returned.
    pub fn advance(&mut self) {
        let message = self.ahead.pop_front().expect("peek found a message");
        self.waiting -= 1;
        self.waiting_bytes -= u64::from(message.size);
        self.taken_below = message.number + 1;
    }
}

impl Store {
    /// A cursor before every live message of `lane`.
    pub fn cursor(&self, lane: LaneId) -> Cursor {
        let found = self.catalog.lanes.get(&lane);
        let runs = || found.into_iter().flat_map(|lane| &lane.runs);
        Cursor {
            lane,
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
        if cursor.ahead.is_empty() && cursor.waiting > 0 {
            self.look_ahead(cursor)?;
        }
        Ok(cursor.ahead.front().copied())
    }

    fn look_ahead(&mut self, cursor: &mut Cursor) -> Result<(), Miss> {
        cursor.ahead.extend(self.messages_from(cursor.lane, cursor.next_number)?.take(LOOKAHEAD));
        cursor.next_number = cursor.ahead.back().expect("messages are waiting").number + 1;
        Ok(())
    }

    /// The first live message of `lane` that has at least this number.
    pub fn first_from(&mut self, lane: LaneId, number: u64) -> Result<Option<Stored>, Miss> {
        self.finish_removal();
        Ok(self.messages_from(lane, number)?.next())
    }

    /// Live messages from `first` on, as far as they are at hand: at least one, if there is any.
    fn messages_from(
        &mut self,
        lane: LaneId,
        first: u64,
    ) -> Result<impl Iterator<Item = Stored>, Miss> {
        let found = self.catalog.lanes.get(&lane).filter(|lane| first < lane.next_number);
        let (numbers, segment, entries) = match found.and_then(|lane| lane.next_live(first)) {
            None => (0..0, 0, &[][..]),
            Some((live, run)) => match run.entries(live.clone()) {
                Some(entries) => (live, run.segment, entries),
                None => (
                    live.clone(),
                    run.segment,
                    self.cache.entries(&self.catalog, lane, live.start)?,
                ),
            },
        };
        Ok(numbers.zip(entries).map(move |(number, entry)| Stored {
            lane,
            number,
            position: Position::new(segment, entry.offset),
            size: entry.size,
            stamp: entry.stamp,
        }))
    }

    /// From the number of the cursor's next message to that of the next to be appended.
    pub fn numbers_ahead(&self, cursor: &Cursor) -> Range<u64> {
        let Some(lane) = self.catalog.lanes.get(&cursor.lane) else { return 0..0 };
        let first = cursor.ahead.front().map(|message| message.number);
        let first = first.or_else(|| Some(lane.next_live(cursor.next_number)?.0.start));
        first.unwrap_or(lane.next_number)..lane.next_number
    }

    /// The number of the next message to be appended to `lane`.
    pub fn next_number(&self, lane: LaneId) -> u64 {
        self.catalog.lanes.get(&lane).map_or(0, |lane| lane.next_number)
    }

    /// Removes every message that the cursor has yet to take, without reading any.
    pub fn remove_waiting(&mut self, cursor: &mut Cursor) {
        if cursor.waiting == 0 {
            return;
        }
        let first = cursor.ahead.front().map_or(cursor.next_number, |message| message.number);
        self.record(Op::RemoveFrom { lane: cursor.lane, first, bytes: cursor.waiting_bytes });
        cursor.ahead.clear();
        cursor.next_number = self.catalog.lanes[&cursor.lane].next_number;
        (cursor.waiting, cursor.waiting_bytes) = (0, 0);
    }

    /// Before a clean stop, notes that what the cursor has taken may have been delivered.
    pub fn note_delivered(&mut self, cursor: &Cursor) {
        if cursor.taken_below > cursor.delivered_before_start_below {
            self.record(Op::Delivered { lane: cursor.lane, below: cursor.taken_below });
        }
    }
}
