//! An unrelated client, which publishes one confirmed byte every 5 ms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::Message;
use plainsail_benches::amqp::as_client;
use plainsail_benches::process::exact_cpu_time;

use crate::brokers::Target;

const QUEUE: &str = "bystander";
const PAUSE: Duration = Duration::from_millis(5);

pub struct Bystander {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Result<Duration>>,
}

impl Bystander {
    pub fn start(target: &Target) -> Bystander {
        let (target, is_over) = (target.clone(), Arc::new(AtomicBool::new(false)));
        let has_to_stop = is_over.clone();
        let thread = thread::spawn(move || as_client(move || publish(&target, &has_to_stop)));
        Bystander { is_over, thread }
    }

    /// Returns the most CPU time that the broker spent while one confirm was awaited.
    pub fn stop(self) -> Result<Duration> {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.join().expect("it does not panic")
    }
}

fn publish(target: &Target, is_over: &AtomicBool) -> Result<Duration> {
    let (channel, mut worst) = (target.channel()?, Duration::ZERO);
    channel.declare_queue(QUEUE)?;
    channel.enable_confirms(1)?;
    while !is_over.load(Ordering::Relaxed) {
        let before = exact_cpu_time(target.pid);
        channel.publish_confirmed(Message::to_queue(QUEUE, b"p"))?;
        // A reading fails if one of the broker's threads ends meanwhile.
        if let (Ok(before), Ok(after)) = (before, exact_cpu_time(target.pid)) {
            worst = worst.max(after.saturating_sub(before));
        }
        time::sleep(PAUSE)?;
    }
    channel.delete_queue(QUEUE)?;
    Ok(worst)
}
