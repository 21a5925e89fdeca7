//! From the outbox, through the queue, to a worker. A crash anywhere repeats a step and skips none.

use std::time::Duration;

use plainsail::{http::Result, server::Server};
use plainsail_amqp::{Broker, Message};

const QUEUE: &str = "shipping";

/// What this half needs of the database, so that it can run in the simulator too.
pub trait Books: Clone + Send + Sync + 'static {
    fn unsent(&self) -> Result<Vec<i64>>;
    fn mark_sent(&self, ids: &[i64]) -> Result<()>;
    /// Doing it again changes nothing.
    fn ship(&self, id: i64) -> Result<()>;
}

pub fn start(server: &mut Server, urls: &str, books: impl Books) -> Result<()> {
    let broker = Broker::new(urls)?.declaring(|channel| channel.declare_queue(QUEUE).map(drop));
    let (publisher, outbox) = (broker.publisher()?, books.clone());
    server.every(Duration::from_millis(100), "outbox", move || -> Result<()> {
        let ids = outbox.unsent()?;
        let bodies: Vec<_> = ids.iter().map(i64::to_string).collect();
        let messages = bodies.iter().map(|body| Message::to_queue(QUEUE, body.as_bytes()));
        publisher.publish_all(&messages.collect::<Vec<_>>())?;
        if ids.is_empty() { Ok(()) } else { outbox.mark_sent(&ids) }
    });
    server.job("shipping", move |stop| -> Result<()> {
        let mut jobs = broker.subscribe(QUEUE, 16);
        while let Some(job) = stop.until(|| jobs.recv())? {
            match serde_json::from_slice(job.body()) {
                Ok(id) => books.ship(id).and_then(|()| Ok(job.ack()?))?,
                Err(_) => job.reject()?,
            }
        }
        Ok(())
    });
    Ok(())
}
