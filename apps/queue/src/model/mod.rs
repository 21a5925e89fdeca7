//! The things that the broker and its front ends talk about. Nothing here has state or does I/O.

pub mod arguments;
mod deaths;
mod definitions;
pub mod documents;
mod error;
mod item;
mod keys;
mod level;
mod message;
mod policy;
pub mod rules;
pub mod streams;
pub mod transactions;

pub use deaths::{DeadLettering, History, Reason};
pub use definitions::*;
pub use error::{Error, Fault};
pub use item::{InMemory, Item, Order, Stamp};
pub use keys::*;
pub use level::Level;
pub use message::{Message, REPLY_TO, TTL_MS_MAX, flags, is_reply_address};
pub use policy::{AppliedPolicies, Policy, PolicyDefinition, Tier};
pub use rules::{Kind, Overflow, Rules};
pub use transactions::TransactionDefinition;

/// The version whose behaviour and API we follow. Clients and tools choose their requests by it.
pub const RABBITMQ_VERSION: &str = "4.2.0";
