//! An object's id, which says where the object is.
//!
//! ```text
//! | seconds since 2020: 32 bits | group: 10 | node: 10 | sequence: 12 |
//! ```

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The start of 2020, in seconds since 1970.
pub const EPOCH_SECONDS: u64 = 1_577_836_800;
pub const GROUPS: u16 = 1 << 10;
pub const NODES: u16 = 1 << 10;
/// A *tick* is an id's seconds and its sequence as one number.
pub const TICKS_PER_SECOND: u64 = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u64);

impl Id {
    pub fn new(tick: u64, group: u16, node: u16) -> Id {
        let (seconds, sequence) = (tick / TICKS_PER_SECOND, tick % TICKS_PER_SECOND);
        assert!(seconds <= u32::MAX.into() && group < GROUPS && node < NODES);
        Id(seconds << 32 | u64::from(group) << 22 | u64::from(node) << 12 | sequence)
    }

    /// Since 1970.
    pub fn seconds(self) -> u64 {
        EPOCH_SECONDS + (self.0 >> 32)
    }

    pub fn group(self) -> u16 {
        (self.0 >> 22) as u16 % GROUPS
    }

    pub fn node(self) -> u16 {
        (self.0 >> 12) as u16 % NODES
    }

    pub fn tick(self) -> u64 {
        (self.0 >> 32) * TICKS_PER_SECOND + self.0 % TICKS_PER_SECOND
    }

    pub fn with_group(self, group: u16) -> Id {
        Id::new(self.tick(), group, self.node())
    }

    pub fn next(self) -> Option<Id> {
        self.0.checked_add(1).map(Id)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Id, Self::Err> {
        let number = text.parse().ok().filter(|_| !text.starts_with('+'));
        number.map(Id).ok_or("an id is a decimal number of up to 64 bits")
    }
}
