//! AMQP 0-9-1 as RabbitMQ speaks it: the [`wire`] format, and a client on Plainsail coroutines.
//!
//! ```no_run
//! use plainsail_amqp::{Connection, Message};
//!
//! fn main() -> plainsail_amqp::Result<()> {
//!     plainsail::run(|| {
//!         let connection = Connection::open("amqp://guest:guest@127.0.0.1:5672")?;
//!         let channel = connection.channel()?;
//!         channel.declare_queue("orders")?;
//!         channel.enable_confirms(1000)?;
//!         channel.publish_confirmed(Message::to_queue("orders", b"two teapots"))?;
//!
//!         if let Some(order) = channel.consume("orders")?.recv()? {
//!             println!("{}", String::from_utf8_lossy(order.body()));
//!             channel.ack(order.tag())?;
//!         }
//!         connection.close()
//!     })
//! }
//! ```
//!
//! A [`Connection`] ends with its socket. For a service that has to outlast its broker, start from a
//! [`Broker`].
//!
//! A call that can park says so, and **no other does**; nor does dropping anything. To limit how long
//! a call parks, wrap it in [`plainsail::time::timeout`].

#![forbid(unsafe_code)]

mod client;
mod reconnecting;
pub mod wire;

pub use client::{
    AckMode, Binding, Channel, Connection, ConsumeOptions, Consumer, Delivery, Error,
    ExchangeOptions, Message, Properties, QueueInfo, QueueOptions, Reply, Result, Returned,
};
pub use reconnecting::{Broker, Job, Publisher, Subscription};
