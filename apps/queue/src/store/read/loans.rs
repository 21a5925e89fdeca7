//! Large messages that are in memory for their readers. Each is there once, however many lanes and
//! clients want it, for as long as any of them holds it. Past a bound, further ones wait their turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;

use super::pages::COLLECTION_TIME;
use crate::store::format::address::{LaneId, Position, Stored};

/// Messages up to this size have a fifth of the room to themselves, so that a few slow readers of
/// huge ones do not hold them up.
const MODEST_BYTES_MAX: u32 = 4 << 20;

struct Loan {
    size: u32,
    /// `None` while it is being read from disk.
    message: Option<Weak<Bytes>>,
}

/// Lets `Bytes` count its holders in an `Arc` that the loan can watch.
struct Holder(Arc<Bytes>);

impl AsRef<[u8]> for Holder {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Lanes in the order they came, each once.
#[derive(Default)]
struct Line {
    order: Vec<LaneId>,
    members: BTreeSet<LaneId>,
}

#[derive(Default)]
pub struct Loans {
    /// For the modest and for the others.
    bytes_max: [usize; 2],
    bytes: [usize; 2],
    lines: [Line; 2],
    by_position: BTreeMap<Position, Loan>,
    /// Those that share a read which another lane has asked for.
    sharers: BTreeSet<(Position, LaneId)>,
    /// Read from disk, and kept until somebody takes them or the time is up.
    uncollected: BTreeMap<Position, (Arc<Bytes>, Instant)>,
    /// The one that was lent last, which its borrower points into.
    current: Bytes,
    woken: VecDeque<LaneId>,
}

fn class_of(size: u32) -> usize {
    usize::from(size > MODEST_BYTES_MAX)
}

pub enum Found {
    Here,
    /// The lane is woken when it is worth asking again.
    Later,
    /// It has been counted in, and the caller has to `supply` it or `give_up`.
    Admitted,
}

impl Loans {
    pub fn new(bytes_max: usize) -> Loans {
        Loans { bytes_max: [bytes_max / 5, bytes_max / 5 * 4], ..Loans::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty() && !self.has_line()
    }

    pub fn has_line(&self) -> bool {
        self.lines.iter().any(|line| !line.order.is_empty())
    }

    /// After `Found::Here`.
    pub fn current(&self) -> &Bytes {
        &self.current
    }

    pub fn ask(&mut self, &Stored { lane, position, size, .. }: &Stored) -> Found {
        match self.by_position.get(&position).map(|loan| loan.message.as_ref().map(Weak::upgrade)) {
            Some(Some(Some(message))) => {
                self.uncollected.remove(&position);
                self.current = Bytes::from_owner(Holder(message));
                return Found::Here;
            }
            Some(Some(None)) => self.end(position),
            Some(None) => {
                self.sharers.insert((position, lane));
                return Found::Later;
            }
            None => {}
        }
        self.current = Bytes::new();
        let class = class_of(size);
        if self.lines[class].order.is_empty() && self.bytes[class] >= self.bytes_max[class] {
            self.end_returned();
        }
        let line = &mut self.lines[class];
        if !line.order.is_empty() || self.bytes[class] >= self.bytes_max[class].max(1) {
            if line.members.insert(lane) {
                line.order.push(lane);
            }
            return Found::Later;
        }
        self.bytes[class] += size as usize;
        self.by_position.insert(position, Loan { size, message: None });
        Found::Admitted
    }

    pub fn supply(&mut self, position: Position, message: Bytes, now: Instant) {
        let (message, loan) = (Arc::new(message), self.by_position.get_mut(&position));
        loan.expect("it was admitted").message = Some(Arc::downgrade(&message));
        self.uncollected.insert(position, (message, now));
        self.wake_sharers(position);
    }

    pub fn give_up(&mut self, position: Position) {
        self.end(position);
        self.wake_sharers(position);
    }

    fn wake_sharers(&mut self, position: Position) {
        let sharers = self.sharers.extract_if(.., |&(awaited, _)| awaited == position);
        self.woken.extend(sharers.map(|(_, lane)| lane));
    }

    fn end(&mut self, position: Position) {
        let size = self.by_position.remove(&position).expect("it is on loan").size;
        self.bytes[class_of(size)] -= size as usize;
    }

    fn end_returned(&mut self) {
        self.by_position.retain(|_, Loan { size, message }| {
            let is_held = message.as_ref().is_none_or(|message| message.strong_count() > 0);
            self.bytes[class_of(*size)] -= if is_held { 0 } else { *size as usize };
            is_held
        });
    }

    /// Counts out what nobody holds any more, and wakes the lanes for which that makes room.
    pub fn trim(&mut self, now: Instant) {
        self.current = Bytes::new();
        self.uncollected.retain(|_, (_, since)| now < *since + COLLECTION_TIME);
        self.end_returned();
        for class in 0..self.lines.len() {
            if self.bytes[class] < self.bytes_max[class].max(1) {
                self.woken.extend(std::mem::take(&mut self.lines[class]).order);
            }
        }
    }

    pub fn next_woken(&mut self) -> Option<LaneId> {
        self.woken.pop_front()
    }
}
