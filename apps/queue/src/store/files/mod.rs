//! The data folder, and each kind of file in it.

pub mod checkpoint;
pub mod error;
pub mod file;
pub mod folder;
pub mod index;
pub mod seal;
pub mod segment;
pub mod space;
