//! The rows of `runtime-bench`, on Plainsail with default settings.

#[path = "../../../src/runtime/trial.rs"]
mod trial;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use plainsail::sync::{Broadcast, Mutex, Semaphore, channel};
use plainsail::{JoinHandle, Runtime, blocking, fs, scope, select, spawn, time, yield_now};

type Outcome = io::Result<()>;

fn main() -> Outcome {
    let runtime = Runtime::builder().build()?;
    trial::answer(|row, count| {
        let row = row.to_owned();
        let timed =
            move || io::Result::Ok(trial::timed(|| run(&row, count).expect("the row runs")));
        runtime.run(timed).expect("the runtime runs")
    });
    Ok(())
}

fn join(tasks: impl IntoIterator<Item = io::Result<JoinHandle<Outcome>>>) -> Outcome {
    Vec::from_iter(tasks).into_iter().try_for_each(|task| task?.join()?)
}

fn run(row: &str, count: u64) -> Outcome {
    match row {
        "spawn" => {
            for number in 0..count {
                assert_eq!(spawn(move || number)?.join()?, number);
            }
            Ok(())
        }
        "sleepers" => {
            join((0..count).map(|_| spawn(|| Ok(time::sleep(Duration::from_millis(100))?))))
        }
        "ping-pong" => ping_pong(count, false),
        "timeout" => ping_pong(count, true),
        "senders" => {
            let (sender, receiver) = channel(1024);
            for sender in vec![sender; 4] {
                spawn(move || (0..count / 4).try_for_each(|number| sender.send(number)))?;
            }
            assert_eq!(receiver.iter().count() as u64, count);
            Ok(())
        }
        "select" => {
            let ((left, lefts), (right, rights)) = (channel(64), channel(64));
            for sender in [left.clone(), right.clone()] {
                spawn(move || (0..count / 2).try_for_each(|number| sender.send(number)))?;
            }
            for _ in 0..count {
                select! { recv(lefts) -> number => number, recv(rights) -> number => number, }??;
            }
            Ok(())
        }
        "mutex" => {
            let total = Arc::new(Mutex::new(0));
            join(vec![total.clone(); 16].into_iter().map(|total| {
                spawn(move || {
                    Ok((0..count / 16).try_for_each(|_| total.lock().map(|mut it| *it += 1))?)
                })
            }))?;
            assert_eq!(*total.lock()?, count);
            Ok(())
        }
        "semaphore" => join(vec![Semaphore::new(4); 16].into_iter().map(|permits| {
            let hold = move |_| permits.acquire().and_then(|_permit| yield_now());
            spawn(move || Ok((0..count / 16).try_for_each(hold)?))
        })),
        "broadcast" => broadcast(count / 1000),
        "scope-3" => fan_out(count, 3),
        "scope-100" => fan_out(count, 100),
        "blocking" => (0..count).try_for_each(|number| Ok(blocking(|| number).map(drop)?)),
        "file" => (0..count).try_for_each(|_| fs::read("Cargo.toml").map(drop)),
        "uneven" => join((0..count).map(|number| {
            let step = move |_| {
                trial::compute(number);
                yield_now()
            };
            spawn(move || Ok((0..20).try_for_each(step)?))
        })),
        _ => Err(io::Error::other("no such row")),
    }
}

fn ping_pong(count: u64, has_timeout: bool) -> Outcome {
    let ((ping, pings), (pong, pongs)) = (channel(1), channel(1));
    let answer = move || Ok(pings.iter().try_for_each(|number| pong.send(number))?);
    let ask = move || {
        for number in 0..count {
            ping.send(number)?;
            let reply = match has_timeout {
                true => time::timeout(Duration::from_secs(10), || pongs.recv()),
                false => pongs.recv(),
            };
            assert_eq!(reply?, number);
        }
        Ok(())
    };
    join([spawn(answer), spawn(ask)])
}

fn broadcast(rounds: u64) -> Outcome {
    let (news, (confirm, confirmations)) = (Broadcast::new(16), channel(1000));
    for confirm in vec![confirm; 1000] {
        let values = news.subscribe();
        spawn(move || values.iter().try_for_each(|round| confirm.send(round)))?;
    }
    for round in 0..rounds {
        news.send(round);
        for _ in 0..1000 {
            assert_eq!(confirmations.recv()?, round);
        }
    }
    Ok(())
}

fn fan_out(count: u64, width: usize) -> Outcome {
    for _ in 0..count / width as u64 {
        let mut results = vec![0; width];
        scope(|scope| {
            results.iter_mut().try_for_each(|result| scope.spawn(|| *result = 1).map(drop))
        })?;
        assert_eq!(results.iter().sum::<usize>(), width);
    }
    Ok(())
}
