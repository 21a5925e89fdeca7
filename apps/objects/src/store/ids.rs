//! Handing out ids.
//!
//! A lease is a node number together with a range of ticks, and the back end never grants a tick of a
//! node twice. So no clock can make ids repeat, and a lease is still good after its time has passed:
//! the clock only picks which of its ticks comes next.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use plainsail::{random, sync};
use serde::{Deserialize, Serialize};

use super::local::{Local, Mount, Note, Site};
use super::roster::{FORGOTTEN_AFTER_SECONDS, Span};
use crate::clock::{DAY_SECONDS, HOUR_SECONDS};
use crate::error::{Error, Result};
use crate::id::{EPOCH_SECONDS, Id, NODES, TICKS_PER_SECOND};
use crate::shelf::Shelf;
use crate::shelf::format::{CONTROL, Kind};

const LEASE_TICKS: u64 = 2 * DAY_SECONDS * TICKS_PER_SECOND;
/// The clock does not skip into the last 88 million ids, which are for an outage that outlasts a lease.
const RESERVE_TICKS: u64 = 6 * HOUR_SECONDS * TICKS_PER_SECOND;
/// A lease that is this far ahead of the clock is swapped for another, so ids keep to the right day.
const LEAD_TICKS_MAX: u64 = HOUR_SECONDS * TICKS_PER_SECOND;
/// How many ticks one write to the local disk sets aside.
const STEP_TICKS: u64 = 2 * TICKS_PER_SECOND;
const TICKS_MAX: u64 = u32::MAX as u64 * TICKS_PER_SECOND;

/// In the back end, for each node number. All ticks before `until` are spoken for.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Grant {
    token: u64,
    until: u64,
    /// Its holder is in the roster, or it has none. Servers of format 1 are not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_listed: bool,
}

impl Grant {
    fn new(token: u64, until: u64) -> Grant {
        Grant { token, until, is_listed: true }
    }

    /// When it was made or last extended, in seconds since 1970.
    fn seconds(self) -> u64 {
        EPOCH_SECONDS + self.until.saturating_sub(LEASE_TICKS) / TICKS_PER_SECOND
    }
}

/// On the local disk, so that a server can start while its back end is down.
#[derive(Clone, Serialize, Deserialize)]
struct Lease {
    backend: String,
    node: u16,
    grant: Grant,
    /// No tick from here on has been used.
    unused: u64,
    /// The folder that may use it. Format 1 did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mount: Option<Mount>,
}

#[derive(Clone)]
struct Held {
    lease: Lease,
    next: u64,
    /// False for a shared back end's lease that was read from the disk, which may have been restored.
    may_extend: bool,
}

impl Held {
    fn span(&self) -> Span {
        Span { node: self.lease.node, first_tick: self.next, last_tick: self.lease.grant.until }
    }
}

pub struct Ids {
    local: Arc<Local>,
    backend: String,
    held: sync::Mutex<Option<Held>>,
    /// Handed out, and neither stored nor given up yet.
    underway: Mutex<BTreeSet<Id>>,
    /// Copies of an embedded store grant their own leases. With nodes picked at random, they can
    /// most likely still be merged.
    first_choice: u16,
}

/// An id whose put is in progress.
pub struct NewId<'a> {
    ids: &'a Ids,
    pub id: Id,
}

impl Drop for NewId<'_> {
    fn drop(&mut self) {
        self.ids.underway.lock().remove(&self.id);
    }
}

impl Ids {
    pub fn open(local: Arc<Local>, backend: &str, is_shared: bool) -> Result<Ids> {
        let lease = local.get::<Lease>(Note::Lease)?.filter(|lease| lease.backend == backend);
        let is_copy = lease.as_ref().is_some_and(|lease| lease.site != Some(local.site));
        // A clone of the disk would hand out the same ids, and no back end is there to prevent it.
        let is_own = |lease: &Lease| !is_shared || lease.mount.as_ref() == Some(&local.mount);
        let held = lease.filter(|lease| !is_copy && is_own(lease));
        let held = held.map(|lease| Held { next: lease.unused, lease, may_extend: !is_shared });
        Ok(Ids {
            local,
            backend: backend.into(),
            held: sync::Mutex::new(held),
            underway: Mutex::default(),
            first_choice: if is_copy { random::u64() as u16 % NODES } else { 0 },
        })
    }

