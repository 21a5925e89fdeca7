//! The end of a runtime, and several runtimes at once.

use std::io::{self, Read};
use std::thread;

use plainsail::sync::channel;
use plainsail::{Runtime, scope, shield, time};

use crate::{Counter, FOR_EVER, MOMENT, socket_pair, with_each_builder};

#[test]
fn shutdown_runs_the_destructors_of_every_parked_coroutine() {
    with_each_builder(|builder| {
        let runtime = builder.build()?;
        let (parked, dropped) = (Counter::default(), Counter::default());
        let waits: [fn() -> io::Result<()>; 4] = [
            || Ok(time::sleep(FOR_EVER)?),
            || socket_pair().and_then(|(mut near, _far)| near.read_exact(&mut [0])),
            || scope(|scope| scope.spawn(|| time::sleep(FOR_EVER)).map(drop)),
            || Ok(time::sleep(FOR_EVER).or_else(|_| shield(|| time::sleep(MOMENT)))?),
        ];
        for wait in waits.repeat(25) {
            let (parked, dropped) = (parked.clone(), dropped.clone());
            runtime.handle().spawn(move || {
                let _on_this_stack = dropped.add_on_drop();
                parked.add();
                wait()
            })?;
        }
        parked.wait_for(100)?;
        assert_eq!(dropped.get(), 0);
        drop(runtime);
        assert_eq!(dropped.get(), 100);
        Ok(())
    });
}

#[test]
fn a_spawn_that_races_with_shutdown_is_run_or_refused() {
    with_each_builder(|builder| {
        for round in 0..50 {
            let runtime = builder.clone().build()?;
            let (handle, ran) = (runtime.handle().clone(), Counter::default());
            let report = ran.clone();
            let spawner = thread::spawn(move || {
                let spawn_one = || {
                    let report = report.clone();
                    handle.spawn(move || report.add()).ok()
                };
                std::iter::from_fn(spawn_one).map(|child| child.join().unwrap()).count()
            });
            ran.wait_for(round % 3)?;
            drop(runtime);
            assert_eq!(spawner.join().unwrap(), ran.get());
        }
        Ok(())
    });
}

#[test]
fn runtimes_talk_to_each_other_and_end_separately() {
    with_each_builder(|builder| {
        let (first, second) = (builder.clone().build()?, builder.build()?);
        let ((ask, questions), (answer, answers)) = (channel::<u32>(1), channel::<u32>(1));
        let doubler =
            first.handle().spawn(move || questions.iter().all(|n| answer.send(n * 2).is_ok()))?;
        let ask = second.run(move || {
            for number in 0..1000 {
                ask.send(number)?;
                assert_eq!(answers.recv()?, number * 2);
            }
            io::Result::Ok(ask)
        })?;
        drop(first);
        assert!(doubler.is_finished() && ask.is_closed());
        second.run(|| Ok(time::sleep(MOMENT)?))
    });
}

#[test]
fn a_later_runtime_cannot_change_the_stack_size() {
    let _first = Runtime::builder().threads(1).build().unwrap();
    let error = Runtime::builder().stack_bytes(2 << 20).build().unwrap_err();
    assert!(error.to_string().contains("1048576 bytes"), "{error}");
}
