//! Which thread a coroutine starts on.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use plainsail::net::{TcpListener, TcpStream};
use plainsail::sync::channel;
use plainsail::{scope, spawn, spawn_local, time, yield_now};

use crate::{MOMENT, on_both, settle, spawn_afar, with_each_builder};

fn here() -> ThreadId {
    thread::current().id()
}

/// The kernel may hold a thread up at any moment, and the other then rightly takes its work.
fn usually(check: impl Fn() -> io::Result<bool>) -> io::Result<()> {
    let tries = (0..9).map(|_| check()).collect::<io::Result<Vec<_>>>()?;
    assert!(tries.iter().filter(|&&has_held| has_held).count() > 4, "{tries:?}");
    Ok(())
}

#[test]
fn short_lived_children_stay_with_their_parent() {
    on_both(|| {
        let mut stayed = 0;
        for _ in 0..2000 {
            stayed += usize::from(spawn(here)?.join()? == here());
        }
        assert!(stayed > 1500, "{stayed}");
        Ok(())
    });
}

#[test]
fn an_idle_thread_takes_what_a_held_thread_has_not_started() {
    on_both(|| {
        for _ in 0..3 {
            assert_ne!(spawn_afar(here)?.join()?, here());
        }
        // Some of these are dealt to the other thread, and all end up there.
        let (report, reports) = mpsc::channel();
        scope(|scope| {
            (0..50).try_for_each(|_| scope.spawn(|| report.send(here())).map(drop))?;
            assert!(reports.iter().take(50).all(|thread| thread != here()));
            Ok(())
        })
    });
}

#[test]
fn two_workers_that_begin_by_waiting_get_a_thread_each() {
    with_each_builder(|builder| {
        usually(|| {
            builder.clone().build()?.run(|| {
                let (_jobs, next_job) = channel::<()>(1);
                let work = || time::timeout(MOMENT, || next_job.recv()).map_err(|_| here());
                scope(|scope| {
                    let [first, second] = [(); 2].map(|()| scope.spawn(work));
                    Ok(first?.join()? != second?.join()?)
                })
            })
        })
    });
}

#[test]
fn children_that_wait_and_then_compute_use_a_thread_that_was_busy_a_moment_ago() {
    on_both(|| {
        let hold = || thread::sleep(MOMENT * 3);
        usually(|| {
            spawn_afar(move || (0..2).for_each(|_| hold()))?.join()?;
            time::sleep(MOMENT / 5)?;
            let work = || time::sleep(MOMENT / 10).map(|()| hold()).map(|()| here());
            scope(|scope| {
                let [first, second] = [(); 2].map(|()| scope.spawn(work));
                Ok(first?.join()? != second?.join()?)
            })
        })
    });
}

#[test]
fn the_stages_of_a_pipeline_do_not_all_share_a_thread() {
    with_each_builder(|builder| {
        usually(|| {
            builder.clone().build()?.run(|| {
                let stage = || time::sleep(MOMENT).map(|()| here());
                let stages = [spawn(stage)?, spawn(stage)?, spawn(stage)?];
                Ok(HashSet::<_>::from_iter(stages.map(|stage| stage.join().unwrap().unwrap()))
                    .len()
                    == 2)
            })
        })
    });
}

#[test]
fn a_thread_that_takes_work_from_a_held_one_still_serves_its_own() {
    on_both(|| {
        let (tick, ticks) = mpsc::channel();
        spawn_afar(move || while time::sleep(MOMENT / 10).is_ok() && tick.send(()).is_ok() {})?;
        let (report, reports) = mpsc::channel();
        for _ in 0..400 {
            let report = report.clone();
            spawn(move || {
                thread::sleep(MOMENT / 10);
                report.send(())
            })?;
        }
        // The other thread starts its own share in one go, and then takes the rest.
        assert_eq!(reports.iter().take(300).count(), 300);
        ticks.try_iter().for_each(drop);
        assert_eq!(reports.iter().take(100).count(), 100);
        assert!(ticks.try_iter().count() >= 2);
        Ok(())
    });
}

#[test]
fn a_thread_that_computes_passes_a_newcomer_on() {
    with_each_builder(|builder| {
        builder.build()?.run(|| {
            spawn_local(|| while yield_now().is_ok() {})?;
            settle()?;
            time::sleep(MOMENT * 6)?;
            assert_ne!(spawn(here)?.join()?, here());
            Ok(())
        })
    });
}

#[test]
fn two_connections_get_a_thread_each_even_after_many_short_ones() {
    with_each_builder(|builder| {
        let runtime = builder.build()?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, (report, reports)) = (listener.local_addr()?, mpsc::channel());
        runtime.handle().spawn(move || {
            listener.incoming().try_for_each(|stream| {
                let (stream, report) = (stream?, report.clone());
                let serve =
                    move || report.send(here()).map(|()| io::copy(&mut &stream, &mut &stream));
                spawn(serve).map(drop)
            })
        })?;
        for _ in 0..20 {
            let mut probe = TcpStream::connect(address)?;
            probe.write_all(b"x").and_then(|()| probe.read_exact(&mut [0]))?;
            reports.recv().unwrap();
        }
        usually(|| {
            thread::sleep(MOMENT * 6);
            let _clients = [TcpStream::connect(address)?, TcpStream::connect(address)?];
            Ok(reports.iter().take(2).collect::<HashSet<_>>().len() == 2)
        })
    });
}
