//! What front ends and the broker say to each other.

mod commands;
mod notices;
mod wait;

pub use commands::*;
pub use notices::*;
pub use wait::{AwaitedDeadLetters, Halt, Wait};
