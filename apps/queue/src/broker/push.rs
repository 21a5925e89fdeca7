//! Pushes: messages that a call stores in a queue of its choice, at once or with a commit.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::calls::{Halt, Refusal};
use super::dedup::Fingerprint;
use super::{Broker, QueueKey};
use crate::access::Right;

/// A message on its way in. It is persistent, and its routing key is its queue's name.
pub(crate) struct Push {
    pub message: Bytes,
    pub id: Option<String>,
    pub delay_ms: u64,
}

/// A push whose queue has been found.
#[derive(Clone)]
pub(super) struct Arrival {
    pub queue: QueueKey,
    pub message: Bytes,
    pub id: Option<Fingerprint>,
    pub delay_ms: u64,
}

impl Broker {
    /// Returns how many were stored, which leaves out repeated ids.
    pub(crate) fn push(&mut self, vhost: &str, queue: &str, pushes: &[Push]) -> Result<u64, Halt> {
        let key = self.queue_for(vhost, Right::Write, queue)?;
        if !self.queues[key].is_stored {
            let text = format!(
                "queue {queue:?} is not durable, so it could lose a push; use a durable one"
            );
            return Err(Refusal::Conflict(text).into());
        }
        let arrivals = pushes.iter().map(|push| self.arrival(key, push)).collect();
        let admitted = self.admit(arrivals)?;
        Ok(self.store_arrivals(admitted))
    }

    pub(super) fn arrival(&self, queue: QueueKey, push: &Push) -> Arrival {
        let id = push.id.as_ref().map(|id| self.fingerprint(queue, id));
        Arrival { queue, message: push.message.clone(), id, delay_ms: push.delay_ms }
    }

    /// Leaves out repeated ids, and checks that all the rest fit. It changes nothing.
    pub(super) fn admit(&self, mut arrivals: Vec<Arrival>) -> Result<Vec<Arrival>, Halt> {
        let mut ids = BTreeSet::new();
        arrivals.retain(|arrival| {
            arrival.id.is_none_or(|id| !self.recent_ids.contains(&id) && ids.insert(id))
        });
        if let Some(full) = self.first_without_room(
            arrivals.iter().map(|arrival| (arrival.queue, &arrival.message[..])),
        ) {
            return Err(Refusal::QueueFull(self.queues[full].definition.name.clone()).into());
        }
        let with_ids = arrivals.iter().filter(|arrival| arrival.id.is_some());
        if let Some(full) = self.recent_ids.first_without_room(with_ids.map(|it| it.queue)) {
            return Err(Refusal::TooManyIds(self.queues[full].definition.name.clone()).into());
        }
        if !arrivals.is_empty() {
            self.require_room(arrivals.iter().map(|arrival| arrival.message.len()).sum())?;
        }
        Ok(arrivals)
    }

    pub(super) fn store_arrivals(&mut self, arrivals: Vec<Arrival>) -> u64 {
        for Arrival { queue, message, delay_ms, .. } in &arrivals {
            self.vhosts[self.queues[*queue].vhost].published += 1;
            match delay_ms {
                0 => drop(self.enqueue(message, true, &[*queue])),
                _ => self.delay(*queue, message, self.timers.wall_ms + delay_ms),
            }
        }
        self.remember_ids(arrivals.iter().filter_map(|arrival| Some((arrival.queue, arrival.id?))));
        arrivals.len() as u64
    }
}
