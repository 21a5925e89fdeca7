//! A first-come, first-served line that anyone can leave cheaply.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Line<T> {
    by_ticket: BTreeMap<u64, T>,
    tickets: BTreeMap<T, u64>,
    issued: u64,
}

impl<T: Copy + Ord> Line<T> {
    pub fn len(&self) -> usize {
        self.tickets.len()
    }

    /// One who is in line already keeps that place.
    pub fn insert_if_absent(&mut self, member: T) {
        self.tickets.entry(member).or_insert_with(|| {
            self.issued += 1;
            self.by_ticket.insert(self.issued, member);
            self.issued
        });
    }

    pub fn remove(&mut self, member: &T) {
        self.tickets.remove(member).map(|ticket| self.by_ticket.remove(&ticket));
    }

    pub fn pop_front(&mut self) -> Option<T> {
        self.by_ticket
            .pop_first()
            .map(|(_, member)| member)
            .inspect(|member| _ = self.tickets.remove(member))
    }
}
