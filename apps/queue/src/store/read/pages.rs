//! The pages that have been read back, and which of them go first when there are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::fetch::{Content, Page, PageKey};
use crate::store::format::address::Row;

/// What keeping a page costs besides its rows and messages.
const BOOKKEEPING_BYTES: usize = 256;
/// How long what has been read is kept for a reader that has not come back for it.
pub const COLLECTION_TIME: Duration = Duration::from_millis(100);
/// A page that nobody has used for so long is taken to have lost its reader.
const IDLE_TIME: Duration = Duration::from_secs(5);

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// Read to its end, or left alone.
    Spent,
    InUse,
    /// Somebody has missed it and is about to ask again. It is never evicted.
    Awaited,
}

struct Slot {
    page: Page,
    /// The size that was asked for, which the next page doubles.
    planned_bytes: usize,
    has_successor: bool,
    standing: Standing,
    since: Instant,
}

impl Slot {
    fn cost(&self) -> usize {
        let Page { rows, starts, frames } = &self.page;
        frames.len() + size_of_val(&rows[..]) + size_of_val(&starts[..]) + BOOKKEEPING_BYTES
    }
}

/// Where to read on after a page, and how large that one was meant to be.
pub struct Successor {
    pub from: u64,
    pub after_bytes: usize,
}

pub struct Pages {
    slots: BTreeMap<PageKey, Slot>,
    by_standing: [BTreeSet<(Instant, PageKey)>; 3],
    bytes: usize,
    /// Of rows and of messages: how many pages are not spent.
    unspent: [usize; 2],
    /// Of pages of messages.
    awaited_bytes: usize,
    /// As of the last `insert` or `trim`.
    now: Instant,
}

impl Pages {
    pub fn new(now: Instant) -> Pages {
        let (slots, by_standing) = Default::default();
        Pages { slots, by_standing, bytes: 0, unspent: [0; 2], awaited_bytes: 0, now }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// About how many readers want this kind of page.
    pub fn readers(&self, content: Content) -> usize {
        self.unspent[content as usize]
    }

    pub fn awaited_bytes(&self) -> usize {
        self.awaited_bytes
    }

    fn at_or_before(&self, wanted: PageKey) -> Option<(&PageKey, &Slot)> {
        self.slots.range(PageKey { first: 0, ..wanted }..=wanted).next_back()
    }

    /// The page that has the message with which `wanted` would start, and its index there.
    pub fn find(&self, wanted: PageKey) -> Option<(PageKey, usize)> {
        let (&key, Slot { page, .. }) = self.at_or_before(wanted)?;
        let dense = (wanted.first - key.first) as usize;
        if page.rows.get(dense).is_some_and(|row| row.number == wanted.first) {
            return Some((key, dense));
        }
        let index = page.rows.binary_search_by_key(&wanted.first, |row: &Row| row.number).ok()?;
        Some((key, index))
    }

    pub fn get(&self, key: PageKey) -> &Page {
        &self.slots[&key].page
    }

    /// The planned size of a page that its reader has finished on its way to `wanted`.
    pub fn bytes_before(&self, wanted: PageKey) -> Option<usize> {
        let (_, slot) = self.at_or_before(wanted)?;
        let distance = wanted.first.checked_sub(slot.page.rows.last()?.number)?;
        let is_near = distance <= 16 * slot.page.rows.len() as u64;
        (is_near && slot.standing == Standing::Spent).then_some(slot.planned_bytes)
    }

    /// Notes that a reader has got as far as the row `index`. Tells when it is time to read on.
    pub fn touch(&mut self, key: PageKey, index: usize) -> Option<Successor> {
        let slot = &self.slots[&key];
        let rows = &slot.page.rows;
        let successor = (!slot.has_successor && (index + 1) * 4 > rows.len()).then(|| Successor {
            from: rows[rows.len() - 1].number + 1,
            after_bytes: slot.planned_bytes,
        });
        let standing = if index + 1 == rows.len() { Standing::Spent } else { Standing::InUse };
        if slot.standing != standing || slot.since + IDLE_TIME / 4 < self.now {
            self.set_standing(key, standing);
        }
        successor
    }

    pub fn note_successor(&mut self, key: PageKey) {
        self.slots.get_mut(&key).expect("it has just been used").has_successor = true;
    }

    pub fn insert(&mut self, key: PageKey, page: Page, planned_bytes: usize, is_awaited: bool) {
        self.now = plainsail::time::now();
        self.remove(key);
        let standing = if is_awaited { Standing::Awaited } else { Standing::InUse };
        self.add(
            key,
            Slot { page, planned_bytes, has_successor: false, standing, since: self.now },
        );
    }

    fn add(&mut self, key: PageKey, slot: Slot) {
        self.count(key, &slot, usize::wrapping_add);
        self.by_standing[slot.standing as usize].insert((slot.since, key));
        self.slots.insert(key, slot);
    }

    fn remove(&mut self, key: PageKey) -> Option<Slot> {
        let slot = self.slots.remove(&key)?;
        self.count(key, &slot, usize::wrapping_sub);
        self.by_standing[slot.standing as usize].remove(&(slot.since, key));
        Some(slot)
    }

    fn count(&mut self, key: PageKey, slot: &Slot, change: fn(usize, usize) -> usize) {
        self.bytes = change(self.bytes, slot.cost());
        let unspent = &mut self.unspent[key.content as usize];
        *unspent = change(*unspent, usize::from(slot.standing != Standing::Spent));
        if slot.standing == Standing::Awaited && key.content == Content::Messages {
            self.awaited_bytes = change(self.awaited_bytes, slot.cost());
        }
    }

    fn set_standing(&mut self, key: PageKey, standing: Standing) {
        let slot = self.remove(key).expect("it is listed only while it is here");
        self.add(key, Slot { standing, since: self.now, ..slot });
    }

    pub fn trim(&mut self, bytes_max: usize, now: Instant) {
        self.now = now;
        self.demote(Standing::Awaited, COLLECTION_TIME, Standing::InUse);
        self.demote(Standing::InUse, IDLE_TIME, Standing::Spent);
        while self.bytes > bytes_max
            && let Some(&(_, key)) =
                self.by_standing[..Standing::Awaited as usize].iter().flatten().next()
        {
            self.remove(key);
        }
    }

    fn demote(&mut self, from: Standing, after: Duration, to: Standing) {
        while let Some(&(since, key)) = self.by_standing[from as usize].first()
            && since + after <= self.now
        {
            self.set_standing(key, to);
        }
    }
}
