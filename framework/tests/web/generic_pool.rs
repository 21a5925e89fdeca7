//! The pool that every client uses, with connections that only record what happens to them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plainsail::metrics::Registry;
use plainsail::pool::{Lease, Options, Pool, Resource};
use plainsail::sim::{self, Host};
use plainsail::{WaitError, time};

use crate::{Counter, MOMENT, Result, SECOND, everywhere, seconds_since, simulated, wait_until};

#[derive(Default)]
struct Remote {
    /// A connection is open while this is what it was when the connection was made.
    life: Counter,
    refusal: Mutex<Option<io::ErrorKind>>,
    /// Connections up to this number look open and never answer.
    silent_through: Mutex<usize>,
    opened: Counter,
    closed: Counter,
    checks: Counter,
}

struct Fake {
    remote: Arc<Remote>,
    number: usize,
    life: usize,
    is_mid_call: bool,
}

impl Resource for Fake {
    fn is_reusable(&self) -> bool {
        !self.is_mid_call
    }

    fn seems_open(&mut self) -> bool {
        self.life == self.remote.life.get()
    }

    fn check(&mut self) -> io::Result<()> {
        self.remote.checks.add();
        let is_silent = self.number <= *self.remote.silent_through.lock();
        Ok(time::sleep(if is_silent { Duration::MAX } else { Duration::ZERO })?)
    }

    fn is_passing(failure: &io::Error) -> bool {
        failure.kind() == io::ErrorKind::ConnectionRefused
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.remote.closed.add();
    }
}

fn pool_of(options: Options) -> Result<(Pool<Fake>, Arc<Remote>)> {
    let remote = Arc::new(Remote::default());
    let far = remote.clone();
    let connect = move || {
        time::sleep(MOMENT / 10)?;
        far.refusal.lock().map_or(Ok(()), Err)?;
        let (number, life) = (far.opened.add(), far.life.get());
        Ok(Fake { remote: far.clone(), number, life, is_mid_call: false })
    };
    Ok((Pool::new("fakes", options, connect)?, remote))
}

fn at_most(max: usize) -> Options {
    Options { max, ..Options::default() }
}

#[test]
fn callers_who_give_up_at_any_moment_never_overfill_or_shrink_the_pool() {
    everywhere(|| {
        let (pool, remote) = pool_of(Options { min: 2, check_after: MOMENT / 5, ..at_most(3) })?;
        let caller = |seed| {
            let mut dice = fastrand::Rng::with_seed(seed);
            for _ in 0..30 {
                let patience = MOMENT * dice.u32(0..10) / 10;
                let Ok(mut lease) = time::timeout(patience, || pool.get()) else { continue };
                let opened = remote.opened.get();
                assert!(opened <= remote.closed.get() + 3);
                let _ = time::sleep(MOMENT / 10);
                lease.is_mid_call = dice.u8(..4) == 0;
            }
        };
        plainsail::scope(|scope| {
            (0..12).try_for_each(|seed| scope.spawn(move || caller(seed)).map(drop))
        })?;
        let all = [pool.get()?, pool.get()?, pool.get()?];
        assert_eq!((pool.stats().connections, pool.stats().waiting), (3, 0));
        drop((all, pool));
        wait_until(|| remote.opened.get() == remote.closed.get())
    });
}