    /// Needs only the local disk. Parks.
    pub fn next(&self, group: u16) -> Result<NewId<'_>> {
        let mut held = self.held.lock()?;
        let held = held.as_mut().ok_or(Error::NoIds)?;
        self.skip_to_now(held);
        let Held { lease, next, .. } = held;
        if *next >= lease.grant.until.min(TICKS_MAX) {
            return Err(Error::NoIds);
        }
        if *next >= lease.unused {
            let stepped = Lease { unused: *next + STEP_TICKS, ..lease.clone() };
            self.local.set(Note::Lease, &stepped)?;
            *lease = stepped;
        }
        let id = Id::new(*next, group, lease.node);
        *next += 1;
        self.underway.lock().insert(id);
        Ok(NewId { ids: self, id })
    }

    fn skip_to_now(&self, held: &mut Held) {
        held.next = self.now().min(held.lease.grant.until - RESERVE_TICKS).max(held.next);
    }

    /// The ids that puts have now, and those that they may get later. Parks.
    pub fn open_spans(&self) -> Result<Vec<Span>> {
        let mut held = self.held.lock()?;
        let mut spans = Span::around(self.underway.lock().iter().copied());
        if let Some(held) = held.as_mut() {
            self.skip_to_now(held);
            spans.push(held.span());
        }
        Ok(spans)
    }

    /// Whether over half of the lease is left. Parks.
    pub fn is_fresh(&self) -> Result<bool> {
        Ok(self.held.lock()?.as_ref().is_some_and(|held| self.has_enough_left(held)))
    }

    fn has_enough_left(&self, held: &Held) -> bool {
        held.lease.grant.until > self.now().max(held.next) + LEASE_TICKS / 2
    }

    /// Extends the lease if it is due and nobody has taken its node since, or else takes another.
    /// `announce` is told of new ids before any is used. Only one caller may be here. Parks.
    pub fn renew(&self, shelf: &Shelf, announce: impl FnOnce(Span) -> Result<()>) -> Result<()> {
        let old = self.held.lock()?.clone();
        let Some(mut new) = self.obtain(shelf, old.as_ref())? else { return Ok(()) };
        announce(new.span())?;
        self.list_lease_of_format_1(shelf)?;
        let mut held = self.held.lock()?;
        if let Some(held) = held.as_ref().filter(|it| it.lease.grant.token == new.lease.grant.token)
        {
            new.next = held.next;
            new.lease.unused = held.lease.unused;
        }
        self.local.set(Note::Lease, &new.lease)?;
        *held = Some(new);
        Ok(())
    }

    /// Tells `migrate` that the roster now accounts for the server that had the folder's old lease.
    fn list_lease_of_format_1(&self, shelf: &Shelf) -> Result<()> {
        let lease = self.local.get::<Lease>(Note::Lease)?;
        let Some(Lease { node, grant, .. }) = lease.filter(|it| !it.grant.is_listed) else {
            return Ok(());
        };
        let key = Kind::Node.key(node.into());
        if let Some(old) = shelf.get::<Grant>(CONTROL, key)?.filter(|it| it.token == grant.token) {
            shelf.swap(CONTROL, key, Some(&old), Some(&Grant::new(old.token, old.until)))?;
        }
        Ok(())
    }

    /// `None` if `old` will do as it is.
    fn obtain(&self, shelf: &Shelf, old: Option<&Held>) -> Result<Option<Held>> {
        loop {
            let (grants, now) = (shelf.list::<Grant>(Kind::Node)?, self.now());
            let grant_of = |node: u16| grants.get(&Kind::Node.key(node.into()));
            let start_of = |node| grant_of(node).map_or(now, |grant| grant.until.max(now));
            let nodes = (self.first_choice..NODES).chain(0..self.first_choice);
            let earliest = nodes.min_by_key(|&node| start_of(node)).expect("there are nodes");
            let kept = old.filter(|Held { lease, next, may_extend }| {
                *may_extend
                    && grant_of(lease.node).is_some_and(|grant| grant.token == lease.grant.token)
                    && *next < start_of(earliest) + LEAD_TICKS_MAX
            });
            let (node, token, next) = match kept {
                Some(held) if self.has_enough_left(held) => return Ok(None),
                Some(Held { lease, next, .. }) => (lease.node, lease.grant.token, *next),
                None => (earliest, random::u64(), start_of(earliest)),
            };
            let grant = Grant::new(token, (next.max(now) + LEASE_TICKS).max(start_of(node)));
            if shelf.swap(CONTROL, Kind::Node.key(node.into()), grant_of(node), Some(&grant))? {
                let (backend, site) = (self.backend.clone(), Some(self.local.site));
                let mount = Some(self.local.mount.clone());
                let lease = Lease { backend, node, grant, unused: next, site, mount };
                return Ok(Some(Held { lease, next, may_extend: true }));
            }
        }
    }

    fn now(&self) -> u64 {
        let seconds = self.local.shelf.clock.now_seconds().saturating_sub(EPOCH_SECONDS);
        seconds.saturating_mul(TICKS_PER_SECOND).min(TICKS_MAX)
    }
}

