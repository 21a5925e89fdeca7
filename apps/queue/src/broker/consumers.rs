//! Consumers, and whether each may be given another message.

use std::cmp::Reverse;
use std::time::Duration;

use plainsail_amqp::wire::FieldTable;

use super::rules::{CONSUMER_TIMEOUT, Kind};
use super::sessions::Outcome;
use super::streams::{self, Place, Start};
use super::{
    Broker, ConsumerDefinition, ConsumerKey, Error, Fault, QueueKey, Reply, SessionKey, arguments,
    queues, replies,
};

const PRIORITY: &str = "x-priority";
/// RabbitMQ filters a stream by these, and we do not.
const UNSUPPORTED: [&str; 2] = ["x-stream-filter", "x-stream-match-unfiltered"];
/// A quorum queue counts a crash against all that the consumer holds, so it never holds everything.
const QUORUM_PREFETCH_DEFAULT: u16 = 2000;

pub(super) struct Consumer {
    pub tag: String,
    pub session: SessionKey,
    pub queue: QueueKey,
    pub auto_ack: bool,
    pub arguments: FieldTable,
    pub priority: i64,
    /// Consumers are numbered as they come.
    number: u64,
    pub timeout: Option<Duration>,
    pub is_on_standby: bool,
    pub unacked: usize,
    /// It holds while its session has set no limit.
    default_prefetch: u16,
    pub standing: Standing,
    /// In a stream.
    pub place: Option<Place>,
}

/// A consumer is on at most one list, so a queue never looks at one that cannot take a message twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// In its queue's rotation.
    InRotation,
    /// On its session's or its link's list of stalled consumers.
    Stalled,
    /// On no list, until one of its own deliveries is settled.
    AtPrefetch,
    /// On no list, until it becomes its queue's active consumer.
    OnStandby,
}

impl Broker {
    pub(super) fn consume(
        &mut self,
        key: SessionKey,
        definition: &ConsumerDefinition,
    ) -> Result<Outcome, Error> {
        let auto_ack = definition.auto_ack;
        let tag = match definition.tag.as_str() {
            "" => queues::generate_name("amq.ctag-"),
            chosen => chosen.to_owned(),
        };
        if self.sessions[key].state.consumers.contains_key(&tag) {
            return Err(Error::new(
                Fault::NotAllowed,
                format!("attempt to reuse consumer tag '{tag}'"),
            ));
        }
        let named = match definition.queue.as_str() {
            replies::PSEUDO_QUEUE => None,
            name if replies::is_address(name) => {
                return Err(Error::precondition(
                    "only its own channel can consume from a reply address",
                ));
            }
            name => Some(self.usable_queue(key, name)?),
        };
        let arguments = &definition.arguments;
        arguments::refuse(arguments, &UNSUPPORTED)?;
        let priority = arguments::integer_of(arguments, PRIORITY, i64::MIN)?.unwrap_or(0);
        let timeout_ms = arguments::integer_of(arguments, CONSUMER_TIMEOUT, 1)?;
        let queue_key = named.map_or_else(|| self.add_reply_queue(key, auto_ack), Ok)?;
        let queue = &self.queues[queue_key];
        // RabbitMQ's quorum queues pass over the flag, so programs that set it expect to share.
        let exclusive = definition.exclusive && queue.rules.kind != Kind::Quorum;
        let is_shared = !queue.consumers.is_empty() || queue.succession.is_some();
        if queue.has_exclusive_consumer || (exclusive && is_shared) {
            let text = format!("{} in exclusive use", self.describe_queue(queue_key));
            return Err(Error::new(Fault::AccessRefused, text));
        }

        let mut place = None;
        if queue.rules.is_stream() {
            if auto_ack {
                self.refuse_for_stream(queue_key, "automatic acknowledgement")?;
            }
            if self.sessions[key].state.prefetch == 0 {
                let text = format!(
                    "consumer prefetch count is not set for stream {}",
                    self.describe_queue(queue_key)
                );
                return Err(Error::precondition(text));
            }
            place = Some(self.place_of(
                queue_key,
                Start::from_arguments(&definition.arguments, self.timers.wall_ms)?,
            ));
        } else if named.is_some() && arguments.contains_key(streams::OFFSET) {
            return Err(arguments::invalid(streams::OFFSET, "it is only for a stream"));
        }

        self.consumers_ever += 1;
        let consumer = self.consumers.insert(Consumer {
            tag: tag.clone(),
            session: key,
            queue: queue_key,
            auto_ack,
            arguments: arguments.clone(),
            priority,
            number: self.consumers_ever,
            timeout: timeout_ms.map(|millis| arguments::timeout(millis as u64)),
            is_on_standby: self.queues[queue_key].succession.is_some(),
            unacked: 0,
            default_prefetch: match self.queues[queue_key].rules.kind {
                Kind::Quorum => QUORUM_PREFETCH_DEFAULT,
                _ => 0,
            },
            standing: Standing::Stalled,
            place,
        });
        self.sessions[key].state.consumers.insert(tag.clone(), consumer);
        let queue = &mut self.queues[queue_key];
        queue.consumers.insert(consumer);
        queue.has_exclusive_consumer = exclusive;
        if let Some(succession) = &mut queue.succession {
            succession.line.insert((Reverse(priority), self.consumers_ever), consumer);
        }
        self.offer(consumer);
        self.elect(queue_key);
        Ok(Outcome::Reply(Reply::Consumer { tag }))
    }

