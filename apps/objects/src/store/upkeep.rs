//! What a server does unasked: checking in with its back end, replaying its spool, and sweeping.

use std::sync::atomic::Ordering;
use std::time::Duration;

use plainsail::{fs, random};

use super::availability::Use;
use super::local::Note;
use super::roster::{self, Member, Signer, Span};
use super::{Store, binding, ids};
use crate::clock::moment;
use crate::error::{Error, Result};
use crate::workers;

impl Store {
    /// Finds out what the back end takes, makes sure that it is the right one, and renews this
    /// server's lease and its entry in the roster. Parks.
    pub fn check_in(&self) -> Result<()> {
        self.availability.probe(Use::Read, || {
            self.shelf.version()?;
            if self.shelf.is_unfinished()? {
                return Err(Error::Backend(
                    "it is a copy that was cut off; run `backup` or `migrate` again to finish it, or \
                     `migrate --from` it to use what it has"
                        .into(),
                ));
            }
            if self.spool.usage().0 > 0
                && let Some(other) = binding::other_database(&self.local, &self.shelf, &self.name)?
            {
                return Err(Error::WrongDatabase(other));
            }
            self.anchor_clock()
        })?;
        self.availability.probe(Use::Write, || {
            self.shelf.format()?;
            binding::bind(&self.local, &self.shelf, &self.name)?;
            self.renew_lease()?;
            self.sign(&mut *self.signing.lock()?, None, true)
        })
    }

