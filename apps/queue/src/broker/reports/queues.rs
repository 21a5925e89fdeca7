//! Queues.

use std::ops::AddAssign;

use plainsail_amqp::wire::FieldTable;

use super::{MessageStats, in_vhost};
use crate::access::{Tag, User};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Queue;
use crate::model::{InVhost, Kind, QueueDefinition, QueueKey};

/// Counts of messages.
#[derive(Clone, Default)]
pub struct Depths {
    /// All that have entered and not left.
    pub total: u64,
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub waitlisted: u64,
    pub pending_dead_letters: u64,
    /// The part of `ready` that is kept rather than waiting.
    pub in_streams: u64,
    /// These three count bodies.
    pub total_bytes: u64,
    pub ready_bytes: u64,
    pub unacked_bytes: u64,
}

impl Depths {
    pub(super) fn of(queue: &Queue) -> Depths {
        let (ready, is_stream) = (queue.depth(), queue.rules.is_stream());
        let pending_dead_letters = queue.dead_letters.len() as u64;
        Depths {
            total: ready + if is_stream { 0 } else { queue.unacked + pending_dead_letters },
            ready,
            unacked: queue.unacked,
            delayed: queue.delays.count,
            waitlisted: queue.waitlist.waiting(),
            pending_dead_letters,
            in_streams: if is_stream { ready } else { 0 },
            total_bytes: queue.ready_bytes() + if is_stream { 0 } else { queue.unacked_bytes },
            ready_bytes: queue.ready_bytes(),
            unacked_bytes: queue.unacked_bytes,
        }
    }
}

impl AddAssign<&Depths> for Depths {
    fn add_assign(&mut self, other: &Depths) {
        self.total += other.total;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.delayed += other.delayed;
        self.waitlisted += other.waitlisted;
        self.pending_dead_letters += other.pending_dead_letters;
        self.in_streams += other.in_streams;
        self.total_bytes += other.total_bytes;
        self.ready_bytes += other.ready_bytes;
        self.unacked_bytes += other.unacked_bytes;
    }
}

pub struct QueueInfo {
    pub definition: QueueDefinition,
    pub kind: Kind,
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    /// What it gets from those two.
    pub policy_arguments: FieldTable,
    pub delivery_limit: Option<u64>,
    pub consumers: usize,
    pub depths: Depths,
    /// `None` while it is being looked up on disk, too.
    pub oldest_message_age_ms: Option<u64>,
    pub stats: MessageStats,
}

/// Of one vhost or all, in no particular order.
pub fn queue_keys(owners: &Owners, user: &User, only: Option<&str>) -> Result<Vec<QueueKey>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only)?;
    Ok(vhosts.iter().flat_map(|vhost| owners.queues.of_vhost(vhost.key)).collect())
}

pub fn queue_key(owners: &Owners, user: &User, vhost: &str, name: &str) -> Result<QueueKey, Halt> {
    Ok(owners.queues.named(lookup::vhost(owners, user, vhost, Tag::Monitoring)?.key, name)?)
}

pub fn queue_info(owners: &mut Owners, key: QueueKey) -> Option<InVhost<QueueInfo>> {
    let Owners { queues, clients, env, .. } = owners;
    queues.get(key).filter(|queue| queue.is_listed())?;
    let (arrival_ms, stats) = (queues.oldest_arrival_ms(key, env), queues.stats(key, &env.timers));
    let Queue { vhost, definition, rules, policies, .. } = &queues[key];
    let [policy, operator_policy] = [&policies.plain, &policies.operator]
        .map(|policy| policy.as_ref().map(|policy| policy.definition.name.clone()));
    let info = QueueInfo {
        definition: definition.clone(),
        kind: rules.kind,
        policy,
        operator_policy,
        policy_arguments: policies.arguments(rules.kind).into_owned(),
        delivery_limit: rules.delivery_limit,
        consumers: clients.consumer_count(key),
        depths: Depths::of(&queues[key]),
        oldest_message_age_ms: arrival_ms.map(|then| env.timers.wall_ms().saturating_sub(then)),
        stats,
    };
    Some(in_vhost(vhost, info))
}

/// An exclusive queue has none, as it goes with its connection.
pub fn lasting_definition(owners: &mut Owners, key: QueueKey) -> Option<InVhost<QueueDefinition>> {
    let queue = owners.queues.get(key).filter(|it| it.is_listed() && it.owner.is_none())?;
    Some(in_vhost(&queue.vhost, queue.definition.clone()))
}
