//! One publisher and one consumer, as fast as confirms and acks allow.

use anyhow::Result;
use plainsail_benches::amqp::{self, Workload};

use crate::brokers::{Brokers, Target};
use crate::table::{Contender, Pace, Sample, Table};
use crate::{bare, nats};

const LARGE_BYTES: u32 = 16 << 10;

pub fn workload(pace: Pace) -> Workload {
    Workload { warm_up: 0.5, duration: pace.duration.as_secs_f64(), ..Workload::default() }
}

pub fn large_workload(pace: Pace) -> Workload {
    Workload { size: LARGE_BYTES, backlog: 2000, ..workload(pace) }
}

pub fn flow(target: &Target, workload: &Workload) -> Result<Sample> {
    let report =
        amqp::run(&target.address.to_string(), target.queue_type, workload, Some(target.pid))?;
    let cpu_micros = report.broker_cpu_micros_per_message.unwrap_or(f64::NAN);
    Ok(Sample { value: report.messages_per_second, cpu_micros })
}

pub fn durable(brokers: &Brokers, pace: Pace) -> Result<Table> {
    let (workload, jet_stream) =
        (&workload(pace), &nats::JetStream::start(&brokers.folder().join("nats"))?);
    let mut contenders = brokers.contenders(3, |target| flow(target, workload));
    let run = Box::new(|| jet_stream.flow(workload));
    contenders.push(Contender { name: "NATS JetStream".into(), syncs: false, run });
    Table::measure("Durable flow, 256 B", "Messages/s", pace, contenders)
}

pub fn transient(brokers: &Brokers, pace: Pace) -> Result<Table> {
    let workload = &Workload { transient: true, ..workload(pace) };
    let mut contenders = brokers.contenders(2, |target| flow(target, workload));
    contenders.iter_mut().for_each(|contender| contender.syncs = false);
    Table::measure("Transient flow, 256 B", "Messages/s", pace, contenders)
}

pub fn large(brokers: &Brokers, pace: Pace) -> Result<Table> {
    let workload = &large_workload(pace);
    let in_megabytes =
        |sample: Sample| Sample { value: sample.value * f64::from(LARGE_BYTES) / 1e6, ..sample };
    let mut contenders = brokers.contenders(3, |target| flow(target, workload).map(in_megabytes));
    for (name, recycles) in
        [("Plain appends with syncs", false), ("Plain overwrites with syncs", true)]
    {
        let run = Box::new(move || {
            bare::write_sequentially(
                brokers.folder(),
                LARGE_BYTES as usize,
                recycles,
                pace.duration,
            )
            .map(in_megabytes)
        });
        contenders.push(Contender { name: name.into(), syncs: true, run });
    }
    Table::measure("Durable flow, 16 KiB", "MB/s", pace, contenders)
}
