//! What the helper coroutines tell the store's owner.

use bytes::Bytes;

use super::files::error::StoreError;
use super::format::address::Position;
use super::format::batch::Inset;
use super::read::fetch;

/// A report from a helper, for [`Store::handle`](super::Store::handle).
pub struct Event(pub(super) Report);

pub(super) enum Report {
    Synced { start: Position, batch: Bytes, insets: Vec<Inset> },
    Indexed { below_segment: u32 },
    Space { free_bytes: u64 },
    Fetched(fetch::Outcome),
    Failed(StoreError),
}
