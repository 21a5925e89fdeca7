//! What the servers of one database tell each other about their spools.
//!
//! A server cannot write while it spools, so it says beforehand which ids it may spool, and takes
//! that back as time passes without an outage.

use std::collections::BTreeMap;
use std::path::PathBuf;

use plainsail::random;
use serde::{Deserialize, Serialize};

use super::local::{Local, Note, Site};
use crate::backend::Key;
use crate::clock::DAY_SECONDS;
use crate::error::Result;
use crate::id::{EPOCH_SECONDS, Id, TICKS_PER_SECOND};
use crate::shelf::Shelf;
use crate::shelf::format::{CONTROL, Kind};

/// A server that is silent for this long is taken to be gone for good.
pub const FORGOTTEN_AFTER_SECONDS: u64 = 30 * DAY_SECONDS;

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
    /// Differs each time that the server starts.
    pub run: u64,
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

/// The writer of one server's entry, for one run.
pub struct Signer {
    run: u64,
    has_signed: bool,
}

impl Signer {
    pub fn new() -> Signer {
        Signer { run: random::u64(), has_signed: false }
    }

    pub fn run(&self) -> u64 {
        self.run
    }

    /// Clones of a machine start with one entry. Whichever finds its own overwritten takes another.
    pub fn sign(&mut self, shelf: &Shelf, local: &Local, member: &Member) -> Result<()> {
        loop {
            let old = shelf.get::<Member>(CONTROL, own_key(shelf))?;
            if self.has_signed && old.as_ref().is_some_and(|old| old.run != self.run) {
                log::info!("another server runs on a clone of this data folder");
                let owner = random::u64();
                local.set(Note::Owner, &owner)?;
                shelf.set_owner(owner);
            } else if shelf.swap(CONTROL, own_key(shelf), old.as_ref(), Some(member))? {
                self.has_signed = true;
                return Ok(());
            }
        }
    }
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
    key_of(shelf.owner())
}

pub fn key_of(owner: u64) -> Key {
    Kind::Member.key(owner.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::clock::{Clock, SystemClock};

    #[test]
    fn clones_of_a_machine_end_up_with_an_entry_each() {
        let folder = tempfile::tempdir().unwrap();
        let clock: Arc<dyn Clock> = Arc::new(SystemClock::default());
        let local = Local::open(folder.path(), &clock).unwrap();
        let new_clone = |node| {
            let signer = Signer::new();
            let member = Member {
                host: "twin".into(),
                data: local.data.clone(),
                site: local.site,
                run: signer.run(),
                revision: 0,
                certain_seconds: 0,
                is_running: true,
                spooled: 1,
                spans: vec![Span { node, first_tick: 0, last_tick: 9 }],
            };
            (Shelf::new(local.shelf.backend.clone(), 7, clock.clone()), signer, member)
        };
        let mut clones = [0, 1].map(new_clone);
        for _ in 0..3 {
            for (shelf, signer, member) in &mut clones {
                signer.sign(shelf, &local, member).unwrap();
            }
        }
        assert_eq!(members(&local.shelf).unwrap().len(), 2);
        for (node, (shelf, ..)) in [1, 0].into_iter().zip(&clones) {
            assert!(may_be_spooled_elsewhere(shelf, Id::new(5, 0, node)).unwrap());
        }
    }
}
