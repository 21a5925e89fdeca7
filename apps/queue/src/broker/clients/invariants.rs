//! Recomputes what [`Clients`] counts as it goes.

use slotmap::SecondaryMap;

use super::consumers::Standing;
use super::{Channel, Clients, Delivery};
use crate::model::{Item, QueueKey};

impl Channel {
    /// With those whose verdicts wait for a commit.
    fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        let staged = self.staged().into_iter().flat_map(|staged| &staged.verdicts);
        self.state.unacked.iter().chain(staged.map(|(delivery, _)| delivery))
    }
}

impl Clients {
    pub fn held(&self) -> impl Iterator<Item = (QueueKey, &Item)> {
        self.channels.values().flat_map(Channel::deliveries).map(|held| (held.queue, &held.item))
    }

    /// The queues that channels are in the middle of giving messages back to, once for each channel.
    pub fn long_requeues(&self) -> Vec<QueueKey> {
        let settlings = self.channels.values().filter_map(|it| it.state.settling.as_ref());
        settlings.flat_map(|settling| &settling.queues).copied().collect()
    }

    pub fn check_invariants(&self, exists: impl Fn(QueueKey) -> bool) {
        let (mut by_consumer, mut channels, mut consumers) =
            (SecondaryMap::<_, usize>::new(), 0, 0);
        for (key, connection) in &self.connections {
            let (mut unacked, mut staged_bytes, mut paused) = (0, 0, 0);
            for channel in connection.channels().into_iter().map(|key| &self.channels[key]) {
                let mut consumed = 0;
                for delivery in channel.deliveries() {
                    unacked += 1;
                    consumed += usize::from(delivery.consumer.is_some());
                    if let Some(live) =
                        delivery.consumer.filter(|&it| self.consumers.contains_key(it))
                    {
                        *by_consumer.entry(live).expect("it is live").or_default() += 1;
                    }
                }
                assert_eq!((channel.connection, channel.state.consumed), (key, consumed));
                staged_bytes += channel.staged().map_or(0, |staged| staged.bytes);
                paused += usize::from(channel.is_paused());
                channels += 1;
                consumers += channel.state.consumers.len();
            }
            assert_eq!(connection.unacked, unacked);
            assert_eq!(
                (connection.staged.bytes(), connection.paused_channels),
                (staged_bytes, paused)
            );
        }
        assert_eq!((channels, consumers), (self.channels.len(), self.consumers.len()));
        let publishers = self.channels.values().filter(|it| it.state.has_published).count();
        assert_eq!(self.totals.publishers, publishers as u64);
        assert_eq!(consumers, self.groups.values().map(|group| group.members.len()).sum::<usize>());
        for (key, consumer) in &self.consumers {
            assert!(exists(consumer.queue));
            assert_eq!(consumer.unacked, by_consumer.get(key).copied().unwrap_or(0));
            let rotation = &self.groups[consumer.queue].rotation;
            let turns = (0..rotation.len()).filter(|&at| rotation.get(at) == Some(key)).count();
            assert_eq!(turns, usize::from(consumer.standing == Standing::InRotation));
            let caught_up = self.groups[consumer.queue].caught_up.0.contains(&key);
            assert_eq!(caught_up, consumer.standing == Standing::CaughtUp);
            let of_channel = &self[consumer.channel].state.stalled_consumers;
            let stalled =
                of_channel.iter().chain(&self.connection_of(consumer.channel).stalled_consumers);
            let stalls = stalled.filter(|&&stalled| stalled == key).count();
            assert_eq!(stalls, usize::from(consumer.standing == Standing::Stalled));
        }
    }
}
