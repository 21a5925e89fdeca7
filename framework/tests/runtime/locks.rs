//! Mutex, Condvar and Semaphore.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use plainsail::sync::{Condvar, Mutex, Semaphore};
use plainsail::{WaitError, blocking, scope, time, yield_now};

use crate::{MOMENT, on_both, settle};

#[test]
fn a_mutex_held_across_waits_excludes_coroutines_and_threads() {
    on_both(|| {
        let total = Mutex::new(0);
        let add = || {
            for _ in 0..300 {
                let mut total = total.lock().unwrap();
                let before = *total;
                yield_now().unwrap();
                *total = before + 1;
            }
        };
        scope(|scope| {
            (0..7).try_for_each(|_| scope.spawn(add).map(drop))?;
            io::Result::Ok(blocking(add)?)
        })?;
        assert_eq!(total.into_inner(), 2400);
        Ok(())
    });
}

#[test]
fn a_mutex_serves_waiters_in_order_past_one_that_gives_up_and_one_that_panics() {
    on_both(|| {
        let order = Mutex::new(Vec::new());
        scope(|scope| {
            let (order, held) = (&order, order.lock()?);
            let mut waiters = Vec::new();
            for name in 0..5 {
                waiters.push(scope.spawn_local(move || {
                    let Ok(mut order) = order.lock() else { return };
                    order.push(name);
                    assert_ne!(name, 2, "a panic on purpose");
                })?);
            }
            settle()?;
            waiters[0].cancel();
            settle()?;
            drop(held);
            assert!(order.try_lock().is_none(), "nobody jumps the line");
            io::Result::Ok(())
        })?;
        assert_eq!(order.into_inner(), [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn a_holder_that_locks_again_at_once_starves_no_waiter_on_another_thread() {
    on_both(|| {
        let is_served = std::sync::Arc::new(Mutex::new(false));
        let (mut held, theirs) = (is_served.lock()?, is_served.clone());
        crate::spawn_afar(move || theirs.lock().map(|mut is_served| *is_served = true))?;
        while !*held {
            time::sleep(MOMENT / 10)?;
            drop(held);
            held = is_served.lock()?;
        }
        Ok(())
    });
}

#[test]
fn a_condvar_passes_a_turn_around() {
    on_both(|| {
        let (turn, changed) = (&Mutex::new(0), &Condvar::new());
        let play = |player| {
            for _ in 0..500 {
                *changed.wait_while(turn.lock()?, |turn| *turn % 4 != player)? += 1;
                changed.notify_all();
            }
            io::Result::Ok(())
        };
        scope(|scope| (0..4).try_for_each(|player| scope.spawn(move || play(player)).map(drop)))?;
        assert_eq!(*turn.lock()?, 2000);
        Ok(())
    });
}

#[test]
fn notify_one_wakes_one_and_a_cancelled_waiter_passes_it_on() {
    on_both(|| {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        scope(|scope| {
            let wait = || condvar.wait(mutex.lock()?).map(drop);
            let [first, second, third] = [(); 3].map(|()| scope.spawn_local(wait).unwrap());
            settle()?;
            condvar.notify_one();
            first.cancel();
            assert_eq!(first.join()?, Err(WaitError::Cancelled));
            assert_eq!(second.join()?, Ok(()));
            settle()?;
            assert!(!third.is_finished());
            scope.cancel();
            Ok(())
        })
    });
}

#[test]
fn a_semaphore_admits_no_more_than_its_permits() {
    on_both(|| {
        let semaphore = Semaphore::new(3);
        let (inside, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let visit = || {
            let _permit = semaphore.acquire().unwrap();
            most.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            time::sleep(MOMENT / 5).unwrap();
            inside.fetch_sub(1, Ordering::SeqCst);
        };
        scope(|scope| (0..40).try_for_each(|_| scope.spawn(visit).map(drop)))?;
        assert_eq!((most.into_inner(), semaphore.available()), (3, 3));
        Ok(())
    });
}

#[test]
fn small_requests_wait_behind_a_large_one_until_it_gives_up() {
    on_both(|| {
        let semaphore = Semaphore::new(2);
        scope(|scope| {
            let large = scope.spawn_local(|| semaphore.acquire_many(3))?;
            let small = scope.spawn_local(|| semaphore.acquire())?;
            settle()?;
            assert!(!small.is_finished() && semaphore.try_acquire().is_none());
            large.cancel();
            let _permit = small.join()??;
            assert_eq!(semaphore.available(), 1);
            Ok(())
        })
    });
}
