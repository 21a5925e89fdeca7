//! `bench`: fills a queue, then moves its messages to another in transactions.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use plainsail::time;
use plainsail_queue::client::{Client, Kind};
use serde_json::json;

use crate::cli::{interrupt, output};

const CALL_BYTES_MAX: u64 = 2 << 20;

#[derive(clap::Args)]
pub struct Bench {
    /// How many messages to push, and then to move
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    messages: u64,
    /// Clients at work at once
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u64).range(1..=256))]
    workers: u64,
    /// Messages in each push and each commit
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=10_000))]
    batch: u64,
    /// Bytes in each body
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u64).range(0..=CALL_BYTES_MAX))]
    size: u64,
    /// End each of the two phases after this long, even with messages left
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
}

impl Bench {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        ensure!(
            self.batch * self.size <= CALL_BYTES_MAX,
            "--batch times --size may be at most {CALL_BYTES_MAX}"
        );
        // Nothing is made, or has to be cleaned up, if the server cannot be used.
        interrupt::drop_orphans(client)?;
        let name = interrupt::temporary_name();
        let queues = [format!("{name}-in"), format!("{name}-out")];
        let transactions: Vec<_> = (0..self.workers).map(|at| format!("{name}-{at}")).collect();
        interrupt::until_signal(|| {
            let outcome = self.measure(client, &queues, &transactions, json);
            transactions.iter().for_each(|name| interrupt::drop_temporary(client, name));
            let dropped =
                queues.each_ref().map(|name| interrupt::finish(|| client.drop_queue(name)));
            outcome?;
            Ok(dropped.into_iter().collect::<Result<(), _>>()?)
        })
    }

    fn measure(
        &self,
        client: &Client,
        [source, target]: &[String; 2],
        transactions: &[String],
        json: bool,
    ) -> Result<()> {
        for queue in [source, target] {
            interrupt::finish(|| client.create_queue(queue, Kind::Work))?;
        }
        let mut workers = Vec::new();
        for name in transactions {
            interrupt::finish(|| client.create_transaction(name, &[target], &[source]))?;
            workers.push(client.take_over(name)?);
        }

        let (body, claimed) = ("x".repeat(self.size as usize), AtomicU64::new(0));
        let pushed = self.phase("push", json, &mut workers, |_| {
            let left = self.messages.saturating_sub(claimed.fetch_add(self.batch, Relaxed));
            let count = left.min(self.batch);
            if count > 0 {
                client.push(source, (0..count).map(|_| body.as_str()))?;
            }
            Ok(count)
        })?;
        let moved = self.phase("move", json, &mut workers, |worker| {
            worker.round(|round| {
                let messages = round.pull(self.batch, Duration::ZERO)?;
                for message in &messages {
                    round.push(target, message.bytes().into_owned())?;
                }
                Ok(messages.len() as u64)
            })
        })?;

        for (queue, expected) in [(source, pushed.saturating_sub(moved)), (target, moved)] {
            let held: u64 = client.queues(Some(queue))?.iter().map(|queue| queue.messages).sum();
            ensure!(
                held == expected,
                "{queue:?} holds {held} messages, and should hold {expected}"
            );
        }
        Ok(())
    }

    /// Each worker repeats `step` until that handles no message, or time is up. Prints the figures,
    /// and returns the number of messages.
    fn phase<W: Send>(
        &self,
        name: &str,
        json: bool,
        workers: &mut [W],
        step: impl Fn(&mut W) -> Result<u64> + Sync,
    ) -> Result<u64> {
        let started = time::now();
        let repeat = |worker: &mut W| -> Result<Vec<(Duration, u64)>> {
            let mut steps = Vec::new();
            loop {
                let began = time::now();
                let count = step(worker)?;
                steps.extend((count > 0).then(|| (time::now() - began, count)));
                if count == 0 || (time::now() - started).as_secs() >= self.seconds {
                    return Ok(steps);
                }
            }
        };
        let mut steps = plainsail::scope(|scope| -> Result<_> {
            let spawned = workers.iter_mut().map(|worker| scope.spawn(|| repeat(worker)));
            let mut steps = Vec::new();
            for handle in spawned.collect::<io::Result<Vec<_>>>()? {
                steps.extend(handle.join().map_err(io::Error::from)??);
            }
            Ok(steps)
        })?;
        let seconds = (time::now() - started).as_secs_f64();

        steps.sort_unstable();
        let messages: u64 = steps.iter().map(|(_, count)| count).sum();
        let [rate, commits] = [messages, steps.len() as u64].map(|count| count as f64 / seconds);
        let [median, p99] = [50, 99].map(|percent| {
            steps.get(steps.len() * percent / 100).map_or(0.0, |step| step.0.as_secs_f64() * 1e3)
        });
        output::lines([match json {
            true => output::json(&json!({
                "phase": name, "messages": messages, "seconds": seconds, "messages_per_second": rate,
                "commits_per_second": commits, "median_ms": median, "p99_ms": p99,
            })),
            false => format!(
                "{name}: {messages} messages in {seconds:.2} s, {rate:.0} messages/s, \
                 {commits:.0} commits/s, median {median:.2} ms, p99 {p99:.2} ms"
            ),
        }])?;
        Ok(messages)
    }
}
