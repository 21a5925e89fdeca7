//! Links: their arrival and departure, and the bounds on what flows through them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plainsail::sync::Permit;

use super::sessions::{Pause, Session};
use super::{
    Agenda, Broker, Client, Command, ConsumerKey, Error, Fault, LinkKey, Notice, Origin, Outlet,
    QueueKey, Receipt, SessionKey,
};
use crate::access::Grant;
use crate::store::Shortage;

/// Deliveries stop while this much of a link's output has no receipt.
const DELIVERY_BYTES_MAX: usize = 512 << 10;
/// Commands wait while this much of the answers to them has none. It is counted apart, so that a
/// client that publishes without reading its deliveries does not deadlock.
const REPLY_BYTES_MAX: usize = 4 << 20;
const RECEIPT_BYTES: usize = DELIVERY_BYTES_MAX / 2;
/// What a notice is taken to cost besides its message.
const NOTICE_BYTES: usize = 128;
/// A link that never acknowledges stops getting deliveries here, whatever its prefetch.
const UNACKED_MAX: usize = 1 << 20;
/// Waiting for syncs is ordinary back-pressure. Only a long wait is worth telling the client.
const MEMORY_NOTICE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct LinkState {
    key: LinkKey,
    pub vhost: usize,
    pub client: Client,
    pub since_ms: u64,
    pub grant: Arc<Grant>,
    /// The last that `grant` was found to let it publish to.
    pub last_exchange: Option<Vec<u8>>,
    /// `None` once nobody listens.
    outlet: Option<Box<dyn Outlet>>,
    needs_flush: bool,
    unreceipted: Receipt,
    /// The part of `unreceipted` that no receipt has been asked for.
    unclaimed: Receipt,
    /// By number.
    sessions: Vec<Option<SessionKey>>,
    pub exclusive_queues: BTreeSet<QueueKey>,
    pub stalled_consumers: Vec<ConsumerKey>,
    pub stalled_sessions: Vec<SessionKey>,
    pub unacked: usize,
    pub staged_bytes: usize,
    pub paused_sessions: usize,
    /// Kept while any session is paused, which stops the client's reader and bounds what piles up.
    held_credit: Vec<Permit>,
    blocking: Option<Blocking>,
    is_leaving: bool,
    /// After a fault that ends the link, its commands are ignored.
    pub has_failed: bool,
}

struct Blocking {
    since: Instant,
    is_announced: bool,
}

impl LinkState {
    #[inline]
    pub fn notify(&mut self, agenda: &mut Agenda, session: u16, notice: Notice<'_>) {
        self.notify_with_next(session, notice);
        if !std::mem::replace(&mut self.needs_flush, true) {
            agenda.links_to_flush.push(self.key);
        }
    }

    /// The notice goes out with whatever is sent next.
    #[inline]
    pub fn notify_with_next(&mut self, session: u16, notice: Notice<'_>) {
        let Some(outlet) = &mut self.outlet else { return };
        let (delivery_bytes, reply_bytes) = match &notice {
            Notice::Deliver { message, .. } => (NOTICE_BYTES + message.len(), 0),
            Notice::Got { message, .. } | Notice::Returned(message) => {
                (0, NOTICE_BYTES + message.len())
            }
            _ => (0, NOTICE_BYTES),
        };
        for count in [&mut self.unreceipted, &mut self.unclaimed] {
            count.delivery_bytes += delivery_bytes;
            count.reply_bytes += reply_bytes;
        }
        outlet.notify(session, notice);
    }

    pub fn flush(&mut self) {
        self.needs_flush = false;
        if let Some(outlet) = &mut self.outlet {
            let is_due =
                self.unclaimed.delivery_bytes + self.unclaimed.reply_bytes >= RECEIPT_BYTES;
            outlet.flush(is_due.then(|| std::mem::take(&mut self.unclaimed)));
        }
    }

    /// Sends the link's last notice.
    fn close_outlet(&mut self, session: u16, notice: Notice<'_>) {
        if let Some(mut outlet) = self.outlet.take() {
            outlet.notify(session, notice);
            outlet.flush(None);
        }
    }

    pub fn fail(&mut self, session: u16, origin: Origin, error: &Error) {
        self.has_failed = true;
        self.close_outlet(session, Notice::Failed(origin, error));
    }

    pub fn takes_deliveries(&self) -> bool {
        self.unreceipted.delivery_bytes < DELIVERY_BYTES_MAX
            && self.unacked < UNACKED_MAX
            && self.outlet.is_some()
            && !self.is_leaving
    }

    pub fn takes_replies(&self) -> bool {
        self.unreceipted.reply_bytes < REPLY_BYTES_MAX || self.outlet.is_none()
    }

    pub fn is_listening(&self) -> bool {
        self.outlet.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blocking.is_some()
    }

    pub fn session_keys(&self) -> Vec<SessionKey> {
        self.sessions.iter().flatten().copied().collect()
    }
}

