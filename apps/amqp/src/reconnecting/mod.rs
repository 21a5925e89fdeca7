//! A publisher and a consumer that outlast their connections. Neither has a buffer or a coroutine of
//! its own: the call that finds the connection lost makes the next one.

mod broker;
mod publisher;
mod subscription;

pub use broker::Broker;
pub use publisher::Publisher;
pub use subscription::{Job, Subscription};
