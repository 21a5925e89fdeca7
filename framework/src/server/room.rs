//! What connections take up while they last.

use std::time::Duration;

use crate::sync::{Permit, Semaphore};
use crate::{WaitError, time};

/// Descriptors that connections leave to the rest of the program. Under a low limit it is half.
const DESCRIPTORS_RESERVED: u64 = 1024;
const RESERVED_PER_SPARE: usize = 16;
/// Connections leave one stack in this many to what handlers spawn, and to the rest of the program.
const STACKS_PER_RESERVED: usize = 8;
/// More than there can be.
const OCCUPANTS_MAX: usize = 1 << 30;
/// How often a client that waits for a place looks for a spare one.
const SPARE_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The descriptors that connections may take, and those that they leave.
fn split_descriptors() -> [usize; 2] {
    let all = crate::process::raise_descriptor_limit();
    let reserved = DESCRIPTORS_RESERVED.min(all / 2);
    [all - reserved, reserved].map(|count| usize::try_from(count).unwrap_or(usize::MAX))
}

/// For one listener. Spare places take their descriptors from the reserve.
pub(super) fn spares_max() -> usize {
    (split_descriptors()[1] / RESERVED_PER_SPARE).max(1)
}

pub(super) struct Room {
    places: Semaphore,
    places_max: usize,
    stacks: Semaphore,
    stacks_max: usize,
    /// Every connection holds one, whether its place is spare or not.
    occupants: Semaphore,
}

/// One connection's share of the room.
pub(super) struct Place {
    _permits: [Permit; 2],
    /// A spare place takes its stacks from the reserve.
    stacks: Option<Permit>,
}

impl Place {
    pub fn is_spare(&self) -> bool {
        self.stacks.is_none()
    }
}

impl Room {
    pub fn new(connections_max: usize) -> Room {
        let places_max = connections_max.min(split_descriptors()[0]).max(1);
        let stacks = crate::runtime::stacks_max();
        let stacks_max = stacks - stacks / STACKS_PER_RESERVED;
        let [places, stacks, occupants] =
            [places_max, stacks_max, OCCUPANTS_MAX].map(Semaphore::new);
        Room { places, places_max, stacks, stacks_max, occupants }
    }

    /// How many connections of so many coroutines each fit.
    pub fn capacity(&self, coroutines: usize) -> usize {
        self.places_max.min(self.stacks_max / coroutines).max(1)
    }

    /// Parks until there is a place, in the room or else among a listener's `spares`.
    pub fn enter(&self, coroutines: usize, spares: Option<&Semaphore>) -> Result<Place, WaitError> {
        let stacks = coroutines.min(self.stacks_max);
        let Some(spares) = spares else { return self.take_place(stacks) };
        loop {
            let is_full = self.places.available() == 0 || self.stacks.available() < stacks;
            if is_full && let Some(spare) = spares.try_acquire() {
                return Ok(Place { _permits: [spare, self.occupants.acquire()?], stacks: None });
            }
            match time::timeout(SPARE_CHECK_INTERVAL, || self.take_place(stacks)) {
                Err(WaitError::TimedOut) => crate::yield_now()?,
                entered => return entered,
            }
        }
    }

    fn take_place(&self, stacks: usize) -> Result<Place, WaitError> {
        let (place, stacks) = (self.places.acquire()?, self.stacks.acquire_many(stacks)?);
        Ok(Place { _permits: [place, self.occupants.acquire()?], stacks: Some(stacks) })
    }

    pub fn connections(&self) -> usize {
        OCCUPANTS_MAX - self.occupants.available()
    }

    /// Parks until no connection is left.
    pub fn await_empty(&self) -> Result<(), WaitError> {
        self.occupants.acquire_many(OCCUPANTS_MAX).map(drop)
    }
}