impl Broker {
    pub(super) fn attach(
        &mut self,
        name: &str,
        client: Client,
        outlet: Box<dyn Outlet>,
    ) -> Result<LinkKey, Error> {
        let refusal = |text| Error::new(Fault::NotAllowed, text);
        let vhost =
            self.vhost_named(name).map_err(|_| refusal(format!("vhost {name} not found")))?;
        let (_, grant) = self.vhosts[vhost].grants.get(&client.user).ok_or_else(|| {
            refusal(format!("access to vhost '{name}' refused for user '{}'", client.user))
        })?;
        Ok(self.links.insert_with_key(|key| LinkState {
            key,
            vhost,
            client,
            since_ms: self.timers.wall_ms,
            grant: grant.clone(),
            last_exchange: None,
            outlet: Some(outlet),
            needs_flush: false,
            unreceipted: Receipt::default(),
            unclaimed: Receipt::default(),
            sessions: Vec::new(),
            exclusive_queues: BTreeSet::new(),
            stalled_consumers: Vec::new(),
            stalled_sessions: Vec::new(),
            unacked: 0,
            staged_bytes: 0,
            paused_sessions: 0,
            held_credit: Vec::new(),
            blocking: None,
            is_leaving: false,
            has_failed: false,
        }))
    }

    pub(super) fn take_commands(&mut self, key: LinkKey, commands: Vec<Command>, credit: Permit) {
        for command in commands {
            let Some(link) = self.links.get_mut(key).filter(|link| !link.has_failed) else {
                return;
            };
            let number = command.session;
            if link.sessions.len() <= number.into() {
                link.sessions.resize(usize::from(number) + 1, None);
            }
            let session = *link.sessions[usize::from(number)]
                .get_or_insert_with(|| self.sessions.insert(Session::new(key, link.vhost, number)));
            self.submit(session, command);
        }
        if let Some(link) = self.links.get_mut(key).filter(|link| link.paused_sessions > 0) {
            link.held_credit.push(credit);
        }
    }

    pub(super) fn take_receipt(&mut self, key: LinkKey, receipt: Receipt) {
        let Some(link) = self.links.get_mut(key) else { return };
        link.unreceipted.delivery_bytes -= receipt.delivery_bytes;
        link.unreceipted.reply_bytes -= receipt.reply_bytes;
        self.agenda.sessions.extend(link.stalled_sessions.drain(..));
        self.unstall_link(key);
    }

    pub(super) fn unstall_link(&mut self, key: LinkKey) {
        let link = &mut self.links[key];
        if !link.stalled_consumers.is_empty() && link.takes_deliveries() {
            for consumer in std::mem::take(&mut link.stalled_consumers) {
                self.offer(consumer);
            }
        }
    }

    /// What the client sent before it went still takes effect, unless the disk has no room for it.
    pub(super) fn begin_leaving(&mut self, key: LinkKey, is_graceful: bool) {
        let Some(link) = self.links.get_mut(key) else { return };
        link.is_leaving = true;
        if !is_graceful {
            link.outlet = None;
        }
        let sessions = link.session_keys();
        // Counted as a pause, so that the link outlasts this loop.
        link.paused_sessions += 1;
        for session in sessions {
            if is_graceful {
                self.submit(session, Command::close());
            }
            self.resume(session);
        }
        self.session_unpaused(key);
    }

    /// Ends the link at once, as for a fault that leaves nothing to finish.
    pub(super) fn fail_link(&mut self, key: LinkKey, session: u16, origin: Origin, error: &Error) {
        let link = &mut self.links[key];
        link.fail(session, origin, error);
        self.agenda.sessions.extend(link.session_keys());
    }

    pub(super) fn session_unpaused(&mut self, key: LinkKey) {
        let link = &mut self.links[key];
        link.paused_sessions -= 1;
        if link.paused_sessions > 0 {
            return;
        }
        link.held_credit.clear();
        if link.is_leaving {
            self.remove_link(key);
        }
    }

    fn remove_link(&mut self, key: LinkKey) {
        // What it has just rejected has to leave the queues that go with it.
        self.dispatch_scheduled_queues();
        for session in self.links[key].session_keys() {
            self.reset_session(session);
            self.sessions.remove(session);
        }
        for queue in std::mem::take(&mut self.links[key].exclusive_queues) {
            self.abandon_queue(queue);
        }
        self.links.remove(key).expect("it was leaving").close_outlet(0, Notice::Finished);
    }

    pub(super) fn note_blocked(&mut self, session: SessionKey) {
        self.agenda.blocked_sessions.push(session);
        let key = self.sessions[session].link;
        self.links[key].blocking.get_or_insert_with(|| {
            self.agenda.blocked_links.push(key);
            Blocking { since: plainsail::time::now(), is_announced: false }
        });
    }

    /// Tells clients that they are blocked or free again, and returns when there is more to tell.
    pub(super) fn announce_blocking(&mut self, now: Instant) -> Option<Instant> {
        let mut next = None;
        for key in std::mem::take(&mut self.agenda.blocked_links) {
            let Some(link) = self.links.get_mut(key) else { continue };
            let Some(mut blocking) = link.blocking.take() else { continue };
            let shortage = link.sessions.iter().flatten().find_map(|&session| {
                match self.sessions[session].pause {
                    Some(Pause::Blocked(shortage)) => Some(shortage),
                    _ => None,
                }
            });
            let Some(shortage) = shortage else {
                if blocking.is_announced {
                    link.notify(&mut self.agenda, 0, Notice::Unblocked);
                }
                continue;
            };
            let delay =
                if shortage == Shortage::Disk { Duration::ZERO } else { MEMORY_NOTICE_DELAY };
            let due = blocking.since + delay;
            if now < due {
                next = next.into_iter().chain([due]).min();
            } else if !std::mem::replace(&mut blocking.is_announced, true) {
                link.notify(&mut self.agenda, 0, Notice::Blocked(shortage));
            }
            link.blocking = Some(blocking);
            self.agenda.blocked_links.push(key);
        }
        next
    }
}