#[test]
fn a_full_pool_serves_in_order_and_says_why_it_gave_up() {
    simulated(|| {
        let (pool, _) = pool_of(at_most(1))?;
        let (held, order, started) = (pool.get()?, Mutex::new(Vec::new()), time::now());
        let error = pool.get().unwrap_err();
        assert_eq!(error.to_string(), "no connection to fakes in time: all 1 are in use");
        assert_eq!(
            (WaitError::of(&error), seconds_since(started)),
            (Some(WaitError::TimedOut), 10)
        );
        let late = time::timeout(Duration::ZERO, || pool.get()).unwrap_err();
        assert_eq!(late.to_string(), "the deadline passed", "the pool is not to blame");
        let registry = Registry::new();
        pool.report_to(&registry);
        plainsail::scope(|scope| {
            for number in 0..5 {
                let (pool, order) = (&pool, &order);
                scope.spawn(move || pool.get().map(|_lease| order.lock().push(number)))?;
                time::sleep(MOMENT)?;
            }
            let shown = registry.render();
            assert!(shown.contains("plainsail_pool_waiting{pool=\"fakes\"} 5\n"), "{shown}");
            assert!(shown.contains("plainsail_pool_timeouts_total{pool=\"fakes\"} 1\n"), "{shown}");
            drop(held);
            Result::Ok(())
        })?;
        assert_eq!(*order.lock(), [0, 1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn a_caller_waits_out_a_restart_but_not_a_lasting_refusal() {
    simulated(|| {
        let (pool, remote) = pool_of(at_most(2))?;
        drop(pool.get()?);
        remote.life.add();
        *remote.refusal.lock() = Some(io::ErrorKind::PermissionDenied);
        assert_eq!(pool.get().unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        *remote.refusal.lock() = Some(io::ErrorKind::ConnectionRefused);
        let error = time::timeout(SECOND, || pool.get()).unwrap_err();
        assert!(error.to_string().ends_with("in time: connection refused"), "{error}");
        plainsail::spawn(move || time::sleep(3 * SECOND).map(|()| *remote.refusal.lock() = None))?;
        assert_eq!(pool.get()?.number, 2);
        Ok(())
    });
}

#[test]
fn a_silent_connection_is_checked_and_its_failure_costs_one_wait() {
    simulated(|| {
        let (pool, remote) = pool_of(at_most(4))?;
        drop([pool.get()?, pool.get()?, pool.get()?]);
        drop(pool.get()?);
        assert_eq!(remote.checks.get(), 0);
        time::sleep(2 * SECOND)?;
        assert_eq!((pool.get()?.number, remote.checks.get()), (3, 1));
        time::sleep(2 * SECOND)?;
        *remote.silent_through.lock() = 3;
        let started = time::now();
        assert_eq!((pool.get()?.number, seconds_since(started)), (4, 5));
        assert_eq!(pool.stats().connections, 1);
        Ok(())
    });
}

#[test]
fn idle_and_old_connections_close_unasked_and_the_minimum_is_kept() {
    simulated(|| {
        let (idle_timeout, lifetime) = (10 * SECOND, 100 * SECOND);
        let (pool, remote) = pool_of(Options { min: 1, idle_timeout, lifetime, ..at_most(4) })?;
        time::sleep(SECOND)?;
        drop([pool.get()?, pool.get()?, pool.get()?]);
        time::sleep(9 * SECOND)?;
        assert_eq!(remote.closed.get(), 0);
        time::sleep(2 * SECOND)?;
        assert_eq!((remote.opened.get(), remote.closed.get()), (3, 2));
        time::sleep(100 * SECOND)?;
        assert_eq!((remote.opened.get(), remote.closed.get()), (4, 3));
        let held = pool.get()?;
        time::sleep(500 * SECOND)?;
        assert_eq!(remote.closed.get(), 3, "a lent connection is left alone");
        drop(held);
        assert_eq!(pool.get()?.number, 5);
        Ok(())
    });
}

#[test]
fn a_connection_whose_holder_panicked_is_not_lent_again() {
    crate::on_loopback(|| {
        let (pool, _) = pool_of(at_most(1))?;
        let fail = || pool.get().map(|_lease| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
        assert_eq!(pool.get()?.number, 2);
        Ok(())
    });
}

#[test]
fn a_caller_that_crashes_while_connecting_gives_its_place_back() {
    sim::check(0..5, || -> Result {
        let ((pool, _), host) = (pool_of(at_most(1))?, Host::new("far"));
        let shared = pool.clone();
        host.spawn(move || shared.get().map(drop))?;
        while pool.stats().connections == 0 {
            plainsail::yield_now()?;
        }
        host.crash();
        drop(pool.get()?);
        assert_eq!(pool.stats().connections, 1);
        Ok(())
    });
}

#[test]
fn callers_with_less_time_than_connecting_takes_still_fill_the_pool() {
    simulated(|| {
        let connect = || time::sleep(3 * SECOND).map_err(io::Error::from);
        let (inner, _) = pool_of(at_most(1))?;
        let slow = move || connect().and_then(|()| inner.get()).map(Slow);
        let pool = Pool::new("slow", at_most(1), slow)?;
        let tries = (1..10).find(|_| time::timeout(SECOND * 2 / 3, || pool.get()).is_ok());
        assert_eq!((tries, pool.stats().opened), (Some(5), 1));
        Ok(())
    });

    struct Slow(Lease<Fake>);
    impl Resource for Slow {
        fn seems_open(&mut self) -> bool {
            self.0.seems_open()
        }
    }
}

#[test]
fn few_attempts_to_connect_outlive_their_callers() {
    simulated(|| {
        let hang = || Err::<Fake, _>(time::sleep(Duration::MAX).unwrap_err().into());
        let pool = Pool::new("silent", at_most(usize::MAX), hang)?;
        assert!((0..500).all(|_| time::timeout(MOMENT, || pool.get()).is_err()));
        assert_eq!(pool.stats().connections, 4);
        Ok(())
    });
}

#[test]
fn it_works_without_a_runtime() -> Result {
    let (pool, _) = pool_of(Options { max_idle: 1, ..at_most(2) })?;
    drop([pool.get()?, pool.get()?]);
    assert_eq!((pool.get()?.number, pool.stats().connections), (1, 1));
    Ok(())
}
