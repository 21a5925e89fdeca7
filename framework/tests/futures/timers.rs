//! Timers and tasks.

use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use plainsail::future::{self, block_on};
use plainsail::{WaitError, sim, sync, time};

use crate::{MOMENT, Result, everywhere, on_loopback};

/// `FuturesUnordered` polls only the future whose own waker was woken.
#[test]
fn each_timer_wakes_its_own_waker_and_never_early() {
    everywhere(|| {
        let started = time::now();
        let nap = async |count: u32| {
            future::sleep_until(started + count * MOMENT / 10).await;
            assert!(time::now() >= started + count * MOMENT / 10);
        };
        assert_eq!(
            block_on((0..100).rev().map(nap).collect::<FuturesUnordered<_>>().count())?,
            100
        );
        Ok(())
    });
}

#[test]
fn a_timeout_ends_one_future_and_a_deadline_ends_them_all() {
    sim::check(0..3, || -> Result {
        let (started, hour) = (time::now(), Duration::from_secs(3600));
        assert_eq!(block_on(future::timeout(hour, pending::<()>()))?, Err(WaitError::TimedOut));
        assert_eq!(block_on(future::timeout(Duration::ZERO, async { 1 }))?, Ok(1));
        let late = time::timeout(hour, || block_on(future::sleep(Duration::MAX)));
        assert_eq!((late, (time::now() - started).as_secs()), (Err(WaitError::TimedOut), 7200));
        Ok(())
    });
}

#[test]
fn a_timer_can_move_to_another_coroutine() {
    everywhere(|| {
        let mut nap = future::sleep(5 * MOMENT);
        let _ = time::timeout(MOMENT, || block_on(&mut nap));
        Ok(plainsail::spawn(|| block_on(nap))?.join()??)
    });
}

#[test]
fn a_dropped_task_is_cancelled_unless_it_is_detached() {
    everywhere(|| {
        let (report, reports) = sync::channel(2);
        let start = |pause| {
            let report = report.clone();
            future::spawn(move || report.try_send(time::sleep(pause)).unwrap())
        };
        assert!(block_on(future::timeout(MOMENT, start(Duration::MAX)?))?.is_err());
        assert_eq!(reports.recv()?, Err(WaitError::Cancelled));
        start(MOMENT)?.detach();
        assert_eq!(reports.recv()?, Ok(()));
        Ok(())
    });
    on_loopback(|| {
        assert!(
            block_on(future::spawn_local(|| std::panic::resume_unwind(Box::new(())))?)?.is_err()
        );
        Ok(())
    });
}
