//! Looking through all queues for those that are stuck, or that dead-letter to some place. That is done
//! a slice at a time, so that clients are served in between however many queues there are.

use std::collections::BTreeSet;
use std::time::Duration;

use plainsail::time;
use serde::Serialize;

use super::diagnosis::{Diagnosis, Finding, diagnose};
use super::queues::{QueueInfo, queue_info};
use super::routes::DeadLetterRoutes;
use crate::access::{Tag, User};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{DestinationName, InVhost, QueueKey};
use crate::store::Id;

/// A slice ends with the step that takes it past this.
const SLICE_TIME: Duration = Duration::from_millis(1);
const QUEUES_PER_STEP: usize = 64;

/// How far a survey has got.
#[derive(Clone, Copy, Default)]
pub struct Bookmark(Option<Id>);

pub struct Slice<T> {
    pub found: Vec<T>,
    /// `None` at the end.
    pub next: Option<Bookmark>,
}

/// A queue that is stuck, or has an old message, deliveries without an ack, or dead letters to pass on.
#[derive(Serialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub queue: InVhost<QueueInfo>,
    overdue: bool,
    /// Why it is stuck. Empty if it is not.
    pub findings: Vec<Finding>,
}

fn survey<T>(
    owners: &mut Owners,
    user: &User,
    only: Option<&str>,
    Bookmark(mut last): Bookmark,
    mut look: impl FnMut(&mut Owners, &mut DeadLetterRoutes, QueueKey) -> Option<T>,
) -> Result<Slice<T>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only)?;
    let vhosts: BTreeSet<_> = vhosts.iter().map(|vhost| vhost.key).collect();
    // It promises nothing about the disk, so the slices need not each wait for a sync.
    super::answer_at_once(owners);
    let (end, mut routes, mut found) =
        (time::now() + SLICE_TIME, DeadLetterRoutes::default(), Vec::new());
    loop {
        let step: Vec<_> = owners.queues.after(last).take(QUEUES_PER_STEP).collect();
        for &key in &step {
            let queue = &owners.queues[key];
            last = Some(queue.id);
            if queue.is_listed() && vhosts.contains(&queue.vhost.key) {
                found.extend(look(owners, &mut routes, key));
            }
        }
        let has_more = step.len() == QUEUES_PER_STEP;
        if !has_more || time::now() >= end {
            return Ok(Slice { found, next: has_more.then_some(Bookmark(last)) });
        }
    }
}

fn suspect(owners: &mut Owners, routes: &mut DeadLetterRoutes, key: QueueKey) -> Option<Suspect> {
    let Diagnosis { is_overdue, findings } = diagnose(owners, routes, key);
    let is_holding = owners.queues[key].unacked > 0 || owners.queues[key].dead_letters.len() > 0;
    if !is_overdue && !is_holding && findings.is_empty() {
        return None;
    }
    Some(Suspect { queue: queue_info(owners, key)?, overdue: is_overdue, findings })
}

/// Of one vhost, or of all that the user sees.
pub fn suspects(
    owners: &mut Owners,
    user: &User,
    only: Option<&str>,
    from: Bookmark,
) -> Result<Slice<Suspect>, Halt> {
    survey(owners, user, only, from, suspect)
}

pub fn one_suspect(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
) -> Result<Option<Suspect>, Halt> {
    let vhost = lookup::vhost(owners, user, vhost, Tag::Monitoring)?;
    let key = owners.queues.named(vhost.key, name)?;
    Ok(suspect(owners, &mut DeadLetterRoutes::default(), key))
}

/// The names of the queues whose dead letters may go to or through `place`.
pub fn dead_letter_sources(
    owners: &mut Owners,
    user: &User,
    (vhost, place): (&str, &DestinationName),
    from: Bookmark,
) -> Result<Slice<String>, Halt> {
    let found = lookup::vhost(owners, user, vhost, Tag::Monitoring)?;
    let (queue, exchange) = match place {
        DestinationName::Queue(name) => (Some(owners.queues.named(found.key, name)?), None),
        DestinationName::Exchange(name) => {
            (None, Some(owners.topology.exchange(&found, name.as_bytes())?))
        }
    };
    survey(owners, user, Some(vhost), from, |owners, routes, key| {
        let targets = routes.of(owners, key).filter(|_| Some(key) != queue)?;
        let leads_there = queue.is_some_and(|it| targets.queues.binary_search(&it).is_ok())
            || exchange.is_some_and(|it| targets.exchanges.contains(&it));
        leads_there.then(|| owners.queues[key].definition.name.clone())
    })
}
