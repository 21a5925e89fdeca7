//! Consumers, and which of a queue's may be given its next message.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use plainsail_amqp::wire::FieldTable;

use super::rotation::Rotation;
use super::{Channel, Clients};
use crate::broker::env::Agenda;
use crate::broker::port::{ConsumerDefinition, Notice};
use crate::model::streams::Place;
use crate::model::{ChannelKey, ConnectionKey, ConsumerKey, Kind, QueueKey, Rules};

/// A quorum queue counts a crash against all that the consumer holds, so it never holds everything.
const QUORUM_PREFETCH_DEFAULT: u16 = 2000;

pub struct Consumer {
    pub tag: String,
    pub channel: ChannelKey,
    pub queue: QueueKey,
    pub auto_ack: bool,
    pub is_exclusive: bool,
    pub arguments: FieldTable,
    rank: Rank,
    pub(super) timeout: Option<Duration>,
    /// It holds while its channel has set no limit.
    default_prefetch: u16,
    pub is_on_standby: bool,
    pub unacked: usize,
    /// When it last settled a delivery, or got one while it held none.
    pub silent_since_ms: u64,
    pub(super) standing: Standing,
    /// In a stream.
    place: Option<Place>,
}

/// A priority, then the order in which consumers came.
type Rank = (Reverse<i64>, u64);

/// A consumer is on at most one list, so a queue never looks at one that cannot take a message twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// In its queue's rotation.
    InRotation,
    /// On its channel's or its connection's list of stalled consumers.
    Stalled,
    /// On no list, until one of its own deliveries is settled.
    AtPrefetch,
    /// On no list, until it becomes its queue's active consumer.
    OnStandby,
    /// On its stream's list of those that have read all of it.
    CaughtUp,
}

/// The consumers of one queue.
#[derive(Default)]
pub(super) struct Group {
    pub members: BTreeMap<Rank, ConsumerKey>,
    pub rotation: Rotation,
    /// The queue's kind, if it has a single active consumer.
    single_active: Option<Kind>,
    active: Option<ConsumerKey>,
    /// The readers that have come to a stream's end, and that offset.
    pub caught_up: (VecDeque<ConsumerKey>, u64),
}

impl Clients {
    /// By priority, and then by age.
    pub fn consumer_keys(&self, queue: QueueKey) -> impl Iterator<Item = ConsumerKey> {
        self.groups.get(queue).into_iter().flat_map(|group| group.members.values().copied())
    }

    /// In that order.
    pub fn consumers_of(&self, queue: QueueKey) -> impl Iterator<Item = &Consumer> {
        self.consumer_keys(queue).map(|key| &self.consumers[key])
    }

    pub fn has_consumer(&self, key: ConsumerKey) -> bool {
        self.consumers.contains_key(key)
    }

    #[inline]
    pub fn consumer_count(&self, queue: QueueKey) -> usize {
        self.groups.get(queue).map_or(0, |group| group.members.len())
    }

    /// `wanted` has a tag that is new to the channel. `place` is where it starts to read a stream.
    pub fn add_consumer(
        &mut self,
        channel: ChannelKey,
        (queue, rules): (QueueKey, &Rules),
        wanted: ConsumerDefinition,
        place: Option<Place>,
        agenda: &mut Agenda,
    ) {
        self.consumers_ever += 1;
        let rank = (Reverse(wanted.priority()), self.consumers_ever);
        let key = self.consumers.insert(Consumer {
            timeout: wanted.timeout(),
            tag: wanted.tag.clone(),
            channel,
            queue,
            auto_ack: wanted.auto_ack,
            is_exclusive: wanted.exclusive,
            arguments: wanted.arguments,
            rank,
            default_prefetch: if rules.kind == Kind::Quorum { QUORUM_PREFETCH_DEFAULT } else { 0 },
            is_on_standby: rules.has_single_active_consumer,
            unacked: 0,
            silent_since_ms: 0,
            standing: Standing::Stalled,
            place,
        });
        self.channels[channel].state.consumers.insert(wanted.tag, key);
        let group = self.groups.entry(queue).expect("the queue exists").or_default();
        group.single_active = rules.has_single_active_consumer.then_some(rules.kind);
        group.members.insert(rank, key);
        self.offer(key, agenda);
        self.elect(queue, agenda);
    }

