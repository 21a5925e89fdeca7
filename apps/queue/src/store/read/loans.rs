//! Large messages that are in memory for their readers. Each is there once, however many lanes and
//! clients want it, for as long as any of them holds it. Past a bound, further ones wait their turn,
//! and those that slow clients hold are recalled.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::lent::Lent;
use super::loaded::Loaded;
use super::pages::COLLECTION_TIME;
use crate::store::files::space::{Pin, Space};
use crate::store::format::address::{LaneId, Position, Stored};

/// A message of this size or more is *large*. It has memory of its own, and is lent to its readers.
pub const LARGE_BYTES: usize = 512 << 10;
/// Messages up to this size have a fifth of the room to themselves, so that huge ones do not hold them up.
const MODEST_BYTES_MAX: u32 = 4 << 20;
/// How long clients may keep a message in memory while others wait.
const TERM: Duration = Duration::from_millis(100);

struct Loan {
    size: u32,
    stage: Stage,
}

enum Stage {
    /// It is being read from disk.
    Admitted(Stored, Pin),
    Out {
        lent: Weak<Lent>,
        due: Instant,
    },
}

/// Lanes in the order they came, each once.
#[derive(Default)]
struct Line {
    order: Vec<LaneId>,
    members: BTreeSet<LaneId>,
}

pub struct Loans {
    space: Arc<Space>,
    /// For the modest and for the others.
    bytes_max: [usize; 2],
    bytes: [usize; 2],
    lines: [Line; 2],
    by_position: BTreeMap<Position, Loan>,
    /// Those that share a read which another lane has asked for.
    sharers: BTreeSet<(Position, LaneId)>,
    /// Read from disk, and kept until somebody takes them or the time is up.
    uncollected: BTreeMap<Position, (Arc<Lent>, Instant)>,
    /// The one that was lent last, which its borrower points into.
    current: Option<(Arc<Lent>, Bytes)>,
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
    pub fn new(bytes_max: usize, space: Arc<Space>) -> Loans {
        let bytes_max = [bytes_max / 5, bytes_max / 5 * 4].map(|bytes| bytes.max(1));
        let (bytes, lines, by_position, sharers, uncollected, current, woken) = Default::default();
        Loans { space, bytes_max, bytes, lines, by_position, sharers, uncollected, current, woken }
    }

    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty() && !self.has_line()
    }

    pub fn has_line(&self) -> bool {
        self.lines.iter().any(|line| !line.order.is_empty())
    }

    /// After `Found::Here`.
    pub fn current(&self) -> Loaded<'_> {
        let (lent, bytes) = self.current.as_ref().expect("one has been found");
        Loaded { lent: Some(lent), ..Loaded::whole(bytes) }
    }

    pub fn ask(&mut self, message: &Stored) -> Found {
        let &Stored { lane, position, size, .. } = message;
        self.current = None;
        match self.by_position.get(&position).map(|loan| &loan.stage) {
            Some(Stage::Out { lent, .. }) => {
                self.current =
                    lent.upgrade().and_then(|lent| Some((lent.clone(), lent.in_memory()?)));
                if self.current.is_some() {
                    self.uncollected.remove(&position);
                    return Found::Here;
                }
                self.end(position);
            }
            Some(Stage::Admitted(..)) => {
                self.sharers.insert((position, lane));
                return Found::Later;
            }
            None => {}
        }
        let class = class_of(size);
        if self.lines[class].order.is_empty() && self.bytes[class] >= self.bytes_max[class] {
            self.end_returned();
        }
        let line = &mut self.lines[class];
        if !line.order.is_empty() || self.bytes[class] >= self.bytes_max[class] {
            if line.members.insert(lane) {
                line.order.push(lane);
            }
            return Found::Later;
        }
        self.bytes[class] += size as usize;
        let stage = Stage::Admitted(*message, self.space.pin(position.segment()));
        self.by_position.insert(position, Loan { size, stage });
        Found::Admitted
    }

    pub fn supply(&mut self, position: Position, bytes: Bytes, now: Instant) {
        let Some(Loan { size, stage: Stage::Admitted(message, pin) }) =
            self.by_position.remove(&position)
        else {
            unreachable!("it was admitted")
        };
        let lent = Arc::new(Lent::new(message, pin, bytes));
        let stage = Stage::Out { lent: Arc::downgrade(&lent), due: now + TERM };
        self.by_position.insert(position, Loan { size, stage });
        self.uncollected.insert(position, (lent, now));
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
        self.by_position.retain(|_, Loan { size, stage }| {
            let is_held = !matches!(stage, Stage::Out { lent, .. } if lent.strong_count() == 0);
            self.bytes[class_of(*size)] -= if is_held { 0 } else { *size as usize };
            is_held
        });
    }

    /// Takes back the loan of this class that is most overdue, if any.
    fn recall_one(&mut self, class: usize, now: Instant) {
        let overdue = self.by_position.iter().filter_map(|(&position, loan)| match &loan.stage {
            Stage::Out { lent, due } if *due <= now && class_of(loan.size) == class => {
                Some((*due, position, lent))
            }
            _ => None,
        });
        if let Some((_, position, lent)) = overdue.min_by_key(|&(due, ..)| due) {
            lent.upgrade().inspect(|lent| lent.recall());
            self.uncollected.remove(&position);
            self.end(position);
        }
    }

    /// Counts out what nobody holds any more, and wakes the lanes for which that makes room.
    pub fn trim(&mut self, now: Instant) {
        self.current = None;
        self.uncollected.retain(|_, (_, since)| now < *since + COLLECTION_TIME);
        self.end_returned();
        for class in 0..self.lines.len() {
            if !self.lines[class].order.is_empty() && self.bytes[class] >= self.bytes_max[class] {
                self.recall_one(class, now);
            }
            if self.bytes[class] < self.bytes_max[class] {
                self.woken.extend(std::mem::take(&mut self.lines[class]).order);
            }
        }
    }

    pub fn next_woken(&mut self) -> Option<LaneId> {
        self.woken.pop_front()
    }
}
