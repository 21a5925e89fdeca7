//! Looking at messages, and trying a route.

use super::routes::matching_bindings;
use super::topology::name_of;
use crate::access::{Tag, User};
use crate::broker::env::Env;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::{Claim, Halt};
use crate::broker::queues::Walk;
use crate::broker::topology::Route;
use crate::model::{BindingDefinition, DestinationName, Error, Message};

/// A look stops short of its count once it has this much.
const BYTES_MAX: usize = 32 << 20;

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
    pub id: u64,
    /// Of those that were counted.
    pub requeues: u32,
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

pub struct Reached {
    pub hops: Vec<Hop>,
    pub bindings: Vec<BindingDefinition>,
    pub queues: Vec<String>,
}

pub struct Hop {
    pub source: String,
    pub destination: DestinationName,
}

pub fn browse(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    (look, claim): (&mut Browsing, &Claim),
) -> Result<Vec<Seen>, Halt> {
    let key = lookup::readable_queue(&owners.queues, &lookup::actor(owners, user, vhost)?, name)?;
    let (backlog, Env { batch, effort, .. }) = (&owners.queues[key].backlog, &mut owners.env);
    while (look.seen.len() as u64) < look.count
        && look.bytes < BYTES_MAX
        && let Some(sight) = backlog.look(&mut look.walk, batch, effort)?
    {
        effort.spend_on_message(if look.to_skip > 0 { 0 } else { sight.item.size() });
        if look.to_skip > 0 {
            look.to_skip -= 1;
        } else {
            let left_out = (sight.item.body_bytes() as usize).saturating_sub(look.body_bytes_max);
            match claim.cover(look.bytes + sight.item.size() - left_out) {
                Err(_) if !look.seen.is_empty() => break,
                covered => covered?,
            }
            let whole = batch.load(&sight.item)?;
            let body_bytes = Message::view(&whole).body.len();
            let message =
                whole[..whole.len() - body_bytes.saturating_sub(look.body_bytes_max)].to_vec();
            look.bytes += message.len();
            let (id, requeues) = (sight.item.id(), batch.requeues_of(&sight.item));
            look.seen.push(Seen {
                id,
                requeues,
                message,
                body_bytes,
                redelivered: sight.redelivered,
            });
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
    let hops = route.hops.unwrap_or_default();
    let bindings = matching_bindings(owners, &hops, &message);
    let hops = hops.into_iter().map(|(source, to)| Hop {
        source: owners.topology[source].definition.name.clone(),
        destination: name_of(owners, to),
    });
    let queues = route.queues.iter().map(|&key| &owners.queues[key]).filter(|it| it.is_listed());
    let mut queues: Vec<_> = queues.map(|queue| queue.definition.name.clone()).collect();
    queues.sort_unstable();
    Ok(Reached { hops: hops.collect(), bindings, queues })
}
