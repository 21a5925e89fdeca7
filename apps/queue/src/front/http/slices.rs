//! Gathering long listings, so that the broker serves its other clients in between.

use plainsail::http::Result;

use crate::access::User;
use crate::broker::Owners;
use crate::broker::port::Halt;
use crate::broker::reports;
use crate::front::http::caller::Caller;

const KEYS_PER_SLICE: usize = 500;
const BYTES_PER_ROW: usize = 1024;

impl Caller<'_> {
    /// Finds some things, and then describes each. The first slice comes with the keys, so a short
    /// listing shows one moment. Parks.
    pub(super) fn gather<
        Key: Send + 'static,
        Row: Send + 'static,
        Rows: IntoIterator<Item = Row> + 'static,
    >(
        &self,
        find: impl Fn(&Owners, &User) -> Result<Vec<Key>, Halt> + Send + 'static,
        describe: fn(&mut Owners, Key) -> Rows,
    ) -> Result<Vec<Row>> {
        let slice = move |owners: &mut Owners, mut keys: std::vec::IntoIter<Key>| {
            let rows = keys.by_ref().take(KEYS_PER_SLICE).flat_map(|key| describe(owners, key));
            (rows.collect::<Vec<_>>(), keys)
        };
        let (mut rows, mut keys) = self.ask(move |owners, user| {
            let keys = find(owners, user)?;
            Ok(slice(owners, keys.into_iter()))
        })?;
        while keys.len() > 0 {
            let more;
            (more, keys) = self.ask(move |owners, _| {
                // The last slice waits until all that was seen is on disk.
                if keys.len() > KEYS_PER_SLICE {
                    reports::answer_at_once(owners);
                }
                Ok(slice(owners, std::mem::take(&mut keys)))
            })?;
            rows.extend(more);
        }
        Ok(rows)
    }
}

/// Runs `work` on the blocking pool if it has many `rows` to go through, as the broker may share this
/// thread. Parks then.
pub(super) fn aside<T: Send>(rows: usize, work: impl FnOnce() -> T + Send) -> Result<T> {
    Ok(if rows > KEYS_PER_SLICE { plainsail::blocking(work)? } else { work() })
}

/// Like `aside`, for work on the messages of the caller's reply.
pub(super) fn aside_if_large<T: Send>(
    caller: &Caller<'_>,
    work: impl FnOnce() -> T + Send,
) -> Result<T> {
    aside(caller.claim.bytes() / BYTES_PER_ROW, work)
}
