//! Writing the log, and freeing what it no longer needs.

pub mod housekeeper;
pub mod journal;
mod rewrite;
pub mod room;
pub mod writer;
