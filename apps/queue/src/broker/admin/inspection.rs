//! Finding queues that may be stuck, looking at messages, trying a route, and sending dead letters back.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;

use super::InVhost;
use super::topology::QueueInfo;
use crate::access::Right;
use crate::broker::backlog::{Item, Order, Walk};
use crate::broker::deaths::History;
use crate::broker::routing::Route;
use crate::broker::{Broker, Halt, Message, QueueKey, Refusal};

/// A look, or a move, stops short of its count once it has this much.
const BYTES_MAX: usize = 32 << 20;

/// A message that has waited less than this is not news.
const PATIENCE_MS: u64 = 10_000;

/// A queue that has an old message, deliveries without an ack, or dead letters to pass on.
#[derive(Serialize)]
pub(crate) struct Suspect {
    #[serde(flatten)]
    pub queue: InVhost<QueueInfo>,
    /// Whether a message has waited long, in a queue that is not meant for that.
    pub overdue: bool,
}

/// A look at some messages, with how far it has got.
#[derive(Default)]
pub(crate) struct Browsing {
    to_skip: u64,
    count: u64,
    body_bytes_max: usize,
    walk: Walk,
    seen: Vec<Seen>,
    bytes: usize,
}

pub(crate) struct Seen {
    /// With its body cut short.
    pub message: Vec<u8>,
    pub body_bytes: usize,
    pub redelivered: bool,
}

impl Browsing {
    pub fn new(to_skip: u64, count: u64, body_bytes_max: usize) -> Browsing {
        Browsing { to_skip, count, body_bytes_max, ..Browsing::default() }
    }
}

#[derive(Serialize)]
pub(crate) struct Reached {
    hops: Vec<Hop>,
    queues: Vec<String>,
}

#[derive(Serialize)]
struct Hop {
    source: String,
    destination: String,
    destination_type: &'static str,
}

/// The messages that a move has read so far. A miss makes it start again.
#[derive(Default)]
pub(crate) struct Redriving(BTreeMap<Order, Letter>);

/// A dead letter, addressed as it was in the queue that it died in.
struct Letter {
    queue: String,
    message: Vec<u8>,
}

#[derive(Serialize)]
pub(crate) struct Redriven {
    moved: usize,
    /// Why the next message cannot go back.
    stopped: Option<String>,
}

struct Return {
    item: Item,
    target: QueueKey,
}

impl Broker {
    /// Of one queue, or of all that the caller sees. Those that are only overdue come last, the
    /// oldest first, and at most `overdue_max` of them.
    pub(crate) fn suspects(
        &mut self,
        only: Option<&(String, String)>,
        overdue_max: usize,
    ) -> Result<Vec<Suspect>, Halt> {
        let vhosts = self.visible_vhosts(only.map(|(vhost, _)| vhost.as_str()))?;
        let keys: Vec<_> = match only {
            Some((_, name)) => vec![self.queue_named(vhosts[0], name.as_bytes())?],
            None => {
                vhosts.iter().flat_map(|&at| self.vhosts[at].queues.values()).copied().collect()
            }
        };
        let (mut holding, mut waiting) = (Vec::new(), Vec::new());
        for key in keys {
            let (since_ms, queue) = (self.overdue_since_ms(key), &self.queues[key]);
            if queue.is_listed() && (queue.unacked > 0 || !queue.doomed.is_empty()) {
                holding.push((since_ms, key));
            } else if queue.is_listed() && since_ms.is_some() {
                waiting.push((since_ms, key));
            }
        }
        waiting.sort_by_key(|&(since_ms, _)| since_ms);
        waiting.truncate(overdue_max);
        let describe = |(since_ms, key): (Option<u64>, QueueKey)| {
            let queue = &self.queues[key];
            let (vhost, name) =
                (self.vhosts[queue.vhost].name.clone(), queue.definition.name.clone());
            Ok(Suspect { queue: self.one_queue_info(&vhost, &name)?, overdue: since_ms.is_some() })
        };
        holding.into_iter().chain(waiting).map(describe).collect()
    }

    /// When the oldest message arrived, if it should have left by now.
    fn overdue_since_ms(&mut self, key: QueueKey) -> Option<u64> {
        let (queue, store) = (&mut self.queues[key], &mut self.holdings.store);
        if queue.rules.is_stream() {
            return None;
        }
        let since_ms = queue.backlog.oldest_arrival_ms(store).ok()??;
        // Nobody has read from it, and its messages move on when they expire.
        let is_a_delay = queue.consumers.is_empty()
            && queue.traffic.delivered == 0
            && queue.rules.dead_lettering.is_some()
            && queue.backlog.first_to_expire(store).ok()?.is_some();
        (!is_a_delay && since_ms + PATIENCE_MS <= self.timers.wall_ms).then_some(since_ms)
    }

