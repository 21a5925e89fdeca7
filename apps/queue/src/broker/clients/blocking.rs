//! Connections that have to wait for the disk or for memory, and telling them so.

use std::time::{Duration, Instant};

use super::Clients;
use crate::broker::env::Batch;
use crate::broker::port::Notice;
use crate::model::{ChannelKey, ConnectionKey};
use crate::store::{Shortage, SyncPoint};

/// Waiting for syncs or memory is ordinary back-pressure. Only a long wait is worth telling the client.
const MEMORY_NOTICE_DELAY: Duration = Duration::from_secs(1);
/// What a connection may add to a log that has as much unsynced as it takes. So one that sends little
/// does not wait in line behind those that send much.
const JUMP_BYTES_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Blocking {
    /// Since when, and whether the client has been told.
    blocked: Option<(Instant, bool)>,
    /// Its reader waits for memory.
    is_starving: bool,
    /// What has jumped the line, and when that will be synced.
    jumped: (usize, SyncPoint),
}

impl Blocking {
    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }
}

impl Clients {
    /// What stands in the way of the channel's appending `bytes` now, if anything.
    #[inline]
    pub fn shortage(
        &mut self,
        key: ChannelKey,
        bytes: usize,
        batch: &mut Batch,
    ) -> Option<Shortage> {
        let shortage = batch.shortage(bytes)?;
        let (jumped, until) = &mut self.connections[self.channels[key].connection].blocking.jumped;
        let total = bytes + if *until > batch.synced() { *jumped } else { 0 };
        if shortage == Shortage::Disk || total > JUMP_BYTES_MAX {
            return Some(shortage);
        }
        (*jumped, *until) = (total, batch.sync_point());
        None
    }

    pub fn set_starving(&mut self, key: ConnectionKey, is_starving: bool) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        connection.blocking.is_starving = is_starving;
        self.note_blocked(key);
    }

    pub fn is_memory_alarm_on(&self) -> bool {
        self.is_memory_alarm_on
    }

    pub(super) fn note_blocked(&mut self, key: ConnectionKey) {
        self.connections[key].blocking.blocked.get_or_insert_with(|| {
            self.blocked.push(key);
            (plainsail::time::now(), false)
        });
    }

    /// Tells clients that they are blocked or free again, and returns when there is more to tell.
    pub fn announce_blocking(&mut self, now: Instant) -> Option<Instant> {
        let (mut next, mut is_any_starved) = (None, false);
        for key in std::mem::take(&mut self.blocked) {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            let Some((since, is_told)) = connection.blocking.blocked.take() else { continue };
            let is_starving = connection.blocking.is_starving;
            let shortage =
                connection.channels.values().find_map(|&it| self.channels[it].shortage());
            let Some(shortage) = shortage.or(is_starving.then_some(Shortage::Memory)) else {
                if is_told {
                    self.notify_connection(key, 0, Notice::Unblocked);
                }
                continue;
            };
            let due = if shortage == Shortage::Disk { since } else { since + MEMORY_NOTICE_DELAY };
            connection.blocking.blocked = Some((since, is_told || due <= now));
            self.blocked.push(key);
            is_any_starved |= is_starving && due <= now;
            if now < due {
                next = next.into_iter().chain([due]).min();
            } else if !is_told {
                self.notify_connection(key, 0, Notice::Blocked(shortage));
            }
        }
        match (std::mem::replace(&mut self.is_memory_alarm_on, is_any_starved), is_any_starved) {
            (false, true) => log::warn!(
                "memory is short: unfinished messages and open transactions have used up their part \
                 of memory_bytes, so the connections that hold most are blocked and go on one at a time"
            ),
            (true, false) => log::info!("no connection waits for memory any more"),
            _ => {}
        }
        next
    }
}
