//! What the loop has to look at: in this turn, or once something has happened.

use std::collections::{BTreeMap, VecDeque};

use slotmap::SecondaryMap;

use crate::broker::port::Wait;
use crate::model::{CallKey, ChannelKey, QueueKey};
use crate::store::SyncPoint;

#[derive(Clone, Copy)]
pub enum Waiter {
    Call(CallKey),
    Channel(ChannelKey),
    Queue(QueueKey),
}

/// A channel or queue that it names may be gone, and looking at one needlessly does no harm.
#[derive(Default)]
pub struct Agenda {
    calls: VecDeque<CallKey>,
    channels: VecDeque<ChannelKey>,
    queues: VecDeque<QueueKey>,
    waiters: BTreeMap<Wait, Vec<Waiter>>,
    /// Those in `queues`, and those in `waiters`, so that neither has one twice.
    due_queues: SecondaryMap<QueueKey, ()>,
    waiting_queues: SecondaryMap<QueueKey, ()>,
    due_channels: SecondaryMap<ChannelKey, ()>,
}

impl Agenda {
    #[inline]
    pub fn schedule_queue(&mut self, key: QueueKey) {
        if self.due_queues.insert(key, ()).is_none() {
            self.queues.push_back(key);
        }
    }

    pub fn schedule_call(&mut self, key: CallKey) {
        self.calls.push_back(key);
    }

    pub fn schedule_channel(&mut self, key: ChannelKey) {
        if self.due_channels.insert(key, ()).is_none() {
            self.channels.push_back(key);
        }
    }

    pub fn wait(&mut self, waiter: Waiter, wait: Wait) {
        let is_needed = match (waiter, wait) {
            // It goes to the back, and the loop decides whether that is still this turn.
            (Waiter::Queue(key), Wait::Turn) => return self.schedule_queue(key),
            // A queue is scheduled anyway when its own read or requeue ends or its dead letters can move.
            (Waiter::Queue(_), Wait::Read | Wait::DeadLetters(_) | Wait::Queue(_)) => false,
            (Waiter::Queue(key), _) => self.waiting_queues.insert(key, ()).is_none(),
            _ => true,
        };
        if is_needed {
            self.waiters.entry(wait).or_default().push(waiter);
        }
    }

    pub fn has_waiters(&self, wait: Wait) -> bool {
        self.waiters.contains_key(&wait)
    }

    /// For a caller that runs them itself.
    pub fn take_waiters(&mut self, wait: Wait) -> Vec<Waiter> {
        self.waiters.remove(&wait).unwrap_or_default()
    }

    pub fn wake(&mut self, wait: Wait) {
        for waiter in self.take_waiters(wait) {
            match waiter {
                Waiter::Call(key) => self.schedule_call(key),
                Waiter::Channel(key) => self.schedule_channel(key),
                Waiter::Queue(key) => {
                    self.waiting_queues.remove(key);
                    self.schedule_queue(key);
                }
            }
        }
    }

    /// Wakes all that wait for room, or for a sync up to this point.
    pub fn wake_synced(&mut self, synced: SyncPoint) {
        while let Some((&wait, _)) = self.waiters.range(..=Wait::Synced(synced)).next_back() {
            self.wake(wait);
        }
    }

    /// The furthest point that an answer waits for.
    pub fn last_awaited(&self) -> Option<SyncPoint> {
        match self.waiters.range(..Wait::Read).next_back()? {
            (&Wait::Synced(point), _) => Some(point),
            _ => None,
        }
    }

    pub fn next_call(&mut self) -> Option<CallKey> {
        self.calls.pop_front()
    }

    pub fn next_channel(&mut self) -> Option<ChannelKey> {
        self.channels.pop_front().inspect(|&key| _ = self.due_channels.remove(key))
    }

    #[inline]
    pub fn next_queue(&mut self) -> Option<QueueKey> {
        self.queues.pop_front().inspect(|&key| _ = self.due_queues.remove(key))
    }

    pub fn scheduled_queues(&self) -> usize {
        self.queues.len()
    }

    pub fn has_calls_or_channels(&self) -> bool {
        !self.calls.is_empty() || !self.channels.is_empty()
    }

    pub fn is_done(&self) -> bool {
        !self.has_calls_or_channels() && self.queues.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn a_sync_wakes_those_who_wait_for_the_log_and_each_queue_once() {
        let queue = SlotMap::<QueueKey, ()>::default().insert(());
        let mut channels = SlotMap::<ChannelKey, ()>::default();
        let (blocked, reading) = (channels.insert(()), channels.insert(()));
        let mut agenda = Agenda::default();
        for wait in [Wait::Sync, Wait::Disk, Wait::Sync] {
            agenda.wait(Waiter::Queue(queue), wait);
        }
        agenda.wait(Waiter::Channel(blocked), Wait::Disk);
        agenda.wait(Waiter::Channel(reading), Wait::Read);
        assert!(agenda.is_done());

        agenda.wake_synced(SyncPoint::default());
        assert_eq!([agenda.next_queue(), agenda.next_queue()], [Some(queue), None]);
        assert_eq!([agenda.next_channel(), agenda.next_channel()], [Some(blocked), None]);
        agenda.wake(Wait::Read);
        assert_eq!(agenda.next_channel(), Some(reading));
    }
}
