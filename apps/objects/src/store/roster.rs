//! What the servers of one database tell each other about their spools.
//!
//! A server cannot write while it spools, so it says beforehand which ids it may spool, and takes
//! that back as time passes without an outage.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::local::Site;
use crate::backend::Key;
use crate::clock::DAY_SECONDS;
use crate::error::Result;
use crate::id::{EPOCH_SECONDS, Id, TICKS_PER_SECOND};
use crate::shelf::Shelf;
use crate::shelf::format::{CONTROL, Kind};

/// A server that is silent for this long is taken to be gone for good.
const FORGOTTEN_AFTER_SECONDS: u64 = 30 * DAY_SECONDS;

/// Some ids of one node.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub node: u16,
    pub first_tick: u64,
    pub last_tick: u64,
}

impl Span {
    /// For each node among `ids`, from its first to its last.
    pub fn around(ids: impl Iterator<Item = Id>) -> Vec<Span> {
        let mut spans = BTreeMap::new();
        for (node, tick) in ids.map(|id| (id.node(), id.tick())) {
            let span =
                spans.entry(node).or_insert(Span { node, first_tick: tick, last_tick: tick });
            span.first_tick = span.first_tick.min(tick);
            span.last_tick = span.last_tick.max(tick);
        }
        spans.into_values().collect()
    }

    fn contains(&self, id: Id) -> bool {
        self.node == id.node() && (self.first_tick..=self.last_tick).contains(&id.tick())
    }
}

/// What a server said when it last checked in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub host: String,
    pub data: PathBuf,
    pub site: Site,
    /// Differs each time.
    pub revision: u64,
    pub certain_seconds: u64,
    pub is_running: bool,
    pub spooled: usize,
    /// The ids that are in its spool, or may come to be.
    pub spans: Vec<Span>,
}

pub fn members(shelf: &Shelf) -> Result<BTreeMap<Key, Member>> {
    shelf.list(Kind::Member)
}

pub fn sign(shelf: &Shelf, member: &Member) -> Result<()> {
    shelf.set(CONTROL, own_key(shelf), member)
}

pub fn may_be_spooled_elsewhere(shelf: &Shelf, id: Id) -> Result<bool> {
    let mut others = members(shelf)?;
    others.remove(&own_key(shelf));
    Ok(others.values().flat_map(|member| &member.spans).any(|span| span.contains(id)))
}

pub fn forget_the_silent(shelf: &Shelf) -> Result<()> {
    let limit = shelf.clock.certain_seconds().saturating_sub(FORGOTTEN_AFTER_SECONDS);
    let is_past = |span: &Span| EPOCH_SECONDS + span.last_tick / TICKS_PER_SECOND < limit;
    for (key, member) in members(shelf)? {
        if key != own_key(shelf)
            && member.spans.iter().all(is_past)
            && shelf.swap(CONTROL, key, Some(&member), None::<&()>)?
        {
            log::info!("forgot the server with {:?} on {}", member.data, member.host);
        }
    }
    Ok(())
}

fn own_key(shelf: &Shelf) -> Key {
    Kind::Member.key(shelf.owner().into())
}
