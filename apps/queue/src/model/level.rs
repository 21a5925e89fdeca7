//! Which of its queue's tracks a message goes on: one for each priority and class of TTL.
//!
//! Messages with the same TTL expire in the order they came, so only the first of each track needs a
//! timer. TTLs within a thirty-second of each other share a class, which bounds the number of tracks.

use crate::store::LaneId;

const CLASS_BITS: u32 = LaneId::LEVEL_BITS - u8::BITS;
/// For every TTL of 2^44 ms or more, which is past what a stamp can hold.
const CLASS_MAX: u64 = 41 << PRECISION_BITS;
/// The leading bits of a TTL that its class keeps.
const PRECISION_BITS: u32 = 5;

/// `priority << CLASS_BITS | class`, where class 0 has no TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub u32);

impl Level {
    pub const PLAIN: Level = Level(0);
    /// It is no track's, as no TTL has its class.
    pub const WAITLIST: Level = Level((1 << CLASS_BITS) - 1);

    pub fn new(priority: u8, ttl_ms: Option<u64>) -> Level {
        let class = ttl_ms.map_or(0, |ttl| {
            let shift = (ttl | 1).ilog2().saturating_sub(PRECISION_BITS);
            (1 + (u64::from(shift) << PRECISION_BITS) + (ttl >> shift)).min(CLASS_MAX)
        });
        Level(u32::from(priority) << CLASS_BITS | class as u32)
    }

    pub fn priority(self) -> u8 {
        (self.0 >> CLASS_BITS) as u8
    }

    #[inline]
    pub fn shortest_ttl_ms(self) -> Option<u64> {
        let class = u64::from(self.0 % (1 << CLASS_BITS)).checked_sub(1)?;
        let shift = (class >> PRECISION_BITS).saturating_sub(1);
        Some((class - (shift << PRECISION_BITS)) << shift)
    }
}

#[cfg(test)]
mod tests {
    use super::Level;

    #[test]
    fn a_class_holds_ttls_within_a_thirty_second_of_each_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for ttl in (0..5000).chain((0..5000).map(|_| random.u64(..1 << 40) >> random.u32(..40))) {
            let level = Level::new(255, Some(ttl));
            let shortest = level.shortest_ttl_ms().unwrap();
            assert!(shortest <= ttl && ttl - shortest <= ttl / 32, "{ttl} is with {shortest}");
            assert_eq!(level.priority(), 255);
        }
        assert_eq!(Level::new(7, None).shortest_ttl_ms(), None);
        assert_eq!(Level::new(7, Some(u64::MAX)).priority(), 7);
    }
}
