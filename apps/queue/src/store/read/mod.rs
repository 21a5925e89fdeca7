//! Reading the log: all of its tail at a start, and then messages a page at a time.

pub mod cache;
pub mod fetch;
mod lent;
pub mod loaded;
pub mod loans;
mod pages;
pub mod recover;
