//! The rows of `runtime-bench`, on tokio with default settings.

#[path = "../../../src/runtime/trial.rs"]
mod trial;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, broadcast, mpsc};
use tokio::task::{JoinHandle, spawn_blocking, yield_now};
use tokio::{fs, select, spawn, time};

fn main() -> std::io::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    // A row is a task, as the thread that calls `block_on` is no worker.
    trial::answer(|row, count| {
        trial::timed(|| runtime.block_on(runtime.spawn(run(row.to_owned(), count))).unwrap())
    });
    Ok(())
}

async fn join(tasks: impl IntoIterator<Item = JoinHandle<()>>) {
    for task in Vec::from_iter(tasks) {
        task.await.unwrap();
    }
}

fn send_all(sender: mpsc::Sender<u64>, count: u64) {
    spawn(async move {
        for number in 0..count {
            sender.send(number).await.unwrap();
        }
    });
}

async fn run(row: String, count: u64) {
    match row.as_str() {
        "spawn" => {
            for number in 0..count {
                assert_eq!(spawn(async move { number }).await.unwrap(), number);
            }
        }
        "sleepers" => {
            join((0..count).map(|_| spawn(async { time::sleep(Duration::from_millis(100)).await })))
                .await
        }
        "ping-pong" => ping_pong(count, false).await,
        "timeout" => ping_pong(count, true).await,
        "senders" => {
            let (sender, mut receiver) = mpsc::channel(1024);
            vec![sender; 4].into_iter().for_each(|sender| send_all(sender, count / 4));
            for _ in 0..count {
                receiver.recv().await.unwrap();
            }
        }
        "select" => {
            let ((left, mut lefts), (right, mut rights)) = (mpsc::channel(64), mpsc::channel(64));
            [left.clone(), right.clone()]
                .into_iter()
                .for_each(|sender| send_all(sender, count / 2));
            for _ in 0..count {
                select! { number = lefts.recv() => number, number = rights.recv() => number }
                    .unwrap();
            }
        }
        "mutex" => {
            let total = Arc::new(Mutex::new(0));
            join(Vec::from_iter((0..16).map(|_| spawn(add(total.clone(), count / 16))))).await;
            assert_eq!(*total.lock().await, count);
        }
        "semaphore" => {
            let permits = Arc::new(Semaphore::new(4));
            join(Vec::from_iter((0..16).map(|_| spawn(hold(permits.clone(), count / 16))))).await;
        }
        "broadcast" => broadcast(count / 1000).await,
        "scope-3" => fan_out(count, 3).await,
        "scope-100" => fan_out(count, 100).await,
        "blocking" => {
            for number in 0..count {
                spawn_blocking(move || number).await.unwrap();
            }
        }
        "file" => {
            for _ in 0..count {
                fs::read("Cargo.toml").await.unwrap();
            }
        }
        "uneven" => join((0..count).map(|number| spawn(compute(number)))).await,
        _ => panic!("no such row"),
    }
}

async fn add(total: Arc<Mutex<u64>>, times: u64) {
    for _ in 0..times {
        *total.lock().await += 1;
    }
}

async fn hold(permits: Arc<Semaphore>, times: u64) {
    for _ in 0..times {
        let _permit = permits.acquire().await.unwrap();
        yield_now().await;
    }
}

async fn compute(number: u64) {
    for _ in 0..20 {
        trial::compute(number);
        yield_now().await;
    }
}

async fn ping_pong(count: u64, has_timeout: bool) {
    let ((ping, mut pings), (pong, mut pongs)) = (mpsc::channel(1), mpsc::channel(1));
    let answer = async move {
        while let Some(number) = pings.recv().await {
            pong.send(number).await.unwrap();
        }
    };
    let ask = async move {
        for number in 0..count {
            ping.send(number).await.unwrap();
            let reply = match has_timeout {
                true => time::timeout(Duration::from_secs(10), pongs.recv()).await.unwrap(),
                false => pongs.recv().await,
            };
            assert_eq!(reply, Some(number));
        }
    };
    join([spawn(answer), spawn(ask)]).await;
}

async fn broadcast(rounds: u64) {
    let (news, (confirm, mut confirmations)) = (broadcast::Sender::new(16), mpsc::channel(1000));
    for confirm in vec![confirm; 1000] {
        let mut values = news.subscribe();
        spawn(async move {
            while let Ok(round) = values.recv().await {
                confirm.send(round).await.unwrap();
            }
        });
    }
    for round in 0..rounds {
        news.send(round).unwrap();
        for _ in 0..1000 {
            assert_eq!(confirmations.recv().await, Some(round));
        }
    }
}

async fn fan_out(count: u64, width: u64) {
    for _ in 0..count / width {
        let mut sum = 0;
        for child in Vec::from_iter((0..width).map(|_| spawn(async { 1 }))) {
            sum += child.await.unwrap();
        }
        assert_eq!(sum, width);
    }
}
