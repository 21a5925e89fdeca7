//! Writing the log, and freeing what it no longer needs.

pub mod appender;
pub mod gathering;
pub mod housekeeper;
pub mod journal;
pub mod rewrite;
pub mod room;
pub mod writer;