/// The name of the back end that the folder's lease is from, unless that is `shelf`. Parks.
pub fn other_grantor(local: &Local, shelf: &Shelf, name: &str) -> Result<Option<String>> {
    let Some(lease) = local.get::<Lease>(Note::Lease)? else { return Ok(None) };
    let grant = shelf.get::<Grant>(CONTROL, Kind::Node.key(lease.node.into()))?;
    // Another server may have taken the node over since.
    let is_same = |grant: Grant| {
        grant.token == lease.grant.token || lease.backend == name && grant.until > lease.grant.until
    };
    Ok((!grant.is_some_and(is_same)).then_some(lease.backend))
}

/// When the last lease was granted, in seconds since 1970. Parks.
pub fn last_grant_seconds(shelf: &Shelf) -> Result<Option<u64>> {
    Ok(shelf.list::<Grant>(Kind::Node)?.into_values().map(Grant::seconds).max())
}

/// A server of format 1, which shows only by its lease.
pub struct UnlistedServer {
    pub token: u64,
    /// When it last renewed its lease, which it does once a day. Since 1970.
    pub seconds: u64,
}

/// That of the folder's lease. Parks.
pub fn lease_token(local: &Local) -> Result<Option<u64>> {
    Ok(local.get::<Lease>(Note::Lease)?.map(|lease| lease.grant.token))
}

/// All but those that have been silent for as long as the roster remembers. Parks.
pub fn unlisted_servers(shelf: &Shelf) -> Result<Vec<UnlistedServer>> {
    let limit = shelf.clock.certain_seconds().saturating_sub(FORGOTTEN_AFTER_SECONDS);
    let grants = shelf.list::<Grant>(Kind::Node)?.into_values();
    let unlisted = grants.filter(|grant| !grant.is_listed && grant.seconds() >= limit);
    Ok(unlisted
        .map(|grant| UnlistedServer { token: grant.token, seconds: grant.seconds() })
        .collect())
}

/// Keeps `to` from granting any tick that `from` has granted. Parks.
pub fn copy_grants(from: &Shelf, to: &Shelf) -> Result<()> {
    for (key, grant) in from.list::<Grant>(Kind::Node)? {
        // A new token, as the node's holder on neither side may extend its lease into the other's.
        let new = Grant::new(random::u64(), grant.until);
        loop {
            let old = to.get::<Grant>(CONTROL, key)?;
            if old.is_some_and(|old| old.until >= new.until)
                || to.swap(CONTROL, key, old.as_ref(), Some(&new))?
            {
                break;
            }
        }
    }
    Ok(())
}
