//! Finding queues that may be stuck, looking at messages, and trying a route.

use serde::Serialize;

use super::topology::{QueueInfo, name_of, queue_info};
use crate::access::{Tag, User};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Walk;
use crate::broker::topology::Route;
use crate::model::{Error, InVhost, Message, QueueKey};

/// A look stops short of its count once it has this much.
const BYTES_MAX: usize = 32 << 20;

/// A message that has waited less than this is not news.
const PATIENCE_MS: u64 = 10_000;

/// A queue that has an old message, deliveries without an ack, or dead letters to pass on.
#[derive(Serialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub queue: InVhost<QueueInfo>,
    /// Whether a message has waited long, in a queue that is not meant for that.
    pub overdue: bool,
}

/// A look at some messages, with how far it has got.
#[derive(Default)]
pub struct Browsing {
    to_skip: u64,
    count: u64,
    body_bytes_max: usize,
    walk: Walk,
    seen: Vec<Seen>,
    bytes: usize,
}

pub struct Seen {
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
pub struct Reached {
    hops: Vec<Hop>,
    queues: Vec<String>,
}

#[derive(Serialize)]
struct Hop {
    source: String,
    destination: String,
    destination_type: &'static str,
}

/// Of one queue, or of all that the user sees. Those that are only overdue come last, the oldest first,
/// and at most `overdue_max` of them.
pub fn suspects(
    owners: &mut Owners,
    user: &User,
    only: Option<&(String, String)>,
    overdue_max: usize,
) -> Result<Vec<Suspect>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only.map(|(vhost, _)| vhost.as_str()))?;
    let mut keys: Vec<_> = match only {
        Some((_, name)) => vec![owners.queues.named(vhosts[0].key, name)?],
        None => vhosts.iter().flat_map(|vhost| owners.queues.of_vhost(vhost.key)).collect(),
    };
    keys.retain(|&key| owners.queues[key].is_listed());
    let (mut holding, mut waiting) = (Vec::new(), Vec::new());
    for key in keys {
        let (since_ms, queue) = (overdue_since_ms(owners, key), &owners.queues[key]);
        if queue.unacked > 0 || queue.dead_letters.len() > 0 {
            holding.push((since_ms, key));
        } else if since_ms.is_some() {
            waiting.push((since_ms, key));
        }
    }
    waiting.sort_by_key(|&(since_ms, _)| since_ms);
    waiting.truncate(overdue_max);
    let describe = |(since_ms, key): (Option<u64>, _)| Suspect {
        queue: queue_info(owners, key),
        overdue: since_ms.is_some(),
    };
    Ok(holding.into_iter().chain(waiting).map(describe).collect())
}

/// When the oldest message arrived, if it should have left by now.
fn overdue_since_ms(
    Owners { queues, clients, env, .. }: &mut Owners,
    key: QueueKey,
) -> Option<u64> {
    if queues[key].rules.is_stream() {
        return None;
    }
    let since_ms = queues.oldest_arrival_ms(key, env)?;
    // Nobody has read from it, and its messages move on when they expire.
    let is_a_delay = clients.consumer_count(key) == 0
        && queues[key].traffic.delivered == 0
        && queues[key].rules.dead_lettering.is_some()
        && queues.has_expiring(key, env)?;
    (!is_a_delay && since_ms + PATIENCE_MS <= env.timers.wall_ms()).then_some(since_ms)
}

pub fn browse(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    look: &mut Browsing,
) -> Result<Vec<Seen>, Halt> {
    let key = lookup::readable_queue(&owners.queues, &lookup::actor(owners, user, vhost)?, name)?;
    let (backlog, batch) = (&owners.queues[key].backlog, &mut owners.env.batch);
    while (look.seen.len() as u64) < look.count
        && look.bytes < BYTES_MAX
        && let Some(sight) = backlog.look(&mut look.walk, batch)?
    {
        if look.to_skip > 0 {
            look.to_skip -= 1;
        } else {
            let whole = batch.load(&sight.item)?;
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
pub fn try_route(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    message: &[u8],
) -> Result<Reached, Halt> {
    let vhost = lookup::vhost(owners, user, vhost, Tag::Monitoring)?;
    let (message, mut route) = (Message::view(message), Route::traced());
    lookup::route(&mut owners.topology, &owners.queues, &vhost, &message, &mut route)
        .map_err(|_| Error::no_such("exchange", &String::from_utf8_lossy(message.exchange)))?;
    let hops = route.hops.into_iter().flatten().map(|(source, to)| {
        let (destination_type, destination) = name_of(owners, to);
        Hop {
            source: owners.topology[source].definition.name.clone(),
            destination,
            destination_type,
        }
    });
    let queues = route.queues.iter().map(|&key| &owners.queues[key]).filter(|it| it.is_listed());
    let mut queues: Vec<_> = queues.map(|queue| queue.definition.name.clone()).collect();
    queues.sort_unstable();
    Ok(Reached { hops: hops.collect(), queues })
}
