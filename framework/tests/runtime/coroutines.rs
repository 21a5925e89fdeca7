//! Spawning, pinning, scopes, panics and fairness.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::thread;

use plainsail::sync::channel;
use plainsail::{
    JoinError, WaitError, blocking, scope, shield, spawn, spawn_local, time, yield_now,
};

use crate::{Counter, FOR_EVER, MOMENT, OnDrop, on_both, settle, socket_pair, with_each_builder};

#[test]
fn join_returns_each_coroutines_own_result() {
    on_both(|| {
        let handles = (0..1000).map(|number| spawn(move || yield_now().map(|()| number * 2)));
        for (number, handle) in handles.collect::<Vec<_>>().into_iter().enumerate() {
            assert_eq!(handle?.join()?, Ok(number * 2));
        }
        Ok(())
    });
}

#[test]
fn spawn_local_shares_what_is_not_send() {
    on_both(|| {
        let shared = Rc::new(Cell::new(1));
        let theirs = shared.clone();
        spawn_local(move || theirs.set(2))?.join()?;
        assert_eq!(shared.get(), 2);
        Ok(())
    });
}

#[test]
fn spawn_outside_a_runtime_says_what_to_do() {
    assert!(spawn(|| ()).unwrap_err().to_string().contains("plainsail::run"));
}

#[test]
fn a_coroutine_keeps_its_thread_across_every_kind_of_wait() {
    /// Out of line, so that the compiler cannot reuse an earlier answer.
    #[inline(never)]
    fn here() -> thread::ThreadId {
        thread::current().id()
    }

    fn wander() -> io::Result<thread::ThreadId> {
        let home = here();
        let (mut near, far) = socket_pair()?;
        spawn(move || io::copy(&mut &far, &mut &far))?;
        for _ in 0..5 {
            time::sleep(MOMENT / 10)?;
            assert_eq!(here(), home);
            yield_now()?;
            assert_eq!(here(), home);
            near.write_all(b"x")?;
            near.read_exact(&mut [0])?;
            assert_eq!(here(), home);
            assert_ne!(blocking(here)?, home);
            spawn(|| ())?.join()?;
            assert_eq!(here(), home);
        }
        Ok(home)
    }

    on_both(|| {
        let handles: Vec<_> = (0..32).map(|_| spawn(wander)).collect();
        let homes = handles.into_iter().map(|handle| handle?.join()?);
        assert_eq!(homes.collect::<io::Result<HashSet<_>>>()?.len(), 2);
        Ok(())
    });
}

#[test]
fn a_call_into_may_cannot_move_a_coroutine() {
    #[inline(never)]
    fn here() -> thread::ThreadId {
        thread::current().id()
    }

    on_both(|| {
        let home = here();
        let (sender, receiver) = may::sync::mpsc::channel();
        thread::spawn(move || {
            thread::sleep(MOMENT);
            sender.send(())
        });
        let calls: [&dyn Fn(); 3] = [
            &|| receiver.recv().unwrap(),
            &|| may::coroutine::sleep(MOMENT / 10),
            &may::coroutine::yield_now,
        ];
        for call in calls {
            call();
            assert_eq!(here(), home);
            time::sleep(MOMENT / 10)?;
        }
        Ok(())
    });
}

#[test]
fn a_scope_lends_to_children_and_grandchildren_and_waits_for_all() {
    on_both(|| {
        let mut slots = [0; 8];
        scope(|scope| {
            slots.iter_mut().zip(1..).try_for_each(|(slot, value)| {
                let grandchild = move || time::sleep(MOMENT).map(|()| *slot = value);
                scope.spawn(move || scope.spawn_local(grandchild).map(drop)).map(drop)
            })
        })?;
        assert_eq!(slots, [1, 2, 3, 4, 5, 6, 7, 8]);
        Ok(())
    });
}

#[test]
fn a_scope_that_panics_cancels_and_joins_its_children_first() {
    on_both(|| {
        let mut seen = None;
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            scope(|scope| {
                let child = || {
                    let slept = time::sleep(FOR_EVER);
                    shield(|| time::sleep(MOMENT)).unwrap();
                    seen = Some((slept, thread::panicking()));
                };
                scope.spawn_local(child).unwrap();
                panic!("parent");
            })
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"parent"));
        assert_eq!(seen, Some((Err(WaitError::Cancelled), false)));
        Ok(())
    });
}