    /// Its unacknowledged deliveries stay with the session. Cancelling an unknown tag succeeds.
    pub(super) fn cancel(&mut self, key: SessionKey, tag: &str) -> Outcome {
        if let Some(consumer) = self.sessions[key].state.consumers.remove(tag) {
            self.remove_consumer(consumer);
        }
        Outcome::Reply(Reply::Consumer { tag: tag.to_owned() })
    }

    /// The caller takes it out of its session.
    pub(super) fn remove_consumer(&mut self, key: ConsumerKey) {
        let consumer = self.consumers.remove(key).expect("a session lists only live consumers");
        let queue = &mut self.queues[consumer.queue];
        queue.consumers.remove(&key);
        queue.has_exclusive_consumer = false;
        // Lists skip a removed consumer when they reach it, and are swept before they can bloat.
        let is_live = |key: &ConsumerKey| self.consumers.contains_key(*key);
        if queue.rotation.len() > 2 * queue.consumers.len() {
            queue.rotation.retain(is_live);
        }
        let is_abandoned = queue.definition.auto_delete && queue.consumers.is_empty();
        if let Some(succession) = &mut queue.succession {
            succession.line.remove(&(Reverse(consumer.priority), consumer.number));
        }
        self.elect(consumer.queue);
        self.note_used(consumer.queue);
        if is_abandoned {
            self.abandon_queue(consumer.queue);
        }
    }

    /// A new limit applies to running consumers too.
    pub(super) fn set_prefetch(&mut self, key: SessionKey, count: u16, is_shared: bool) -> Outcome {
        let state = &mut self.sessions[key].state;
        *(if is_shared { &mut state.shared_prefetch } else { &mut state.prefetch }) = count;
        let is_at_prefetch =
            |key: &ConsumerKey| self.consumers[*key].standing == Standing::AtPrefetch;
        let limited: Vec<_> = state.consumers.values().copied().filter(is_at_prefetch).collect();
        limited.into_iter().for_each(|consumer| self.offer(consumer));
        self.unstall_session(key);
        Outcome::Reply(Reply::Done)
    }

    #[inline]
    pub(super) fn consumer_settled(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get_mut(key) {
            consumer.unacked -= 1;
            let makes_way =
                (consumer.is_on_standby && consumer.unacked == 0).then_some(consumer.queue);
            if consumer.standing == Standing::AtPrefetch {
                self.offer(key);
            }
            makes_way.into_iter().for_each(|queue| self.elect(queue));
        }
    }

    #[inline]
    pub(super) fn unstall_session(&mut self, key: SessionKey) {
        let stalled = &mut self.sessions[key].state.stalled_consumers;
        if !stalled.is_empty() {
            std::mem::take(stalled).into_iter().for_each(|consumer| self.offer(consumer));
        }
    }

    /// Puts a consumer that is on no list back in its queue's rotation.
    pub(super) fn offer(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        consumer.standing = Standing::InRotation;
        let queue = &mut self.queues[consumer.queue];
        queue.rotation.add(key, consumer.priority);
        queue.schedule(consumer.queue, &mut self.agenda);
    }

    /// Tells whether the consumer can take a message. If not, it goes on the list of whatever holds
    /// it back, and the caller has to take it out of the rotation.
    #[inline]
    pub(super) fn admit_or_stall(&mut self, key: ConsumerKey) -> bool {
        let Some(consumer) = self.consumers.get_mut(key) else { return false };
        if consumer.is_on_standby {
            consumer.standing = Standing::OnStandby;
            return false;
        }
        let session = &mut self.sessions[consumer.session];
        let (state, link) = (&mut session.state, &mut self.links[session.link]);
        let is_at =
            |limit: u16, count| !consumer.auto_ack && limit > 0 && count >= usize::from(limit);
        let is_unlimited = state.prefetch == 0 && state.shared_prefetch == 0;
        let prefetch = if is_unlimited { consumer.default_prefetch } else { state.prefetch };
        if is_at(prefetch, consumer.unacked) {
            consumer.standing = Standing::AtPrefetch;
            return false;
        }
        let stalled = if is_at(state.shared_prefetch, state.consumed) {
            &mut state.stalled_consumers
        } else if !link.takes_deliveries() {
            &mut link.stalled_consumers
        } else {
            return true;
        };
        consumer.standing = Standing::Stalled;
        push_sweeping(stalled, key, |key| self.consumers.contains_key(*key));
        false
    }
}

/// Sweeps the list whenever it is full, so it stays in proportion to its live entries, at a
/// constant cost for each push.
fn push_sweeping<T>(list: &mut Vec<T>, entry: T, is_live: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(is_live);
        list.reserve(list.len());
    }
    list.push(entry);
}

#[cfg(test)]
mod tests {
    #[test]
    fn consumers_that_come_and_go_neither_bloat_a_list_nor_keep_it_sweeping() {
        for staying in [1, 1023, 1024] {
            let (mut list, mut looks) = (Vec::new(), 0);
            for entry in 0..100_000 {
                super::push_sweeping(&mut list, entry, |&old| {
                    looks += 1;
                    old < staying || old + 1 == entry
                });
            }
            assert!(list.iter().copied().take(staying).eq(0..staying));
            assert!(list.capacity() <= 8 * staying && looks < 300_000);
        }
    }
}
