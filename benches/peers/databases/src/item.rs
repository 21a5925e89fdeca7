//! What every server of the database benchmark reads.

use std::sync::atomic::{AtomicU32, Ordering};

pub const QUERY: &str = "SELECT id, price FROM items WHERE id = $1";
pub const CONNECTIONS: usize = 16;
pub const MANY: usize = 20;

#[derive(serde::Serialize)]
pub struct Item {
    pub id: i32,
    pub price: i32,
}

/// Ids have five digits, so that responses have one size.
pub fn next_id() -> i32 {
    static ASKED: AtomicU32 = AtomicU32::new(0);
    10_000 + (ASKED.fetch_add(7919, Ordering::Relaxed) % 10_000) as i32
}
