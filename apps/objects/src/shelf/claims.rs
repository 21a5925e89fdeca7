//! Idempotency keys. A *claim* ties one to an id before the object is written, so every retry writes
//! the same object, on whichever server. It lives in its day's partition and goes with it.

use serde::{Deserialize, Serialize};

use super::format::{Record, day_partition};
use super::{Shelf, Slot};
use crate::clock::DAY_SECONDS;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::id::Id;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
enum Claim {
    /// Made before the content was known, which a server can do only if it has no spool.
    Open(Id),
    /// The object may be in its server's spool, so the id is for this content alone.
    Bound { id: Id, fingerprint: Digest, wants_lock: Option<bool> },
}

impl Claim {
    fn of(record: &Record) -> Claim {
        match record.fingerprint() {
            Some(fingerprint) => {
                Claim::Bound { id: record.id, fingerprint, wants_lock: record.wants_lock }
            }
            None => Claim::Open(record.id),
        }
    }

    fn id(self) -> Id {
        let (Claim::Open(id) | Claim::Bound { id, .. }) = self;
        id
    }
}

impl Shelf {
    /// Claims `record`'s key for its id. If it is a retry, it gets the id of the first try instead.
    pub(super) fn claim(&self, record: &mut Record) -> Result<()> {
        let Some(key) = record.claim else { return Ok(()) };
        let (group, now) = (record.id.group(), record.created);
        // Around midnight another server's clock may be a day ahead.
        let days = [now, now.saturating_sub(DAY_SECONDS), now + DAY_SECONDS];
        let [today, yesterday, tomorrow] = days.map(|seconds| day_partition(group, seconds));
        loop {
            let todays = self.get::<Claim>(&today, key)?;
            let claims = [todays, self.get(&yesterday, key)?, self.get(&tomorrow, key)?];
            for claim in claims.into_iter().flatten() {
                if self.is_retry(record, claim)? {
                    record.id = claim.id();
                    if let Claim::Bound { wants_lock, .. } = claim {
                        record.wants_lock = record.wants_lock.or(wants_lock);
                    }
                    return Ok(());
                }
            }
            self.keep_until(&today, record.expires)?;
            if self.swap(&today, key, todays.as_ref(), Some(&Claim::of(record)))? {
                break;
            }
        }
        // A retry has to find it after a jump of the clock has been followed, too.
        let latest = day_partition(group, self.clock.latest_seconds());
        if latest != today {
            self.keep_until(&latest, record.expires)
                .and_then(|()| self.swap(&latest, key, None::<&()>, Some(&Claim::of(record))))
                .map_err(Error::after_a_write)?;
        }
        Ok(())
    }

    fn is_retry(&self, record: &Record, earlier: Claim) -> Result<bool> {
        // A delete that was cut off has got only this far.
        if self.lock_slot(earlier.id())?.is_deleted() {
            return Ok(false);
        }
        match (self.home_slot(earlier.id())?, earlier, record.fingerprint()) {
            (Slot::Held(object), ..) => Ok(!object.record.has_expired(record.created)),
            (_, Claim::Bound { id, fingerprint, .. }, Some(offered)) if offered != fingerprint => {
                Err(Error::Differs(id))
            }
            (_, Claim::Bound { .. }, offered) => Ok(offered.is_some()),
            (_, Claim::Open(_), offered) => Ok(offered.is_none()),
        }
    }

    /// Makes the claim of an object that was stored elsewhere, unless another object has it.
    pub fn adopt_claim(&self, record: &Record) -> Result<()> {
        let is_recent = record.created + 2 * DAY_SECONDS > self.clock.certain_seconds();
        let Some(key) = record.claim.filter(|_| is_recent) else { return Ok(()) };
        let partition = day_partition(record.id.group(), record.created);
        loop {
            let holder = self.get::<Claim>(&partition, key)?;
            if let Some(holder) = holder
                && let Slot::Held(_) = self.home_slot(holder.id())?
            {
                return Ok(());
            }
            self.keep_until(&partition, record.expires)?;
            if self.swap(&partition, key, holder.as_ref(), Some(&Claim::of(record)))? {
                return Ok(());
            }
        }
    }
}