    /// Returns its queue. Its unacknowledged deliveries stay with the channel.
    pub fn remove_consumer(&mut self, key: ConsumerKey, agenda: &mut Agenda) -> QueueKey {
        let Consumer { channel, tag, queue, rank, .. } =
            self.consumers.remove(key).expect("it is live");
        self.channels[channel].state.consumers.remove(&tag);
        let group = &mut self.groups[queue];
        group.members.remove(&rank);
        if group.members.is_empty() {
            self.groups.remove(queue);
            return queue;
        }
        // Lists skip a removed consumer when they reach it, and are swept before they can bloat.
        if group.rotation.len() > 2 * group.members.len() {
            group.rotation.retain(|key| self.consumers.contains_key(*key));
        }
        self.elect(queue, agenda);
        queue
    }

    /// Tells them that their queue is gone.
    pub fn cancel_consumers_of(&mut self, queue: QueueKey) {
        for key in self.groups.remove(queue).unwrap_or_default().members.into_values() {
            let Consumer { channel, tag, .. } = self.consumers.remove(key).expect("it is live");
            self.channels[channel].state.consumers.remove(&tag);
            self.notify(channel, Notice::Cancelled { consumer: &tag });
        }
    }

    pub fn place_in_stream(&mut self, key: ConsumerKey) -> &mut Place {
        self.consumers[key].place.as_mut().expect("it reads a stream")
    }

    /// Takes the reader at this place out of the rotation, until the stream grows.
    pub fn note_caught_up(&mut self, key: ConsumerKey, queue: QueueKey, index: usize) {
        self.consumers[key].standing = Standing::CaughtUp;
        let group = &mut self.groups[queue];
        group.rotation.remove(index);
        push_sweeping(&mut group.caught_up.0, key, |key| self.consumers.contains_key(*key));
    }

    /// Puts those back, if the stream's `end` has moved.
    pub fn wake_readers(&mut self, queue: QueueKey, end: u64) {
        let Some(Group { rotation, caught_up: (readers, at), .. }) = self.groups.get_mut(queue)
        else {
            return;
        };
        if std::mem::replace(at, end) != end {
            for key in readers.drain(..) {
                let Some(reader) = self.consumers.get_mut(key) else { continue };
                reader.standing = Standing::InRotation;
                rotation.add(key, reader.rank.0.0);
            }
        }
    }

    /// Picks the single active consumer. Call it when one has come or gone, or one on standby has
    /// settled its last delivery.
    pub(super) fn elect(&mut self, queue: QueueKey, agenda: &mut Agenda) {
        let group = &mut self.groups[queue];
        let Some(kind) = group.single_active else { return };
        let (&(priority, _), &first) = group.members.first_key_value().expect("it has members");
        let mut elected = first;
        if let Some(key) = group.active
            && let Some(active) = self.consumers.get_mut(key)
        {
            // In a quorum queue it makes way for a higher priority, once it has settled what it holds.
            if kind != Kind::Quorum || active.rank.0 == priority {
                elected = key;
            } else {
                active.is_on_standby = true;
                if active.unacked > 0 {
                    return;
                }
            }
        }
        group.active = Some(elected);
        self.consumers[elected].is_on_standby = false;
        if self.consumers[elected].standing == Standing::OnStandby {
            self.offer(elected, agenda);
        }
    }

    /// A new limit applies to running consumers too.
    pub fn set_prefetch(
        &mut self,
        key: ChannelKey,
        count: u16,
        is_shared: bool,
        agenda: &mut Agenda,
    ) {
        let state = &mut self.channels[key].state;
        *(if is_shared { &mut state.shared_prefetch } else { &mut state.prefetch }) = count;
        for consumer in state.consumers.values().copied().collect::<Vec<_>>() {
            if self.consumers[consumer].standing == Standing::AtPrefetch {
                self.offer(consumer, agenda);
            }
        }
        self.offer_stalled(key, usize::MAX, agenda);
    }

    /// For a channel that has got room for one more delivery. Only the consumer that has waited longest
    /// is offered it, and `pass_room_on` sees to the case that its queue has nothing by now.
    #[inline]
    pub(super) fn unstall_channel(&mut self, key: ChannelKey, agenda: &mut Agenda) {
        if !self.channels[key].state.stalled_consumers.is_empty() {
            self.offer_stalled(key, 1, agenda);
            if self.with_room.last().is_none_or(|&(last, _)| last != key) {
                self.with_room.push((key, 1));
            }
        }
    }

