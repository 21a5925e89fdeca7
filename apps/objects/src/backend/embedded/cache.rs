//! What the indexes of a folder have lately said, so that a repeated lookup needs no blocking call.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::log::Place;
use crate::backend::{Key, Keys};

/// The keys of one object differ only in this many bits, and are cached together.
const FAMILY_BITS: u32 = 56;
/// Of two. About 10 MB each.
const GENERATION_PLACES_MAX: usize = 300_000;

/// The keys that are equal to one another above their last [`FAMILY_BITS`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Family(Key);

impl Family {
    pub fn of(key: Key) -> Family {
        Family(key >> FAMILY_BITS)
    }

    pub fn containing(keys: &Keys) -> Option<Family> {
        Some(Family::of(*keys.start())).filter(|&family| family == Family::of(*keys.end()))
    }

    pub fn keys(self) -> Keys {
        let first = self.0 << FAMILY_BITS;
        first..=first | ((1 << FAMILY_BITS) - 1)
    }
}

/// All of a family's entries, in order.
pub type Places = Arc<[(Key, Place)]>;

/// A number that one opening of an index has to itself, and a family in that index.
type Name = (u64, Family);

#[derive(Default)]
pub struct Cache(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<Name, Places>,
    young_places: usize,
    old: HashMap<Name, Places>,
}

impl Cache {
    pub fn get(&self, name: Name) -> Option<Places> {
        let cache = self.0.lock();
        cache.young.get(&name).or_else(|| cache.old.get(&name)).cloned()
    }

    /// `None` forgets the family. Whatever is dropped to make room is freed on the caller's thread.
    pub fn set(&self, name: Name, places: Option<Places>) {
        let mut cache = self.0.lock();
        cache.old.remove(&name);
        let Some(places) = places else { return drop(cache.young.remove(&name)) };
        // The map's own entry takes as much as two places.
        cache.young_places += places.len() + 2;
        cache.young.insert(name, places);
        if cache.young_places > GENERATION_PLACES_MAX {
            let young = std::mem::take(&mut cache.young);
            cache.young_places = 0;
            let dropped = std::mem::replace(&mut cache.old, young);
            drop(cache);
            drop(dropped);
        }
    }
}
