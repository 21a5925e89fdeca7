//! What front ends and the broker say to each other.

mod by_number;
mod claims;
mod commands;
mod inbound;
mod notices;
mod wait;

pub use by_number::ByNumber;
pub use claims::{Claim, Pool};
pub use commands::*;
pub use inbound::{Account, Charge, Credit, Inbound, Standing};
pub use notices::*;
pub use wait::{AwaitedDeadLetters, Halt, Wait};
