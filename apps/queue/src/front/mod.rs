//! The front ends, which turn a protocol into work for the broker. None imports another.

pub mod amqp;
pub mod http;
mod limits;
pub mod relay;
mod turnstile;