#[test]
fn a_panic_ends_one_coroutine_and_runs_its_destructors() {
    on_both(|| {
        let dropped = Counter::default();
        let guard = dropped.add_on_drop();
        let neighbour = spawn_local(|| time::sleep(MOMENT))?;
        let doomed = spawn_local(move || {
            let _guard = guard;
            yield_now().unwrap();
            panic!("teapot {}", 418)
        })?;
        let error = doomed.join().unwrap_err();
        assert!(matches!(error, JoinError::Panicked(_)));
        assert!(error.to_string().contains("teapot 418"));
        assert_eq!(dropped.get(), 1);
        assert_eq!(neighbour.join()?, Ok(()));
        assert!(!spawn_local(thread::panicking)?.join()?, "the reused stack starts afresh");
        Ok(())
    });
}

#[test]
fn a_panic_in_main_reaches_the_caller_of_run() {
    with_each_builder(|builder| {
        let runtime = builder.build()?;
        let run = || runtime.run(|| -> io::Result<()> { panic!("main") });
        let payload = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"main"));
        runtime.run(|| Ok(()))
    });
}

#[test]
fn a_panicking_coroutine_never_parks() {
    on_both(|| {
        let neighbour = spawn_local(|| {
            while yield_now().is_ok() {
                assert!(!thread::panicking(), "a neighbour's panic shows");
            }
        })?;
        let errors = Rc::new(RefCell::new(Vec::new()));
        let report = errors.clone();
        let doomed = spawn_local(move || {
            let (near, _far) = socket_pair().unwrap();
            let _guard = OnDrop(|| {
                (0..300).for_each(|_| yield_now().unwrap());
                report.borrow_mut().extend([
                    time::sleep(FOR_EVER).err(),
                    shield(|| time::sleep(FOR_EVER)).err(),
                    blocking(|| ()).err(),
                    WaitError::of(&(&near).read(&mut [0]).unwrap_err()),
                    WaitError::of(&scope(|scope| scope.spawn(|| ()).map(drop)).unwrap_err()),
                ]);
            });
            panic!("doomed")
        })?;
        assert!(doomed.join().is_err());
        assert_eq!(errors.take(), [Some(WaitError::Panicking); 5]);
        neighbour.cancel();
        Ok(neighbour.join()?)
    });
}

#[test]
fn a_loop_that_never_has_to_park_starves_no_timer_socket_or_neighbour() {
    on_both(|| {
        let hog = spawn_local(|| {
            let (sender, receiver) = channel(1);
            while sender.send(()).is_ok() && receiver.recv().is_ok() {}
        })?;
        let (mut near, mut far) = socket_pair()?;
        let reader = spawn_local(move || far.read(&mut [0; 8]))?;
        settle()?;
        time::sleep(MOMENT)?;
        near.write_all(b"abc")?;
        assert_eq!(reader.join()??, 3);
        assert!(!hog.is_finished());
        hog.cancel();
        Ok(hog.join()?)
    });
}

#[test]
fn two_coroutines_that_keep_waking_each_other_starve_no_socket() {
    on_both(|| {
        let (mut near, mut far) = socket_pair()?;
        let ((ping, pings), (pong, pongs)) = (channel(1), channel(1));
        spawn_local(move || while ping.send(()).is_ok() && pongs.recv().is_ok() {})?;
        spawn_local(move || while pings.recv().is_ok() && pong.send(()).is_ok() {})?;
        spawn(move || time::sleep(MOMENT).map(|()| near.write_all(b"abc")))?;
        assert_eq!(far.read(&mut [0; 8])?, 3);
        Ok(())
    });
}

#[test]
fn a_loop_of_children_that_end_at_once_starves_no_timer_or_socket() {
    on_both(|| {
        let (mut near, mut far) = socket_pair()?;
        spawn_local(|| while spawn(|| ()).is_ok_and(|child| child.join().is_ok()) {})?;
        spawn_local(|| while scope(|scope| scope.spawn(|| ()).is_ok()) {})?;
        spawn_local(move || time::sleep(MOMENT).map(|()| near.write_all(b"abc")))?;
        assert_eq!(far.read(&mut [0; 8])?, 3);
        Ok(())
    });
}
