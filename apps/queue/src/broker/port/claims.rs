//! Memory for copies of stored messages: those in a reply that has not been sent, and those that an
//! atomic step gathers before it takes effect.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::Wait;

/// What a claim may cover whatever the others do.
const ALLOWANCE_BYTES: usize = 256 << 10;

/// It goes past its bound by one claim at most, besides the small ones.
pub struct Pool {
    bytes: AtomicUsize,
    bytes_max: usize,
}

impl Pool {
    pub fn new(bytes_max: usize) -> Arc<Pool> {
        Arc::new(Pool { bytes: AtomicUsize::new(0), bytes_max })
    }

    pub fn has_room(&self) -> bool {
        self.fits(1)
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.bytes.load(Relaxed) + bytes <= self.bytes_max
    }

    /// Whether or not there is room.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Claim {
        self.bytes.fetch_add(bytes, Relaxed);
        Claim { pool: self.clone(), bytes: AtomicUsize::new(bytes) }
    }

    /// For all that a step is going to gather. Steps that waited with a part each could deadlock.
    #[inline]
    pub fn claim(self: &Arc<Self>, bytes: usize) -> Result<Option<Claim>, Wait> {
        match bytes {
            0..=ALLOWANCE_BYTES => Ok(None),
            _ if self.has_room() => Ok(Some(self.take(bytes))),
            _ => Err(Wait::Claim),
        }
    }

    /// The message, which counts until its last handle is dropped.
    pub fn count_while_held(self: &Arc<Self>, message: &Bytes) -> Bytes {
        held_with(message, self.take(message.len()))
    }
}

/// Bytes that count against a pool until this is dropped.
pub struct Claim {
    pool: Arc<Pool>,
    bytes: AtomicUsize,
}

impl Claim {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Raises it to `total`, unless others have filled the pool. A reply that has something by then
    /// should go as it is.
    #[inline]
    pub fn cover(&self, total: usize) -> Result<(), Wait> {
        let (Pool { bytes: all, bytes_max }, held) = (&*self.pool, self.bytes());
        if total > held {
            if total > ALLOWANCE_BYTES && all.load(Relaxed) >= bytes_max + held {
                return Err(Wait::Claim);
            }
            all.fetch_add(total - held, Relaxed);
            self.bytes.store(total, Relaxed);
        }
        Ok(())
    }

    /// Lowers it to nothing.
    pub fn release(&self) {
        self.pool.bytes.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

/// A handle on the message that drops `guard` when its last clone goes.
pub(super) fn held_with(message: &Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<T> {
        message: Bytes,
        _guard: T,
    }

    impl<T> AsRef<[u8]> for Guarded<T> {
        fn as_ref(&self) -> &[u8] {
            &self.message
        }
    }

    Bytes::from_owner(Guarded { message: message.clone(), _guard: guard })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_holds_up_only_large_claims_of_others_until_it_is_released() {
        let pool = Pool::new(1 << 20);
        let [first, second] = [pool.take(0), pool.take(0)];
        assert!(first.cover(2 << 20).is_ok() && first.cover(3 << 20).is_ok());
        assert!(second.cover(ALLOWANCE_BYTES).is_ok() && second.cover(1 << 20).is_err());
        first.release();
        assert!(second.cover(1 << 20).is_ok());
        drop((first, second));
        assert!(pool.fits(1 << 20));
    }
}
