//! The rows of `runtime-bench` that may's own scheduler can run. Its channels are unbounded.

#[path = "../../../src/runtime/trial.rs"]
mod trial;

use std::sync::Arc;
use std::time::Duration;

use may::coroutine::{JoinHandle, scope, yield_now};
use may::go;
use may::sync::mpsc::channel;
use may::sync::{Mutex, Semphore};

fn main() {
    trial::answer(|row, count| {
        let row = row.to_owned();
        go!(move || trial::timed(|| run(&row, count))).join().unwrap()
    });
}

fn join(tasks: impl IntoIterator<Item = JoinHandle<()>>) {
    Vec::from_iter(tasks).into_iter().for_each(|task| task.join().unwrap());
}

fn run(row: &str, count: u64) {
    match row {
        "spawn" => {
            (0..count).for_each(|number| assert_eq!(go!(move || number).join().unwrap(), number))
        }
        "ping-pong" => ping_pong(count, false),
        "timeout" => ping_pong(count, true),
        "senders" => {
            let (sender, receiver) = channel();
            for sender in vec![sender; 4] {
                go!(move || (0..count / 4).try_for_each(|number| sender.send(number)));
            }
            assert_eq!(receiver.iter().count() as u64, count);
        }
        "mutex" => {
            let total = Arc::new(Mutex::new(0));
            join(vec![total.clone(); 16].into_iter().map(|total| {
                go!(move || (0..count / 16).for_each(|_| *total.lock().unwrap() += 1))
            }));
            assert_eq!(*total.lock().unwrap(), count);
        }
        "semaphore" => {
            let permits = Arc::new(Semphore::new(4));
            join(vec![permits; 16].into_iter().map(|permits| {
                go!(move || for _ in 0..count / 16 {
                    permits.wait();
                    yield_now();
                    permits.post();
                })
            }));
        }
        "broadcast" => broadcast(count / 1000),
        "scope-3" => fan_out(count, 3),
        "scope-100" => fan_out(count, 100),
        "uneven" => join((0..count).map(|number| {
            go!(move || for _ in 0..20 {
                trial::compute(number);
                yield_now();
            })
        })),
        _ => panic!("no such row"),
    }
}

fn ping_pong(count: u64, has_timeout: bool) {
    let ((ping, pings), (pong, pongs)) = (channel(), channel());
    let answer = move || pings.iter().for_each(|number| pong.send(number).unwrap());
    let ask = move || {
        for number in 0..count {
            ping.send(number).unwrap();
            let reply = match has_timeout {
                true => pongs.recv_timeout(Duration::from_secs(10)).ok(),
                false => pongs.recv().ok(),
            };
            assert_eq!(reply, Some(number));
        }
    };
    join([go!(answer), go!(ask)]);
}

fn broadcast(rounds: u64) {
    let (confirm, confirmations) = channel();
    let subscribers = Vec::from_iter(vec![confirm; 1000].into_iter().map(|confirm| {
        let (subscriber, values) = channel();
        go!(move || values.iter().try_for_each(|round| confirm.send(round)));
        subscriber
    }));
    for round in 0..rounds {
        subscribers.iter().for_each(|subscriber| subscriber.send(round).unwrap());
        assert!(confirmations.iter().take(1000).all(|confirmed| confirmed == round));
    }
}

fn fan_out(count: u64, width: usize) {
    for _ in 0..count / width as u64 {
        let mut results = vec![0; width];
        scope(|scope| {
            for result in &mut results {
                go!(scope, || *result = 1);
            }
        });
        assert_eq!(results.iter().sum::<usize>(), width);
    }
}
