//! What a back end supplies: named partitions of ordered keys with bytes. It knows nothing of objects.

mod embedded;
mod mongo;
pub mod served;

use std::ops::RangeInclusive;

pub use embedded::{Embedded, scratch_path};
pub use mongo::Mongo;

use crate::error::Result;

pub type Key = u128;
pub type Keys = RangeInclusive<Key>;
pub type Entry = (Key, Vec<u8>);

/// Entries to insert in order. A long run of entries takes several batches.
pub struct Batch {
    pub entries: Vec<Entry>,
    /// The last key of the run's previous batch. If that has been lost, this batch has to fail.
    pub follows: Option<Key>,
    /// Only the last batch has to be durable on return, and then the whole run is.
    pub is_last: bool,
}

/// Every call parks. A change is durable on return, and so is whatever a `replace` has seen.
/// A partition that does not exist counts as empty.
pub trait Backend: Send + Sync {
    /// The first `limit` entries among `keys`.
    fn scan(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Entry>>;

    /// Like [`scan`](Self::scan), without reading the values.
    fn keys(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Key>>;

    /// The entries that exist among `keys`, in any order.
    fn pick(&self, partition: &str, keys: &[Key]) -> Result<Vec<Entry>>;

    /// Stops at the first key that exists, keeping the entries before it, and then returns false.
    fn insert(&self, partition: &str, batch: Batch) -> Result<bool>;

    /// Replaces or removes an entry in one step. Returns false unless its value was `old`.
    fn replace(&self, partition: &str, old: Entry, new: Option<Vec<u8>>) -> Result<bool>;

    /// Their bytes are off the disk on return, as far as the back end can tell.
    fn remove(&self, partition: &str, keys: Keys) -> Result<()>;

    fn partitions(&self) -> Result<Vec<String>>;

    /// Gives its disk space back.
    fn drop_partition(&self, partition: &str) -> Result<()>;

    /// Makes sure that later reads see every write that has been acknowledged, which those in the
    /// first moments after an election need not.
    fn await_earlier_writes(&self) -> Result<()> {
        Ok(())
    }

    /// Does what was put off, such as erasing values that were replaced. Failures are logged.
    fn catch_up(&self) {}
}
