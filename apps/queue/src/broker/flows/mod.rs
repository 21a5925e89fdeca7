//! What the broker does, as functions that read from top to bottom.
//!
//! A flow checks first and changes afterwards, so one that returns a [`Halt`](super::port::Halt) can be
//! run again. It cannot end the log's open batch, so all that it changes is atomic. Front ends call
//! the public ones that take a user.

pub mod accounts;
pub mod close;
pub(super) mod commit;
pub(super) mod consume;
pub mod declare;
pub mod delete;
pub(super) mod deliver;
pub mod import;
pub mod limits;
pub mod lookup;
mod overflow;
pub(super) mod pass_on;
pub mod policies;
pub(super) mod publish;
pub mod push;
pub mod relocate;
pub(super) mod requests;
pub(super) mod restore;
pub(super) mod settings;
pub(super) mod settle;
pub mod transactions;
pub mod vhosts;