    /// A folder that has no mark checks the wall clock against the last time that the back end saw.
    fn anchor_clock(&self) -> Result<()> {
        if !self.is_clock_anchored.load(Ordering::SeqCst) {
            let seen =
                roster::members(&self.shelf)?.into_values().map(|it| it.certain_seconds).max();
            if let Some(seconds) = seen.or(ids::last_grant_seconds(&self.shelf)?) {
                let clock = &self.shelf.clock;
                clock.resume(moment(seconds.min(clock.now_seconds())).into());
            }
            self.is_clock_anchored.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    pub(super) fn renew_lease(&self) -> Result<()> {
        let mut signer = self.signing.lock()?;
        self.ids.renew(&self.shelf, |new_ids| self.sign(&mut signer, Some(new_ids), true))
    }

    /// The account is drawn up while `signer` is held, so that an older one cannot replace a newer.
    fn sign(&self, signer: &mut Signer, new_ids: Option<Span>, is_running: bool) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        // In this order, as an id moves from a put to the spool.
        let mut spans = self.ids.open_spans()?;
        spans.extend(self.spool.spans().into_iter().chain(new_ids));
        let member = Member {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            data: self.local.data.to_string_lossy().as_ref().into(),
            site: self.local.site,
            run: signer.run(),
            revision: random::u64(),
            certain_seconds: self.shelf.clock.certain_seconds(),
            is_running,
            spooled: self.spool.usage().0,
            spans,
        };
        signer.sign(&self.shelf, &self.local, &member)
    }

    /// Empties the spool into the back end. Returns how many objects failed to move. Parks.
    pub fn replay(&self) -> Result<u64> {
        let replay = |id| {
            let moved =
                self.availability.attempt(Use::Write, || self.spool.replay(id, &self.shelf))?;
            self.replayed.add(moved.into());
            Ok(())
        };
        let failures = match self.spool.usage() {
            (0, _) => 0,
            _ => workers::for_each(self.spool.ids().map(Ok), "replay", replay)?,
        };
        self.spool.drop_if_empty().map(|()| failures)
    }

    /// Cleans up after cut-off writes, renews the lease and drops expired partitions. Parks.
    pub fn sweep(&self, grace: Duration) -> Result<()> {
        let _alone = self.sweeping.lock()?;
        self.scratch.iter().for_each(super::Scratch::release);
        // A full disk fails the other steps, and only this one can make room.
        let expired = self.availability.attempt(Use::Write, || self.shelf.expire(grace));
        let tidied = self.local.shelf.tidy().and_then(|()| {
            self.availability.attempt(Use::Write, || {
                self.shelf.tidy()?;
                roster::forget_the_silent(&self.shelf)?;
                self.renew_lease()
            })
        });
        let saved = self.save();
        self.dropped.add(expired?);
        tidied.and(saved)
    }

    fn save(&self) -> Result<()> {
        let mark =
            self.shelf.clock.mark().filter(|_| self.is_clock_anchored.load(Ordering::SeqCst));
        let marked = mark.map_or(Ok(()), |mark| self.local.set(Note::Clock, &mark));
        self.local.shelf.backend.catch_up();
        self.shelf.backend.catch_up();
        marked
    }

    /// For a clean stop, once no request is left. Parks.
    pub fn close(&self) -> Result<()> {
        let mut signer = self.signing.lock()?;
        let signed = self.availability.attempt(Use::Write, || self.sign(&mut signer, None, false));
        self.save().and(signed)
    }

    /// On the data folder's file system. Parks.
    pub fn free_bytes(&self) -> Result<u64> {
        Ok(fs::available_space(&self.local.data)?)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use plainsail::metrics::Registry;
    use plainsail::sim::{Host, Sim};
    use plainsail::time;

    use super::*;
    use crate::clock::SystemClock;
    use crate::config::{Config, Group};
    use crate::id::Id;
    use crate::shelf::Fetch;
    use crate::store::{Promised, Put};

    const HOUR: Duration = Duration::from_secs(3600);
    const DAY: Duration = Duration::from_secs(24 * 3600);

    /// One run of a server on `host`, which sweeps for `hours`. Its files are real, and its time is not.
    fn run<T: 'static>(
        host: Host,
        data: &Path,
        hours: u32,
        then: impl FnOnce(&Store) -> T + 'static,
    ) -> T {
        let config = Config { data: data.into(), ..Config::default() };
        let server = host.spawn(move || {
            let clock = Arc::new(SystemClock::default());
            let store = Store::open(&config, clock, &Registry::new()).unwrap();
            for _ in 0..hours / 4 {
                time::sleep(4 * HOUR).unwrap();
                store.sweep(6 * HOUR).unwrap();
            }
            then(&store)
        });
        server.unwrap().join().unwrap()
    }

    /// Stores an object that lives for ten days.
    fn put(store: &Store, idempotency_key: Option<&str>) -> Id {
        let put = Put {
            group: &Group { name: "g".into(), id: 1, alive_days: 10, lockable: false },
            description: None,
            content_type: None,
            content_encoding: None,
            promised: Promised::default(),
            idempotency_key,
            lock: false,
            length: None,
        };
        store.put(&put, &mut &b"kept"[..]).unwrap().id
    }

    #[test]
    fn an_object_stored_just_after_the_clock_was_set_right_has_its_whole_life() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().to_owned();
        let simulation = Sim::new(0).time_limit(100 * DAY).run(move || {
            run(Host::new("server"), &data, 0, |store| {
                Host::current().set_wall_clock(time::wall_clock() + 30 * DAY);
                let id = put(store, Some("key"));
                time::sleep(HOUR)?;
                assert_eq!(put(store, Some("key")), id);
                time::sleep(10 * DAY - 2 * HOUR)?;
                assert!(store.find(id, Fetch::Record).is_ok());
                time::sleep(2 * HOUR).map(|()| assert!(store.find(id, Fetch::Record).is_err()))
            })
        });
        simulation.unwrap();
    }

    #[test]
    fn a_wall_clock_that_is_ahead_for_days_drops_nothing_even_across_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().to_owned();
        let simulation = Sim::new(0).time_limit(100 * DAY).run(move || {
            let host = Host::new("server");
            let id = run(host, &data, 4, |store| put(store, None));
            let is_found = move |store: &Store| store.find(id, Fetch::Record).is_ok();
            let is_stored =
                move |store: &Store| store.shelf.home_slot(id).unwrap().into_object().is_some();

            host.set_wall_clock(time::wall_clock() + 30 * DAY);
            assert!(run(host, &data, 0, is_found));
            assert!(!run(host, &data, 48, is_found));
            host.lose_power();
            assert!(run(host, &data, 48, is_stored));
            host.set_wall_clock(time::wall_clock());
            assert!(run(host, &data, 4, is_found));

            host.suspend(10 * DAY);
            assert!(!run(host, &data, 12, is_stored));
            std::io::Result::Ok(())
        });
        simulation.unwrap();
    }
}