    fn offer_stalled(&mut self, key: ChannelKey, count: usize, agenda: &mut Agenda) {
        for _ in 0..count {
            let Some(next) = self.channels[key].state.stalled_consumers.pop_front() else { break };
            self.offer(next, agenda);
        }
    }

    /// Call it after queues have been attended to. Room that is still unused goes to further stalled
    /// consumers, twice as many each time.
    pub fn pass_room_on(&mut self, agenda: &mut Agenda) {
        let mut channels = std::mem::take(&mut self.with_room);
        channels.retain_mut(|(key, count)| {
            let has_room = self.channels.get(*key).is_some_and(|Channel { state, .. }| {
                !state.stalled_consumers.is_empty() && state.consumed < state.shared_prefetch.into()
            });
            if has_room {
                self.offer_stalled(*key, *count, agenda);
                *count = count.saturating_mul(2);
            }
            has_room
        });
        self.with_room = channels;
    }

    /// Whether `pass_room_on` may have more to do.
    pub fn has_room_to_pass_on(&self) -> bool {
        !self.with_room.is_empty()
    }

    #[inline]
    pub(super) fn unstall_connection(&mut self, key: ConnectionKey, agenda: &mut Agenda) {
        let connection = &mut self.connections[key];
        if !connection.stalled_consumers.is_empty() && connection.takes_deliveries() {
            let stalled = std::mem::take(&mut connection.stalled_consumers);
            stalled.into_iter().for_each(|key| self.offer(key, agenda));
        }
    }

    /// Puts a consumer that is on no list back in its queue's rotation.
    pub(super) fn offer(&mut self, key: ConsumerKey, agenda: &mut Agenda) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        consumer.standing = Standing::InRotation;
        self.groups[consumer.queue].rotation.add(key, consumer.rank.0.0);
        agenda.schedule_queue(consumer.queue);
    }

    /// The consumer at this place in the queue's rotation.
    #[inline]
    pub fn in_rotation(&self, queue: QueueKey, index: usize) -> Option<ConsumerKey> {
        self.groups.get(queue)?.rotation.get(index)
    }

    /// The first in the rotation has had a message.
    #[inline]
    pub fn rotate(&mut self, queue: QueueKey) {
        self.groups[queue].rotation.advance();
    }

    /// Tells whether the consumer at this place in the rotation can take a message. If not, it leaves
    /// the rotation for the list of whatever holds it back.
    #[inline]
    pub fn is_ready(&mut self, key: ConsumerKey, queue: QueueKey, index: usize) -> bool {
        let is_ready = self.admit_or_stall(key);
        if !is_ready {
            self.groups[queue].rotation.remove(index);
        }
        is_ready
    }

    #[inline]
    fn admit_or_stall(&mut self, key: ConsumerKey) -> bool {
        let Some(consumer) = self.consumers.get_mut(key) else { return false };
        if consumer.is_on_standby {
            consumer.standing = Standing::OnStandby;
            return false;
        }
        let channel = &mut self.channels[consumer.channel];
        let (state, connection) = (&mut channel.state, &mut self.connections[channel.connection]);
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
        } else if !connection.takes_deliveries() {
            &mut connection.stalled_consumers
        } else {
            return true;
        };
        consumer.standing = Standing::Stalled;
        push_sweeping(stalled, key, |key| self.consumers.contains_key(*key));
        false
    }

    /// Whether the channel has used up room that its consumers share across queues.
    #[inline]
    pub fn has_run_out(&self, key: ChannelKey) -> bool {
        let state = &self.channels[key].state;
        let limit = usize::from(state.shared_prefetch);
        (limit > 0 && state.consumed >= limit) || !self.connection_of(key).takes_deliveries()
    }
}

/// Sweeps the list whenever it is full, so it stays in proportion to its live entries, at a
/// constant cost for each push.
pub(super) fn push_sweeping<T>(list: &mut VecDeque<T>, entry: T, is_live: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(is_live);
        list.reserve(list.len());
    }
    list.push_back(entry);
}
