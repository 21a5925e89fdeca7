//! How long one confirm takes, and how long a message takes from its publisher to its consumer.

use std::io::{self, Read, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plainsail_amqp::Message;
use plainsail_benches::amqp::{as_client, connect};
use plainsail_benches::process::cpu_time;
use plainsail_benches::stats::{median, percentile};

use crate::bare::Relay;
use crate::brokers::{Brokers, Target};
use crate::flows;
use crate::table::{Contender, Pace, Sample, Table, figure};

const QUEUE: &str = "latency";
const BODY_BYTES: usize = 256;
const WARM_UP: Duration = Duration::from_millis(500);

pub fn confirm(brokers: &Brokers, pace: Pace) -> Result<Table> {
    let mut contenders =
        brokers.contenders(3, |target| confirm_one_by_one(target.clone(), pace.duration));
    contenders.push(bare(|| relay_one_by_one(brokers.folder(), pace.duration)));
    Table::measure("One publisher awaiting each confirm", "Median µs", pace, contenders)
}

fn bare<'a>(run: impl Fn() -> Result<Sample> + 'a) -> Contender<'a> {
    let name = "A bare overwrite, sync and round trip".into();
    Contender { name, syncs: true, run: Box::new(run) }
}

fn relay_one_by_one(folder: &Path, duration: Duration) -> Result<Sample> {
    let mut relay = Relay::start(folder)?;
    let (started, mut body, mut micros) = (Instant::now(), [7; BODY_BYTES], Vec::new());
    while started.elapsed() < duration {
        let sent = Instant::now();
        relay.client.write_all(&body)?;
        relay.client.read_exact(&mut body)?;
        micros.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(Sample { value: median(&micros), cpu_micros: relay.stop(micros.len())? })
}

fn confirm_one_by_one(target: Target, duration: Duration) -> Result<Sample> {
    as_client(move || {
        let (connection, channel) = connect(target.address)?;
        channel.declare_queue_with(QUEUE, target.queue_type.options())?;
        channel.enable_confirms(1)?;
        let (started, cpu, mut micros) = (Instant::now(), cpu_time(target.pid)?, Vec::new());
        while started.elapsed() < duration {
            let sent = Instant::now();
            channel.publish_confirmed(Message::to_queue(QUEUE, &[7; BODY_BYTES]))?;
            micros.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        let cpu_micros = (cpu_time(target.pid)? - cpu).as_secs_f64() * 1e6 / micros.len() as f64;
        ensure!(channel.delete_queue(QUEUE)? as usize == micros.len(), "messages are missing");
        connection.close()?;
        Ok(Sample { value: median(&micros), cpu_micros })
    })
}

pub fn delivery(brokers: &Brokers, pace: Pace) -> Result<Table> {
    ensure!(brokers.targets.len() > 1, "RabbitMQ sets its rate, so it cannot run alone");
    let mut rates =
        brokers.targets[1..].iter().map(|target| flows::flow(target, &flows::workload(pace)));
    let rate = rates.try_fold(0.0, |top, sample| sample.map(|it| it.value.max(top)))? / 2.0;
    let mut contenders =
        brokers.contenders(3, |target| deliver_steadily(target.clone(), rate, pace.duration));
    contenders.push(bare(|| relay_steadily(brokers.folder(), rate, pace.duration)));
    Table::measure(
        format!("Publish to delivery at {} messages/s", figure(rate)),
        "p99 µs",
        pace,
        contenders,
    )
}

/// A message's time counts from when it was due to be sent, so a publisher that is held up hides nothing.
#[derive(Clone, Copy)]
struct Schedule {
    started: Instant,
    rate: f64,
    count: usize,
}

impl Schedule {
    fn start(rate: f64, duration: Duration) -> Schedule {
        let count = ((WARM_UP + duration).as_secs_f64() * rate) as usize;
        Schedule { started: Instant::now(), rate, count }
    }

    fn due(self, number: usize) -> Instant {
        self.started + Duration::from_secs_f64(number as f64 / self.rate)
    }

    /// Blocks the thread, whose sleeps are finer than a coroutine's millisecond.
    fn send_all<E>(self, mut send: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut body = [7; BODY_BYTES];
        (0..self.count).try_for_each(|number| {
            thread::sleep(self.due(number).saturating_duration_since(Instant::now()));
            body[..8].copy_from_slice(&number.to_le_bytes());
            send(&body)
        })
    }

    /// Returns the 99th percentile in microseconds. `receive` gives the start of the next body.
    fn receive_all(self, mut receive: impl FnMut() -> Result<[u8; 8]>) -> Result<f64> {
        let mut micros = Vec::with_capacity(self.count);
        for number in 0..self.count {
            ensure!(receive()? == number.to_le_bytes(), "message {number} is missing");
            if self.due(number) >= self.started + WARM_UP {
                micros.push(self.due(number).elapsed().as_secs_f64() * 1e6);
            }
        }
        Ok(percentile(&micros, 0.99))
    }
}

fn relay_steadily(folder: &Path, rate: f64, duration: Duration) -> Result<Sample> {
    let relay = Relay::start(folder)?;
    let (mut writer, mut reader) = (relay.client.try_clone()?, io::BufReader::new(&relay.client));
    let schedule = Schedule::start(rate, duration);
    let publisher = thread::spawn(move || schedule.send_all(|body| writer.write_all(body)));
    let value = schedule.receive_all(|| {
        let mut body = [0; BODY_BYTES];
        reader.read_exact(&mut body)?;
        Ok(body[..8].try_into()?)
    })?;
    publisher.join().expect("it does not panic")?;
    Ok(Sample { value, cpu_micros: relay.stop(schedule.count)? })
}

fn deliver_steadily(target: Target, rate: f64, duration: Duration) -> Result<Sample> {
    as_client(move || {
        let ((consuming, reader), (publishing, writer)) =
            (connect(target.address)?, connect(target.address)?);
        reader.declare_queue_with(QUEUE, target.queue_type.options())?;
        reader.set_prefetch(1000)?;
        writer.enable_confirms(1000)?;
        let (consumer, cpu) = (reader.consume(QUEUE)?, cpu_time(target.pid)?);
        let schedule = Schedule::start(rate, duration);
        let publisher = plainsail::spawn_blocking(move || {
            schedule.send_all(|body| writer.publish(Message::to_queue(QUEUE, body)).map(drop))?;
            writer.wait_for_confirms()
        })?;
        let value = schedule.receive_all(|| {
            let delivery = consumer.recv()?.context("the consumer was cancelled")?;
            reader.ack(delivery.tag())?;
            Ok(*delivery.body().first_chunk().context("a body is cut short")?)
        })?;
        publisher.join()??;
        let cpu_micros = (cpu_time(target.pid)? - cpu).as_secs_f64() * 1e6 / schedule.count as f64;
        reader.delete_queue(QUEUE)?;
        publishing.close().and(consuming.close())?;
        Ok(Sample { value, cpu_micros })
    })
}
