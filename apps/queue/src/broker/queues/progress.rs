//! A queue's recent history, from which a report can tell whether it is stuck. It is noted as messages
//! come and go, so it takes no timer, and does not depend on anyone having looked before.

use std::ops::Bound;

use super::{Fate, Queue, Queues};
use crate::broker::env::Env;
use crate::model::documents::Definition;
use crate::model::{Item, Order, QueueKey};
use crate::store::Id;

/// A pause that is shorter than this is not news.
pub const PATIENCE_MS: u64 = 10_000;
/// Messages that have not come back for this long no longer count as coming back.
const RETURN_MEMORY_MS: u64 = 60_000;

/// All times are readings of the steady clock.
#[derive(Default)]
pub struct Progress {
    /// When a reader last finished with a message, or one came into the empty queue.
    moved_ms: Option<u64>,
    /// Since then.
    returns: Option<Returns>,
    /// Those of the oldest message that has come back and is still here.
    repeater: Option<(Order, Returns)>,
    /// Its `published` is the queue's total at its start. The first starts when a reader first finishes
    /// with a message, so that the burst that filled the queue does not count.
    current: Option<Stretch>,
    /// The last stretch, if more came in it than left.
    shortfall: Option<Stretch>,
    /// When a dead letter was last dropped for want of a route.
    pub(super) lost_ms: Option<u64>,
}

/// Times that readers have given a message back.
#[derive(Clone, Copy)]
pub struct Returns {
    pub count: u64,
    pub first_ms: u64,
    last_ms: u64,
}

/// What came and left in `PATIENCE_MS`, or a little more.
#[derive(Clone, Copy)]
pub struct Stretch {
    start_ms: u64,
    pub published: u64,
    pub finished: u64,
}

impl Returns {
    fn are_recent(&self, now_ms: u64) -> bool {
        now_ms < self.last_ms + RETURN_MEMORY_MS
    }

    fn one_more(earlier: Option<Returns>, now_ms: u64) -> Returns {
        let (count, first_ms) = earlier.map_or((0, now_ms), |it| (it.count, it.first_ms));
        Returns { count: count + 1, first_ms, last_ms: now_ms }
    }
}

impl Progress {
    /// `None` if nothing has moved since the server started.
    pub fn moved_ms(&self) -> Option<u64> {
        self.moved_ms
    }

    /// Of any messages since `moved_ms`, if they still go on.
    pub fn returns(&self, now_ms: u64) -> Option<Returns> {
        self.returns.filter(|returns| returns.are_recent(now_ms))
    }

    /// Of one message, whatever becomes of the others.
    pub fn returns_of_one(&self, now_ms: u64) -> Option<Returns> {
        self.repeater.map(|(_, returns)| returns).filter(|returns| returns.are_recent(now_ms))
    }

    pub fn shortfall(&self) -> Option<Stretch> {
        self.shortfall
    }

    pub fn lost_ms(&self) -> Option<u64> {
        self.lost_ms
    }

    #[cold]
    fn note_return(&mut self, order: Order, now_ms: u64) {
        self.returns = Some(Returns::one_more(self.returns, now_ms));
        self.repeater = match self.repeater.filter(|(_, returns)| returns.are_recent(now_ms)) {
            Some(older) if older.0 < order => Some(older),
            Some((same, returns)) if same == order => {
                Some((order, Returns::one_more(Some(returns), now_ms)))
            }
            _ => Some((order, Returns::one_more(None, now_ms))),
        };
    }

    fn start_stretch(&mut self, published: u64, now_ms: u64) {
        let last = self.current.replace(Stretch { start_ms: now_ms, published, finished: 1 });
        let last = last.map(|last| Stretch { published: published - last.published, ..last });
        // It takes a clear difference to change the verdict.
        let tenths = if self.shortfall.is_some() { 9 } else { 11 };
        self.shortfall = last.filter(|last| last.published * 10 > last.finished * tenths);
    }
}

impl Queue {
    /// Before the message is added.
    #[inline]
    pub(super) fn note_arrival(&mut self, now_ms: u64) {
        self.rates.advance(now_ms, &self.traffic);
        if self.backlog.len() == 0 && self.unacked == 0 {
            let lost_ms = self.progress.lost_ms;
            self.progress = Progress { moved_ms: Some(now_ms), lost_ms, ..Progress::default() };
        }
    }

    #[inline]
    pub(super) fn note_release(&mut self, item: &Item, fate: Fate, now_ms: u64) {
        self.rates.advance(now_ms, &self.traffic);
        let progress = &mut self.progress;
        if matches!(fate, Fate::Acknowledged | Fate::Taken | Fate::Rejected) {
            progress.moved_ms = Some(now_ms);
            progress.returns = None;
            match &mut progress.current {
                Some(stretch) if now_ms < stretch.start_ms + PATIENCE_MS => stretch.finished += 1,
                _ => progress.start_stretch(self.traffic.published, now_ms),
            }
            self.note_gone(item);
        } else if fate != Fate::Untried {
            progress.note_return(item.order(), now_ms);
        }
    }

    /// For a message that leaves for good.
    #[inline]
    pub(super) fn note_gone(&mut self, item: &Item) {
        self.progress.repeater.take_if(|(order, _)| *order == item.order());
    }

    /// Whether its first pending dead letter waits for something that may never come.
    pub fn has_stuck_dead_letters(&self) -> bool {
        self.dead_letters.are_stuck()
    }
}

impl Queues {
    /// Before a client is handed anything. Only this tells a work queue whose workers have gone from a
    /// delay queue, so it is stored.
    #[inline]
    pub fn note_reader(&mut self, key: QueueKey, env: &mut Env) {
        self.advance_rates(key, &env.timers);
        let queue = &mut self.slots[key];
        if !std::mem::replace(&mut queue.definition.was_read, true)
            && queue.is_stored
            && env.batch.require_room_to_declare(1).is_ok()
        {
            let document = Definition::Queue(queue.definition.clone());
            env.batch.define(queue.id, Some(&queue.vhost), document);
        }
    }

    /// By id, so that a walk can go on in a later turn.
    pub fn after(&self, id: Option<Id>) -> impl Iterator<Item = QueueKey> {
        let rest =
            self.by_id.range((id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        rest.filter(|&(&id, &key)| self[key].id == id).map(|(_, &key)| key)
    }
}
