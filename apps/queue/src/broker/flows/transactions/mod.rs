//! The flows of named transactions.

pub mod commit;
pub mod define;
pub mod pull;
pub(super) mod restore;
pub mod rounds;

pub(super) use define::{remove_transaction, remove_workers_of};