    pub(crate) fn browse(
        &mut self,
        vhost: &str,
        name: &str,
        look: &mut Browsing,
    ) -> Result<Vec<Seen>, Halt> {
        let key = self.queue_for(vhost, Right::Read, name)?;
        self.check_owner(key, None)?;
        while (look.seen.len() as u64) < look.count
            && look.bytes < BYTES_MAX
            && let Some(sight) =
                self.queues[key].backlog.look(&mut look.walk, &mut self.holdings.store)?
        {
            if look.to_skip > 0 {
                look.to_skip -= 1;
            } else {
                let whole = self.holdings.read(&sight.item)?;
                let body_bytes = Message::view(&whole).body.len();
                let message =
                    whole[..whole.len() - body_bytes.saturating_sub(look.body_bytes_max)].to_vec();
                look.bytes += message.len();
                look.seen.push(Seen { message, body_bytes, redelivered: sight.redelivered });
            }
            look.walk.pass(&sight);
        }
        Ok(std::mem::take(&mut look.seen))
    }

    /// Where `message` would go. It goes nowhere.
    pub(crate) fn try_route(&mut self, vhost: &str, message: &[u8]) -> Result<Reached, Halt> {
        let (vhost, message) = (self.visible_vhosts(Some(vhost))?[0], Message::view(message));
        let mut route = Route::traced();
        self.route_own(vhost, &message, &mut route).map_err(|_| {
            Refusal::NoSuch("exchange", String::from_utf8_lossy(message.exchange).into())
        })?;
        let hops = route.hops.into_iter().flatten().map(|(source, to)| {
            let (destination_type, destination) = self.name_destination(to);
            Hop {
                source: self.exchanges[source].definition.name.clone(),
                destination,
                destination_type,
            }
        });
        let queues =
            route.queues.iter().map(|&key| &self.queues[key]).filter(|queue| queue.is_listed());
        let mut queues: Vec<_> = queues.map(|queue| queue.definition.name.clone()).collect();
        queues.sort_unstable();
        Ok(Reached { hops: hops.collect(), queues })
    }

    /// Moves dead letters from the front of a queue to where each last died, all in one batch of the log.
    pub(crate) fn redrive(
        &mut self,
        vhost: &str,
        name: &str,
        count: usize,
        read: &mut Redriving,
    ) -> Result<Redriven, Halt> {
        let key = self.queue_for(vhost, Right::Read, name)?;
        self.check_owner(key, None)?;
        self.refuse_for_stream(key, "sending back")?;
        let mut returns = Vec::new();
        let gathered = self.gather_returns(key, count, read, &mut returns);
        let stopped = match gathered {
            Ok(()) => None,
            Err(Halt::Refused(refusal)) if !returns.is_empty() => Some(refusal.to_string()),
            Err(halt) => {
                returns
                    .into_iter()
                    .for_each(|taken| self.queues[key].backlog.give_back(taken.item));
                return Err(halt);
            }
        };
        let moved = returns.len();
        self.queues[key].note_room(key, &mut self.agenda);
        for Return { item, target } in returns {
            let message = &read.0[&item.order()].message;
            let is_persistent = item.is_durable() || Message::view(message).scan().is_persistent();
            self.enqueue(message, is_persistent, &[target]);
            self.holdings.remove(item);
        }
        Ok(Redriven { moved, stopped })
    }

    fn gather_returns(
        &mut self,
        key: QueueKey,
        count: usize,
        read: &mut Redriving,
        returns: &mut Vec<Return>,
    ) -> Result<(), Halt> {
        let (vhost, mut bytes, mut additions) =
            (self.queues[key].vhost, 0, BTreeMap::<_, (u64, u64)>::new());
        while returns.len() < count
            && bytes < BYTES_MAX
            && let Some(front) = self.first_fresh(key)?
        {
            let Letter { queue: name, message } = match read.0.entry(front.item.order()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let whole = self.holdings.read(&front.item)?;
                    let dead = Message::view(&whole);
                    let (queue, message) = History::of(&dead).undo(&dead).ok_or_else(|| {
                        Refusal::Conflict("the message was not dead-lettered by this server".into())
                    })?;
                    place.insert(Letter { queue, message })
                }
            };
            self.require_right(vhost, Right::Write, name)?;
            let target = self.queue_named(vhost, name.as_bytes())?;
            let (queue, added) = (&self.queues[target], additions.entry(target).or_default());
            *added = (added.0 + 1, added.1 + Message::view(message).body.len() as u64);
            // One that drops its oldest would make room at another message's cost.
            if queue
                .rules
                .is_exceeded_by(queue.backlog.len() + added.0, queue.counted_bytes() + added.1)
            {
                return Err(Refusal::QueueFull(name.clone()).into());
            }
            bytes += message.len();
            self.require_room(bytes)?;
            returns.push(Return { item: self.queues[key].backlog.take(front), target });
        }
        Ok(())
    }
}
